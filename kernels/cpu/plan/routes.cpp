#include "plan/routes.h"

#include <algorithm>
#include <cmath>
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

// Gives the result the layout in which this candidate stores whole vectors, and walks each operand
// in the order of its memory. Returns the modes' former strides, fastest first.
std::vector<Index> lay_out_for(const Candidate& candidate, Contraction& c) {
  const bool lhs_is_larger = size(c.m) >= size(c.n);
  struct Ordered {
    std::vector<Mode>* modes;
    Index Mode::* leader;
  };
  const Ordered m{&c.m, &Mode::lhs}, n{&c.n, &Mode::rhs};
  const Ordered batch{&c.batch, lhs_is_larger ? &Mode::lhs : &Mode::rhs};
  const Ordered cols = candidate.swapped ? m : n, rows = candidate.swapped ? n : m;
  const bool is_lanes = candidate.form == Form::kLanes;

  std::vector<Index> former;
  Index stride = 1;
  for (const Ordered& group :
       {is_lanes ? batch : cols, is_lanes ? cols : rows, is_lanes ? rows : batch}) {
    // A stride of 0 wraps round, to come last.
    const auto key = [&](const Mode& mode) {
      return std::pair(std::uint64_t(std::abs(mode.*group.leader)) - 1, mode.out);
    };
    std::sort(group.modes->begin(), group.modes->end(),
              [&](const Mode& x, const Mode& y) { return key(x) < key(y); });
    for (Mode& mode : *group.modes) {
      former.push_back(std::exchange(mode.out, stride));
      stride *= mode.extent;
    }
  }
  return former;
}

}  // namespace

std::vector<Index> faster_layout(const Contraction& contraction) {
  // The given layout is the one that users expect, so another must be clearly better.
  double least = 0.93 * choose_blocking(contraction, Route::kFastest).cycles - 3000;
  if (TUNE(lay, -1) >= 0) least = HUGE_VAL;
  std::vector<Index> best;
  for (const Candidate& candidate : kCandidates) {
    if (least <= 0 || !is_worth_trying(candidate, contraction, Route::kFastest)) continue;
    if (TUNE(lay, -1) >= 0 && TUNE(lay, -1) != &candidate - kCandidates) continue;
    Contraction changed = contraction;
    std::vector<Index> order = lay_out_for(candidate, changed);
    Blocking blocking = describe(changed, candidate.form, candidate.swapped);
    choose_blocks(blocking);
    if (blocking.cycles < least) least = blocking.cycles, best = std::move(order);
  }
  return best;
}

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
