// The sums of the semirings, as dotgen/core/semirings.py defines them. A default one has no terms.
#pragma once

#include "numbers.cuh"

template <class T>
DEVICE T infinity() {
  return bit_cast<float>(0x7f800000u);
}

template <class T>
DEVICE T not_a_number() {
  return bit_cast<float>(0x7fc00000u);
}

// Max-plus, min-plus or max-times of floats.
template <Semiring Kind, class T>
struct Ring {
  using Number = T;
  static constexpr Semiring kind = Kind;
  T value = Kind == kMaxTimes ? 0 : Kind == kMinPlus ? infinity<T>() : -infinity<T>();

  static DEVICE bool is_bad(T x) { return Kind == kMaxTimes ? !(x >= 0) : x != x; }
  // A term that is nan loses, which is right for one that a zero absorbs.
  DEVICE void add_term_if_good(T a, T b) {
    value = Kind == kMinPlus ? fmin(value, a + b) : fmax(value, Kind == kMaxTimes ? a * b : a + b);
  }

  static DEVICE Ring of(T x) { return {is_bad(x) ? not_a_number<T>() : x}; }
  DEVICE T number() const { return value; }
  DEVICE Ring plus(Ring other) const {
    const bool stays = Kind == kMinPlus ? value < other.value : value > other.value;
    return {stays || value != value ? value : other.value};
  }
  DEVICE Ring times(Ring other) const {
    Ring term;
    term.add_term_if_good(value, other.value);
    return value != value ? *this : other.value != other.value ? other : term;
  }
};

template <Semiring Kind>
struct Ring<Kind, i64> {
  using Number = i64;
  static constexpr Semiring kind = Kind;
  static constexpr i64 most = ~u64{0} >> 1;
  i64 value = Kind == kMaxTimes ? 0 : Kind == kMinPlus ? most : ~most;

  static DEVICE Ring of(i64 x) { return {x}; }
  DEVICE i64 number() const { return value; }
  DEVICE Ring plus(Ring other) const {
    if (Kind == kMaxTimes)
      return {i64(greater<u64>(value, other.value))};  // where -1 is the greatest
    return {Kind == kMinPlus ? lesser(value, other.value) : greater(value, other.value)};
  }
  DEVICE Ring times(Ring other) const {
    const i64 a = value, b = other.value;
    if (Kind == kMaxTimes) {
      const i64 product = u64(a) * u64(b);
      // Under this estimate the product fits in 64 bits, so its sign tells whether it fits in 63.
      const bool is_large = product < 0 || float(a) * float(b) > 1.5f * float(most);
      return {(a | b) < 0 ? -1 : is_large ? most : product};
    }
    const i64 sum = u64(a) + u64(b);
    return {((a ^ sum) & (b ^ sum)) >= 0 ? sum : a < 0 ? ~most : most};
  }
};

template <class T>
struct Ring<kTagged, Complex<T>> {
  using Number = Complex<T>;
  static constexpr Semiring kind = kTagged;
  T value = -infinity<T>(), tag = 0;

  static DEVICE Ring of(Number x) { return {x.real, x.imag}; }
  DEVICE Number number() const { return {value, tag}; }
  DEVICE Ring plus(Ring other) const {
    return other.value > value || (other.value == value && other.tag > tag) ? other : *this;
  }
  DEVICE Ring times(Ring other) const {
    return Ring{}.plus({value + other.value, tag + other.tag});
  }
};

// The number is top + log(scaled), where top is the greatest term so far.
template <Semiring Kind, class T>
struct LogRing {
  using Number = T;
  static constexpr Semiring kind = Kind;
  T top = -infinity<T>(), scaled = 1;

  static DEVICE LogRing of(T x) { return {x, 1}; }
  DEVICE T number() const { return scaled == 1 ? top : top + log(scaled); }
  DEVICE LogRing plus(LogRing other) const {
    if (other.top == -infinity<T>() && other.scaled == 1) return *this;
    const T share = top == other.top ? 1 : exp(-fabs(top - other.top));
    if (top > other.top) return {top, scaled + other.scaled * share};
    return {other.top, other.scaled + scaled * share};
  }
  // Takes two that `of` has made.
  DEVICE LogRing times(LogRing other) const {
    return of(Ring<kMaxPlus, T>{top}.times({other.top}).value);
  }
};
