// pad: copies the data into a larger tensor, and fills its edges.
#include <algorithm>

#include "kernels/elementwise/elementwise.h"

namespace ep {
namespace {

// Fills `y` along an axis from `end` on, given the `size` entries of data before that.
void extend(Planner& planner, std::string_view mode, const Tensor& y, int64_t axis, int64_t size,
            int64_t end) {
  const int64_t start = end - size, length = y.shape[axis];
  const auto append = [&](int64_t from, int64_t most, int64_t step) {
    const int64_t count = std::min(most, length - end);
    plan_copy(planner, sliced(y, axis, from, count, step), sliced(y, axis, end, count));
    end += count;
  };
  if (mode == "edge" || size == 1) return append(end - 1, length, 0);
  if (mode == "reflect") append(end - 2, size - 1, -1);
  // The rest repeats. Each copy takes all the whole periods so far, so there are few of them.
  const int64_t period = mode == "reflect" ? 2 * size - 2 : size;
  while (end < length) {
    const int64_t reach = (end - start) / period * period;
    append(end - reach, reach, 1);
  }
}

// `y` holds data of shape `data`, with `before` entries before it along each axis.
void repeat_edges(Planner& planner, std::string_view mode, const Tensor& y, const Dims& data,
                  const Dims& before) {
  // From the innermost axis out, so that the later and larger copies are of whole rows.
  for (Order unfilled = memory_order(y); !unfilled.empty();) {
    const int64_t axis = unfilled.back(), size = data[axis], length = y.shape[axis];
    unfilled.pop_back();
    Tensor part = y;
    for (const int64_t outer : unfilled) part = sliced(part, outer, before[outer], data[outer]);
    extend(planner, mode, part, axis, size, before[axis] + size);
    extend(planner, mode, sliced(part, axis, length - 1, length, -1), axis, size,
           length - before[axis]);
  }
}

void fill_edges(Planner& planner, const Tensor& value, Tensor y, const Dims& data,
                const Dims& before) {
  require(value.count() == 1, "the constant must be one number");
  const Tensor constant = *reshaped(value, {});
  for (const int64_t axis : memory_order(y)) {
    const int64_t after = before[axis] + data[axis];
    plan_copy(planner, constant, sliced(y, axis, 0, before[axis]));
    plan_copy(planner, constant, sliced(y, axis, after, y.shape[axis] - after));
    y = sliced(y, axis, before[axis], data[axis]);
  }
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
  planner.set(instruction.outputs[0], y);
  if (y.count() == 0) return;
  Tensor middle = y;
  for (int64_t axis = 0; axis < y.rank(); ++axis) {
    middle = sliced(middle, axis, before[axis], x.shape[axis]);
  }
  plan_copy(planner, x, middle);
  if (mode == "constant") {
    return fill_edges(planner, planner.input(instruction, 2), y, x.shape, before);
  }
  require(x.count() > 0, "cannot pad an empty input in mode ", mode);
  repeat_edges(planner, mode, y, x.shape, before);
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
