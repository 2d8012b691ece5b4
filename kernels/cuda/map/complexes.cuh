// Elementwise ops on complex numbers. The inverse functions take their branch cuts from square
// roots, after Kahan. An infinite operand may give a nan where C99 gives an infinity.
#pragma once

#include "map/ops.cuh"

template <class T>
DEVICE Complex<T> times_i(Complex<T> z) {
  return {-z.imag, z.real};
}

template <class T>
DEVICE Complex<T> over_i(Complex<T> z) {
  return {z.imag, -z.real};
}

template <class T>
DEVICE Complex<T> scaled(Complex<T> z, double factor) {
  return {z.real * static_cast<T>(factor), z.imag * static_cast<T>(factor)};
}

// Smith's method, which squares neither part of the divisor.
template <class T>
DEVICE Complex<T> quotient(Complex<T> a, Complex<T> b) {
  if (b.real == 0 && b.imag == 0) return {a.real / fabs(b.real), a.imag / fabs(b.real)};
  if (fabs(b.real) < fabs(b.imag)) a = over_i(a), b = over_i(b);
  const T ratio = b.imag / b.real, size = b.real + b.imag * ratio;
  return {(a.real + a.imag * ratio) / size, (a.imag - a.real * ratio) / size};
}

template <class T>
DEVICE Complex<T> root(T x, T y) {
  if (x == 0 && y == 0) return {0, y};
  const T large = sqrt(fabs(x) / 2 + hypot(x, y) / 2), small = fabs(y) / (2 * large);
  return x < 0 ? Complex<T>{small, copysign(large, y)} : Complex<T>{large, copysign(small, y)};
}

template <Op op, class T>
DEVICE Complex<T> of_complexes(Complex<T> a, Complex<T> b = {}) {
  const T x = a.real, y = a.imag;
  if constexpr (op == Op::negative) {
    return {-x, -y};
  } else if constexpr (op == Op::absolute) {
    return {hypot(x, y), 0};
  } else if constexpr (op == Op::imag) {
    return {y, 0};
  } else if constexpr (op == Op::sign) {
    const T size = hypot(x, y);
    return size == 0 ? Complex<T>{} : Complex<T>{x / size, y / size};
  } else if constexpr (op == Op::rint) {
    return {rint(x), rint(y)};
  } else if constexpr (op == Op::add || op == Op::subtract) {
    return add(a, op == Op::add ? b : of_complexes<Op::negative>(b));
  } else if constexpr (op == Op::multiply || op == Op::square) {
    return multiply(a, op == Op::square ? a : b);
  } else if constexpr (op == Op::divide) {
    return quotient(a, b);
  } else if constexpr (op == Op::reciprocal) {
    return quotient({1, 0}, a);
  } else if constexpr (op == Op::sqrt) {
    return root(x, y);
  } else if constexpr (op == Op::exp) {
    return {exp(x) * cos(y), y == 0 ? y : exp(x) * sin(y)};
  } else if constexpr (op == Op::exp2) {
    return of_complexes<Op::exp>(scaled(a, kLn2));
  } else if constexpr (op == Op::expm1) {
    return {expm1(x) * cos(y) - 2 * sin(y / 2) * sin(y / 2), exp(x) * sin(y)};
  } else if constexpr (op == Op::log) {
    return {log(hypot(x, y)), atan2(y, x)};
  } else if constexpr (op == Op::log2 || op == Op::log10) {
    return scaled(of_complexes<Op::log>(a), 1 / (op == Op::log2 ? kLn2 : kLn10));
  } else if constexpr (op == Op::log1p) {
    return of_complexes<Op::log>(Complex<T>{x + 1, y});
  } else if constexpr (op == Op::power) {
    if (b.real == 0 && b.imag == 0) return {1, 0};
    if (x == 0 && y == 0) return b.real > 0 ? Complex<T>{} : quotient(a, a);
    // The exponential magnifies the logarithm's error, so both are taken in double.
    const auto logarithm = of_complexes<Op::log>(convert<Complex<double>>(a));
    return convert<Complex<T>>(
        of_complexes<Op::exp>(multiply(convert<Complex<double>>(b), logarithm)));
  } else if constexpr (op == Op::sinh) {
    return {sinh(x) * cos(y), y == 0 ? y : cosh(x) * sin(y)};
  } else if constexpr (op == Op::cosh) {
    return {cosh(x) * cos(y), (y == 0 ? copysign(T{1}, x) : sinh(x)) * sin(y)};
  } else if constexpr (op == Op::tanh) {
    const T u = tanh(x), v = tan(y), c = cosh(x), size = 1 + u * u * v * v;
    return {u * (1 + v * v) / size, v / c / c / size};
  } else if constexpr (op == Op::arcsin || op == Op::arccos) {
    const Complex<T> p = root(1 - x, -y), q = root(1 + x, y);
    const T height = asinh(p.real * q.imag - p.imag * q.real);
    if (op == Op::arccos) return {2 * atan2(p.real, q.real), -height};
    return {atan2(x, p.real * q.real - p.imag * q.imag), height};
  } else if constexpr (op == Op::arccosh) {
    const Complex<T> p = root(x - 1, y), q = root(x + 1, y);
    return {asinh(p.real * q.real + p.imag * q.imag), 2 * atan2(p.imag, q.real)};
  } else if constexpr (op == Op::arctanh) {
    const T near = 1 - fabs(x);
    return {copysign(log1p(4 * fabs(x) / (near * near + y * y)) / 4, x),
            atan2(2 * y, (1 - x) * (1 + x) - y * y) / 2};
  } else if constexpr (op == Op::cos) {
    return of_complexes<Op::cosh>(times_i(a));
  } else {
    static_assert(op == Op::sin || op == Op::tan || op == Op::arcsinh || op == Op::arctan);
    constexpr Op twin = op == Op::sin       ? Op::sinh
                        : op == Op::tan     ? Op::tanh
                        : op == Op::arcsinh ? Op::arcsin
                                            : Op::arctanh;
    return over_i(of_complexes<twin>(times_i(a)));
  }
}
