// Any contraction, with a thread for each element of the result. Operand dtypes, conjugation and
// the epilogue are read at run time, so one binary serves every step with the same result type.
//
// Groups: the result's modes, the k modes.
#pragma once

#include "epilogue.cuh"

// Terms added in the sum's own type before they join the total.
constexpr int kGeneralRun = 32;

template <class Config>
DEVICE typename Config::Sum general_term(const Arguments& arguments, const Place& place, Index k) {
  const Place step = locate(arguments, arguments.groups[1], k);
  auto lhs =
      load_element<typename Config::Lhs, kLhs>(arguments, place.offsets[kLhs] + step.offsets[kLhs]);
  if (arguments.conjugates & 1) lhs = conjugate_if<true>(lhs);
  if (arguments.dtypes[kRhs] == kNoDtype) return lhs;
  auto rhs =
      load_element<typename Config::Rhs, kRhs>(arguments, place.offsets[kRhs] + step.offsets[kRhs]);
  if (arguments.conjugates & 2) rhs = conjugate_if<true>(rhs);
  return multiply(lhs, rhs);
}

template <class Config>
DEVICE void general(const Arguments& arguments) {
  using Sum = typename Config::Sum;
  const Index length = arguments.groups[1].size;
  for (Index index = Index{block_index()} * Config::threads + thread_index();
       index < arguments.groups[0].size; index += Index{block_count()} * Config::threads) {
    const Place place = locate(arguments, arguments.groups[0], index);
    if constexpr (semiring_of<Sum> == kMendedLog) {
      const Sum guess =
          load_element<typename Config::Addend, kAddend>(arguments, place.offsets[kAddend]);
      if (guess.top == guess.top) {
        finish_and_store<Config>(arguments, guess, place.offsets[kAddend], place.offsets[kOut]);
        continue;
      }
    }
    Total<Sum> total{};
    Sum run{};
#pragma unroll 1
    for (Index k = 0; k < length; ++k) {
      const Sum term = general_term<Config>(arguments, place, k);
      // Starting from the term itself keeps the sign of a zero that is only copied.
      if (k % kGeneralRun == 0) {
        total = add(total, convert<Total<Sum>>(run));
        run = term;
      } else {
        run = add(run, term);
      }
    }
    if (length > kGeneralRun) run = convert<Sum>(add(total, convert<Total<Sum>>(run)));
    finish_and_store<Config>(arguments, run, place.offsets[kAddend], place.offsets[kOut]);
  }
}
