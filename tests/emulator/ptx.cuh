// Stands in for kernels/cuda/ptx.cuh, so that g++ builds the kernels for the emulator.
#pragma once

#include "basics.cuh"
#include "runtime.h"

// Inlining gives each access in a kernel an address of its own, by which the emulator groups a
// warp's accesses into requests.
#define DEVICE inline __attribute__((always_inline))
// The facts are the threads, the argument's bytes, and its addresses, of which the fourth is
// written.
#define KERNEL(name, threads, blocks)                                                        \
  static void run(const Arguments&);                                                         \
  extern "C" const unsigned long kernel_facts[] = {threads, sizeof(Arguments), ARRAY_COUNT}; \
  extern "C" void name(const Arguments* arguments) { run(*arguments); }                      \
  static void run(const Arguments& arguments)

#define MATH(name)                                              \
  DEVICE float name(float x) { return __builtin_##name##f(x); } \
  DEVICE double name(double x) { return __builtin_##name(x); }
MATH(exp)
MATH(expm1)
MATH(log)
MATH(log1p)
MATH(tanh)
MATH(fabs)
MATH(sqrt)
MATH(cbrt)
MATH(exp2)
MATH(log2)
MATH(log10)
MATH(sin)
MATH(cos)
MATH(tan)
MATH(asin)
MATH(acos)
MATH(atan)
MATH(sinh)
MATH(cosh)
MATH(asinh)
MATH(acosh)
MATH(atanh)
MATH(floor)
MATH(ceil)
MATH(rint)
MATH(trunc)
#undef MATH

#define MATH(name)                                                          \
  DEVICE float name(float x, float y) { return __builtin_##name##f(x, y); } \
  DEVICE double name(double x, double y) { return __builtin_##name(x, y); }
MATH(atan2)
MATH(copysign)
MATH(fmax)
MATH(fmin)
MATH(fmod)
MATH(hypot)
MATH(pow)
#undef MATH

DEVICE u32 thread_index() { return emulator_thread; }
DEVICE u32 block_index() { return emulator_block; }
DEVICE u32 block_count() { return emulator_blocks; }
DEVICE void barrier() { emulator_barrier(); }
DEVICE u32 shuffle_word(u32 word, u32 lane_mask) { return emulator_shuffle(word, lane_mask); }
DEVICE u32 multiply_high(u32 a, u32 b) { return u64{a} * b >> 32; }
DEVICE u64 multiply_high(u64 a, u64 b) { return static_cast<unsigned __int128>(a) * b >> 64; }

inline u32 pick_bytes(u32 low, u32 high, u32 nibbles) {
  const u64 bytes = u64{high} << 32 | low;
  u32 result = 0;
  for (int i = 0; i < 4; ++i) result |= (bytes >> 8 * (nibbles >> 4 * i & 7) & 0xff) << 8 * i;
  return result;
}

template <class To, class From>
DEVICE To bit_cast(const From& from) {
  return __builtin_bit_cast(To, from);
}

template <class T>
DEVICE T load_constant(const void* address) {
  T value;
  emulator_global(kConstantLoad, address, &value, sizeof(T));
  return value;
}

template <class T>
DEVICE T load_global(const void* address) {
  T value;
  emulator_global(kGlobalLoad, address, &value, sizeof(T));
  return value;
}

template <class T>
DEVICE void store_global(void* address, T value) {
  emulator_global(kGlobalStore, address, &value, sizeof(T));
}

template <class T>
DEVICE T load_shared(u32 address) {
  T value;
  emulator_shared(kSharedLoad, address, &value, sizeof(T));
  return value;
}

template <class T>
DEVICE void store_shared(u32 address, T value) {
  emulator_shared(kSharedStore, address, &value, sizeof(T));
}

template <int Bytes>
DEVICE void copy_async(u32 to, const void* from, u32 present) {
  static_assert(Bytes == 4 || Bytes == 8 || Bytes == 16);
  emulator_copy_async(to, from, Bytes, present);
}

DEVICE void commit_copies() { emulator_commit(); }

template <int Pending>
DEVICE void wait_for_copies() {
  emulator_wait(Pending);
}

template <int Count, bool Transposed>
DEVICE Vector<u32, Count> load_matrices(u32 address) {
  Vector<u32, Count> result;
  emulator_load_matrices(address, Count, Transposed, result.items);
  return result;
}

template <class T>
constexpr MmaType mma_type = is_same<T, Half>     ? kMmaHalf
                             : is_same<T, BFloat> ? kMmaBFloat
                             : is_same<T, float>  ? kMmaTf32
                             : is_same<T, i8>     ? kMmaSigned
                             : is_same<T, u8>     ? kMmaUnsigned
                                                  : kMmaDouble;

template <class A, class B, class Sum, class Item>
DEVICE void mma(Sum (&c)[4], const Item (&a)[4], const Item (&b)[2]) {
  emulator_mma(mma_type<A>, mma_type<B>, c, a, b);
}

// To nearest, with ties away from zero.
inline u32 round_to_tf32(float x) {
  return x != x ? 0x7fffe000 : (bit_cast<u32>(x) + 0x1000) & 0xffffe000;
}

inline float half_to_float(Half x) { return bit_cast<_Float16>(x); }
inline Half round_to_half(float x) { return bit_cast<Half>(static_cast<_Float16>(x)); }
inline Half round_to_half(double x) { return bit_cast<Half>(static_cast<_Float16>(x)); }

inline u32 multiply_halves(u32 a, u32 b) {
  using Pair = Vector<Half, 2>;
  Pair product;
  for (int i = 0; i < 2; ++i) {
    product.items[i] = round_to_half(half_to_float(bit_cast<Pair>(a).items[i]) *
                                     half_to_float(bit_cast<Pair>(b).items[i]));
  }
  return bit_cast<u32>(product);
}

// As before sm_89. The emulated driver runs the instruction of later GPUs.
constexpr bool kConvertsFloat8 = false;
u32 e4m3_to_halves(u16 pair);

inline BFloat round_to_bfloat(float x) {
  const u32 bits = bit_cast<u32>(x);
  return {static_cast<u16>(x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
}
