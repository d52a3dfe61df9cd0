// What the ways of pooling share.
#pragma once

#include "kernels/image/window.h"

namespace ep {

struct Pooling {
  bool averages, counts_pads, counts_all;

  // What an average divides by is the product of this over the axes. With `counts_pads`, a window
  // counts its pads but not what hangs over them.
  int64_t divisor(const WindowAxis& axis, int64_t position) const {
    if (counts_all) return axis.kernel;
    if (counts_pads) return axis.taps(position, -axis.pad_begin, axis.input + axis.pad_end).second;
    const auto [first, last] = axis.taps(position);
    return last - first;
  }
  int64_t divisor(const Window& window, int64_t pixel) const;

  // Pools a run of pixels of `window`, of which `pixel` is the first. `weights` is scratch memory.
  void pool(const simd::PixelRun& run, DType type, const Window& window, int64_t pixel,
            float* weights) const;
};

// What each pixel's sum is multiplied by, and a vector's room after the last.
Tensor averaging_factors(Planner& planner, const Window& window, Pooling pooling);
bool may_have_empty_windows(const Window& window);

// Pools down the rows and then along them, with a vector along the row whatever its channels.
void plan_separable_pool(Planner& planner, Tensor x, int result, Window window, Pooling pooling);
// False where a vector of channels for each window is better.
bool suits_separable_pool(Tensor x, Window window);

// For an image that suits_channel_blocks, and windows of which none is empty.
void plan_pool_in_blocks(Planner& planner, Tensor x, int result, Window window, Pooling pooling);

}  // namespace ep
