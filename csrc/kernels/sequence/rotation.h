// Rotary position embedding, from tables with a row for each position.
#pragma once

#include "kernels/elementwise/elementwise.h"

namespace ep {

class Rotation {
 public:
  // Turns so many pairs of each row of `size`, or with 0 as many as the tables are wide. As on the
  // CPU provider, a wider table is read as if its rows were that short.
  Rotation(Planner& planner, Step& step, const Tensor& cos, const Tensor& sin, int64_t size,
           int64_t pairs, bool interleaved);

  // Throws unless the tables have `count` positions from `first` on.
  void check(int64_t first, int64_t count) const {
    require(first >= 0 && first <= positions_ - count, "the rotation table has ", positions_,
            " positions, but ", count, " from position ", first, " on are needed");
  }

  simd::RotationTables tables(const Task& task) const {
    return {
        task.data<float>(cos_), task.data<float>(sin_), positions_, size_, pairs_, interleaved_};
  }
  // For one row, whose position has been checked.
  void apply(const Task& task, int64_t position, const float* x, float* y) const {
    simd::rotate_rows(tables(task), {x, y, &position});
  }

 private:
  Ref cos_, sin_;
  int64_t positions_, size_, pairs_;
  bool interleaved_;
};

}  // namespace ep
