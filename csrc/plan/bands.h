// Joins layers whose wide activations would leave the cache, as in expand, depthwise and project.
// A task then takes a stretch of the last layer's pixels through all of them, a band at a time, and
// the activations between them exist only as that task's current bands.
#pragma once

#include "plan/planner.h"

namespace ep {

void join_layers(Plan& plan, const PlanSettings& settings);

// Moves a band of items of `size` bytes on, keeping those that it has. Returns those that it lacks.
Pixels slide_band(std::byte* band, int64_t size, Pixels held, Pixels wanted);

}  // namespace ep
