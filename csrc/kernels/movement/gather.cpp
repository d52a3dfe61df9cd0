// Instructions that follow indices. Every index is checked before it is used.
#include <cstring>

#include "kernels/elementwise/elementwise.h"
#include "kernels/gemm/packing.h"
#include "program/verify.h"

namespace ep {
namespace {

[[noreturn, gnu::noinline]] void refuse_index(int64_t index, const Dims& shape, int64_t axis) {
  fail(Cause::InvalidInput, "index ", index, " is out of range for axis ", axis, " of ", shape);
}

int64_t checked_index(int64_t index, const Dims& shape, int64_t axis) {
  const int64_t size = shape[axis];
  if (index < -size || index >= size) [[unlikely]]
    refuse_index(index, shape, axis);
  return index < 0 ? index + size : index;
}

// The number of the slice that a tuple of indices into the axes [begin, end) picks.
int64_t slice_number(const int64_t* indices, const Dims& shape, int64_t begin, int64_t end) {
  int64_t number = 0;
  for (int64_t axis = begin; axis < end; ++axis) {
    number = number * shape[axis] + checked_index(*indices++, shape, axis);
  }
  return number;
}

// Slices are located a batch at a time, so that the processor can wait for many of them at once.
template <class Number>
void copy_slices(const std::byte* source, std::byte* target, int64_t bytes, int64_t begin,
                 int64_t end, Number number) {
  constexpr int64_t kBatch = 64;
  const std::byte* picked[kBatch];
  for (; begin < end; begin += kBatch) {
    const int64_t count = std::min(kBatch, end - begin);
    for (int64_t i = 0; i < count; ++i) {
      picked[i] = source + number(begin + i) * bytes;
      __builtin_prefetch(picked[i], 0, 2);
    }
    simd::gather_rows(target + begin * bytes, picked, count, bytes);
  }
}

// Copies slice number(task, i) of the dense `data` to slice i of a new tensor.
template <class Number>
void emit_slices(Planner& planner, Step step, const Instruction& instruction, const Tensor& data,
                 const Dims& shape, int64_t slice, Number number) {
  const Tensor y = planner.allocate(data.type, shape, row_major(std::ssize(shape)));
  planner.set(instruction.outputs[0], y);
  if (y.count() == 0) return;
  const Ref from = planner.read(step, data), to = planner.write(step, y);
  planner.emit_ranges(
      std::move(step), y.count() / slice, static_cast<double>(slice + 20),
      [=, bytes = slice * size_of(data.type)](const Task& task, int64_t begin, int64_t end) {
        copy_slices(task.data(from), task.data(to), bytes, begin, end,
                    [&](int64_t i) { return number(task, i); });
      });
}

// Reads the rows of a table from the packed weight that holds the same matrix.
void plan_packed_rows(Planner& planner, const Instruction& instruction, int64_t axis,
                      const Dims& shape) {
  const Tensor &table = planner.input(instruction, 0), &indices = planner.input(instruction, 1);
  const int64_t count = indices.count(), length = table.shape[1 - axis];
  const Tensor rows = planner.allocate(table.type, {count, length}, {0, 1});
  planner.set(instruction.outputs[0],
              *reshaped(axis == 0 ? rows : transposed(rows, {1, 0}), shape));
  Step step;
  const Ref picks = planner.read(step, dense(planner, indices)), to = planner.write(step, rows);
  const int64_t spare = step.reserve(length * instruction.weight->layout.element_bytes());
  planner.emit_ranges(std::move(step), count, 16.0 * length,
                      [=, &instruction, sizes = table.shape, type = table.type](
                          const Task& task, int64_t begin, int64_t end) {
                        for (int64_t i = begin; i < end; ++i) {
                          unpack_line(*instruction.weight, instruction.picks_columns,
                                      checked_index(task.data<int64_t>(picks)[i], sizes, axis),
                                      type, task.data(to) + i * length * size_of(type),
                                      task.scratch(spare));
                        }
                      });
}

void plan_gather(Planner& planner, const Instruction& instruction) {
  const Tensor &x = planner.input(instruction, 0), &indices = planner.input(instruction, 1);
  const int64_t axis = resolve_axis(instruction.integer("axis"), x.rank());
  const Dims shape =
      joined(joined(part(x.shape, 0, axis), indices.shape), part(x.shape, axis + 1, x.rank()));
  const int64_t count = indices.count();
  if (instruction.weight) return plan_packed_rows(planner, instruction, axis, shape);
  // A table that is mapped from a file may be unaligned, so no view of it reaches another kernel.
  if (count == 1 && planner.is_known(indices) && planner.is_aligned(x)) {
    const int64_t index = checked_index(planner.integers(indices)[0], x.shape, axis);
    return planner.set(instruction.outputs[0], *reshaped(sliced(x, axis, index, 1), shape));
  }
  Step step;
  const Ref picks = planner.read(step, dense(planner, indices));
  emit_slices(planner, std::move(step), instruction, dense(planner, x), shape,
              element_count(x.shape, axis + 1), [=, sizes = x.shape](const Task& task, int64_t i) {
                if (i < count) return checked_index(task.data<int64_t>(picks)[i], sizes, axis);
                return i / count * sizes[axis] +
                       checked_index(task.data<int64_t>(picks)[i % count], sizes, axis);
              });
}

// One row of a gather_elements, whose `source` advances by `step` for each element.
struct Picker {
  Dims sizes;
  int64_t axis, stride, step;

