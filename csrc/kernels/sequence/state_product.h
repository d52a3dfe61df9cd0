// The product of a recurrent layer's state with its weights, which every step makes anew.
#pragma once

#include "kernels/gemm/operands.h"

namespace ep {

// What goes with 8-bit weights. The state is then quantised over its own range at every step.
struct WeightGrid {
  Ref scales, zeros;  // [directions, columns] of f32 and of i32; the zeros may be absent
  bool is_signed = false;
};

class StateProduct {
 public:
  // A task multiplies up to `height` rows. If it `is_alone`, it may share columns between threads.
  StateProduct(Planner& planner, Step& step, const RightOperand& weights, WeightGrid grid,
               int64_t height, bool is_alone);

  // Call once in each task, before `multiply`.
  void prepare(const Task& task, int64_t direction) const;
  // Gives at least the columns [begin, end) of `out`, whose rows are as wide as the weights.
  void multiply(const Task& task, int64_t direction, int64_t rows, const float* state,
                int64_t begin, int64_t end, float* out) const;

 private:
  const WeightLayout& layout() const { return weights_.problem.right; }
  simd::Rescale quantize(const Task& task, int64_t rows, const float* state) const;

  RightOperand weights_;
  WeightGrid grid_;
  bool is_centred_;
  int64_t share_, left_pitch_;
  std::shared_ptr<const Tile> tile_;
  int64_t scratchpad_, scratchpad_bytes_, bytes_ = 0, row_sums_ = 0, zeros_ = 0;
};

}  // namespace ep
