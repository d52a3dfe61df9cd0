// Instructions that give another view of their first input. Only a reshape may have to copy.
#include <algorithm>
#include <numeric>

#include "kernels/lanes/lanes.h"

namespace ep {
namespace {

Dims list_input(Planner& planner, const Instruction& instruction, size_t index) {
  const Tensor& list = planner.input(instruction, index);
  require(list.rank() <= 1, "input ", index, " must be a list, but has shape ", list.shape);
  return planner.integers(list);
}

Tensor reshape(Planner& planner, const Tensor& x, const Dims& shape) {
  if (const auto view = reshaped(x, shape)) return *view;
  const Tensor copy = dense(planner, x);
  planner.note_copy(copy, x);
  return *reshaped(copy, shape);
}

// The shape that the instruction asks for, with its zeros and its -1 filled in from `from`.
Dims resolve_shape(Planner& planner, const Instruction& instruction, const Dims& from) {
  const Dims asked = list_input(planner, instruction, 1);
  Dims shape = asked;
  int64_t* inferred = nullptr;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] == 0 && !instruction.integer("allowzero")) {
      require(axis < std::ssize(from), "cannot reshape ", from, " to ", asked);
      shape[axis] = from[axis];
    } else if (shape[axis] < 0) {
      require(shape[axis] == -1 && !inferred, "cannot reshape ", from, " to ", asked);
      *(inferred = &shape[axis]) = 1;
    }
  }
  if (inferred) {
    // Beside an empty axis that is carried over, the other axes still say what the size is.
    const auto without_zeros = [](Dims dims) {
      std::erase(dims, 0);
      return element_count(dims);
    };
    const bool is_empty = element_count(shape) == 0;
    const int64_t total = is_empty ? without_zeros(from) : element_count(from),
                  rest = without_zeros(shape);
    require(total % rest == 0, "cannot reshape ", from, " to ", asked);
    *inferred = total / rest;
  }
  require(element_count(shape) == element_count(from), "cannot reshape ", from, " to ", asked);
  return shape;
}

void plan_reshape(Planner& planner, const Instruction& instruction) {
  const Tensor& x = planner.input(instruction, 0);
  planner.set(instruction.outputs[0],
              reshape(planner, x, resolve_shape(planner, instruction, x.shape)));
}

void plan_reshape_rows(Planner& planner, const Instruction& instruction) {
  const Tensor& x = planner.input(instruction, 0);
  require(x.rank() == 2, "both operands must be matrices");
  Dims shape = resolve_shape(planner, instruction, {x.shape[0], instruction.integer("columns")});
  shape.back() = x.shape[1];
  planner.set(instruction.outputs[0], reshape(planner, x, shape));
}

void plan_flatten(Planner& planner, const Instruction& instruction) {
  const Tensor& x = planner.input(instruction, 0);
  int64_t axis = instruction.integer("axis");
  if (axis != x.rank()) axis = resolve_axis(axis, x.rank());
  planner.set(instruction.outputs[0],
              reshape(planner, x, {element_count(x.shape, 0, axis), element_count(x.shape, axis)}));
}

void plan_squeeze(Planner& planner, const Instruction& instruction) {
  Tensor x = planner.input(instruction, 0);
  const Dims axes = instruction.has_input(1) ? list_input(planner, instruction, 1) : Dims();
  const std::vector<bool> marked = axis_mask(axes, x.rank());
  for (int64_t axis = x.rank() - 1; axis >= 0; --axis) {
    require(!marked[axis] || x.shape[axis] == 1, "axis ", axis, " has size ", x.shape[axis],
            ", not 1");
    if (axes.empty() ? x.shape[axis] == 1 : marked[axis]) x = without_axis(std::move(x), axis);
  }
  planner.set(instruction.outputs[0], std::move(x));
}

void plan_unsqueeze(Planner& planner, const Instruction& instruction) {
  Tensor x = planner.input(instruction, 0);
  const Dims axes = list_input(planner, instruction, 1);
  const std::vector<bool> marked = axis_mask(axes, x.rank() + std::ssize(axes));
  require(std::ranges::count(marked, true) == std::ssize(axes), "the axes ", axes, " repeat");
  for (int64_t axis = 0; axis < std::ssize(marked); ++axis) {
    if (marked[axis]) x = with_axis(std::move(x), axis);
  }
  planner.set(instruction.outputs[0], std::move(x));
}

