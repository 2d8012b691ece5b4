// What a multiply-add means for each `Arithmetic`. The kernels are written against this:
//
//   V, kSize        a vector of operands or results, and the bytes in one element
//   load_a, load_b  a vector of an operand; that of b takes kOperandBytes in memory
//   Sum             the running sums of one vector, in kSumRegisters registers
//   broadcast(p)    an element of a, ready to multiply; spread(v) does that for a whole vector
//   multiply_add    sum += a * b
//   total(sum)      the results, which `add` combines
#pragma once

#include "simd/vector.h"

namespace dotgen {
namespace {

// Floats, and unsigned integers, which wrap.
template <class T>
struct Plain {
  using V = Vector<T>;
  using Sum = V;
  static constexpr int kSize = sizeof(T), kSumRegisters = 1, kOperandBytes = kVectorBytes;

  explicit Plain(const Product&) {}
  static DOTGEN_INLINE V load_a(const char* from) { return load<V>(from); }
  static DOTGEN_INLINE V load_b(const char* from) { return load<V>(from); }
  static DOTGEN_INLINE void clear(Sum& sum) { sum = V{}; }
  static DOTGEN_INLINE V broadcast(const char* from) { return splat<V>(load<T>(from)); }
  static DOTGEN_INLINE V spread(V a) { return a; }
  static DOTGEN_INLINE void multiply_add(Sum& sum, V a, V b) { sum += a * b; }
  DOTGEN_INLINE V total(Sum sum) const { return sum; }
  template <class Any>
  static DOTGEN_INLINE Any add(Any x, Any y) {
    return x + y;
  }
};

#if defined(__aarch64__)
// NEON multiplies 32 bits at the most. The two crossed products count in the upper half only.
template <>
DOTGEN_INLINE void Plain<uint64_t>::multiply_add(Sum& sum, V a, V b) {
  const uint32x4_t crossed = uint32x4_t(a) * vrev64q_u32(uint32x4_t(b));
  const V upper = V(vpaddlq_u32(crossed)) << 32;
  sum = V(vmlal_u32(uint64x2_t(sum + upper), vmovn_u64(uint64x2_t(a)), vmovn_u64(uint64x2_t(b))));
}
#endif

template <class T>
struct Logical : Plain<T> {
  using V = Vector<T>;
  using Plain<T>::Plain;

  DOTGEN_INLINE V total(V sum) const { return V(sum != 0) & 1; }
  template <class Any>
  static DOTGEN_INLINE Any add(Any x, Any y) {
    return x | y;
  }
};

struct Bools : Logical<uint8_t> {
  using Logical::Logical;
  // Any byte but 0 is true, so `a & b` would not do.
  static DOTGEN_INLINE void multiply_add(V& sum, V a, V b) { sum |= a < b ? a : b; }
};

struct Bits : Logical<uint32_t> {
  using Logical::Logical;
  static DOTGEN_INLINE void multiply_add(V& sum, V a, V b) { sum |= a & b; }
};

struct Pairs : Plain<uint32_t> {
  using Plain::Plain;
  static DOTGEN_INLINE void multiply_add(V& sum, V a, V b) {
#if defined(__AVX512F__)
    sum += V(_mm512_madd_epi16(__m512i(a), __m512i(b)));
#elif defined(__AVX2__)
    sum += V(_mm256_madd_epi16(__m256i(a), __m256i(b)));
#elif defined(__SSE2__)
    sum += V(_mm_madd_epi16(__m128i(a), __m128i(b)));
#elif defined(__aarch64__)
    const int32x4_t x = int32x4_t(a), y = int32x4_t(b);
    const int32x4_t low = vmlal_s16(int32x4_t(sum), vmovn_s32(x), vmovn_s32(y));
    sum = V(vmlal_s16(low, vshrn_n_s32(x, 16), vshrn_n_s32(y, 16)));
#else
    const auto high = [](V x) { return V(Vector<int32_t>(x) >> 16); };
    sum += high(a) * high(b) + high(a << 16) * high(b << 16);
#endif
  }
};

// Shuffles of pairs of lanes.
struct Alternate {
  static constexpr unsigned source(int lane, int lanes) { return lane + lane % 2 * lanes; }
};
template <int Which>
struct Part {
  static constexpr unsigned source(int lane, int) { return lane / 2 * 2 + Which; }
};

// Keeps real(a) * b and imag(a) * b apart until the end, so the loop is that of a real product.
template <class T>
struct Complex {
  using V = Vector<T>;
  struct Sum {
    V real, imag;
  };
  static constexpr int kSize = 2 * sizeof(T), kSumRegisters = 2, kOperandBytes = kVectorBytes;

