// Vectors of the widest kind that the file is compiled for, on the compiler's vector extensions.
#pragma once

#include <cstdint>
#include <type_traits>
#include <utility>

#if defined(__SSE2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "simd/kernels.h"

#if defined(__SANITIZE_ADDRESS__)  // checks in every inlined copy would take minutes to compile
#define DOTGEN_INLINE inline
#else
#define DOTGEN_INLINE inline __attribute__((always_inline))
#endif
#define DOTGEN_ROLLED _Pragma("GCC unroll 1")
#define DOTGEN_UNROLL _Pragma("GCC unroll 32")

#if defined(__clang__)
#define DOTGEN_INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#define DOTGEN_KERNEL
#else
// Left to allocate registers loop by loop, GCC 12 spills vectors in the innermost one.
#define DOTGEN_KERNEL __attribute__((optimize("ira-region=one")))
#define DOTGEN_INDEPENDENT _Pragma("GCC ivdep")
#endif

namespace dotgen {
namespace {

using std::int16_t, std::int32_t, std::int64_t, std::int8_t;
using std::uint16_t, std::uint32_t, std::uint64_t, std::uint8_t;

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64, kRegisters = 32;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32, kRegisters = 16;
#elif defined(__aarch64__)
constexpr int kVectorBytes = 16, kRegisters = 32;
#else
constexpr int kVectorBytes = 16, kRegisters = 16;
#endif

template <class T, int Bytes>
struct VectorOf {
  typedef T Type __attribute__((vector_size(Bytes)));
};
template <class T, int Bytes = kVectorBytes>
using Vector = typename VectorOf<T, Bytes>::Type;

template <class V>
using LaneOf = std::remove_cv_t<std::remove_reference_t<decltype(std::declval<V>()[0])>>;
template <class V>
constexpr int kLanesOf = sizeof(V) / sizeof(LaneOf<V>);

template <int Bytes>
using Unsigned = std::conditional_t<
    Bytes == 1, uint8_t,
    std::conditional_t<Bytes == 2, uint16_t, std::conditional_t<Bytes == 4, uint32_t, uint64_t>>>;
template <class V>
using BitsOf = Vector<Unsigned<sizeof(LaneOf<V>)>, sizeof(V)>;

template <class T>
DOTGEN_INLINE T load(const void* from) {
  T value;
  __builtin_memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
DOTGEN_INLINE void store(void* to, T value) {
  __builtin_memcpy(to, &value, sizeof value);
}

// Whether so many vectors in a row can be stored past the cache: they must make whole lines.
constexpr bool can_bypass(int vectors) {
  return kVectorBytes > 16 && vectors * kVectorBytes % 64 == 0;
}

// Writes an aligned vector without reading its line first. Other threads see it only after a fence.
template <class V>
DOTGEN_INLINE void store_past_cache([[maybe_unused]] char* to, [[maybe_unused]] V value) {
#if defined(__AVX512F__)
  _mm512_stream_si512(reinterpret_cast<__m512i*>(to), __m512i(value));
#elif defined(__AVX2__)
  _mm256_stream_si256(reinterpret_cast<__m256i*>(to), __m256i(value));
#endif
}

template <class To, class From>
DOTGEN_INLINE To bit_cast(From value) {
  static_assert(sizeof(To) == sizeof(From));
  return load<To>(&value);
}

// Subtracting 0 changes no number, not even -0, so it compiles to the broadcast alone.
template <class V>
DOTGEN_INLINE V splat(LaneOf<V> value) {
  return value - V{};
}

template <class Pattern, class V, int... I>
DOTGEN_INLINE V shuffle(V a, V b, std::integer_sequence<int, I...>) {
#if defined(__clang__)
  return __builtin_shufflevector(a, b, Pattern::source(I, kLanesOf<V>)...);
#else
  return __builtin_shuffle(a, b, BitsOf<V>{Pattern::source(I, kLanesOf<V>)...});
#endif
}

// Lane i of the result is lane `Pattern::source(i, lanes)` of a and b laid end to end.
template <class Pattern, class V>
DOTGEN_INLINE V shuffle(V a, V b) {
  return shuffle<Pattern>(a, b, std::make_integer_sequence<int, kLanesOf<V>>{});
}

template <int Which, class V>
DOTGEN_INLINE auto half_of(V value) {
  using Half = Vector<LaneOf<V>, sizeof(V) / 2>;
#if defined(__AVX512F__)
  if constexpr (sizeof(V) == 64)
    return Half(_mm512_maskz_extractf32x8_ps(0xff, __m512(value), Which));
#endif
#if defined(__AVX2__)
  if constexpr (sizeof(V) == 32) return Half(_mm256_extractf128_ps(__m256(value), Which));
#endif
  if constexpr (sizeof(V) == 16)
    return load<Half>(reinterpret_cast<const char*>(&value) + Which * sizeof(Half));
}

// Keeps the first `bytes` of a vector and clears the rest.
template <class V>
DOTGEN_INLINE V first_bytes(V value, Index bytes) {
  constexpr uint64_t kSet = ~uint64_t{0};
  static constexpr uint64_t kWindow[16] = {kSet, kSet, kSet, kSet, kSet, kSet, kSet, kSet};
  return V(BitsOf<V>(value) & load<BitsOf<V>>(reinterpret_cast<const char*>(kWindow) + 64 - bytes));
}

// Copies `Bytes` to 2 * `Bytes` bytes as two moves that may overlap.
template <int Bytes>
DOTGEN_INLINE void move_ends(char* to, const char* from, Index bytes) {
  __builtin_memcpy(to, from, Bytes);
  __builtin_memcpy(to + bytes - Bytes, from + bytes - Bytes, Bytes);
}

#if defined(__AVX512F__)
DOTGEN_INLINE __mmask64 byte_mask(Index bytes) { return ~uint64_t{0} >> (64 - bytes); }
#endif

// Copies less than a vector, and touches nothing beyond.
DOTGEN_INLINE void move_short(char* to, const char* from, Index bytes) {
#if defined(__AVX512F__)
  _mm512_mask_storeu_epi8(to, byte_mask(bytes), _mm512_maskz_loadu_epi8(byte_mask(bytes), from));
#else
  bytes &= kVectorBytes - 1;  // no change, but the compiler cannot see that
  if (kVectorBytes > 16 && bytes >= 16) return move_ends<16>(to, from, bytes);
  if (bytes >= 8) return move_ends<8>(to, from, bytes);
  if (bytes >= 4) return move_ends<4>(to, from, bytes);
  if (bytes >= 2) return move_ends<2>(to, from, bytes);
  *to = *from;
#endif
}

// These two touch the first `bytes` of memory only.
template <class V>
DOTGEN_INLINE V load_first(const char* from, Index bytes) {
#if defined(__AVX512F__)
  return V(_mm512_maskz_loadu_epi8(byte_mask(bytes), from));
#else
#if defined(__AVX2__)
  if constexpr (sizeof(LaneOf<V>) >= 4) {
    const __m256i mask = first_bytes(_mm256_set1_epi32(-1), bytes);
    return V(_mm256_maskload_epi32(reinterpret_cast<const int*>(from), mask));
  }
#endif
  V value{};
  move_short(reinterpret_cast<char*>(&value), from, bytes);
  return value;
#endif
}

template <class V>
DOTGEN_INLINE void store_first(char* to, V value, Index bytes) {
#if defined(__AVX512F__)
  _mm512_mask_storeu_epi8(to, byte_mask(bytes), __m512i(value));
#else
  // AVX2's masked store takes dozens of cycles on AMD processors.
  move_short(to, reinterpret_cast<const char*>(&value), bytes);
#endif
}

// Kernels call this after each stretch of work, of a few hundred cycles at most.
DOTGEN_INLINE void advance(Lookahead& ahead, Index cycles) {
  if (!ahead.count) return;
  const Index due = (ahead.cycles += cycles) * ahead.pace >> 16;
  const Index end = due < ahead.count ? due : ahead.count;
  DOTGEN_ROLLED for (Index i = ahead.done; i < end; ++i) __builtin_prefetch(ahead.lines[i], 0, 2);
  ahead.done = end;
}

// Roughly the cycles for so many vector instructions.
constexpr Index cycles_for(Index instructions) {
  return kVectorBytes == 64 ? instructions : (instructions + 1) / 2;
}

// Hides a value's history, so that the compiler keeps one index for all rows and not a pointer
// each.
template <class T>
DOTGEN_INLINE void keep_in_register(T& value) {
  asm("" : "+r"(value));
}

}  // namespace
}  // namespace dotgen
