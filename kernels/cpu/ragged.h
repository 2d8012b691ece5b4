// A product whose rows, or whose terms, fall into groups: see dotgen/lowering/ragged.py.
#pragma once

#include "step.h"

namespace dotgen {

// The step takes the groups' sizes in the addend's place.
std::shared_ptr<const Step> make_ragged_step(const Contraction& contraction, bool is_sum_ragged,
                                             DType sizes_dtype);

}  // namespace dotgen
