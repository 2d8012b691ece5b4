// The 8-bit floats. float16 holds all their values, so they widen to it, two at a time.
#pragma once

#include "ptx.cuh"

// It has no infinity, and one nan of each sign.
struct Float8E4M3Fn {
  u8 bits;
  static constexpr u32 fraction_bits = 3, beyond = 0x7f, nan = 0x7f;
};

// The upper byte of a float16.
struct Float8E5M2 {
  u8 bits;
  static constexpr u32 fraction_bits = 2, beyond = 0x7c, nan = 0x7e;
};

template <class T>
constexpr bool is_float8 = is_one_of<T, Float8E4M3Fn, Float8E5M2>;

// Returns two float16 for the lower (0) or the upper (1) two bytes of a word.
template <class Float8>
DEVICE u32 widened_pair(u32 word, int which) {
  const u32 upper_bytes = pick_bytes(word, 0, which ? 0x3424 : 0x1404);
  if constexpr (is_same<Float8, Float8E5M2>) {
    return upper_bytes;
  } else if constexpr (kConvertsFloat8) {
    return e4m3_to_halves(word >> 16 * which);
  } else {
    // With the fields in place the exponent is 8 too low. Only a nan carries into its top bit.
    const u32 magnitudes = upper_bytes >> 1 & 0x3f803f80;
    const u32 nans = (magnitudes + 0x00800080) & 0x40004000;
    return multiply_halves((upper_bytes & 0x80008000) | magnitudes | nans, 0x5c005c00);
  }
}

template <class Float8>
DEVICE Half widened(Float8 x) {
  return {static_cast<u16>(widened_pair<Float8>(x.bits, 0))};
}

// To nearest, ties to even. The GPU's own instruction would saturate, and hide an overflow.
template <class Float8>
DEVICE Float8 round_to_float8(float x) {
  constexpr u32 dropped = 23 - Float8::fraction_bits;
  constexpr u32 least_normal = 129 - (64 >> Float8::fraction_bits);
  // The last place of this number is worth the least subnormal.
  constexpr u32 rounder = (least_normal + dropped) << 23;
  const u32 bits = bit_cast<u32>(x), magnitude = bits & 0x7fffffff;
  const u32 subnormal =
      bit_cast<u32>(bit_cast<float>(magnitude) + bit_cast<float>(rounder)) - rounder;
  const u32 half = (1 << (dropped - 1)) - 1 + (magnitude >> dropped & 1);
  const u32 normal = (magnitude - ((least_normal - 1) << 23) + half) >> dropped;
  const u32 number = magnitude < least_normal << 23 ? subnormal : normal;
  const u32 most = magnitude > 0x7f800000 ? Float8::nan : Float8::beyond;
  return {static_cast<u8>((bits >> 24 & 0x80) | lesser(number, most))};
}

// An inexact float is made the odd one of its neighbours, so that it is never taken for a tie.
template <class Float8>
DEVICE Float8 round_to_float8(double x) {
  const float near = static_cast<float>(x);
  const u32 truncated = bit_cast<u32>(near) - (fabs(double{near}) > fabs(x));
  return round_to_float8<Float8>(bit_cast<float>(truncated | (near != x)));
}
