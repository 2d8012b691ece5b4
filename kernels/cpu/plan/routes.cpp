#include "plan/routes.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "machine.h"
#include "mending.h"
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
constexpr std::pair<Knob, Index> kSettings[] = {{kPackA, 0},
                                                {kPackA, 1},
                                                {kPackB, 0},
                                                {kPackB, 1},
                                                {kDirect, 0},
                                                {kCover, 0},
                                                {kCover, 64},
                                                {kCover, 512},
                                                {kCover, 4096},
                                                {kRoom, 5},
                                                {kBudget, 24},
                                                {kBudget, 96},
                                                {kBudget, 1024},
                                                {kDepth, 64},
                                                {kDepth, 16},
                                                {kDepth, 8},
                                                {kWidth, 1},
                                                {kUnfetchedRun, 512},
                                                {kUnfetchedRun, kNoRun},
                                                {kFetchStreams, 1},
                                                {kPackA, 0},
                                                {kPackA, 1},
                                                {kPackB, 0},
                                                {kPackB, 1},
                                                {kLongestSumFirst, 1}};

// A choice has the candidate in its low bits, and above them a bit for each setting that was taken.
constexpr int kCandidateBits = 3, kCandidateMask = (1 << kCandidateBits) - 1;

// A search takes about 15 microseconds for each candidate, which only a long step wins back.
constexpr double kSearchOne = 2.5e5, kSearchAll = 1.5e6;

void set_estimate(Blocking& b) {
  b.cycles = estimate_cycles(b);
  const int threads = b.is_serial ? 1 : threads_for(b.cycles);
  b.cost = threads == 1 ? b.cycles : b.cycles * threads / busy_threads(b, threads);
}

// Blocks in the usual style, or with `searches` turns one knob after another to its best value.
void choose_blocks(Blocking& blocking, bool searches) {
  Blocker blocker(blocking);
  const auto cost_of = [&](const Style& style) {
    blocker.apply(style);
    set_estimate(blocking);
    return blocking.cost;
  };
  Style best = blocker.usual_style();
  double least = cost_of(best);
  if (!searches) return;
  for (std::size_t i = 0; i < std::size(kSettings); ++i) {
    const auto [knob, value] = kSettings[i];
    if (best[knob] == value) continue;
    Style style = best;
    style[knob] = value;
    if (cost_of(style) >= 0.98 * least) continue;
    best = style, least = blocking.cost;
    blocking.choice |= 1 << (kCandidateBits + i);
  }
  cost_of(best);
}

// Returns the cheapest blocking, or null if none could take under `most` cycles. The longer the
// step, the more of them it refines.
Blocking* cheapest(std::vector<Blocking>& blockings, double least_for_search = kSearchOne,
                   double most = HUGE_VAL) {
  SmallVector<std::pair<double, Blocking*>, std::size(kCandidates)> bounds;
  for (Blocking& blocking : blockings) bounds.push_back({least_cycles(blocking, false), &blocking});
  std::sort(bounds.begin(), bounds.end());
  Blocking* best = nullptr;
  const auto consider = [&](Blocking* blocking, bool searches) {
    choose_blocks(*blocking, searches);
    if (!best || blocking->cost < best->cost) best = blocking;
    most = std::min(most, best->cost);
  };
  for (const auto& [bound, blocking] : bounds) {
    if (bound < most) consider(blocking, false);
  }
  if (!best || best->cost < least_for_search) return best;
  const double limit = best->cost * (best->cost < kSearchAll ? 1.2 : 4);
  for (const auto& [bound, blocking] : bounds) {
    if (blocking == best || (bound < most && blocking->cost <= limit)) consider(blocking, true);
  }
  return best;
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

std::vector<Index> faster_layout(const Contraction& contraction, Choice* choice) {
  const Contraction& c = contraction;
  if (c.semiring == Semiring::kMendedLog) return faster_layout(copy_of_addend(c));
  if (double(size(c.batch)) * size(c.m) * size(c.n) * size(c.k) < 4096) return {};
  // The given layout is the one that users expect, so another must be clearly better.
  std::vector<Blocking> blockings = describe_all(contraction, Route::kFastest);
  const Blocking& as_given = *cheapest(blockings, kSearchAll);
  if (choice && as_given.cost < kSearchOne && as_given.choice >> kCandidateBits == 0 &&
      !c.is_serial)
    *choice = as_given.choice;
  const double least = (as_given.in_place[kOut] ? 0.96 : 1) * as_given.cost - 3000;
  std::vector<Blocking> others;
  std::vector<std::vector<Index>> orders;
  for (const Blocking& given : blockings) {
    if (least_cycles(given, true) >= least) continue;
    const Candidate& candidate = kCandidates[given.choice & kCandidateMask];
    Contraction changed = contraction;
    std::vector<Index> order = lay_out_for(candidate, changed);
    if (std::is_sorted(order.begin(), order.end())) continue;
    orders.push_back(std::move(order));
    others.push_back(describe(changed, candidate));
  }
  const Blocking* const best = cheapest(others, kSearchAll, least);
  return best && best->cost < least ? orders[best - others.data()] : std::vector<Index>{};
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
  return *cheapest(blockings, contraction.is_serial ? 0 : kSearchOne);
}

Blocking chosen_blocking(const Contraction& contraction, Choice choice) {
  const std::size_t position = choice & kCandidateMask;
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
  blocking.choice = choice;
  set_estimate(blocking);
  return blocking;
}

}  // namespace dotgen
