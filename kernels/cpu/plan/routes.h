// Which kind of kernel runs a contraction.
#pragma once

#include "plan/blocking.h"

namespace dotgen {

// Returns the cheapest blocking on the route, or on any route if that one has none.
Blocking choose_blocking(const Contraction& contraction, Route route);

// Returns the blocking that has this `choice`, or the cheapest if there is none.
Blocking chosen_blocking(const Contraction& contraction, Choice choice);

Route route_of(const Blocking& blocking);

// Returns the result's strides in the order in which its modes had better nest, fastest first, or
// nothing if the layout is good as it is. Sets `choice` if it comes by that of the given layout.
std::vector<Index> faster_layout(const Contraction& contraction, Choice* choice = nullptr);

}  // namespace dotgen
