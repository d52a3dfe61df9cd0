// The tiled matrix product behind matmul, convolution and transposed convolution.
#pragma once

#include "kernels/elementwise/epilogue.h"
#include "kernels/gemm/row_tiles.h"

namespace ep {

// The left-hand matrices of a product.
struct RowSource {
  DType type;
  // Either they lie in memory, `pitch` elements from row to row...
  Ref ref = {};
  int64_t pitch = 0;
  Axes batch = {};
  // ...or this copies some rows of one of them to `out`, with no gaps.
  std::function<void(const Task&, int64_t batch, int64_t row, int64_t rows, std::byte* out)>
      gather = {};
};

struct GemmProblem {
  int64_t batches, rows;
  RowSource left;
  RightOperand right;
  Axes right_batch;  // which of the packed matrices each batch uses
  // The batches' results lie side by side, as a convolution's groups do, not one below another.
  bool side_by_side = false;
};

// Emits `step`, which has already declared what `left` reads.
void plan_product(Planner& planner, Step step, GemmProblem product, Epilogue& epilogue);

}  // namespace ep
