// Elementwise operations: see Map in dotgen/lowering/contraction.py.
//
// `apply` takes three operands, of which the last ones may be Absent, and returns the result's
// type. The map's parameters are i64 in `alpha` and `beta`.
#pragma once

#include "map/complexes.cuh"
#include "map/integers.cuh"
#include "map/reals.cuh"
#include "stream.cuh"

// The type in which an op on T is computed.
template <class T>
using Working = Either<is_narrow<T>, float, Either<is_same<T, Bool>, u8, T>>;

template <class T>
DEVICE bool is_nan(T x) {
  if constexpr (is_complex<T>) return is_nan(x.real) || is_nan(x.imag);
  if constexpr (is_real<T>) return x != x;
  return false;
}

template <class T>
DEVICE bool is_infinite(T x) {
  if constexpr (is_complex<T>) return is_infinite(x.real) || is_infinite(x.imag);
  if constexpr (is_real<T>) return x != 0 && x + x == x;
  return false;
}

template <class T>
DEVICE bool are_equal(T a, T b) {
  if constexpr (is_complex<T>) {
    return a.real == b.real && a.imag == b.imag;
  } else {
    return a == b;
  }
}

// Complex numbers go by their real parts first.
template <class T>
DEVICE bool precedes(T a, T b) {
  if constexpr (is_complex<T>) {
    return !is_nan(a) && !is_nan(b) && (a.real == b.real ? a.imag < b.imag : a.real < b.real);
  } else {
    return a < b;
  }
}

// The ops that give a bool, but for arithmetic on bools.
template <Op op, class T>
DEVICE bool holds(T a, T b) {
  const bool p = !are_equal(a, T{}), q = !are_equal(b, T{});
  // clang-format off
  switch (op) {
    case Op::isnan: return is_nan(a);
    case Op::isinf: return is_infinite(a);
    case Op::isfinite: return !is_nan(a) && !is_infinite(a);
    case Op::signbit: return copysign(1.0, convert<double>(a)) < 0;
    case Op::equal: return are_equal(a, b);
    case Op::not_equal: return !are_equal(a, b);
    case Op::less: return precedes(a, b);
    case Op::less_equal: return precedes(a, b) || are_equal(a, b);
    case Op::greater: return precedes(b, a);
    case Op::greater_equal: return precedes(b, a) || are_equal(a, b);
    case Op::logical_not: case Op::invert: return !p;
    case Op::logical_and: case Op::bitwise_and: case Op::multiply: case Op::minimum: case Op::fmin:
      return p && q;
    case Op::logical_or: case Op::bitwise_or: case Op::add: case Op::maximum: case Op::fmax:
      return p || q;
    case Op::logical_xor: case Op::bitwise_xor: return p != q;
    default: return p;  // absolute, floor, ceil and trunc
  }
  // clang-format on
}

template <Op op, class T>
DEVICE T compute(T a, T b) {
  if constexpr (op == Op::maximum || op == Op::minimum) {
    return is_nan(b) || (op == Op::maximum ? precedes(a, b) : precedes(b, a)) ? b : a;
  } else if constexpr (op == Op::fmax || op == Op::fmin) {
    return is_nan(a) || (op == Op::fmax ? precedes(a, b) : precedes(b, a)) ? b : a;
  } else if constexpr (is_complex<T>) {
    return of_complexes<op>(a, b);
  } else if constexpr (is_real<T>) {
    return of_reals<op>(a, b);
  } else {
    return of_integers<op>(a, b);
  }
}

template <Op op, class Out>
struct Elementwise {
  static constexpr bool shifts = op == Op::shifted;

  template <class A, class B, class C>
  static DEVICE Out apply(const Arguments& arguments, A a, B b, C c) {
    if constexpr (op == Op::astype) {
      return convert<Out>(a);
    } else if constexpr (op == Op::where) {
      return a.byte ? b : c;
    } else if constexpr (op == Op::advance) {
      const u64 start = is_negative(b) ? 0 : static_cast<u64>(b);
      const u64 limit = value_of<u64>(arguments.alpha), stride = value_of<u64>(arguments.beta);
      return static_cast<i64>(static_cast<u64>(a) + (start < limit ? start : limit) * stride);
    } else if constexpr (is_same<Out, Bool>) {
      return {holds<op>(convert<Working<A>>(a), convert<Working<A>>(b))};
    } else {
      return convert<Out>(compute<op>(convert<Working<A>>(a), convert<Working<A>>(b)));
    }
  }
};

// One element to a thread. The shift moves the pointer, since it need not fit an Index.
template <class Config>
DEVICE void shifted_copy(const Arguments& arguments) {
  using T = Value<typename Config::Out>;
  const Place place = locate(arguments, arguments.groups[0],
                             Index{block_index()} * Config::threads + thread_index());
  if (!place.exists) return;
  const i64 shift = load<i64, kRhs>(element<i64>(arguments, kRhs, 0));
  const T* source = element<T>(arguments, kLhs, place.offsets[kLhs]) + shift;
  Vector<T, 1> run;
  if constexpr (is_complex<T>) {
    using Part = decltype(T::real);
    run.items[0] = {load<Part, kLhs>(&source->real), load<Part, kLhs>(&source->imag)};
  } else {
    run.items[0] = load<T, kLhs>(source);
  }
  store_run<typename Config::Out>(arguments, place.offsets[kOut], run);
}

template <class Config>
DEVICE void map(const Arguments& arguments) {
  if constexpr (Config::Operation::shifts) {
    shifted_copy<Config>(arguments);
  } else {
    stream<Config, typename Config::Operation>(arguments);
  }
}
