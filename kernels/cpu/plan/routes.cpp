#include "plan/routes.h"

#include <cmath>
#include <cstdio>
#include <utility>

#include "plan/tuning.h"

namespace dotgen {
namespace {

struct Candidate {
  Form form;
  bool swapped;
};
constexpr Candidate kCandidates[] = {{Form::kCopy, true}, {Form::kTile, false},
                                     {Form::kTile, true}, {Form::kDot, false},
                                     {Form::kDot, true},  {Form::kLanes, false}};

Index size(const std::vector<Mode>& modes) {
  Index product = 1;
  for (const Mode& mode : modes) product *= mode.extent;
  return product;
}

// Leaves out what cannot win, unless the route asks for it.
bool is_worth_trying(const Candidate& candidate, const Contraction& c, Route route) {
  const Index m = size(c.m), n = size(c.n), k = size(c.k);
  if (c.rhs_dtype == DType::kNone)
    return candidate.swapped && (candidate.form == Form::kCopy) == (k == 1);
  switch (candidate.form) {
    case Form::kTile:
      return route != Route::kSmall;
    case Form::kDot:  // the larger operand is b, whose blocks are read once
      return candidate.swapped == (m > n) &&
             (route == Route::kStream || (route == Route::kFastest && k > 1));
    case Form::kLanes:
      return route == Route::kSmall || (route == Route::kFastest && size(c.batch) > 1);
    default:
      return false;
  }
}

}  // namespace

Route route_of(const Blocking& blocking) {
  if (blocking.form == Form::kLanes) return Route::kSmall;
  const bool reuses = blocking.total[kRows] > 1 && blocking.total[kSum] > 1;
  return blocking.form == Form::kTile && reuses ? Route::kPacked : Route::kStream;
}

Blocking choose_blocking(const Contraction& contraction, Route route) {
  Blocking best{};
  best.cycles = HUGE_VAL;
  for (const Candidate& candidate : kCandidates) {
    if (!is_worth_trying(candidate, contraction, route)) continue;
    if (TUNE(only, -1) >= 0 && TUNE(only, -1) != &candidate - kCandidates) continue;
    Blocking blocking = describe(contraction, candidate.form, candidate.swapped);
    if (route != Route::kFastest && route_of(blocking) != route) continue;
    choose_blocks(blocking);
    if (blocking.cycles < best.cycles) best = std::move(blocking);
  }
  if (best.cycles < HUGE_VAL) return best;
  if (route == Route::kFastest) throw std::exception();
  return choose_blocking(contraction, Route::kFastest);
}

}  // namespace dotgen
