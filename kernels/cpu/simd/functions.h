// Elementary functions on vectors of float or double, to a few units in the last place.
// Each keeps a nan, because a comparison with one is false.
#pragma once

#include "simd/vector.h"

namespace dotgen {
namespace {

template <class T>
struct Functions {
  using V = Vector<T>;
  using Word = BitsOf<V>;
  static constexpr bool kSingle = sizeof(T) == 4;
  static constexpr int kFractionBits = kSingle ? 23 : 52, kBias = kSingle ? 127 : 1023;
  // Adding this rounds to a whole number, which then stands in the low bits.
  static constexpr T kRounder = kSingle ? 0x1.8p23 : 0x1.8p52;

  static DOTGEN_INLINE V at_least(V x, T low) { return x < low ? splat<V>(low) : x; }
  static DOTGEN_INLINE V at_most(V x, T high) { return x > high ? splat<V>(high) : x; }
  static DOTGEN_INLINE V abs(V x) { return V(Word(x) << 1 >> 1); }
  static DOTGEN_INLINE V round(V x) { return (x + kRounder) - kRounder; }
  static DOTGEN_INLINE V power_of_two(V n) {
    return V((Word(n + kRounder) + kBias) << kFractionBits);
  }

  // Returns exp(x - n ln 2) - 1 by its Taylor series, where |x - n ln 2| <= ln(2) / 2.
  static DOTGEN_INLINE V reduced_expm1(V x, V n) {
    // The high part of ln 2 is short enough for its product with n to be exact.
    constexpr T kHigh = kSingle ? 0x1.62ep-1 : 0x1.62e42feep-1;
    constexpr T kLow = kSingle ? 0x1.0bfbe8e7bcd5ep-15 : 0x1.a39ef35793c76p-33;
    constexpr int kDegree = kSingle ? 7 : 13;
    const V r = (x - n * kHigh) - n * kLow;
    double coefficient = kSingle ? 1.0 / 5040 : 1.0 / 6227020800;
    V series{};
    DOTGEN_UNROLL for (int power = kDegree; power >= 2; coefficient *= power--) {
      series = series * r + T(coefficient);
    }
    return r + r * r * series;
  }

  static DOTGEN_INLINE V exp(V x) {
    x = at_most(at_least(x, kSingle ? -110 : -750), kSingle ? 90 : 710);
    const V n = round(x * T(1.4426950408889634)), half = round(n * T(0.5));
    // Two factors, so that the result can overflow or be subnormal while neither does.
    return (reduced_expm1(x, n) + 1) * power_of_two(half) * power_of_two(n - half);
  }

  // For an x whose result is a normal number.
  static DOTGEN_INLINE V normal_exp(V x) {
    const V n = round(x * T(1.4426950408889634));
    return (reduced_expm1(x, n) + 1) * power_of_two(n);
  }

  // For x <= 0.
  static DOTGEN_INLINE V expm1(V x) {
    x = at_least(x, -50);
    const V n = round(x * T(1.4426950408889634)), scale = power_of_two(n);
    return scale * reduced_expm1(x, n) + (scale - 1);
  }

  // For 0 <= x <= 1, as 2 atanh(x / (2 + x)).
  static DOTGEN_INLINE V log1p(V x) {
    const V twice = x / (1 + x * T(0.5)), square = twice * twice * T(0.25);
    V series{};
    DOTGEN_UNROLL for (int term = kSingle ? 7 : 16; term >= 0; --term) {
      series = series * square + T(1.0 / (2 * term + 1));
    }
    return twice * series;
  }

  // For a positive normal number, or a nan. Near 1 the error is absolute.
  static DOTGEN_INLINE V log(V x) {
    const Word rounder = Word(splat<V>(kRounder)), one = Word(splat<V>(1));
    const V n = V((Word(x) >> kFractionBits) + rounder) - (kRounder + kBias);
    const V fraction =
        V((Word(x) << (8 * sizeof(T) - kFractionBits) >> (8 * sizeof(T) - kFractionBits)) | one);
    return n * T(0.6931471805599453) + log1p(fraction - 1) + (x - x);
  }

  static DOTGEN_INLINE V tanh(V x) {
    const V e = expm1(-2 * abs(x));
    return V(Word(abs(e / (e + 2))) | (Word(x) ^ Word(abs(x))));
  }

  static DOTGEN_INLINE V logistic(V x) {
    const V decay = exp(-abs(x));
    return (x < 0 ? decay : splat<V>(1)) / (1 + decay);
  }
};

}  // namespace
}  // namespace dotgen
