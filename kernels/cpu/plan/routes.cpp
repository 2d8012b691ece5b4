#include "plan/routes.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "machine.h"
#include "plan/blocker.h"
#include "plan/cost.h"

namespace dotgen {
namespace {

struct Candidate {
  Form form;
  bool swapped;
  // Free modes count as batch modes, along which one operand repeats. A product with a broadcast
  // factor then walks the other operand from end to end.
  bool is_flat = false;
};
constexpr Candidate kCandidates[] = {
    {Form::kCopy, true}, {Form::kTile, false},  {Form::kTile, true},        {Form::kDot, false},
    {Form::kDot, true},  {Form::kLanes, false}, {Form::kLanes, false, true}};

Contraction flattened(Contraction c) {
  for (std::vector<Mode>* modes : {&c.m, &c.n}) {
    c.batch.insert(c.batch.end(), modes->begin(), modes->end());
    modes->clear();
  }
  return c;
}

Blocking describe(const Contraction& c, const Candidate& candidate) {
  return candidate.is_flat ? describe(flattened(c), candidate.form, candidate.swapped)
                           : describe(c, candidate.form, candidate.swapped);
}

Index size(const std::vector<Mode>& modes) {
  Index product = 1;
  for (const Mode& mode : modes) product *= mode.extent;
  return product;
}

bool accepts(const Candidate& candidate, const Contraction& c) {
  if (c.rhs_dtype != DType::kNone) return candidate.form != Form::kCopy;
  return candidate.swapped && (candidate.form == Form::kCopy) == (size(c.k) == 1);
}

// Leaves out what cannot win, unless the route asks for it.
bool is_worth_trying(const Candidate& candidate, const Contraction& c, Route route) {
  if (!accepts(candidate, c)) return false;
  if (c.rhs_dtype == DType::kNone) return true;
  const Index m = size(c.m), n = size(c.n), k = size(c.k);
  if (candidate.is_flat) {
    // A tile keeps the factor of a long run in a register, and the outer kernel that of a shorter
    // one.
    const Index bytes = size_of(c.accumulator);
    const bool has_outer =
        bytes >= 4 && c.addend_dtype == DType::kNone && c.epilogue.activation == Activation::kNone;
    const Index long_run =
        has_outer ? kLeastOuterVectors * machine().products->vector_bytes / bytes : 1024;
    const auto is_long_run = [&](const Mode& mode) {
      return mode.lhs + mode.rhs == 1 && mode.extent >= long_run;
    };
    const std::vector<Mode>& free = m == 1 ? c.n : c.m;
    return k == 1 && (m == 1) != (n == 1) && std::none_of(free.begin(), free.end(), is_long_run);
  }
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

std::vector<Blocking> describe_all(const Contraction& contraction, Route route) {
  std::vector<Blocking> blockings;
  blockings.reserve(4);
  for (const Candidate& candidate : kCandidates) {
    if (!is_worth_trying(candidate, contraction, route)) continue;
    Blocking blocking = describe(contraction, candidate);
    blocking.choice = &candidate - kCandidates;
    if (route == Route::kFastest || route_of(blocking) == route)
      blockings.push_back(std::move(blocking));
  }
  return blockings;
}

// Each knob with the values that it may take.
constexpr std::pair<Knob, Index> kSettings[] = {
    {kPackA, 0},   {kPackA, 1},   {kPackB, 0},     {kPackB, 1},    {kDirect, 0},
    {kCover, 0},   {kCover, 64},  {kCover, 512},   {kCover, 4096}, {kRoom, 5},
    {kBudget, 24}, {kBudget, 96}, {kBudget, 1024}, {kDepth, 64},   {kDepth, 16},
    {kDepth, 8},   {kPackA, 0},   {kPackA, 1},     {kPackB, 0},    {kPackB, 1}};

// A choice has the candidate in its low bits, and above them a bit for each setting that was taken.
constexpr int kCandidateBits = 3;

// A search takes about 15 microseconds for each candidate, which only a long step wins back.
constexpr double kSearchOne = 3e5, kSearchAll = 2e6;

// Blocks in the usual style, or with `searches` turns one knob after another to its best value.
void choose_blocks(Blocking& blocking, bool searches) {
  Blocker blocker(blocking);
  Style best = blocker.usual_style();
  blocker.apply(best);
  blocking.cycles = estimate_cycles(blocking);
  if (!searches) return;
  for (std::size_t i = 0; i < std::size(kSettings); ++i) {
    const auto [knob, value] = kSettings[i];
    if (best[knob] == value) continue;
    Style style = best;
    style[knob] = value;
    blocker.apply(style);
    const double cycles = estimate_cycles(blocking);
    if (cycles >= 0.98 * blocking.cycles) continue;
    best = style, blocking.cycles = cycles;
    blocking.choice |= 1 << (kCandidateBits + i);
  }
  blocker.apply(best);
}

// Returns the position of the cheapest blocking. The longer the step, the more of them it refines.
std::size_t cheapest(std::vector<Blocking>& blockings, double least_for_search = kSearchOne) {
  const auto best = [&] {
    return std::min_element(
        blockings.begin(), blockings.end(),
        [](const Blocking& x, const Blocking& y) { return x.cycles < y.cycles; });
  };
  for (Blocking& blocking : blockings) choose_blocks(blocking, false);
  const double least = best()->cycles;
  if (least >= least_for_search) {
    const double bound = least * (least < kSearchAll ? 1.2 : 4);
    for (Blocking& blocking : blockings) {
      if (blocking.cycles <= bound) choose_blocks(blocking, true);
    }
  }
  return best() - blockings.begin();
}

// Gives the result the layout in which this candidate stores whole vectors, and walks each operand
// in the order of its memory. Returns the modes' former strides, fastest first.
std::vector<Index> lay_out_for(const Candidate& candidate, Contraction& c) {
  const bool lhs_is_larger = size(c.m) >= size(c.n);
  if (candidate.is_flat) c = flattened(c);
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
  const Contraction& c = contraction;
  if (double(size(c.batch)) * size(c.m) * size(c.n) * size(c.k) < 4096) return {};
  // The given layout is the one that users expect, so another must be clearly better.
  std::vector<Blocking> given = describe_all(contraction, Route::kFastest);
  const Blocking& as_given = given[cheapest(given, kSearchAll)];
  const double least = (as_given.in_place[kOut] ? 0.96 : 1) * as_given.cycles - 3000;
  if (least <= 0) return {};
  std::vector<Blocking> blockings;
  std::vector<std::vector<Index>> orders;
  for (const Candidate& candidate : kCandidates) {
    if (!is_worth_trying(candidate, contraction, Route::kFastest)) continue;
    Contraction changed = contraction;
    orders.push_back(lay_out_for(candidate, changed));
    blockings.push_back(describe(changed, candidate));
  }
  const std::size_t best = cheapest(blockings, kSearchAll);
  return blockings[best].cycles < least ? orders[best] : std::vector<Index>{};
}

Route route_of(const Blocking& blocking) {
  if (blocking.form == Form::kLanes) return Route::kSmall;
  const bool reuses = blocking.total[kRows] > 1 && blocking.total[kSum] > 1;
  return blocking.form == Form::kTile && reuses ? Route::kPacked : Route::kStream;
}

Blocking choose_blocking(const Contraction& contraction, Route route) {
  std::vector<Blocking> blockings = describe_all(contraction, route);
  if (blockings.empty()) blockings = describe_all(contraction, Route::kFastest);
  // A block of a chain runs many times.
  return std::move(blockings[cheapest(blockings, contraction.is_serial ? 0 : kSearchOne)]);
}

Blocking chosen_blocking(const Contraction& contraction, Choice choice) {
  const std::size_t position = choice & ((1 << kCandidateBits) - 1);
  if (choice < 0 || position >= std::size(kCandidates) ||
      !accepts(kCandidates[position], contraction))
    return choose_blocking(contraction, Route::kFastest);
  Blocking blocking = describe(contraction, kCandidates[position]);
  Blocker blocker(blocking);
  Style style = blocker.usual_style();
  for (std::size_t i = 0; i < std::size(kSettings); ++i) {
    if (choice >> (kCandidateBits + i) & 1) style[kSettings[i].first] = kSettings[i].second;
  }
  blocker.apply(style);
  blocking.choice = choice, blocking.cycles = estimate_cycles(blocking);
  return blocking;
}

}  // namespace dotgen
