// The tiled matrix product behind matmul, convolution and transposed convolution.
#pragma once

#include "kernels/gemm/integers.h"
#include "kernels/gemm/operands.h"

namespace ep {

struct Gemm {
  RowSource left;
  RightOperand right;
  Axes matrices;  // which of the right matrices each batch uses
  // The batches' results lie side by side, as a convolution's groups do, not one below another.
  bool side_by_side = false;
  std::optional<IntegerOperands> integers = {};
  bool gives_planes = false;  // each row of the result is a channel of an image
};

// Emits `step`, which has already declared what `left` and `integers` read, and its banding if any.
void plan_gemm(Planner& planner, const Instruction& instruction, Step step, Gemm gemm,
               Epilogue& epilogue);

}  // namespace ep
