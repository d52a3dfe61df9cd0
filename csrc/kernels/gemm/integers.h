// The zero points and scales of a product of 8-bit numbers, which matmul and conv take alike.
#pragma once

#include "kernels/gemm/tile.h"

namespace ep {

// The operands of such a kind, given the names of its first two.
std::vector<Operand> product_inputs(const char* left, const char* right);
Attributes product_attributes();
void check_product(const Program& program, const Instruction& instruction);

// A float holds any sum of so many products of bytes less their zero points.
constexpr int64_t kMostExactProducts = (1 << 24) / (255 * 255);

enum ProductInput { kLeft, kRight, kLeftZero, kRightZero, kLeftScale, kRightScale };

class IntegerOperands {
 public:
  // `by_column` gives a zero point or scale of the right operand as [batches..., columns].
  IntegerOperands(Planner& planner, Step& step, const Instruction& instruction,
                  const std::function<Tensor(const Tensor&)>& by_column);

  // Whether the right operand's zero point is known to be 0, once that is held as int8.
  bool is_centred() const { return is_centred_; }
  // As it was given, which is also what a convolution pads with.
  Ref left_zero() const { return left_zero_; }
  int32_t left_zero(const Task& task) const;
  // The same for the left operand held as uint8.
  int32_t unsigned_left_zero(const Task& task) const {
    return left_zero(task) + (is_left_signed_ ? 128 : 0);
  }
  bool right_zero_varies() const { return right_zero_.stride != 0; }
  // As it was given, for a product of one batch.
  int32_t right_zero(const Task& task, int64_t column) const;
  // Those of some columns, once they are held as int8.
  void widen_right_zeros(const Task& task, int64_t batch, int64_t column, int64_t columns,
                         int32_t* out) const;
  // Sets the scales for the columns from `column`.
  void set_scales(const Task& task, int64_t batch, int64_t column, simd::Rescale& rescale) const;

 private:
  struct Columns {
    Ref ref;
    Axes batch;
    int64_t stride = 0;

    template <class T>
    const T* at(const Task& task, int64_t index, int64_t column) const {
      return task.data<T>(ref) + batch.offset(index) + column * stride;
    }
  };

  Ref left_zero_, left_scale_;
  Columns right_zero_, right_scale_;
  bool is_left_signed_, is_right_signed_, is_centred_;
};

}  // namespace ep
