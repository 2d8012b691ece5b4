// The elementwise ops, by their names in dotgen/ir/elementwise.py. Each follows NumPy's ufunc.
#pragma once

#include "numbers.cuh"

// clang-format off
enum class Op {
  negative, absolute, sign, square, reciprocal, sqrt, cbrt, exp, exp2, expm1, log, log2, log10,
  log1p, sin, cos, tan, arcsin, arccos, arctan, sinh, cosh, tanh, arcsinh, arccosh, arctanh, floor,
  ceil, rint, trunc, isnan, isinf, isfinite, signbit, logical_not, invert, imag,
  add, subtract, multiply, divide, floor_divide, remainder, fmod, power, maximum, minimum, fmax,
  fmin, arctan2, hypot, logaddexp, logaddexp2, copysign, heaviside, equal, not_equal, less,
  less_equal, greater, greater_equal, logical_and, logical_or, logical_xor, bitwise_and, bitwise_or,
  bitwise_xor, left_shift, right_shift,
  where, astype, advance, shifted,
};
// clang-format on

constexpr double kLn2 = 0.6931471805599453, kLn10 = 2.302585092994046;
