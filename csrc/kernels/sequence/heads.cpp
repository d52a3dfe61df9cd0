// Views for attention. Its ops take either [batch, length, heads * size] or [batch, heads, length,
// size], and only the plan knows which they were given.
#include "kernels/elementwise/elementwise.h"

namespace ep {
namespace {

const Order kSwapped{0, 2, 1, 3};

Tensor with_shape(Planner& planner, const Tensor& x, const Dims& shape) {
  if (const auto view = reshaped(x, shape)) return *view;
  return *reshaped(dense(planner, x), shape);
}

Tensor biased(Planner& planner, const Tensor& x, const Tensor& bias) {
  const int64_t width = x.shape[2], bytes = width * sizeof(float);
  require(x.type == DType::F32 && bias.shape == Dims{width}, "a bias of shape ", bias.shape,
          " does not suit ", x.shape);
  const Tensor y = planner.allocate(DType::F32, x.shape, row_major(3));
  Step step;
  const Ref from = planner.read(step, dense(planner, x));
  const Ref addend = planner.read(step, dense(planner, bias)), to = planner.write(step, y);
  const simd::TileOp add = simd::find_op("add", DType::F32, DType::F32);
  planner.emit_ranges(std::move(step), x.shape[0] * x.shape[1], static_cast<double>(width),
                      [=](const Task& task, int64_t begin, int64_t end) {
                        add({end - begin,
                             width,
                             task.data(to) + begin * bytes,
                             bytes,
                             {task.data(from) + begin * bytes, task.data(addend)},
                             {bytes, 0}});
                      });
  return y;
}

void plan_split(Planner& planner, const Instruction& instruction) {
  Tensor x = planner.input(instruction, 0);
  if (x.rank() == 4) return planner.set(instruction.outputs[0], x);
  const int64_t heads = instruction.integer("heads");
  require(x.rank() == 3, "an operand of shape ", x.shape, " should have three or four axes");
  require(heads > 0 && x.shape[2] % heads == 0, "cannot split ", x.shape, " into ", heads,
          " heads");
  if (instruction.has_input(1)) x = biased(planner, x, planner.input(instruction, 1));
  const Dims shape{x.shape[0], x.shape[1], heads, x.shape[2] / heads};
  planner.set(instruction.outputs[0], transposed(with_shape(planner, x, shape), kSwapped));
}

void plan_merge(Planner& planner, const Instruction& instruction) {
  const Tensor& x = planner.input(instruction, 0);
  require(x.rank() == 4, "an operand of shape ", x.shape, " should have four axes");
  if (instruction.has_input(1) && planner.input(instruction, 1).rank() == 4) {
    return planner.set(instruction.outputs[0], x);
  }
  const Dims shape{x.shape[0], x.shape[2], x.shape[1] * x.shape[3]};
  planner.set(instruction.outputs[0], with_shape(planner, transposed(x, kSwapped), shape));
}

void plan_repeat(Planner& planner, const Instruction& instruction) {
  const Tensor& x = planner.input(instruction, 0);
  require(x.rank() == 4, "an operand of shape ", x.shape, " should have four axes");
  Dims split = x.shape, shape = x.shape;
  split.insert(split.begin() + 2, instruction.integer("times"));
  shape[1] = element_count(split, 1, 3);
  const Tensor repeated = expanded(with_axis(x, 2), split),
               y = with_shape(planner, repeated, shape);
  if (y.buffer != x.buffer) planner.note_copy(y, repeated);
  planner.set(instruction.outputs[0], y);
}

void plan_crop(Planner& planner, const Instruction& instruction) {
  const Tensor &mask = planner.input(instruction, 0), &keys = planner.input(instruction, 1);
  require(mask.rank() == 4 && keys.rank() == 4, "the mask and the keys should have four axes");
  planner.set(instruction.outputs[0], sliced(mask, 3, 0, std::min(mask.shape[3], keys.shape[2])));
}

const Kind kRepeatHeads(
    {.name = "repeat_heads",
     .meaning = "Each head of [batch, heads, length, size], so many `times` in a row.",
     .inputs = {{"x", kF32}},
     .outputs = {{"y", kF32}},
     .attributes = {integer("times")},
     .lasting = false},
    plan_repeat);
const Kind kCropMask(
    {.name = "crop_mask",
     .meaning = "Cuts a mask's fourth and last axis to the length of the keys' third.",
     .inputs = {{"mask", kAnyType}, {"keys", kF32}},
     .outputs = {{"y", kLikeFirst}},
     .lasting = false},
    plan_crop);
const Kind kSplitHeads({.name = "split_heads",
                        .meaning = "[batch, length, heads * size] plus the bias, as [batch, heads, "
                                   "length, size]. An x of four axes stays as it is.",
                        .inputs = {{"x", {DType::F32, DType::F16, DType::BF16}},
                                   optional({"bias", kLikeFirst})},
                        .outputs = {{"y", kLikeFirst}},
                        .attributes = {integer("heads")}},
                       plan_split);
const Kind kMergeHeads({.name = "merge_heads",
                        .meaning = "Undoes split_heads, unless `like` has four axes.",
                        .inputs = {{"x", kF32}, optional({"like", kF32})},
                        .outputs = {{"y", kF32}}},
                       plan_merge);

}  // namespace
}  // namespace ep
