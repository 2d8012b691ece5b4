// Everything that only a GPU can do. The tests replace this one header to run the kernels on a CPU,
// so no other file may touch memory, a special register or inline PTX.
//
// An address in shared memory is a byte offset. A value of 1, 2, 4, 8 or 16 bytes moves in one
// instruction, and must be aligned to its size.
#pragma once

#include "basics.cuh"

#define DEVICE __device__ __forceinline__
// A kernel that spills is built again with another number of resident blocks. 0 leaves it open.
#ifdef RESIDENT
#define BOUNDS(threads, blocks) __launch_bounds__(threads, RESIDENT)
#else
#define BOUNDS(threads, blocks) __launch_bounds__(threads, blocks)
#endif
#define KERNEL(name, threads, blocks)                \
  extern "C" __global__ void BOUNDS(threads, blocks) \
      name(const __grid_constant__ Arguments arguments)

extern __shared__ __align__(128) unsigned char shared_memory[];

DEVICE u32 thread_index() { return threadIdx.x; }
DEVICE u32 block_index() { return blockIdx.x; }
DEVICE u32 block_count() { return gridDim.x; }
DEVICE void barrier() { __syncthreads(); }
DEVICE u32 shuffle_word(u32 word, u32 lane_mask) { return __shfl_xor_sync(~0u, word, lane_mask); }
DEVICE u32 multiply_high(u32 a, u32 b) { return __umulhi(a, b); }
DEVICE u64 multiply_high(u64 a, u64 b) { return __umul64hi(a, b); }
DEVICE u32 pick_bytes(u32 low, u32 high, u32 nibbles) { return __byte_perm(low, high, nibbles); }

template <class To, class From>
DEVICE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

template <int Bytes>
using Bits =
    Either<Bytes == 16, uint4,
           Either<Bytes == 8, uint2, Either<Bytes == 4, u32, Either<Bytes == 2, u16, u8>>>>;

// For memory that nothing writes while the kernel runs.
template <class T>
DEVICE T load_constant(const void* address) {
  return bit_cast<T>(__ldg(static_cast<const Bits<sizeof(T)>*>(address)));
}

template <class T>
DEVICE T load_global(const void* address) {
  __builtin_assume(__isGlobal(address));
  const Bits<sizeof(T)> bits = *static_cast<const Bits<sizeof(T)>*>(address);
  return bit_cast<T>(bits);
}

template <class T>
DEVICE void store_global(void* address, const T& value) {
  __builtin_assume(__isGlobal(address));
  *static_cast<Bits<sizeof(T)>*>(address) = bit_cast<Bits<sizeof(T)>>(value);
}

DEVICE u32 shared_window(u32 address) {
  return static_cast<u32>(__cvta_generic_to_shared(shared_memory)) + address;
}

// Through a pointer, the compiler would not fold a constant offset into the instruction. Doubles
// that were loaded as words would each be moved to another pair of registers.
template <class T>
DEVICE T load_shared(u32 address) {
  const u32 from = shared_window(address);
  constexpr bool doubles = is_one_of<T, double, Vector<double, 1>, Vector<double, 2>>;
  Either<doubles, Vector<double, ceil_div(sizeof(T), 8)>, Bits<sizeof(T)>> bits;
  if constexpr (doubles && sizeof(T) == 16) {
    asm volatile("ld.shared.v2.f64 {%0, %1}, [%2];"
                 : "=d"(bits.items[0]), "=d"(bits.items[1])
                 : "r"(from)
                 : "memory");
  } else if constexpr (doubles) {
    asm volatile("ld.shared.f64 %0, [%1];" : "=d"(bits.items[0]) : "r"(from) : "memory");
  } else if constexpr (sizeof(T) == 16) {
    asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(bits.x), "=r"(bits.y), "=r"(bits.z), "=r"(bits.w)
                 : "r"(from)
                 : "memory");
  } else if constexpr (sizeof(T) == 8) {
    asm volatile("ld.shared.v2.b32 {%0, %1}, [%2];"
                 : "=r"(bits.x), "=r"(bits.y)
                 : "r"(from)
                 : "memory");
  } else if constexpr (sizeof(T) == 4) {
    asm volatile("ld.shared.b32 %0, [%1];" : "=r"(bits) : "r"(from) : "memory");
  } else if constexpr (sizeof(T) == 2) {
    asm volatile("ld.shared.b16 %0, [%1];" : "=h"(bits) : "r"(from) : "memory");
  } else {
    u16 wider;
    asm volatile("ld.shared.u8 %0, [%1];" : "=h"(wider) : "r"(from) : "memory");
    bits = wider;
  }
  return bit_cast<T>(bits);
}

template <class T>
DEVICE void store_shared(u32 address, const T& value) {
  const u32 to = shared_window(address);
  const auto bits = bit_cast<Bits<sizeof(T)>>(value);
  if constexpr (sizeof(T) == 16) {
    asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(to), "r"(bits.x), "r"(bits.y),
                 "r"(bits.z), "r"(bits.w)
                 : "memory");
  } else if constexpr (sizeof(T) == 8) {
    asm volatile("st.shared.v2.b32 [%0], {%1, %2};" ::"r"(to), "r"(bits.x), "r"(bits.y) : "memory");
  } else if constexpr (sizeof(T) == 4) {
    asm volatile("st.shared.b32 [%0], %1;" ::"r"(to), "r"(bits) : "memory");
  } else if constexpr (sizeof(T) == 2) {
    asm volatile("st.shared.b16 [%0], %1;" ::"r"(to), "h"(bits) : "memory");
  } else {
    asm volatile("st.shared.u8 [%0], %1;" ::"r"(to), "h"(u16{bits}) : "memory");
  }
}

