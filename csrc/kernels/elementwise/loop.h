// The loop that runs an elementwise instruction in a chain.
#pragma once

#include "plan/planner.h"
#include "simd/bytes.h"

namespace ep {

struct Loop {
  simd::TileOp function;
  std::span<const int> inputs;  // those that it reads element by element
  std::shared_ptr<const simd::Parameters> parameters = {};  // null if it takes none
};

// `ops` are the chain's, and `source` is its value that has no tensor, if any.
Loop choose_loop(Planner& planner, const Instruction& op, std::span<const Instruction* const> ops,
                 int source);

}  // namespace ep
