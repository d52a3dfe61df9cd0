// pad: copies the data into a larger tensor, and fills its edges.
#include <algorithm>

#include "kernels/lanes/lanes.h"

namespace ep {
namespace {

int64_t source_index(std::string_view mode, int64_t index, int64_t size) {
  if (mode == "edge" || size == 1) return std::clamp<int64_t>(index, 0, size - 1);
  const int64_t period = mode == "wrap" ? size : 2 * size - 2;
  index = (index % period + period) % period;
  return index < size ? index : period - index;
}

void plan(Planner& planner, const Instruction& instruction) {
  Tensor x = planner.input(instruction, 0);
  const Dims pads = planner.integers(planner.input(instruction, 1));
  const Dims axes = instruction.has_input(3) ? planner.integers(planner.input(instruction, 3))
                                             : row_major(x.rank());
  require(pads.size() == 2 * axes.size(), "the pads ", pads, " need two entries for each axis");
  Dims shape = x.shape, before(x.rank(), 0);
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t axis = resolve_axis(axes[i], x.rank()), size = x.shape[axis];
    const int64_t low = pads[i], high = pads[axes.size() + i];
    shape[axis] = checked_add(size, checked_add(low, high));
    require(shape[axis] >= 0, "the pads ", pads, " crop more than there is");
    const int64_t start = -std::clamp<int64_t>(low, -size, 0);
    const int64_t end = size + std::clamp<int64_t>(high, start - size, 0);
    x = sliced(std::move(x), axis, start, end - start);
    before[axis] = std::clamp<int64_t>(low, 0, shape[axis]);
  }

  const std::string_view mode = instruction.word("mode");
  const Tensor y = planner.allocate(x.type, shape, memory_order(x));
  if (mode != "constant" && y.count() > 0) {
    require(x.count() > 0, "cannot pad an empty input in mode ", mode);
    for (int64_t axis = 0; axis < x.rank(); ++axis) {
      if (shape[axis] == x.shape[axis]) continue;
      Dims indices(shape[axis]);
      for (int64_t i = 0; i < shape[axis]; ++i)
        indices[i] = source_index(mode, i - before[axis], x.shape[axis]);
      x = take(planner, x, axis, std::move(indices));
    }
    return planner.set(instruction.outputs[0], x);
  }

  const Tensor& value = planner.input(instruction, 2);
  require(value.count() == 1, "the constant must be one number");
  const Tensor constant = *reshaped(value, {});
  Tensor middle = y;
  for (const int64_t axis : memory_order(y)) {
    const int64_t after = before[axis] + x.shape[axis];
    plan_copy(planner, constant, sliced(middle, axis, 0, before[axis]));
    plan_copy(planner, constant, sliced(middle, axis, after, shape[axis] - after));
    middle = sliced(middle, axis, before[axis], x.shape[axis]);
  }
  plan_copy(planner, x, middle);
  planner.set(instruction.outputs[0], y);
}

const Kind kPad({.name = "pad",
                 .meaning = "As ONNX's Pad. Negative pads crop.",
                 .inputs = {{"x", kAnyType},
                            planned({"pads", kWideIntegers}),
                            {"constant", kLikeFirst},
                            optional(planned({"axes", kWideIntegers}))},
                 .outputs = {{"y", kLikeFirst}},
                 .attributes = {word("mode", {"constant", "reflect", "edge", "wrap"})}},
                plan);

}  // namespace
}  // namespace ep
