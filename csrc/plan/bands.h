// Joins layers whose wide activations would leave the cache, as in expand, depthwise and project.
// A task then takes a stretch of the last layer's pixels through all of them, a band at a time, and
// the activations between them exist only as that task's current bands.
#pragma once

#include "plan/planner.h"

namespace ep {

void join_layers(Plan& plan, const PlanSettings& settings);

}  // namespace ep
