// Arithmetic on float16 and bfloat16 in registers, for steps that use each element only a few times
// and would spend most of their time on a float32 copy. It needs AVX2.
#pragma once

#include "simd/half_vectors.h"
#include "simd/products.h"

namespace dotgen {
namespace {

template <class Half>
struct Widened : Plain<float> {
  using Plain::Plain;
  static constexpr int kOperandBytes = kVectorBytes / 2;

  static DOTGEN_INLINE V load_b(const char* from) { return widened<Half>(load<HalfVector>(from)); }
};

template <class Half>
struct BothWidened : Widened<Half> {
  using Widened<Half>::Widened;
  static DOTGEN_INLINE auto load_a(const char* from) { return Widened<Half>::load_b(from); }
};

// A vector of halves is multiplied as two of floats.
template <class Half>
struct Rounded {
  using V = Vector<uint16_t>;
  using Words = Vector<uint32_t>;
  struct Sum {
    Vector<float> first, second;
  };
  static constexpr int kSize = 2, kSumRegisters = 2, kOperandBytes = kVectorBytes;
  static constexpr bool kIsBrain = std::is_same_v<Half, BFloat16>;

  explicit Rounded(const Product&) {}
  static DOTGEN_INLINE V load_a(const char* from) { return load<V>(from); }
  static DOTGEN_INLINE V load_b(const char* from) { return load<V>(from); }
  static DOTGEN_INLINE void clear(Sum& sum) { sum.first = sum.second = Vector<float>{}; }
  static DOTGEN_INLINE Sum broadcast(const char* from) {
    const Vector<float> value = widened<Half>(splat<HalfVector>(load<uint16_t>(from)));
    return {value, value};
  }
  // bfloat16 splits into even and odd lanes, which takes no shuffle.
  static DOTGEN_INLINE Sum spread(V x) {
    if constexpr (kIsBrain) {
      return {Vector<float>(Words(x) << 16), Vector<float>(Words(x) & 0xffff0000)};
    } else {
      return {widened<Half>(half_of<0>(x)), widened<Half>(half_of<1>(x))};
    }
  }
  static DOTGEN_INLINE void multiply_add(Sum& sum, const Sum& a, V b) {
    const Sum wide = spread(b);
    sum.first += a.first * wide.first, sum.second += a.second * wide.second;
  }
  DOTGEN_INLINE V total(const Sum& sum) const {
    if constexpr (kIsBrain) {
      return V(rounded(Words(sum.first)) >> 16 | (rounded(Words(sum.second)) & 0xffff0000));
    } else {
      return joined(to_float16(sum.first), to_float16(sum.second));
    }
  }
  // Only a longer sum would add to a result.
  static DOTGEN_INLINE V add(V, V) { __builtin_trap(); }

 private:
  // A nan is that of an operand or the default one, so its low half is 0 and nothing carries.
  static DOTGEN_INLINE Words rounded(Words bits) { return bits + 0x7fff + (bits >> 16 & 1); }

  static DOTGEN_INLINE V joined(HalfVector low, HalfVector high) {
#if defined(__AVX512F__)
    return V(
        _mm512_maskz_inserti64x4(0xff, _mm512_castsi256_si512(__m256i(low)), __m256i(high), 1));
#else
    return V(_mm256_set_m128i(__m128i(high), __m128i(low)));
#endif
  }
};

template <class Half>
Kernel find_widened(Form form, int rows, int cols) {
  using A = Widened<Half>;
  return form == Form::kTile ? find_shape<A, Form::kTile, true>(rows, cols)
                             : find_shape<A, Form::kDot, true>(rows, cols);
}

template <class Half>
Kernel find_rounded(Form form, int rows, int cols) {
  using A = Rounded<Half>;
  return form == Form::kTile ? find_shape<A, Form::kTile, false, 2>(rows, cols)
                             : find_shape<A, Form::kLanes, false, 1>(rows, cols);
}

inline Kernel find_half_kernel(Form form, Arithmetic arithmetic, int rows, int cols) {
  switch (arithmetic) {
    case Arithmetic::kWidenedFloat16:
      return find_widened<Float16>(form, rows, cols);
    case Arithmetic::kWidenedBFloat16:
      return find_widened<BFloat16>(form, rows, cols);
    case Arithmetic::kBothFloat16:
      return rows * cols == 1 ? dot<BothWidened<Float16>, 1, 1> : nullptr;
    case Arithmetic::kBothBFloat16:
      return rows * cols == 1 ? dot<BothWidened<BFloat16>, 1, 1> : nullptr;
    case Arithmetic::kRoundedFloat16:
      return find_rounded<Float16>(form, rows, cols);
    default:
      return find_rounded<BFloat16>(form, rows, cols);
  }
}

inline Kernel find_half_outer(Arithmetic arithmetic) {
  if (arithmetic == Arithmetic::kRoundedFloat16) return outer<Rounded<Float16>>;
  return arithmetic == Arithmetic::kRoundedBFloat16 ? outer<Rounded<BFloat16>> : nullptr;
}

}  // namespace
}  // namespace dotgen
