// Instructions that walk each lane in order: arg_extreme and cumsum.
#include "kernels/lanes/lanes.h"

namespace ep {
namespace {

// Emits body(lane's first element, stride, result's first element) for each lane.
template <class Body>
void emit_lanes(Planner& planner, const Lanes& x, const Tensor& y, int64_t result_length,
                Body body) {
  Step step;
  const Ref from = planner.read(step, x.tensor), to = planner.write(step, y);
  planner.emit_ranges(std::move(step), x.outer * x.inner, 6.0 * x.length,
                      [=, length = x.length, inner = x.inner, type = x.tensor.type,
                       size = size_of(y.type)](const Task& task, int64_t begin, int64_t end) {
                        with_arithmetic_type(type, [&]<class T>(T) {
                          for (int64_t lane = begin; lane < end; ++lane) {
                            const int64_t outer = lane / inner * inner, i = lane % inner;
                            body(task.data<T>(from) + outer * length + i, inner,
                                 task.data(to) + (outer * result_length + i) * size);
                          }
                        });
                      });
}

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
  emit_lanes(planner, x, y, 1,
             [=, length = x.length]<class T>(const T* lane, int64_t stride, std::byte* out) {
               int64_t index = 0;
               T best = *lane;
               for (int64_t i = 1; i < length; ++i) {
                 const T value = lane[i * stride];
                 if ((largest ? value > best : value < best) || (last && value == best))
                   best = value, index = i;
               }
               *reinterpret_cast<int64_t*>(out) = index;
             });
  planner.set(instruction.outputs[0], instruction.integer("keepdims") ? y : without_axis(y, axis));
}

void plan_cumsum(Planner& planner, const Instruction& instruction) {
  const Tensor& input = planner.input(instruction, 0);
  const Dims axis = planner.integers(planner.input(instruction, 1));
  require(axis.size() == 1, "the axis must be one number");
  const Lanes x = lanes_of(planner, input, axis_mask(axis, input.rank()), false);
  const Tensor y = planner.allocate(input.type, input.shape, x.order);
  const bool exclusive = instruction.integer("exclusive"), reverse = instruction.integer("reverse");
  emit_lanes(planner, x, y, x.length,
             [=, length = x.length]<class T>(const T* lane, int64_t stride, std::byte* out) {
               std::conditional_t<std::is_integral_v<T>, uint64_t, T> sum = 0;
               for (int64_t i = 0; i < length; ++i) {
                 const int64_t at = (reverse ? length - 1 - i : i) * stride;
                 const auto before = std::exchange(sum, sum + lane[at]);
                 reinterpret_cast<T*>(out)[at] = static_cast<T>(exclusive ? before : sum);
               }
             });
  planner.set(instruction.outputs[0], y);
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
