// An image as the planar kernel reads it: padded and dense, so that a filter slides along several
// lines as along one row.
#pragma once

#include "kernels/image/window.h"
#include "simd/filter.h"

namespace ep {

// One axis of a transposed convolution. A step is one position of the input, and `stride` of the
// result.
struct Steps {
  int64_t first, count;
  int64_t reach;  // how far back the taps look

  explicit Steps(const WindowAxis& axis)
      : first(axis.pad_begin / axis.stride),
        count(ceil_div(axis.pad_begin + axis.output, axis.stride) - first),
        reach((axis.extent() - 1) / axis.stride) {}
  int64_t padded() const { return reach + count; }
};

struct PlanarSource {
  Window window;  // of a transposed convolution, whose steps the image's last axes hold
  Tensor image;   // [images, channels, ...]
  Tensor zero;    // the number that stands for 0 in it
  // For each phase of the result. Their indices count taps.
  std::vector<std::vector<simd::FilterTap>> taps;

  // The results whose positions are alike modulo the strides form a phase, which is a plain filter
  // of the input. With `tap_has_channel`, each tap reads the channel of its own number.
  static PlanarSource of_transposed(Planner& planner, Window window, Tensor image,
                                    bool tap_has_channel = false);
  // Here it is the input that falls into phases, and each tap reads one of them.
  static PlanarSource of_convolution(Planner& planner, Window window, Tensor image,
                                     const Tensor& zero);
};

// Strides multiply the phases, and dilations the pads, however small the result is.
bool has_planar_spread(const Instruction& instruction);

}  // namespace ep
