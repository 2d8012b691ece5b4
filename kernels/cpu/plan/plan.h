// Everything that is worked out once for a step.
#pragma once

#include "plan/block.h"
#include "plan/schedule.h"

namespace dotgen {

struct Plan {
  Plan(const Contraction& contraction, const Blocking& chosen);

  Blocking blocking;
  Schedule schedule;
  Blocks blocks;
  Nest outer, rows, sums;
  Index end[2];  // from each operand's first element to the byte past its highest

  bool fetches;            // any array ahead
  bool bypasses;           // the result goes past the cache, if it starts on a cache line
  const char* constant_a;  // for a step with no rhs
  Epilogue epilogue;
  Convert conjugate = nullptr, narrow = nullptr;
  Finish finish = nullptr, add = nullptr;

  // Offsets into a thread's scratch.
  struct Buffers {
    Index staging, loaded, condensed;
  } operand_buffers[2];
  Index lines_buffer, sums_buffer, narrow_buffer, addend_buffer, staging_buffer, scratch_bytes;
};

}  // namespace dotgen
