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

// Slabs, which are [length, inner], that would not repay a call each, nor a change of layout.
bool are_small_slabs(const Lanes& x) {
  constexpr int64_t kLeastColumns = 4, kMostElements = 256;
  return x.tensor.count() > 0 && x.inner >= kLeastColumns && x.length * x.inner <= kMostElements;
}

// In place, the load of such a row would wait for the partial store of the one before.
bool has_ragged_rows(const Lanes& x) {
  constexpr int64_t kWide = 64;
  return 1 < x.inner && x.inner < kWide && x.inner * size_of(x.tensor.type) % kCacheLine != 0;
}

void emit_slab_sums(Planner& planner, Step step, const Lanes& x, const Tensor& y, bool exclusive,
                    bool reverse) {
  const Ref from = planner.read(step, x.tensor), to = planner.write(step, y);
  const int64_t length = x.length, inner = x.inner, bytes = y.bytes() / x.outer;
  planner.emit_ranges(std::move(step), x.outer, 2.0 * length * inner,
                      [=, type = y.type](const Task& task, int64_t begin, int64_t end) {
                        const simd::LaneBlock first{task.data(from) + begin * bytes,
                                                    task.data(to) + begin * bytes, inner, length,
                                                    inner};
                        simd::cumsum_stack(first, end - begin, type, exclusive, reverse);
                      });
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
  if (are_small_slabs(x)) return emit_slab_sums(planner, std::move(step), x, y, exclusive, reverse);
  emit_lanes(planner, std::move(step), x, y, {sum, x.inner == 1 ? 6.0 : 2.0, kShortestSummed});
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
