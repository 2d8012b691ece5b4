// A contraction with no k mode: an outer or elementwise product, a permutation or a copy.
#pragma once

#include "epilogue.cuh"
#include "stream.cuh"

template <class Config>
struct OneTerm {
  template <class Lhs, class Rhs, class Addend>
  static DEVICE auto apply(const Arguments& arguments, Lhs lhs, Rhs rhs, Addend addend) {
    using Sum = typename Config::Sum;
    Sum term = factor<Sum, Config::conjugate_lhs>(lhs);
    if constexpr (is_present<Rhs>) term = multiply(term, factor<Sum, Config::conjugate_rhs>(rhs));
    return finish<Config>(arguments, term, addend);
  }
};

template <class Config>
DEVICE void outer(const Arguments& arguments) {
  stream<Config, OneTerm<Config>>(arguments);
}
