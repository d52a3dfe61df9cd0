// Holds a Program to the signatures of its instructions. Shapes are the planner's to check.
#pragma once

#include "program/program.h"

namespace ep {

// Throws a Fault that names the node, the instruction and what is wrong with it.
void verify(const Program& program);

// For a Signature's `check`.
template <class... Parts>
void expect(bool holds, const Parts&... fault) {
  if (!holds) fail(Cause::Fault, fault...);
}

}  // namespace ep
