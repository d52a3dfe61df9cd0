// Instructions that walk each lane in order: arg_extreme and cumsum.
#include "kernels/lanes/blocks.h"

namespace ep {
namespace {

// Where a row costs about as much as transposing it.
constexpr int64_t kShortestSearched = 40, kShortestSummed = 5;

void plan_arg_extreme(Planner& planner, const Instruction& instruction) {
  const Tensor& input = planner.input(instruction, 0);
  const int64_t axis = resolve_axis(instruction.integer("axis"), input.rank());
  const Lanes x = lanes_of(planner, input, axis_mask({axis}, input.rank()), false);
  Dims shape = input.shape;
  shape[axis] = 1;
  const Tensor y = planner.allocate(DType::I64, shape, x.order);
  require(x.length > 0 || y.count() == 0, "the axis is empty");
  const bool largest = instruction.word("op") == "max",
             last = instruction.integer("select_last_index");
  const auto search = [=, type = input.type](const simd::LaneBlock& block) {
    simd::arg_extreme(block, type, largest, last);
  };
  emit_lanes(planner, {}, x, y, {search, 1, kShortestSearched});
  planner.set(instruction.outputs[0], instruction.integer("keepdims") ? y : without_axis(y, axis));
}

// In place, the load of such a row would wait for the partial store of the one before.
bool has_ragged_rows(const Lanes& x) {
  constexpr int64_t kWide = 64;
  return 1 < x.inner && x.inner < kWide && x.inner * size_of(x.tensor.type) % kCacheLine != 0;
}

void plan_cumsum(Planner& planner, const Instruction& instruction) {
  const Tensor& input = planner.input(instruction, 0);
  const Dims axis = planner.integers(planner.input(instruction, 1));
  require(axis.size() == 1, "the axis must be one number");
  const Lanes x = lanes_of(planner, input, axis_mask(axis, input.rank()), false);
  const Tensor y = planner.allocate(input.type, input.shape, x.order);
  const bool exclusive = instruction.integer("exclusive"), reverse = instruction.integer("reverse");
  const auto sum = [=, type = input.type](const simd::LaneBlock& block) {
    simd::cumsum(block, type, exclusive, reverse);
  };
  Step step;
  if (!has_ragged_rows(x)) step.overwritable.push_back(x.tensor.buffer);
  planner.set(instruction.outputs[0], y);
  emit_lanes(planner, std::move(step), x, y,
             {.run = sum,
              .element_cost = x.inner == 1 ? 6.0 : 2.0,
              .shortest_row = kShortestSummed,
              .least_columns = 4});
}

const Kind kArgExtreme({.name = "arg_extreme",
                        .meaning = "As ONNX's ArgMax or ArgMin.",
                        .inputs = {{"x", kNumbers}},
                        .outputs = {{"y", kI64}},
                        .attributes = {word("op", {"max", "min"}), integer("axis"),
                                       integer("keepdims"), flag("select_last_index")}},
                       plan_arg_extreme);
const Kind kCumsum({.name = "cumsum",
                    .meaning = "As ONNX's CumSum.",
                    .inputs = {{"x", kF32 | kWideIntegers}, planned({"axis", kWideIntegers})},
                    .outputs = {{"y", kLikeFirst}},
                    .attributes = {flag("exclusive"), flag("reverse")}},
                   plan_cumsum);

}  // namespace
}  // namespace ep
