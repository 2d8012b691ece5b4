// The instructions that convert vectors of narrow floats.
#pragma once

#include "simd/vector.h"

namespace dotgen {
namespace {

// A float8 is exactly a float16 times this.
template <class Float8>
constexpr float kFloat16Scale = std::is_same_v<Float8, Float8E4M3> ? 256 : 1;

// Returns the bits of that float16 for a byte, or a vector of them, whose sign has been extended.
template <class Float8, class Words>
DOTGEN_INLINE Words float16_bits(Words bytes) {
  if constexpr (std::is_same_v<Float8, Float8E5M2>) return bytes << 8;
  // The exponent's top bit starts as a copy of the sign. It ends as the carry that only nan makes.
  const Words shifted = bytes << 7;
  return shifted ^ ((shifted + 0x80) & 0x4000);
}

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

template <class Float8>
DOTGEN_INLINE Vector<float> load_widened(const char* from) {
#if defined(__AVX512F__)
  const auto bytes = HalfVector(_mm256_cvtepi8_epi16(load<__m128i>(from)));
#else
  const auto bytes = HalfVector(_mm_cvtepi8_epi16(_mm_cvtsi64_si128(load<int64_t>(from))));
#endif
  return widened<Float16>(float16_bits<Float8>(bytes)) * kFloat16Scale<Float8>;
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