// Copies `present` bytes and fills the rest with zeros. The bytes may be read by this thread after
// `wait_for_copies`, and by others after a barrier that follows it. Before sm_80 the copy is not
// asynchronous, and `present` is all or nothing.
template <int Bytes>
DEVICE void copy_async(u32 to, const void* from, u32 present) {
  static_assert(Bytes == 4 || Bytes == 8 || Bytes == 16);
#if __CUDA_ARCH__ >= 800
  if constexpr (Bytes == 16) {
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(shared_window(to)),
                 "l"(__cvta_generic_to_global(from)), "r"(present)
                 : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global.L2::128B [%0], [%1], %2, %3;" ::"r"(shared_window(to)),
                 "l"(__cvta_generic_to_global(from)), "n"(Bytes), "r"(present)
                 : "memory");
  }
#else
  store_shared(to, present ? load_constant<Bits<Bytes>>(from) : Bits<Bytes>{});
#endif
}

DEVICE void commit_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits for all but the latest `Pending` committed groups.
template <int Pending>
DEVICE void wait_for_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
#endif
}

// Loads 2 or 4 matrices of 8 x 8 16-bit items. Lane 8i + r gives the address of row r of matrix i.
template <int Count, bool Transposed>
DEVICE Vector<u32, Count> load_matrices(u32 address) {
  Vector<u32, Count> result;
  u32* r = result.items;
  const u32 from = shared_window(address);
  if constexpr (Count == 4 && Transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                 : "r"(from)
                 : "memory");
  } else if constexpr (Count == 4) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                 : "r"(from)
                 : "memory");
  } else if constexpr (Transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];"
                 : "=r"(r[0]), "=r"(r[1])
                 : "r"(from)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
                 : "=r"(r[0]), "=r"(r[1])
                 : "r"(from)
                 : "memory");
  }
  return result;
}

#define MMA(shape_and_types, sum, item)                                           \
  asm volatile("mma.sync.aligned." shape_and_types                                \
               " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+" sum(c[0]), "+" sum(c[1]), "+" sum(c[2]), "+" sum(c[3])       \
               : item(a[0]), item(a[1]), item(a[2]), item(a[3]), item(b[0]), item(b[1]))

// c (16 x 8) += a (16 x K) * b (8 x K) transposed, over the warp. K is 32 bytes of A, or 8 doubles.
// An A of `float` means TF32.
template <class A, class B, class Sum, class Item>
DEVICE void mma(Sum (&c)[4], const Item (&a)[4], const Item (&b)[2]) {
  if constexpr (is_same<A, Half>) {
    MMA("m16n8k16.row.col.f32.f16.f16.f32", "f", "r");
  } else if constexpr (is_same<A, BFloat>) {
    MMA("m16n8k16.row.col.f32.bf16.bf16.f32", "f", "r");
  } else if constexpr (is_same<A, float>) {
    MMA("m16n8k8.row.col.f32.tf32.tf32.f32", "f", "r");
  } else if constexpr (is_same<A, i8> && is_same<B, i8>) {
    MMA("m16n8k32.row.col.s32.s8.s8.s32", "r", "r");
  } else if constexpr (is_same<A, i8>) {
    MMA("m16n8k32.row.col.s32.s8.u8.s32", "r", "r");
  } else if constexpr (is_same<A, u8> && is_same<B, i8>) {
    MMA("m16n8k32.row.col.s32.u8.s8.s32", "r", "r");
  } else if constexpr (is_same<A, u8>) {
    MMA("m16n8k32.row.col.s32.u8.u8.s32", "r", "r");
  } else {
    static_assert(is_same<A, double>);
#if __CUDA_ARCH__ >= 900
    MMA("m16n8k8.row.col.f64.f64.f64.f64", "d", "d");
#else
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
                   : "+d"(c[i % 2 * 2]), "+d"(c[i % 2 * 2 + 1])
                   : "d"(a[i]), "d"(b[i / 2]));
    }
#endif
  }
}

#undef MMA

DEVICE u32 round_to_tf32(float x) {
  u32 bits;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
  return bits;
}

DEVICE float half_to_float(Half x) {
  float result;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(x.bits));
  return result;
}

DEVICE u32 multiply_halves(u32 a, u32 b) {
  u32 result;
  asm("mul.rn.f16x2 %0, %1, %2;" : "=r"(result) : "r"(a), "r"(b));
  return result;
}

constexpr bool kConvertsFloat8 = __CUDA_ARCH__ >= 890;

// Only if kConvertsFloat8.
DEVICE u32 e4m3_to_halves(u16 pair) {
  u32 result;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(result) : "h"(pair));
  return result;
}

DEVICE Half round_to_half(float x) {
  Half result;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result.bits) : "f"(x));
  return result;
}

DEVICE Half round_to_half(double x) {
  Half result;
  asm("cvt.rn.f16.f64 %0, %1;" : "=h"(result.bits) : "d"(x));
  return result;
}

DEVICE BFloat round_to_bfloat(float x) {
  BFloat result;
#if __CUDA_ARCH__ >= 800
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(result.bits) : "f"(x));
#else
  const u32 bits = bit_cast<u32>(x);
  result.bits = x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
  return result;
}
