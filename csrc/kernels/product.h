// The tiled matrix product behind matmul, convolution and transposed convolution.
#pragma once

#include "kernels/epilogue.h"
#include "kernels/packing.h"

namespace ep {

// The left-hand matrices of a product.
struct Rows {
  DType type;
  // Either they lie in memory, `pitch` elements from row to row...
  Ref ref = {};
  int64_t pitch = 0;
  Axes batch = {};
  // ...or this copies some rows of one of them to `out`, with no gaps.
  std::function<void(const Task&, int64_t batch, int64_t row, int64_t rows, std::byte* out)>
      gather = {};
};

struct Product {
  int64_t batches, rows;
  Rows left;
  Packed right;
  Axes right_batch;  // which of the packed matrices each batch uses
  // The batches' results lie side by side, as a convolution's groups do, not one below another.
  bool side_by_side = false;
};

// Emits `step`, which has already declared what `left` reads.
void plan_product(Planner& planner, Step step, Product product, Epilogue& epilogue);

// The primitives for tiles of up to `shape.rows` rows that cover `rows` in all. They come in few
// heights, so that a new number of rows rarely needs a new primitive.
class RowTiles {
 public:
  RowTiles() = default;
  RowTiles(TileShape shape, int64_t rows);

  // `rows` is a whole tile's, or what is left for the last.
  void run(int64_t rows, const std::byte* left, const std::byte* right, const float* bias,
           float* out, std::byte* scratchpad) const;
  int64_t scratchpad_bytes() const;
  const char* kernel() const { return (whole_ ? whole_ : tail_)->kernel(); }

 private:
  std::shared_ptr<const TileProduct> whole_, body_, tail_;
  int64_t whole_rows_ = 0, body_rows_ = 0, left_row_bytes_ = 0, out_pitch_ = 0;
};

}  // namespace ep