void plan_align(Planner& planner, const Instruction& instruction) {
  const Tensor& list = planner.input(instruction, 0);
  const int64_t rank = planner.input(instruction, 1).rank();
  Dims shape;
  if (list.count() != 1) {
    shape.assign(rank - resolve_axis(instruction.integer("axis"), rank), 1);
    shape[0] = list.count();
  }
  planner.set(instruction.outputs[0], reshape(planner, list, shape));
}

void plan_transpose(Planner& planner, const Instruction& instruction) {
  const Tensor& x = planner.input(instruction, 0);
  const Order all = row_major(x.rank());
  const Order permutation = instruction.integers("perm", Order(all.rbegin(), all.rend()));
  require(std::ranges::is_permutation(permutation, all), permutation,
          " is not a permutation of the input's axes");
  planner.set(instruction.outputs[0], transposed(x, permutation));
}

void plan_move_axes(Planner& planner, const Instruction& instruction) {
  const Tensor& x = planner.input(instruction, 0);
  if (x.rank() < instruction.integer("least_rank")) return planner.set(instruction.outputs[0], x);
  const Dims from = instruction.integers("source"), to = instruction.integers("destination");
  const std::vector<bool> moved = axis_mask(from, x.rank()), taken = axis_mask(to, x.rank());
  require(from.size() == to.size() && std::ranges::count(moved, true) == std::ssize(from) &&
              std::ranges::count(taken, true) == std::ssize(to),
          "cannot move the axes ", from, " to ", to);
  Order permutation(x.rank());
  for (size_t i = 0; i < from.size(); ++i) {
    permutation[resolve_axis(to[i], x.rank())] = resolve_axis(from[i], x.rank());
  }
  for (int64_t place = 0, axis = 0; place < x.rank(); ++place) {
    if (taken[place]) continue;
    while (moved[axis]) ++axis;
    permutation[place] = axis++;
  }
  planner.set(instruction.outputs[0], transposed(x, permutation));
}

void plan_expand(Planner& planner, const Instruction& instruction) {
  const Tensor& x = planner.input(instruction, 0);
  const Dims shape = list_input(planner, instruction, 1);
  (void)element_count(shape);
  planner.set(instruction.outputs[0], expanded(x, broadcast(x.shape, shape)));
}

void plan_slice(Planner& planner, const Instruction& instruction) {
  Tensor x = planner.input(instruction, 0);
  const Dims starts = list_input(planner, instruction, 1),
             ends = list_input(planner, instruction, 2);
  const int64_t count = std::ssize(starts);
  const Dims axes =
      instruction.has_input(3) ? list_input(planner, instruction, 3) : row_major(count);
  const Dims steps =
      instruction.has_input(4) ? list_input(planner, instruction, 4) : Dims(count, 1);
  require(std::ssize(ends) == count && std::ssize(axes) == count && std::ssize(steps) == count,
          "starts, ends, axes and steps differ in length");
  require(std::ranges::count(axis_mask(axes, x.rank()), true) == count, "the axes ", axes,
          " repeat");
  for (int64_t i = 0; i < count; ++i) {
    const int64_t axis = resolve_axis(axes[i], x.rank()), size = x.shape[axis];
    require(steps[i] != 0, "a step is 0");
    if (size == 0) continue;
    const int64_t step = std::clamp(steps[i], -size, size), back = step < 0;
    const auto bound = [&](int64_t index, int64_t lowest) {
      return std::clamp(index < 0 ? index + size : index, lowest, size - back);
    };
    // To the CPU provider these mean "to the end", in whichever direction the slice runs.
    const bool is_open = ends[i] == INT64_MAX || ends[i] == INT32_MAX;
    const int64_t start = bound(starts[i], 0);
    const int64_t end = is_open ? (back ? -1 : size) : bound(ends[i], -back);
    const int64_t length =
        std::max<int64_t>(0, ceil_div(back ? start - end : end - start, std::abs(step)));
    x = sliced(std::move(x), axis, start, length, step);
  }
  planner.set(instruction.outputs[0], std::move(x));
}

