// Gives each buffer of a plan its place in the arena, reusing memory by lifetime, and checks it.
#pragma once

#include <atomic>

#include "plan/plan.h"

namespace ep {

// For tests: later plans put guard bytes round each arena buffer and check them at every step.
extern std::atomic<bool> use_guard_bytes;

// Drops the steps whose results nothing reads.
void drop_dead_steps(Plan& plan);
// Places the buffers, and verifies that every step reads only what has been written and that no two
// live buffers overlap.
void place_buffers(Plan& plan);

void write_guards(const Plan& plan, int step, std::byte* arena);
void check_guards(const Plan& plan, int step, const std::byte* arena);

}  // namespace ep
