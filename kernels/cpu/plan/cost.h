// Estimates of time, in cycles. They depend on the kind of machine, never on a timing.
#pragma once

#include <array>

#include "plan/blocking.h"
#include "plan/weights.h"

namespace dotgen {

constexpr double kCyclesPerSecond = 3.3e9;

// How many threads are worth waking for this much work.
int threads_for(double cycles);

// The width of tile that gets through a block of `rows` by `cols` soonest.
int best_tile_cols(const Blocking& blocking, Index rows, Index cols, Index most);

using Counts = std::array<double, kWeights>;
Counts count_work(const Blocking& blocking);

double estimate_cycles(const Blocking& blocking);

// How many of these threads the blocks keep busy, on average.
double busy_threads(const Blocking& blocking, int threads);

// About the least that any blocks could take, for a contraction that has only been described: with
// the result as it lies, or in any layout.
double least_cycles(const Blocking& blocking, bool in_any_layout);

}  // namespace dotgen
