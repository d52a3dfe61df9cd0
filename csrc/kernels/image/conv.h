// The ways to run a convolution. Each reads a channels-last image and writes one.
#pragma once

#include "kernels/gemm/gemm.h"
#include "kernels/image/window.h"

namespace ep {

// A convolution's constant weights: packed for a product, or [taps, channels] if depthwise.
struct ConvWeights {
  std::shared_ptr<Weight> packed;
  Block depthwise;
  // Winograd's weights for tiles of 2 and of 4, made from `packed` when a plan first wants them.
  std::shared_ptr<const Weight> winograd[2];
};

// Each filter reads one channel of the image, or a few.
void plan_depthwise(Planner& planner, Window window, const Tensor& image, const Tensor& filters,
                    const ConvWeights* weights, Epilogue& epilogue);
Block pack_depthwise(const Constant& filters);

// Returns false, having planned nothing, where Winograd's algorithm does not apply or would lose.
bool plan_winograd(Planner& planner, const Window& window, const Tensor& image,
                   ConvWeights& weights, Epilogue& epilogue);

// Filters [groups * n, ...] as [groups, n, ...].
bool splits_into(const Tensor& filters, int64_t groups);
Tensor split_groups(const Tensor& filters, int64_t groups);

}  // namespace ep
