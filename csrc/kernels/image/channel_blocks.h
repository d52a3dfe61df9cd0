// Windows that keep channels apart, between two row-major images of floats. A few channels at a
// time are turned, worked on and turned back, so that they stay in cache however many there are.
#pragma once

#include "kernels/elementwise/epilogue.h"
#include "kernels/image/window.h"

namespace ep {

// A band of some channels, which is channels-last for now.
struct ChannelBlock {
  int64_t channel;         // the first
  const std::byte* image;  // where the whole of it would start
  Region pixels;           // of the result
  std::byte* out;          // for those, with no gaps
};

// Whether the image has channels enough, and nothing later wants them last.
bool suits_channel_blocks(const Planner& planner, const Tensor& image);
// The shape and the strides of one block.
Tensor one_block_of(Tensor image);
// Emits a step that has `fill` make each block. The epilogue's rows are planes.
void emit_channel_blocks(Planner& planner, Step step, const Window& window, const Tensor& image,
                         Epilogue& epilogue,
                         std::function<void(const Task&, const ChannelBlock&)> fill);

}  // namespace ep
