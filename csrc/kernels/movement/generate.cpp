// Instructions that make numbers from shapes and limits: shape and range.
#include <algorithm>
#include <cmath>

#include "plan/planner.h"
#include "simd/lanes.h"

namespace ep {
namespace {

void plan_shape(Planner& planner, const Instruction& instruction) {
  const Tensor& x = planner.input(instruction, 0);
  const auto bound = [&](int64_t axis) {
    return std::clamp<int64_t>(axis < 0 ? axis + x.rank() : axis, 0, x.rank());
  };
  const int64_t start = bound(instruction.integer("start"));
  const int64_t end = std::max(start, bound(instruction.integer("end")));
  planner.set(instruction.outputs[0],
              planner.known(DType::I64, {end - start}, x.shape.data() + start));
}

template <class Number>
void emit_range(Planner& planner, const Instruction& instruction, Number start, Number limit,
                Number delta) {
  require(delta != 0, "the step is 0");
  const long double steps = std::is_integral_v<Number>
                                ? (static_cast<long double>(limit) - start) / delta
                                : (static_cast<double>(limit) - start) / delta;
  require(steps < 0x1p62, "impossible size: the range has too many steps");
  const auto count = static_cast<int64_t>(std::max(0.0L, std::ceil(steps)));
  const Tensor y = planner.allocate(planner.type_of(instruction.outputs[0]), {count}, {0});
  planner.set(instruction.outputs[0], y);
  Step step;
  const Ref to = planner.write(step, y);
  planner.emit_ranges(std::move(step), count, 2,
                      [=, type = y.type](const Task& task, int64_t begin, int64_t end) {
                        if constexpr (std::is_integral_v<Number>) {
                          const auto stride = static_cast<uint64_t>(delta);
                          simd::count_up(task.data(to) + begin * size_of(type), type,
                                         start + begin * stride, stride, end - begin);
                        } else {
                          simd::ramp(task.data<float>(to), start, delta, begin, end);
                        }
                      });
}

void plan_range(Planner& planner, const Instruction& instruction) {
  const auto operand = [&](size_t index) -> const Tensor& {
    require(planner.input(instruction, index).count() == 1, "its operands must be scalars");
    return planner.input(instruction, index);
  };
  const auto real = [&](size_t index) { return planner.reals(operand(index))[0]; };
  const auto integer = [&](size_t index) { return planner.integers(operand(index))[0]; };
  if (operand(0).type == DType::F32)
    return emit_range(planner, instruction, real(0), real(1), real(2));
  emit_range(planner, instruction, integer(0), integer(1), integer(2));
}

const Kind kShape({.name = "shape",
                   .meaning = "As ONNX's Shape.",
                   .inputs = {{"x", kAnyType}},
                   .outputs = {{"y", kI64}},
                   .attributes = {integer("start", 0), integer("end", INT64_MAX)}},
                  plan_shape);
const Kind kRange({.name = "range",
                   .meaning = "As ONNX's Range.",
                   .inputs = {planned({"start", kF32 | kWideIntegers}),
                              planned({"limit", kLikeFirst}), planned({"delta", kLikeFirst})},
                   .outputs = {{"y", kLikeFirst}}},
                  plan_range);

}  // namespace
}  // namespace ep
