// unpack and spread, which lay quantised weights and their scales out for an elementwise
// dequantize.
#include "kernels/elementwise/elementwise.h"
#include "program/verify.h"

namespace ep {
namespace {

template <int bits, class Code>
void unpack(const uint8_t* bytes, Code* codes, int64_t count) {
  constexpr int kCodes = 8 / bits;
  const auto code = [](uint8_t byte, int index) {
    return static_cast<Code>(static_cast<Code>(byte << (8 - bits - index * bits)) >> (8 - bits));
  };
  for (int64_t i = 0; i < count; ++i) {
    for (int index = 0; index < kCodes; ++index) codes[i * kCodes + index] = code(bytes[i], index);
  }
}

void plan_unpack(Planner& planner, const Instruction& instruction) {
  const Tensor bytes = dense(planner, planner.input(instruction, 0));
  const int64_t per_byte = 8 / instruction.integer("bits");
  const Tensor codes = planner.allocate(planner.type_of(instruction.outputs[0]),
                                        {checked_multiply(bytes.count(), per_byte)}, {0});
  const Dims shape = instruction.integers("shape");
  require(ceil_div(element_count(shape), per_byte) == bytes.count(), "codes of shape ", shape,
          " do not fill ", bytes.shape);
  planner.set(instruction.outputs[0], *reshaped(sliced(codes, 0, 0, element_count(shape)), shape));
  Step step;
  const Ref from = planner.read(step, bytes), to = planner.write(step, codes);
  planner.emit_ranges(
      std::move(step), bytes.count(), 2,
      [=, type = codes.type](const Task& task, int64_t begin, int64_t end) {
        const auto run = [&]<class Code>(Code* out) {
          (per_byte == 2 ? unpack<4, Code> : unpack<2, Code>)(task.data<uint8_t>(from) + begin,
                                                              out + begin * per_byte, end - begin);
        };
        type == DType::I8 ? run(task.data<int8_t>(to)) : run(task.data<uint8_t>(to));
      });
}

void check_unpack(const Program&, const Instruction& instruction) {
  const int64_t bits = instruction.integer("bits");
  expect(bits == 2 || bits == 4, "codes must have 2 or 4 bits");
}

void plan_spread(Planner& planner, const Instruction& instruction) {
  const Tensor& values = planner.input(instruction, 0);
  const Dims shape = planner.integers(planner.input(instruction, 1));
  const int64_t axis = resolve_axis(instruction.integer("axis"), std::ssize(shape));
  const int64_t block = instruction.integer("block"), size = shape[axis], whole = size / block;
  const Tensor y = planner.allocate(values.type, shape, row_major(std::ssize(shape)));
  Dims blocks = shape;
  blocks[axis] = ceil_div(size, block);
  require(values.shape == blocks, "the scales or zero points have shape ", values.shape,
          ", but should have ", blocks);
  planner.set(instruction.outputs[0], y);
  if (whole > 0) {
    Tensor split = with_axis(y, axis);
    split.shape[axis] = whole, split.shape[axis + 1] = block,
    split.strides[axis] = block * y.strides[axis];
    plan_copy(planner, with_axis(sliced(values, axis, 0, whole), axis + 1), split);
  }
  if (size % block)
    plan_copy(planner, sliced(values, axis, whole, 1),
              sliced(y, axis, whole * block, size % block));
}

void check_spread(const Program&, const Instruction& instruction) {
  expect(instruction.integer("block") > 0, "its block is empty");
}

const Kind kUnpack(
    {.name = "unpack",
     .meaning = "A tensor of `shape` from codes of so many `bits`, the low ones first.",
     .inputs = {{"bytes", {DType::U8}}},
     .outputs = {{"y", kBytes}},
     .attributes = {integer("bits"), list("shape")},
     .check = check_unpack},
    plan_unpack);
const Kind kSpread({.name = "spread",
                    .meaning = "Fills `shape` with each value `block` times along `axis`.",
                    .inputs = {{"values", kF32 | kI32}, planned({"shape", kI64})},
                    .outputs = {{"y", kLikeFirst}},
                    .attributes = {integer("axis"), integer("block")},
                    .check = check_spread},
                   plan_spread);

}  // namespace
}  // namespace ep
