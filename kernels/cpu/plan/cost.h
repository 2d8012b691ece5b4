// Estimates of time, in cycles. They depend on the kind of machine, never on a timing.
#pragma once

#include "plan/blocking.h"

namespace dotgen {

constexpr double kCyclesPerSecond = 3.3e9;

// How many threads are worth waking for this much work.
int threads_for(double cycles);

// The width of tile that gets through a block of `rows` by `cols` soonest.
int best_tile_cols(const Blocking& blocking, Index rows, Index cols);

double estimate_cycles(const Blocking& blocking);

}  // namespace dotgen
