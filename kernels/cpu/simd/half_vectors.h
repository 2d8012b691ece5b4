// The two half types, and the instructions that convert vectors of them.
#pragma once

#include "simd/vector.h"

namespace dotgen {
namespace {

enum class Float16 : uint16_t {};
enum class BFloat16 : uint16_t {};

#if defined(__AVX2__)
using HalfVector = Vector<uint16_t, kVectorBytes / 2>;

template <class Half>
DOTGEN_INLINE Vector<float> widened(HalfVector halves) {
  constexpr bool kIsBrain = std::is_same_v<Half, BFloat16>;
  using Words = Vector<uint32_t>;
#if defined(__AVX512F__)  // with no mask, GCC 12 warns of its own header
  if constexpr (!kIsBrain) return _mm512_maskz_cvtph_ps(0xffff, __m256i(halves));
  return Vector<float>(Words(_mm512_maskz_cvtepu16_epi32(0xffff, __m256i(halves))) << 16);
#else
  if constexpr (!kIsBrain) return _mm256_cvtph_ps(__m128i(halves));
  return Vector<float>(Words(_mm256_cvtepu16_epi32(__m128i(halves))) << 16);
#endif
}

DOTGEN_INLINE HalfVector to_float16(Vector<float> values) {
#if defined(__AVX512F__)
  return HalfVector(_mm512_maskz_cvtps_ph(0xffff, values, _MM_FROUND_TO_NEAREST_INT));
#else
  return HalfVector(_mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
#endif
}
#endif

}  // namespace
}  // namespace dotgen
