#include "kernels/gemm/integers.h"

#include <algorithm>

#include "program/verify.h"

namespace ep {

std::vector<Operand> product_inputs(const char* left, const char* right) {
  return {{left, kF32 | kBytes | Types{DType::BF16}},
          weight({right, kF32 | kBytes}),
          optional({"left_zero", kLikeFirst}),
          optional({"right_zero", kBytes}),
          optional({"left_scale", kF32}),
          optional({"right_scale", kF32})};
}

Attributes product_attributes() { return {precision_attribute(), integer("exact", 1)}; }

void check_product(const Program& program, const Instruction& instruction) {
  const auto type = [&](ProductInput input) { return program.types[instruction.inputs[input]]; };
  const bool integers = kBytes.contains(type(kLeft));
  expect(kBytes.contains(type(kRight)) == integers, "it mixes integers and floats");
  for (const ProductInput input : {kLeftZero, kRightZero, kLeftScale, kRightScale}) {
    expect(integers || !instruction.has_input(input), "floats take no zero point and no scale");
  }
  expect(!instruction.has_input(kRightZero) || type(kRightZero) == type(kRight),
         "'right_zero' must have the type of what it belongs to");
  const bool is_scaled = instruction.has_input(kRightScale);
  expect(is_scaled || !instruction.has_input(kLeftScale), "'left_scale' needs 'right_scale'");
  const DType result = integers && !is_scaled ? DType::I32 : DType::F32;
  expect(program.types[instruction.outputs[0]] == result, "its result must be ", name_of(result));
}

IntegerOperands::IntegerOperands(Planner& planner, Step& step, const Instruction& instruction,
                                 const std::function<Tensor(const Tensor&)>& by_column)
    : is_left_signed_(planner.input(instruction, kLeft).type == DType::I8),
      is_right_signed_(planner.input(instruction, kRight).type == DType::I8),
      is_centred_(is_right_signed_) {
  const auto one_number = [&](ProductInput input) {
    if (!instruction.has_input(input)) return Ref();
    require(planner.input(instruction, input).count() == 1,
            "the first operand must have one scale and one zero point");
    return planner.read(step, planner.input(instruction, input));
  };
  const auto columns = [&](ProductInput input) {
    if (!instruction.has_input(input)) return Columns();
    const Tensor all = by_column(dense(planner, planner.input(instruction, input)));
    return Columns{planner.read(step, all), Axes::of(all, 0, all.rank() - 1),
                   all.shape.back() > 1 ? all.strides.back() : 0};
  };
  left_zero_ = one_number(kLeftZero), left_scale_ = one_number(kLeftScale);
  right_zero_ = columns(kRightZero), right_scale_ = columns(kRightScale);
  if (!right_zero_.ref) return;
  const Tensor& zero = planner.input(instruction, kRightZero);
  is_centred_ =
      planner.is_known(zero) &&
      std::ranges::count(planner.integers(zero), is_right_signed_ ? 0 : 128) == zero.count();
}

int32_t IntegerOperands::left_zero(const Task& task) const {
  if (!left_zero_) return 0;
  return is_left_signed_ ? *task.data<int8_t>(left_zero_) : *task.data<uint8_t>(left_zero_);
}

int32_t IntegerOperands::right_zero(const Task& task, int64_t column) const {
  if (!right_zero_.ref) return 0;
  const uint8_t zero = *right_zero_.at<uint8_t>(task, 0, column);
  return is_right_signed_ ? static_cast<int8_t>(zero) : zero;
}

void IntegerOperands::widen_right_zeros(const Task& task, int64_t batch, int64_t column,
                                        int64_t columns, int32_t* out) const {
  const uint8_t flip = is_right_signed_ ? 0 : 128, none = 0;
  const uint8_t* zeros = right_zero_.ref ? right_zero_.at<uint8_t>(task, batch, column) : &none;
  const auto widened = [&](int64_t i) -> int32_t { return static_cast<int8_t>(zeros[i] ^ flip); };
  const int64_t stride = right_zero_.stride;
  if (stride == 0) std::fill_n(out, columns, widened(0));
  for (int64_t i = 0; stride != 0 && i < columns; ++i) out[i] = widened(i * stride);
}

void IntegerOperands::set_scales(const Task& task, int64_t batch, int64_t column,
                                 simd::Rescale& rescale) const {
  if (left_scale_) rescale.left_scale = *task.data<float>(left_scale_);
  if (right_scale_.ref)
    rescale.right_scale = {right_scale_.at<float>(task, batch, column), right_scale_.stride != 0};
}

}  // namespace ep