  explicit Complex(const Product& product) {
    using Word = Unsigned<sizeof(T)>;
    const auto sign = [](bool is_set) { return splat<Mask>(Word(is_set) << (8 * sizeof(T) - 1)); };
    const bool a = product.conjugate_a, b = product.conjugate_b;
    real_signs_ = shuffle<Alternate>(sign(false), sign(b));
    imag_signs_ = shuffle<Alternate>(sign(a == b), sign(a));
    imag_kept_ = splat<Mask>(product.a_is_real ? Word{0} : ~Word{0});
  }
  static DOTGEN_INLINE V load_a(const char* from) { return load<V>(from); }
  static DOTGEN_INLINE V load_b(const char* from) { return load<V>(from); }
  static DOTGEN_INLINE void clear(Sum& sum) { sum.real = sum.imag = V{}; }
  static DOTGEN_INLINE Sum broadcast(const char* from) {
    return {splat<V>(load<T>(from)), splat<V>(load<T>(from + sizeof(T)))};
  }
  static DOTGEN_INLINE Sum spread(V a) { return {shuffle<Part<0>>(a, a), shuffle<Part<1>>(a, a)}; }
  static DOTGEN_INLINE void multiply_add(Sum& sum, const Sum& a, V b) {
    sum.real += a.real * b;
    sum.imag += a.imag * b;
  }
  DOTGEN_INLINE V total(const Sum& sum) const {
    const Mask crossed = Mask(shuffle<Swap>(sum.imag, sum.imag));
    return V(Mask(sum.real) ^ real_signs_) + V((crossed ^ imag_signs_) & imag_kept_);
  }
  template <class Any>
  static DOTGEN_INLINE Any add(Any x, Any y) {
    return x + y;
  }

 private:
  using Mask = BitsOf<V>;
  struct Swap {
    static constexpr unsigned source(int lane, int) { return lane ^ 1; }
  };

  Mask real_signs_, imag_signs_, imag_kept_;
};

template <class A, class = void>
constexpr bool kIsSemiring = false;
template <class A>
constexpr bool kIsSemiring<A, std::void_t<decltype(sizeof(A::zero()))>> = true;

// Whether a term takes so many registers that several sums at once would spill.
template <class A>
constexpr bool kIsLong = false;

// Keeps the first `bytes` of a vector, and makes the rest the sum of no terms.
template <class A, class V>
DOTGEN_INLINE V padded(V value, Index bytes) {
  if constexpr (kIsSemiring<A>) {
    const auto zero = BitsOf<V>(A::zero());
    return V(first_bytes(BitsOf<V>(value) ^ zero, bytes) ^ zero);
  }
  return first_bytes(value, bytes);
}

template <class A>
DOTGEN_INLINE void store_result(char* to, typename A::V value, bool accumulate) {
  store(to, accumulate ? A::add(load<typename A::V>(to), value) : value);
}

template <class A>
DOTGEN_INLINE void store_result(char* to, typename A::V value, bool accumulate, Index bytes) {
  if (accumulate) value = A::add(load_first<typename A::V>(to, bytes), value);
  store_first(to, value, bytes);
}

}  // namespace
}  // namespace dotgen
