// Conversions between contiguous buffers, as loops that the compiler vectorises.
#pragma once

#include "simd/half_vectors.h"

namespace dotgen {
namespace {

template <class T>
constexpr bool kIsComplex = std::is_class_v<T>;
template <class T>
constexpr bool kIsNarrow = std::is_enum_v<T> && !std::is_same_v<T, Bool>;
// As in `dotgen.core.dtypes.converts_on_load`.
template <class T>
constexpr int kKind = std::is_same_v<T, Bool> ? 0
                      : std::is_integral_v<T> ? 1
                                              : 2 + kIsComplex<T>;

template <class T>
DOTGEN_INLINE T widen(T value) {
  return value;
}
DOTGEN_INLINE uint8_t widen(Bool value) { return value != Bool{}; }
DOTGEN_INLINE float widen(BFloat16 value) { return bit_cast<float>(uint32_t(value) << 16); }

DOTGEN_INLINE float widen(Float16 value) {
  const uint32_t magnitude = uint32_t(value) & 0x7fff, sign = (uint32_t(value) & 0x8000) << 16;
  const uint32_t rebias = (magnitude >= 0x7c00 ? 255 - 31 : 127 - 15) << 23;
  const uint32_t subnormal = bit_cast<uint32_t>(float(int32_t(magnitude)) * 0x1p-24f);
  // Masks, since GCC leaves a loop scalar if a float is computed on one side of a branch.
  const uint32_t is_small = -uint32_t(int32_t(magnitude) < 0x400);
  return bit_cast<float>(sign | (subnormal & is_small) |
                         (((magnitude << 13) + rebias) & ~is_small));
}

template <class Float8>
DOTGEN_INLINE float widen_float8(Float8 value) {
  return widen(Float16(float16_bits<Float8>(uint16_t(int8_t(value))))) * kFloat16Scale<Float8>;
}
DOTGEN_INLINE float widen(Float8E4M3 value) { return widen_float8(value); }
DOTGEN_INLINE float widen(Float8E5M2 value) { return widen_float8(value); }

// All round to nearest, ties to even.
DOTGEN_INLINE BFloat16 to_bfloat16(float value) {
  const uint32_t bits = bit_cast<uint32_t>(value);
  const bool is_nan = (bits & 0x7fffffff) > 0x7f800000;
  return BFloat16((is_nan ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

DOTGEN_INLINE Float16 to_float16(float value) {
  const uint32_t bits = bit_cast<uint32_t>(value), magnitude = bits & 0x7fffffff;
  // The last place of 0.5f is worth 2^-24, so adding it rounds as a subnormal half does.
  const uint32_t subnormal = bit_cast<uint32_t>(bit_cast<float>(magnitude) + 0.5f) - 0x3f000000;
  const uint32_t normal = (magnitude - ((127 - 15) << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
  const uint32_t finite = magnitude < 0x38800000 ? subnormal : normal;
  const uint32_t special = magnitude > 0x7f800000 ? 0x7e00 : 0x7c00;
  return Float16((bits >> 16 & 0x8000) | (magnitude < 0x47800000 ? finite : special));
}

// `Beyond` follows the largest number: it is infinity, or nan for a type that has none.
template <int FractionBits, uint32_t Beyond, uint32_t Nan>
DOTGEN_INLINE uint8_t to_float8(float value) {
  constexpr uint32_t kDropped = 23 - FractionBits, kLeastNormal = 129 - (64 >> FractionBits);
  // The last place of this number is worth the least subnormal.
  constexpr uint32_t kRounder = (kLeastNormal + kDropped) << 23;
  const uint32_t bits = bit_cast<uint32_t>(value), magnitude = bits & 0x7fffffff;
  const uint32_t subnormal =
      bit_cast<uint32_t>(bit_cast<float>(magnitude) + bit_cast<float>(kRounder)) - kRounder;
  const uint32_t half = (1 << (kDropped - 1)) - 1 + (magnitude >> kDropped & 1);
  const uint32_t normal = (magnitude - ((kLeastNormal - 1) << 23) + half) >> kDropped;
  const uint32_t is_small = -uint32_t(int32_t(magnitude) < int32_t(kLeastNormal << 23));
  const int32_t number = (subnormal & is_small) | (normal & ~is_small);
  const int32_t most = int32_t(magnitude) > 0x7f800000 ? Nan : Beyond;
  return (bits >> 24 & 0x80) | (number < most ? number : most);
}

template <class To, class From>
DOTGEN_INLINE To converted(From value) {
  if constexpr (std::is_same_v<To, Float16>) {
    return to_float16(value);
  } else if constexpr (std::is_same_v<To, BFloat16>) {
    return to_bfloat16(value);
  } else if constexpr (std::is_same_v<To, Float8E4M3>) {
    return To(to_float8<3, 0x7f, 0x7f>(value));
  } else if constexpr (std::is_same_v<To, Float8E5M2>) {
    return To(to_float8<2, 0x7c, 0x7e>(value));
  } else if constexpr (!kIsComplex<To>) {
    return To(widen(value));
  } else if constexpr (kIsComplex<From>) {
    return {decltype(To::real)(value.real), decltype(To::real)(value.imag)};
  } else {
    return {decltype(To::real)(widen(value)), 0};
  }
}

#if defined(__AVX2__)
// Converts one vector of floats to float16, or from any narrow float.
template <class From, class To>
DOTGEN_INLINE void convert_vector(const char* source, char* target) {
  if constexpr (std::is_same_v<To, Float16>) {
    store(target, to_float16(load<Vector<float>>(source)));
  } else if constexpr (sizeof(From) == 1) {
    store(target, load_widened<From>(source));
  } else {
    store(target, widened<From>(load<HalfVector>(source)));
  }
}
#endif

template <class From, class To>
void convert(const char* __restrict source, char* __restrict target, Index count) {
#if defined(__AVX2__)
  if constexpr (std::is_same_v<To, Float16> || (kIsNarrow<From> && std::is_same_v<To, float>)) {
    // The last vector overlaps the one before, so a short run has no slow end.
    if (const Index last = count - kVectorBytes / 4; last >= 0) {
      for (Index i = 0; i < last; i += kVectorBytes / 4)
        convert_vector<From, To>(source + i * sizeof(From), target + i * sizeof(To));
      return convert_vector<From, To>(source + last * sizeof(From), target + last * sizeof(To));
    }
  }
#elif defined(__aarch64__)
  if constexpr (std::is_same_v<From, Float16> && std::is_same_v<To, float>) {
    for (; count >= 4; count -= 4, source += 8, target += 16)
      store(target, vcvt_f32_f16(load<float16x4_t>(source)));
  } else if constexpr (std::is_same_v<To, Float16>) {
    for (; count >= 4; count -= 4, source += 16, target += 8)
      store(target, vcvt_f16_f32(load<float32x4_t>(source)));
  }
#endif
  for (Index i = 0; i < count; ++i) {
    store(target + i * sizeof(To), converted<To>(load<From>(source + i * sizeof(From))));
  }
}

template <class From, class To>
constexpr Convert conversion() {
  if constexpr (kIsNarrow<To> ? !std::is_same_v<From, float> : kKind<From> > kKind<To>) {
    return nullptr;
  } else if constexpr (kKind<To> == 1 && std::is_signed_v<To>) {
    return conversion<From, std::make_unsigned_t<To>>();
  } else if constexpr (kKind<To> == 1 && kKind<From> == 1 && sizeof(To) <= sizeof(From)) {
    return convert<Unsigned<sizeof(From)>, To>;  // the sign is cut off, so one loop serves both
  } else {
    return convert<From, To>;
  }
}

template <class To, class... Types>
constexpr Convert kConversionsTo[] = {conversion<Types, To>()...};

template <class... Types>
Convert find_convert_in(TypeList<Types...>, DType source, DType target) {
  static constexpr const Convert* kTables[] = {kConversionsTo<Types, Types...>...};
  return kTables[static_cast<int>(target)][static_cast<int>(source)];
}

Convert find_convert(DType source, DType target) {
  return find_convert_in(Elements{}, source, target);
}

// The source may be the target.
template <class T>
void conjugate(const char* source, char* target, Index count) {
  for (Index i = 0; i < count; ++i) {
    const auto value = load<ComplexOf<T>>(source + 2 * i * sizeof(T));
    store(target + 2 * i * sizeof(T), ComplexOf<T>{value.real, -value.imag});
  }
}

Convert find_conjugate(DType type) {
  return type == DType::kComplex64 ? conjugate<float> : conjugate<double>;
}

// Packs `Terms` rows of `width` elements into one row of 32-bit lanes.
template <class T, int Terms>
bool condense(const char* __restrict source, char* __restrict target, Index groups, Index width) {
  constexpr int kBits = 32 / Terms;
  const auto lane = [&](Index first, Index step) {
    uint32_t word = 0;
    DOTGEN_UNROLL for (int t = 0; t < Terms; ++t) {
      const T value = load<T>(source + (first + t * step) * sizeof(T));
      word |= uint32_t(kBits == 1 ? value != 0 : value) << t * kBits;
    }
    return word;
  };
  if (width == 1) {
    for (Index g = 0; g < groups; ++g) {
      uint32_t word;
      if constexpr (kBits > 1) {
        word = load<uint32_t>(source + 4 * g);
      } else {
#if defined(__AVX2__)
        word = _mm256_movemask_epi8(__m256i(load<Vector<char, 32>>(source + 32 * g) != 0));
#else
        word = lane(g * Terms, 1);
#endif
      }
      store(target + 4 * g, word);
    }
    return false;
  }
  for (Index g = 0; g < groups; ++g) {
    for (Index i = 0; i < width; ++i) {
      store(target + 4 * (g * width + i), lane(g * Terms * width + i, width));
    }
  }
  return false;
}

// If no number but 0 is under 2^-56, every product and sum is a multiple of 2^-126, and so never
// subnormal: a bfloat16 has 7 bits after the point. If none is over 2^56, no block's sum overflows,
// which the fast instruction would do without raising a flag.
bool condense_bfloat16(const char* source, char* target, Index groups, Index width) {
  condense<uint16_t, 2>(source, target, groups, width);
  uint16_t least = 0xffff, most = 0;
  for (Index i = 0; i < 2 * groups * width; ++i) {
    const uint16_t magnitude = load<uint16_t>(source + 2 * i) & 0x7fff;
    const uint16_t below = magnitude - 1;  // 0 wraps round
    most = magnitude > most ? magnitude : most;
    least = below < least ? below : least;
  }
  return least < ((127 - 56) << 7) - 1 || most > (127 + 56) << 7;
}

Condense find_condense(Arithmetic arithmetic) {
  switch (arithmetic) {
    case Arithmetic::kPairs:
      return condense<uint16_t, 2>;
    case Arithmetic::kQuads:
      return condense<uint8_t, 4>;
    case Arithmetic::kBits:
      return condense<uint8_t, 32>;
    case Arithmetic::kBFloat16:
      return condense_bfloat16;
    default:
      return nullptr;
  }
}

}  // namespace
}  // namespace dotgen