  template <class T, class Index>
  void operator()(const T* source, const Index* indices, T* target, int64_t count) const {
    // With constants, the loop along a contiguous axis compiles to no multiplication.
    if (stride == 1 && step == 0) return pick(source, indices, target, count, 1, 0);
    pick(source, indices, target, count, stride, step);
  }

  template <class T, class Index>
  [[gnu::always_inline]] void pick(const T* source, const Index* indices, T* target, int64_t count,
                                   int64_t pitch, int64_t advance) const {
    const int64_t size = sizes[axis];
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; ++i) {
      int64_t index = indices[i];
      if (static_cast<uint64_t>(index) >= static_cast<uint64_t>(size)) [[unlikely]] {
        index = -size <= index && index < 0 ? index + size : checked_index(index, sizes, axis);
      }
      target[i] = source[index * pitch + i * advance];
    }
  }
};

void plan_gather_elements(Planner& planner, const Instruction& instruction) {
  const Tensor &x = planner.input(instruction, 0), &indices = planner.input(instruction, 1);
  const int64_t axis = resolve_axis(instruction.integer("axis"), x.rank());
  require(indices.rank() == x.rank(), "the indices and the data differ in rank");
  for (int64_t i = 0; i < x.rank(); ++i) {
    require(i == axis || indices.shape[i] <= x.shape[i], "the indices are larger than the data");
  }
  const Tensor y = planner.allocate(x.type, indices.shape, row_major(x.rank()));
  planner.set(instruction.outputs[0], y);
  if (y.count() == 0) return;
  Dims strides = x.strides;
  const int64_t stride = std::exchange(strides[axis], 0);
  Axes rows = Axes::of({x.type, indices.shape, strides}, 0, x.rank());
  const int64_t length = rows.shape.back();
  const Picker pick{x.shape, axis, stride, rows.strides.back()};
  rows.shape.pop_back(), rows.strides.pop_back();
  if (rows.shape.empty()) rows = {{1}, {0}};
  Step step;
  const Ref picks = planner.read(step, dense(planner, indices));
  const Ref from = planner.read(step, x), to = planner.write(step, y);
  const auto run = [=]<class T, class Index>(const T* data, const Index* at, T* out, int64_t begin,
                                             int64_t end) {
    for (int64_t row = begin / length, column = begin % length; begin < end;) {
      // Rows are evenly spaced up to the end of the innermost of their axes.
      const int64_t last = round_up(row + 1, rows.shape.back());
      for (int64_t first = rows.offset(row); row < last && begin < end; ++row, column = 0) {
        const int64_t count = std::min(length - column, end - begin);
        pick(data + first + column * pick.step, at + begin, out + begin, count);
        begin += count, first += rows.strides.back();
      }
    }
  };
  planner.emit_ranges(std::move(step), y.count(), 4.0,
                      [=, size = size_of(x.type), is_narrow = indices.type == DType::I32](
                          const Task& task, int64_t begin, int64_t end) {
                        with_word(size, [&]<class T>(T) {
                          const T* data = task.data<T>(from);
                          T* out = task.data<T>(to);
                          is_narrow ? run(data, task.data<int32_t>(picks), out, begin, end)
                                    : run(data, task.data<int64_t>(picks), out, begin, end);
                        });
                      });
}

void plan_gather_nd(Planner& planner, const Instruction& instruction) {
  const Tensor &x = planner.input(instruction, 0), &indices = planner.input(instruction, 1);
  const int64_t first = instruction.integer("batch_dims");
  require(0 <= first && first < indices.rank() && indices.shape.back() <= x.rank() - first &&
              part(x.shape, 0, first) == part(indices.shape, 0, first),
          "the indices do not suit the data");
  const int64_t length = indices.shape.back(), last = first + length;
  const int64_t per_batch = element_count(indices.shape, first, indices.rank() - 1);
  const int64_t slices = element_count(x.shape, first, last);
  Step step;
  const Ref picks = planner.read(step, dense(planner, indices));
  emit_slices(planner, std::move(step), instruction, dense(planner, x),
              joined(part(indices.shape, 0, indices.rank() - 1), part(x.shape, last, x.rank())),
              element_count(x.shape, last), [=, sizes = x.shape](const Task& task, int64_t i) {
                return i / per_batch * slices +
                       slice_number(task.data<int64_t>(picks) + i * length, sizes, first, last);
              });
}

// A call of the op for each short slice would cost several times its elements.
constexpr int64_t kShortSlice = 15;

template <class Number>
void combine_floats(std::string_view op, float* y, const float* updates, int64_t count,
                    int64_t slice, Number number) {
  const auto each = [&](auto combine) {
    for (int64_t i = 0; i < count; ++i) {
      float* target = y + number(i) * slice;
      for (int64_t j = 0; j < slice; ++j) target[j] = combine(target[j], *updates++);
    }
  };
  if (op == "add") return each(std::plus());
  if (op == "mul") return each(std::multiplies());
  if (op == "max") return each([](float a, float b) { return b != b ? b : std::max(a, b); });
  each([](float a, float b) { return b != b ? b : std::min(a, b); });
}

// One task, in order, since indices may repeat.
void plan_scatter_nd(Planner& planner, const Instruction& instruction) {
  const Tensor &x = planner.input(instruction, 0), &indices = planner.input(instruction, 1);
  const Tensor& updates = planner.input(instruction, 2);
  require(indices.rank() > 0 && indices.shape.back() <= x.rank(),
          "the indices do not suit the data");
  const int64_t length = indices.shape.back();
  const Dims tuples = part(indices.shape, 0, indices.rank() - 1);
  require(updates.shape == joined(tuples, part(x.shape, length, x.rank())),
          "the updates do not suit the indices");
  const Tensor y = copy_to_change(planner, x);
  planner.set(instruction.outputs[0], y);
  if (updates.count() == 0) return;
  require(y.count() > 0, "there is nowhere to put the updates");

  const std::string_view reduction = instruction.word("op");
  const simd::TileOp combine =
      reduction == "none" ? nullptr : simd::find_op(reduction, x.type, x.type);
  Step step;
  const Ref picks = planner.read(step, dense(planner, indices));
  const Ref from = planner.read(step, dense(planner, updates)), to = planner.write(step, y);
  const int64_t slice = element_count(x.shape, length), bytes = slice * size_of(x.type);
  planner.emit(std::move(step), 1,
               [=, count = element_count(tuples), sizes = x.shape, type = x.type,
                is_output = planner.is_output(instruction.outputs[0])](const Task& task) {
                 const auto number = [&, at = task.data<int64_t>(picks)](int64_t i) {
                   return slice_number(at + i * length, sizes, 0, length);
                 };
                 // The result may be the caller's cache, which a bad index must leave as it was.
                 for (int64_t i = 0; is_output && i < count; ++i) number(i);
                 if (combine && slice <= kShortSlice && type == DType::F32) {
                   return combine_floats(reduction, task.data<float>(to), task.data<float>(from),
                                         count, slice, number);
                 }
                 if (!combine && slice == 1) {
                   return with_word(bytes, [&]<class T>(T) {
                     T* const target = task.data<T>(to);
                     const T* const source = task.data<T>(from);
                     for (int64_t i = 0; i < count; ++i) target[number(i)] = source[i];
                   });
                 }
                 for (int64_t i = 0; i < count; ++i) {
                   std::byte* target = task.data(to) + number(i) * bytes;
                   if (combine) {
                     combine({1, slice, target, 0, {target, task.data(from) + i * bytes}});
                   } else {
                     std::memcpy(target, task.data(from) + i * bytes, bytes);
                   }
                 }
               });
}

void check_scatter(const Program& program, const Instruction& instruction) {
  expect(
      instruction.word("op") == "none" || kNumbers.contains(program.types[instruction.inputs[0]]),
      "it can combine only ", text(kNumbers));
}

const Operand kPicked{"x", kAnyType}, kIndices{"indices", kI64}, kResult{"y", kLikeFirst};

const Kind kGather({.name = "gather",
                    .meaning = "As ONNX's Gather.",
                    .inputs = {table(kPicked), kIndices},
                    .outputs = {kResult},
                    .attributes = {integer("axis")}},
                   plan_gather);
const Kind kGatherElements({.name = "gather_elements",
                            .meaning = "As ONNX's GatherElements.",
                            .inputs = {kPicked, {"indices", kWideIntegers}},
                            .outputs = {kResult},
                            .attributes = {integer("axis")}},
                           plan_gather_elements);
const Kind kGatherNd({.name = "gather_nd",
                      .meaning = "As ONNX's GatherND.",
                      .inputs = {kPicked, kIndices},
                      .outputs = {kResult},
                      .attributes = {integer("batch_dims")}},
                     plan_gather_nd);
const Kind kScatterNd({.name = "scatter_nd",
                       .meaning = "As ONNX's ScatterND, with `op` for its reduction.",
                       .inputs = {kPicked, kIndices, {"updates", kLikeFirst}},
                       .outputs = {kResult},
                       .attributes = {choice("op", {"none", "add", "mul", "max", "min"})},
                       .check = check_scatter},
                      plan_scatter_nd);

}  // namespace
}  // namespace ep
