// Elementwise ops on float and double.
#pragma once

#include "map/ops.cuh"

// Python's division: the remainder has the divisor's sign, and the quotient goes with it.
template <Op op, class T>
DEVICE T floored_division(T a, T b) {
  const T rest = fmod(a, b);
  if (b == 0) return op == Op::remainder ? rest : a / b;
  const bool floors = rest != 0 && (b < 0) != (rest < 0);
  if (op == Op::remainder) return rest == 0 ? copysign(T{0}, b) : floors ? rest + b : rest;
  const T quotient = (a - rest) / b - floors;
  if (quotient == 0) return copysign(T{0}, a / b);
  const T below = floor(quotient);  // a tie rounds down, as in NumPy
  return quotient - below > T{0.5} ? below + 1 : below;
}

// `unit` is the natural logarithm of the base.
template <class T>
DEVICE T log_of_sum(T a, T b, T unit) {
  const T gap = a == b ? T{0} : fabs(a - b);  // equal infinities have no difference
  return (a > b ? a : b) + log1p(exp(-gap * unit)) / unit;
}

// An op with one operand ignores `b`.
template <Op op, class T>
DEVICE T of_reals(T a, T b) {
  // clang-format off
  switch (op) {
    case Op::negative: return -a;
    case Op::absolute: return fabs(a);
    case Op::sign: return a > 0 ? 1 : a < 0 ? -1 : a == 0 ? 0 : a;
    case Op::square: return a * a;
    case Op::reciprocal: return 1 / a;
    case Op::sqrt: return sqrt(a);
    case Op::cbrt: return cbrt(a);
    case Op::exp: return exp(a);
    case Op::exp2: return exp2(a);
    case Op::expm1: return expm1(a);
    case Op::log: return log(a);
    case Op::log2: return log2(a);
    case Op::log10: return log10(a);
    case Op::log1p: return log1p(a);
    case Op::sin: return sin(a);
    case Op::cos: return cos(a);
    case Op::tan: return tan(a);
    case Op::arcsin: return asin(a);
    case Op::arccos: return acos(a);
    case Op::arctan: return atan(a);
    case Op::sinh: return sinh(a);
    case Op::cosh: return cosh(a);
    case Op::tanh: return tanh(a);
    case Op::arcsinh: return asinh(a);
    case Op::arccosh: return acosh(a);
    case Op::arctanh: return atanh(a);
    case Op::floor: return floor(a);
    case Op::ceil: return ceil(a);
    case Op::rint: return rint(a);
    case Op::trunc: return trunc(a);
    case Op::add: return a + b;
    case Op::subtract: return a - b;
    case Op::multiply: return a * b;
    case Op::divide: return a / b;
    case Op::floor_divide: case Op::remainder: return floored_division<op>(a, b);
    case Op::fmod: return fmod(a, b);
    case Op::power: return pow(a, b);
    case Op::arctan2: return atan2(a, b);
    case Op::hypot: return hypot(a, b);
    case Op::logaddexp: return log_of_sum(a, b, T{1});
    case Op::logaddexp2: return log_of_sum(a, b, static_cast<T>(kLn2));
    case Op::copysign: return copysign(a, b);
    case Op::heaviside: return a > 0 ? 1 : a < 0 ? 0 : a == 0 ? b : a;
    default: return a;
  }
  // clang-format on
}