void plan_split(Planner& planner, const Instruction& instruction) {
  const Tensor& x = planner.input(instruction, 0);
  const int64_t axis = resolve_axis(instruction.integer("axis"), x.rank()), size = x.shape[axis];
  const int64_t parts = std::ssize(instruction.outputs);
  Dims sizes = instruction.has_input(1) ? list_input(planner, instruction, 1) : Dims();
  if (sizes.empty()) {
    sizes.assign(parts, ceil_div(size, parts));
    if (instruction.integer("uneven")) sizes.back() = size - sizes.back() * (parts - 1);
  }
  require(std::ssize(sizes) == parts && std::ranges::min(sizes) >= 0 &&
              std::accumulate(sizes.begin(), sizes.end(), int64_t{0}, checked_add) == size,
          "cannot split ", size, " into ", parts, " parts of ", sizes);
  for (int64_t i = 0, start = 0; i < parts; start += sizes[i++]) {
    planner.set(instruction.outputs[i], sliced(x, axis, start, sizes[i]));
  }
}

const Operand kViewed{"x", kAnyType}, kView{"y", kLikeFirst};

Operand sizes(const char* name) { return planned({name, kWideIntegers}); }

const Kind kReshape({.name = "reshape",
                     .meaning = "As ONNX's Reshape.",
                     .inputs = {kViewed, sizes("shape")},
                     .outputs = {kView},
                     .attributes = {flag("allowzero")}},
                    plan_reshape);
const Kind kReshapeRows(
    {.name = "reshape_rows",
     .meaning =
         "Gives a matrix the leading axes that a reshape would give one with `columns` columns.",
     .inputs = {kViewed, sizes("shape")},
     .outputs = {kView},
     .attributes = {integer("columns"), flag("allowzero")},
     .lasting = false},
    plan_reshape_rows);
const Kind kFlatten({.name = "flatten",
                     .meaning = "As ONNX's Flatten.",
                     .inputs = {kViewed},
                     .outputs = {kView},
                     .attributes = {integer("axis")}},
                    plan_flatten);
const Kind kSqueeze({.name = "squeeze",
                     .meaning = "As ONNX's Squeeze.",
                     .inputs = {kViewed, optional(sizes("axes"))},
                     .outputs = {kView}},
                    plan_squeeze);
const Kind kUnsqueeze({.name = "unsqueeze",
                       .meaning = "As ONNX's Unsqueeze.",
                       .inputs = {kViewed, sizes("axes")},
                       .outputs = {kView}},
                      plan_unsqueeze);
const Kind kAlign(
    {.name = "align",
     .meaning = "Shapes a list, or one number, so that it broadcasts along an axis of `like`.",
     .inputs = {kViewed, {"like", kAnyType}},
     .outputs = {kView},
     .attributes = {integer("axis")}},
    plan_align);
const Kind kTranspose({.name = "transpose",
                       .meaning = "As ONNX's Transpose.",
                       .inputs = {kViewed},
                       .outputs = {kView},
                       .attributes = {list("perm")}},
                      plan_transpose);
const Kind kMoveAxes(
    {.name = "move_axes",
     .meaning = "As NumPy's moveaxis. An x of fewer than `least_rank` axes stays as it is.",
     .inputs = {kViewed},
     .outputs = {kView},
     .attributes = {list("source"), list("destination"), integer("least_rank", 0)}},
    plan_move_axes);
const Kind kExpand({.name = "expand",
                    .meaning = "As ONNX's Expand.",
                    .inputs = {kViewed, sizes("shape")},
                    .outputs = {kView}},
                   plan_expand);
const Kind kSlice({.name = "slice",
                   .meaning = "As ONNX's Slice.",
                   .inputs = {kViewed, sizes("starts"), sizes("ends"), optional(sizes("axes")),
                              optional(sizes("steps"))},
                   .outputs = {kView}},
                  plan_slice);
const Kind kSplit(
    {.name = "split",
     .meaning = "As ONNX's Split. With `uneven` and no sizes, the last part may be shorter.",
     .inputs = {kViewed, optional(sizes("sizes"))},
     .outputs = {many({"parts", kLikeFirst})},
     .attributes = {integer("axis"), flag("uneven")}},
    plan_split);

}  // namespace
}  // namespace ep
