// The arithmetic of each semiring, as dotgen/core/semirings.py defines it. Beyond what
// arithmetic.h asks, each has `zero()`, a vector of the sum of no terms.
#pragma once

#include <limits>

#include "simd/arithmetic.h"
#include "simd/functions.h"

namespace dotgen {
namespace {

template <class T>
constexpr T kInfinity = std::numeric_limits<T>::infinity();

// Max-plus, min-plus or max-times of floats, in two instructions. A term that is nan loses, which
// is right for one that a zero absorbs. The caller has to look for the operands that are `bad`.
template <class T, Semiring S>
struct Extreme : Plain<T> {
  using V = Vector<T>;
  using Plain<T>::Plain;

  static DOTGEN_INLINE V zero() {
    return splat<V>(S == Semiring::kMaxTimes  ? 0
                    : S == Semiring::kMinPlus ? kInfinity<T>
                                              : -kInfinity<T>);
  }
  template <class Any>
  static DOTGEN_INLINE auto bad(Any x) {
    if constexpr (S == Semiring::kMaxTimes) return !(x >= 0);
    if constexpr (S != Semiring::kMaxTimes) return x != x;
  }
  template <class Any>
  static DOTGEN_INLINE Any better(Any x, Any y) {
    if constexpr (S == Semiring::kMinPlus) return x < y ? x : y;
    return x > y ? x : y;
  }
  static DOTGEN_INLINE void clear(V& sum) { sum = zero(); }
  static DOTGEN_INLINE void multiply_add(V& sum, V a, V b) {
    sum = better(S == Semiring::kMaxTimes ? a * b : a + b, sum);
  }
  template <class Any>
  static DOTGEN_INLINE Any add(Any x, Any y) {
    return x != x ? x : better(x, y);
  }
};

// The same, looking for bad operands as it goes.
template <class T, Semiring S>
struct CheckedExtreme : Extreme<T, S> {
  using Base = Extreme<T, S>;
  using V = Vector<T>;
  struct Sum {
    V best;
    BitsOf<V> bad;  // all ones, which is a nan
  };
  static constexpr int kSumRegisters = 2;

  using Base::Base;
  static DOTGEN_INLINE void clear(Sum& sum) { sum = {Base::zero(), BitsOf<V>{}}; }
  static DOTGEN_INLINE void multiply_add(Sum& sum, V a, V b) {
    Base::multiply_add(sum.best, a, b);
    sum.bad |= BitsOf<V>(Base::bad(a) | Base::bad(b));
  }
  DOTGEN_INLINE V total(const Sum& sum) const { return V(BitsOf<V>(sum.best) | sum.bad); }
};

template <Semiring S>
struct Saturating : Plain<int64_t> {
  using Words = BitsOf<V>;
  static constexpr int64_t kMost = std::numeric_limits<int64_t>::max();

  using Plain::Plain;
  static DOTGEN_INLINE V zero() {
    return V{} + (S == Semiring::kMaxTimes ? 0 : S == Semiring::kMinPlus ? kMost : ~kMost);
  }
  static DOTGEN_INLINE void clear(V& sum) { sum = zero(); }
  static DOTGEN_INLINE void multiply_add(V& sum, V a, V b) {
    V term = V(Words(a) + Words(b));
    if constexpr (S == Semiring::kMaxTimes) {
      DOTGEN_UNROLL for (int lane = 0; lane < kLanesOf<V>; ++lane) {
        int64_t product;
        term[lane] = __builtin_mul_overflow(a[lane], b[lane], &product) ? kMost : product;
      }
      term |= (a | b) < 0;
    } else {
      term = ((a ^ term) & (b ^ term)) < 0 ? (a < 0) ^ kMost : term;
    }
    sum = add(sum, term);
  }
  template <class Any>
  static DOTGEN_INLINE Any add(Any x, Any y) {
    if constexpr (S == Semiring::kMaxTimes) return BitsOf<Any>(x) > BitsOf<Any>(y) ? x : y;
    if constexpr (S == Semiring::kMinPlus) return x < y ? x : y;
    return x > y ? x : y;
  }
};

// A sum is top + log(scaled), where top is its greatest term so far.
template <class T>
struct LogSum : Plain<T> {
  using V = Vector<T>;
  using F = Functions<T>;
  struct Sum {
    V top, scaled;
  };
  static constexpr int kSumRegisters = 2;

  using Plain<T>::Plain;
  static DOTGEN_INLINE V zero() { return splat<V>(-kInfinity<T>); }
  static DOTGEN_INLINE void clear(Sum& sum) { sum = {zero(), splat<V>(1)}; }
  static DOTGEN_INLINE void multiply_add(Sum& sum, V a, V b) {
    const V term = a + b, gap = -F::abs(term - sum.top),
            least = splat<V>(sizeof(T) == 4 ? -60 : -100);
    const V share = F::normal_exp(gap > least ? gap : least);
    const auto is_top = term > sum.top;
    const V scaled = is_top ? sum.scaled * share + 1 : sum.scaled + share;
    sum.scaled = V(BitsOf<V>(scaled) | BitsOf<V>((a != a) | (b != b)));
    sum.top = is_top ? term : sum.top;
  }
  __attribute__((noinline)) static V total(Sum sum) { return sum.top + F::log(sum.scaled); }

  __attribute__((noinline)) static V add_whole(V x, V y) {
    const V gap = x == y ? V{} : -F::abs(x - y);
    return (x > y ? x : y) + F::log1p(F::exp(gap));
  }
  template <class Any>
  static DOTGEN_INLINE Any add(Any x, Any y) {
    V wide[2] = {};
    store(wide, x), store(wide + 1, y);
    const V sum = add_whole(wide[0], wide[1]);
    return load<Any>(&sum);
  }
};

template <class T>
constexpr bool kIsLong<LogSum<T>> = true;

// Even lanes hold the values, and odd lanes their tags.
template <class T>
struct Tagged : Plain<T> {
  using V = Vector<T>;
  static constexpr int kSize = 2 * sizeof(T);

  using Plain<T>::Plain;
  static DOTGEN_INLINE V zero() { return shuffle<Alternate>(splat<V>(-kInfinity<T>), V{}); }
  static DOTGEN_INLINE void clear(V& sum) { sum = zero(); }
  static DOTGEN_INLINE V broadcast(const char* from) {
    if constexpr (kSize == 8) return V(Vector<uint64_t>{} + load<uint64_t>(from));
    return shuffle<Alternate>(splat<V>(load<T>(from)), splat<V>(load<T>(from + sizeof(T))));
  }
  static DOTGEN_INLINE void multiply_add(V& sum, V a, V b) { sum = add(a + b, sum); }
  template <class Any>
  static DOTGEN_INLINE Any add(Any x, Any y) {
    const auto more = x > y, wins = more | ((x == y) & shuffle<Part<1>>(more, more));
    return shuffle<Part<0>>(wins, wins) < 0 ? x : y;
  }
};

}  // namespace
}  // namespace dotgen
