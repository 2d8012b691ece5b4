// The step of Semiring::kMendedLog, which is usually a copy of its addend.
#pragma once

#include "step.h"

namespace dotgen {

Contraction copy_of_addend(const Contraction& contraction);

Estimate estimate_mending(const Contraction& contraction);

std::shared_ptr<const Step> make_mending_step(const Contraction& contraction);

}  // namespace dotgen
