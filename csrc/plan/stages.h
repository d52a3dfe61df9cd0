// Splits a Program that decodes, so that a new length needs next to no planning.
//
// The prologue holds the light instructions that depend on a length, such as those that make a
// mask, and is planned for each. It hands its results to the main stage, whose plans leave the
// growing axes open.
#pragma once

#include <optional>
#include <utility>

#include "program/program.h"

namespace ep {

// Instructions that are planned together.
struct Stage {
  enum class Mode : uint8_t {
    Skipped,
    Exact,  // a Length is awaited as a Shape is, and nothing grows
    Open,   // a Length is read by a check, and growing results are the caller's own
  };
  // What it reads of the Program's inputs, or is handed.
  struct Input {
    int value, base;
    int growing_axis = 0;

    int growing_axis_of(size_t rank) const {
      return std::cmp_less(rank, -growing_axis) ? 0 : growing_axis;
    }
  };

  std::vector<Mode> modes;  // of each instruction
  std::vector<Input> inputs = {};
  std::vector<Instruction> handovers = {};  // outputs that follow the Program's own
  std::vector<int> last_use = {};           // of each value, as a position
  std::vector<int> output_index = {};       // of each value that is an output
};

struct ProgramStages {
  Stage whole;
  std::optional<Stage> prologue = {}, main = {};

  static ProgramStages of(const Program& program);
};

}  // namespace ep
