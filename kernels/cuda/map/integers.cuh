// Elementwise ops on integers. They wrap, and dividing by zero gives zero. A bool is a u8 here.
#pragma once

#include "map/ops.cuh"

template <class T>
constexpr bool is_signed = static_cast<T>(-1) < 0;

// Unsigned and at least as wide as int, so that no arithmetic on it overflows.
template <class T>
using Wrapping = Either<sizeof(T) == 8, u64, u32>;

template <class T>
DEVICE bool is_negative(T x) {
  if constexpr (is_signed<T>) return x < 0;
  return false;
}

// A negative exponent truncates the quotient.
template <class T>
DEVICE T integer_power(T base, T exponent) {
  if (is_negative(exponent) && base != 1 && base != static_cast<T>(-1)) return 0;
  Wrapping<T> result = 1, factor = base, bits = is_negative(exponent) ? exponent & 1 : exponent;
  for (; bits; bits >>= 1, factor *= factor) {
    if (bits & 1) result *= factor;
  }
  return static_cast<T>(result);
}

template <Op op, class T>
DEVICE T integer_division(T a, T b) {
  if (b == 0) return 0;
  if (is_negative(b) && b == static_cast<T>(-1)) {  // the least integer would overflow
    return op == Op::floor_divide ? static_cast<T>(0 - static_cast<Wrapping<T>>(a)) : 0;
  }
  const T quotient = a / b, rest = a % b;
  const bool floors = op != Op::fmod && rest != 0 && is_negative(rest) != is_negative(b);
  return op == Op::floor_divide ? quotient - floors : floors ? rest + b : rest;
}

// An op with one operand ignores `b`.
template <Op op, class T>
DEVICE T of_integers(T a, T b) {
  const Wrapping<T> x = a, y = b;
  const bool shifts_out = y >= 8 * sizeof(T);
  // clang-format off
  switch (op) {
    case Op::negative: return 0 - x;
    case Op::absolute: return is_negative(a) ? 0 - x : x;
    case Op::sign: return is_negative(a) ? -1 : a != 0;
    case Op::square: return x * x;
    case Op::reciprocal: return a == 1 || (is_negative(a) && a == static_cast<T>(-1)) ? a : 0;
    case Op::invert: return ~x;
    case Op::add: return x + y;
    case Op::subtract: return x - y;
    case Op::multiply: return x * y;
    case Op::floor_divide: case Op::remainder: case Op::fmod: return integer_division<op>(a, b);
    case Op::power: return integer_power(a, b);
    case Op::bitwise_and: return x & y;
    case Op::bitwise_or: return x | y;
    case Op::bitwise_xor: return x ^ y;
    case Op::left_shift: return shifts_out ? 0 : x << y;
    case Op::right_shift: return shifts_out ? (is_negative(a) ? -1 : 0) : a >> y;
    default: return a;  // floor, ceil and trunc
  }
  // clang-format on
}
