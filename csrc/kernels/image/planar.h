// Convolutions whose vectors run along the places of one channel, for those with too few channels
// to fill a vector.
#pragma once

#include "kernels/image/planar_source.h"

namespace ep {

// The weight of a group, an input, an output and a tap is so many floats of each step into
// `values`.
struct PlanarFilters {
  Tensor values;
  int64_t groups, outputs;  // the outputs of one group
  int64_t group_step, input_step, output_step, tap_step;
  // A packed weight keeps to the output's step only within a panel of so many outputs.
  int64_t panel_outputs = INT64_MAX, panel_step = 0;
  // Each tap takes an input of its own, and every weight is 1.
  bool adds_shares = false;

  static PlanarFilters adding_shares(Planner& planner, int64_t channels) {
    const float one = 1;
    PlanarFilters filters{planner.known(DType::F32, {}, &one), channels, 1, 0, 0, 0, 0};
    filters.adds_shares = true;
    return filters;
  }

  int64_t offset(int64_t group, int64_t output) const {
    return group * group_step + output / panel_outputs * panel_step +
           output % panel_outputs * output_step;
  }
};

// Plans the instruction and its epilogue. The result has `shape`, and is not empty. An image of
// bytes gives integers.
void plan_planar(Planner& planner, const Instruction& instruction, const Dims& shape,
                 const PlanarSource& source, const PlanarFilters& filters);

}  // namespace ep
