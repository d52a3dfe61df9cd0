// pad: copies the data into a larger tensor, and fills its edges.
#include <algorithm>

#include "kernels/elementwise/elementwise.h"

namespace ep {
namespace {

// Rows get their edges about so many elements at a time, while they are in the first-level cache.
// With fewer than the least, whole passes are quicker.
constexpr int64_t kTileElements = 4096, kLeastTileElements = 64;
// Tiny planes go so many together. With more, the result is not written in an order that is
// foreseen.
constexpr int64_t kStackBytes = 4096;

struct Copy {
  Tensor from, to;
};
using Copies = std::vector<Copy>;

// Fills `y` along an axis from `end` on, given the `size` entries of data before that.
void extend(Copies& copies, std::string_view mode, const Tensor& y, int64_t axis, int64_t size,
            int64_t end) {
  const int64_t start = end - size, length = y.shape[axis];
  const auto append = [&](int64_t from, int64_t most, int64_t step) {
    const int64_t count = std::min(most, length - end);
    copies.push_back({sliced(y, axis, from, count, step), sliced(y, axis, end, count)});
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

// Fills both edges of an axis of `y`, which has `size` entries of data after `before`.
void add_edges(Copies& copies, std::string_view mode, const Tensor& value, const Tensor& y,
               int64_t axis, int64_t before, int64_t size) {
  const int64_t length = y.shape[axis], after = before + size;
  if (mode == "constant") {
    require(value.count() == 1, "the constant must be one number");
    for (const Tensor& edge : {sliced(y, axis, 0, before), sliced(y, axis, after, length - after)})
      copies.push_back({expanded(*reshaped(value, {}), edge.shape), edge});
    return;
  }
  extend(copies, mode, y, axis, size, after);
  extend(copies, mode, sliced(y, axis, length - 1, length, -1), axis, size, length - before);
}

// The same rows of each copy in turn. Their shapes differ only in the last axis of `order`, or in
// the last two if those fit a tile.
void plan_by_rows(Planner& planner, const Copies& copies, const Order& order) {
  struct View {
    Ref ref;
    Dims strides;
  };
  struct Part {
    View from, to;
    int64_t rows, columns;
  };
  const auto as_planes = [&](const Tensor& tensor) {
    return with_axis(transposed(tensor, order), 0);
  };
  Step step;
  std::vector<Part> parts;
  for (const Copy& copy : copies) {
    const Tensor from = as_planes(copy.from), to = as_planes(copy.to);
    if (to.count() == 0) continue;
    // An edge may repeat what this very step has written.
    const Ref source =
        from.buffer == to.buffer ? planner.write(step, from) : planner.read(step, from);
    parts.push_back({{source, from.strides},
                     {planner.write(step, to), to.strides},
                     to.shape.end()[-2],
                     to.shape.back()});
  }
  const Tensor data = as_planes(copies[0].to);
  const int64_t bytes = size_of(data.type), rows = data.shape.end()[-2];
  const int64_t height = std::min(rows, ceil_div(kTileElements, data.shape.back()));
  const int64_t down = ceil_div(rows, height);
  const int64_t planes = data.shape.end()[-3];
  const int64_t stack =
      std::clamp<int64_t>(kStackBytes / bytes / (rows * data.shape.back()), 1, planes);
  const int64_t stacks = ceil_div(planes, stack);
  const Dims outer = part(data.shape, 0, data.rank() - 3);
  planner.emit_ranges(
      std::move(step), element_count(outer) * stacks * down,
      static_cast<double>(stack * height * data.shape.back()),
      [=](const Task& task, int64_t begin, int64_t end) {
        for (int64_t tile = begin; tile < end; ++tile) {
          const int64_t top = tile % down * height, first = tile / down % stacks * stack;
          const int64_t place = tile / down / stacks;
          const auto block = [&](const View& view) {
            const int64_t pitch = view.strides.end()[-2];
            const int64_t offset = offset_of(place, outer, view.strides) +
                                   first * view.strides.end()[-3] + top * pitch;
            return simd::Strided{task.data(view.ref) + offset * bytes, pitch, view.strides.back()};
          };
          for (const Part& one : parts) {
            const auto from = block(one.from);
            simd::copy_block(block(one.to), {from.data, from.row_stride, from.column_stride},
                             down == 1 ? one.rows : std::min(height, rows - top), one.columns,
                             bytes,
                             {std::min(stack, planes - first), one.to.strides.end()[-3],
                              one.from.strides.end()[-3]});
          }
        }
      });
}

// How many of the innermost axes get their edges by rows, where each would otherwise take a pass
// over all of `y`.
size_t axes_by_rows(const Tensor& x, const Tensor& y, const Order& order) {
  if (x.rank() < 2 || x.count() == 0 || order != memory_order(x)) return 0;
  const int64_t columns = x.shape[order.back()], plane = columns * x.shape[order.end()[-2]];
  if (y.shape[order.back()] <= columns || columns > kTileElements || plane < kLeastTileElements)
    return 0;
  return plane <= kTileElements ? 2 : 1;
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
  const Order order = planner.order_for(instruction.outputs[0], memory_order(x));
  const Tensor y = planner.allocate(x.type, shape, order);
  planner.set(instruction.outputs[0], y);
  if (y.count() == 0) return;
  Tensor middle = y;
  for (int64_t axis = 0; axis < y.rank(); ++axis) {
    middle = sliced(middle, axis, before[axis], x.shape[axis]);
  }
  require(mode == "constant" || x.count() > 0, "cannot pad an empty input in mode ", mode);
  Copies copies{{x, middle}};
  // From the innermost axis out, so that the later and larger copies are of whole rows.
  for (size_t depth = order.size(); depth-- > 0;) {
    const int64_t axis = order[depth];
    Tensor part = y;
    for (const int64_t outer : std::span(order).first(depth))
      part = sliced(part, outer, before[outer], x.shape[outer]);
    add_edges(copies, mode, planner.input(instruction, 2), part, axis, before[axis], x.shape[axis]);
    if (order.size() - depth == axes_by_rows(x, y, order))
      plan_by_rows(planner, std::exchange(copies, {}), order);
  }
  for (const Copy& copy : copies) plan_copy(planner, copy.from, copy.to);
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
