// What a kernel that was translated from PTX is built on. It includes no library header, so kernels
// build fast.
#pragma once

#include "runtime.h"

using s8 = signed char;
using s16 = short;
using s32 = int;
using s64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using i128 = __int128;

// clang-format off
union Register {
  u64 u64_; u32 u32_; u16 u16_; u8 u8_;
  s64 s64_; s32 s32_; s16 s16_; s8 s8_;
  double f64_; float f32_; _Float16 f16_;
};
// clang-format on

extern "C" int fesetround(int);
constexpr int kDownward = 0x400, kUpward = 0x800, kTowardZero = 0xc00;

// A launch's argument starts with the extents of its grid and of a block.
static const u32* extents;

static u32 nctaid(int axis) { return extents[axis]; }
static u32 ntid(int axis) { return extents[3 + axis]; }

static u32 coordinate(u32 index, const u32* extent, int axis) {
  for (int inner = 0; inner < axis; ++inner) index /= extent[inner];
  return index % extent[axis];
}

static u32 ctaid(int axis) { return coordinate(emulator_block, extents, axis); }
static u32 tid(int axis) { return coordinate(emulator_thread, extents + 3, axis); }

// The emulator runs whole warps. Returns whether this thread is one that was asked for.
static bool begin(const char* argument) {
  extents = reinterpret_cast<const u32*>(argument);
  return emulator_thread < ntid(0) * ntid(1) * ntid(2);
}

// An address is one in global memory unless it has a tag. Parameters, local memory and a module's
// variables are the kernel's own, and go unchecked.
constexpr u64 kSharedTag = 1ull << 62, kOwnTag = 1ull << 61;

static u64 own(const void* address) { return reinterpret_cast<u64>(address) | kOwnTag; }
static u64 shared(u32 offset) { return offset | kSharedTag; }

static void load(u64 address, void* value, u32 bytes) {
  if (address >> 61 == kOwnTag >> 61) {
    __builtin_memcpy(value, reinterpret_cast<void*>(address ^ kOwnTag), bytes);
  } else if (address >> 61 == kSharedTag >> 61) {
    emulator_shared(kSharedLoad, address, value, bytes);
  } else {
    emulator_global(kGlobalLoad, reinterpret_cast<void*>(address), value, bytes);
  }
}

static void store(u64 address, void* value, u32 bytes) {
  if (address >> 61 == kOwnTag >> 61) {
    __builtin_memcpy(reinterpret_cast<void*>(address ^ kOwnTag), value, bytes);
  } else if (address >> 61 == kSharedTag >> 61) {
    emulator_shared(kSharedStore, address, value, bytes);
  } else {
    emulator_global(kGlobalStore, reinterpret_cast<void*>(address), value, bytes);
  }
}

static void trap() {
  char byte;
  load(0, &byte, 1);
}

// The modes are up, down, butterfly and index. The emulator has the butterfly over a whole warp.
static u32 shuffle(int mode, u32 value, u32 step, u32 bounds, u32 members, Register& valid) {
  if (members != ~0u) trap();
  const int lane = emulator_thread % 32, segment = bounds >> 8 & 31, offset = step & 31;
  const int last = (lane & segment) | (bounds & 31 & ~segment);
  const int from[] = {lane - offset, lane + offset, lane ^ offset,
                      (lane & segment) | (offset & ~segment)};
  valid.u64_ = mode == 0 ? from[mode] >= last : from[mode] <= last;
  if (mode == 2 && bounds == 31) return emulator_shuffle(value, offset);
  u32 result = value;
  for (int mask = 1; mask < 32; ++mask) {
    const u32 other = emulator_shuffle(value, mask);
    if (valid.u64_ && (lane ^ mask) == from[mode]) result = other;
  }
  return result;
}

static float fused(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
static double fused(double a, double b, double c) { return __builtin_fma(a, b, c); }
static float flushed(float x) { return __builtin_fabsf(x) < 0x1p-126f ? x * 0 : x; }
static double saturated(double x) { return x > 1 ? 1 : x > 0 ? x : 0; }
static double from_bfloat(u16 bits) { return Register{u64{bits} << 16}.f32_; }

// Adding and taking away a larger number rounds to 8 bits, once and in the current mode.
static u16 to_bfloat(double x) {
  if (x != x) return 0x7fff;
  int exponent;
  __builtin_frexp(x, &exponent);
  const double large =
      __builtin_ldexp(__builtin_copysign(1, x), (exponent < -125 ? -125 : exponent) + 44);
  Register rounded;
  rounded.f32_ = __builtin_copysign(x + large - large, x);
  return rounded.u32_ >> 16;
}

static u32 to_tf32(float x, bool ties_away) {
  Register value;
  value.f32_ = x;
  const u32 half = ties_away ? 0x1000 : 0xfff + (value.u32_ >> 13 & 1);
  return x != x ? 0x7fffe000 : (value.u32_ + half) & 0xffffe000;
}

inline u32 half_of_e4m3(u8 byte) {
  if ((byte & 0x7f) == 0x7f) return 0x7fff;
  const int exponent = byte >> 3 & 15, fraction = byte & 7;
  const float size = (exponent ? (8 + fraction) << (exponent - 1) : fraction) / 512.0f;
  Register half{};
  half.f16_ = byte >> 7 ? -size : size;
  return half.u16_;
}

template <class T>
T clamped(long double x) {
  constexpr T least = T(-1) < 0 ? T(1ull << (8 * sizeof(T) - 1)) : 0, most = ~least;
  return x != x ? 0 : x < least ? least : x > most ? most : T(x);
}

template <class T>
T shl(T x, u32 count) {
  return count < 8 * sizeof x ? u64(x) << count : 0;
}

template <class T>
T shr(T x, u32 count) {
  return i128(x) >> (count < 64 ? count : 64);
}

static u32 shf(u32 low, u32 high, u32 count, bool left, bool clamps) {
  count = clamps && count > 31 ? 32 : count & 31;
  const u64 both = u64{high} << 32 | low;
  return left ? both << count >> 32 : both >> count;
}

template <class T>
T bfe(T x, u32 first, u32 length) {
  const u32 spare = 8 * sizeof x - (length & 255);
  return (length & 255) >= 8 * sizeof x ? shr(x, first & 255)
                                        : shr(shl(shr(x, first & 255), spare), spare);
}

template <class T>
T bfi(T field, T x, u32 first, u32 length) {
  const T mask = shl<T>(shl<T>(1, length & 255) - 1, first & 255);
  return (x & ~mask) | (shl(field, first & 255) & mask);
}

template <class T>
u32 clz(T x) {
  return x ? __builtin_clzll(x) - (64 - 8 * sizeof x) : 8 * sizeof x;
}

template <class T>
T brev(T x) {
  T result = 0;
  for (u32 bit = 0; bit < 8 * sizeof x; ++bit) result = result << 1 | (x >> bit & 1);
  return result;
}

static u32 prmt(u32 low, u32 high, u32 nibbles) {
  u32 result = 0;
  for (int n = 0; n < 4; ++n, nibbles >>= 4) {
    const s8 byte = (u64{high} << 32 | low) >> 8 * (nibbles & 7);
    result |= u32{u8(nibbles & 8 ? byte >> 7 : byte)} << 8 * n;
  }
  return result;
}

static u32 lop3(u32 a, u32 b, u32 c, u32 table) {
  u32 result = 0;
  for (int row = 0; row < 8; ++row) {
    if (table >> row & 1) result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
  }
  return result;
}
