// Convolutions whose vectors run along the places of one channel, for those with too few channels
// to fill a vector.
#pragma once

#include "kernels/image/window.h"

namespace ep {

// The weight of a group, an input, an output and a tap is at `first` plus so many of each step, in
// the instruction's packed weight, or without one in its dense filters.
struct PlanarFilters {
  int64_t groups, outputs;  // the outputs of one group
  int64_t group_step, input_step, output_step, tap_step, first = 0;
  // A packed weight keeps to the output's step only within a panel of so many outputs.
  int64_t panel_outputs = INT64_MAX, panel_step = 0;
  // Each tap takes an input of its own, and every weight is 1.
  bool adds_shares = false;

  static PlanarFilters adding_shares(int64_t channels) {
    PlanarFilters filters{channels, 1, 0, 0, 0, 0};
    filters.adds_shares = true;
    return filters;
  }

  int64_t offset(int64_t group, int64_t output) const {
    return first + group * group_step + output / panel_outputs * panel_step +
           output % panel_outputs * output_step;
  }
};

// Strides multiply the phases, and dilations the pads, however small the result is.
bool has_planar_spread(const Instruction& instruction);

// Plans the instruction and its epilogue. The window is that of a transposed convolution, and the
// result is not empty.
void plan_planar(Planner& planner, const Instruction& instruction, Window window, Tensor image,
                 const PlanarFilters& filters);

}  // namespace ep
