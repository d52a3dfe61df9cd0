// cache_write: new rows into a cache of a fixed size.
#include <cstring>

#include "kernels/elementwise/elementwise.h"

namespace ep {
namespace {

struct Write {
  Ref rows, starts, cache;
  int64_t batch, per_batch;  // the blocks of rows that share a start
  int64_t count, capacity, row_bytes;
  bool is_circular;

  int64_t start(const Task& task, int64_t entry) const {
    const int64_t given = starts ? task.data<int64_t>(starts)[entry] : 0;
    require(given >= 0 && (is_circular || given <= capacity - count), count, " rows from row ",
            given, " on do not fit a cache of ", capacity);
    return given % capacity;
  }

  void operator()(const Task& task, int64_t begin, int64_t end) const {
    // Every task checks every start, so that none writes if one is bad.
    for (int64_t entry = 0; entry < batch; ++entry) start(task, entry);
    for (int64_t block = begin; block < end; ++block) {
      const int64_t first = start(task, block / per_batch),
                    before_end = std::min(count, capacity - first);
      const std::byte* from = task.data(rows) + block * count * row_bytes;
      std::byte* to = task.data(cache) + block * capacity * row_bytes;
      std::memcpy(to + first * row_bytes, from, before_end * row_bytes);
      std::memcpy(to, from + before_end * row_bytes, (count - before_end) * row_bytes);
    }
  }
};

void plan(Planner& planner, const Instruction& instruction) {
  const Tensor &past = planner.input(instruction, 0), &rows = planner.input(instruction, 1);
  const int64_t axis = resolve_axis(instruction.integer("axis"), past.rank());
  require(axis > 0, "the axis is the batch's");
  Dims fitting = past.shape;
  if (rows.rank() == past.rank()) fitting[axis] = std::min(rows.shape[axis], past.shape[axis]);
  require(rows.shape == fitting, "rows of shape ", rows.shape, " do not fit a cache of shape ",
          past.shape);
  const Tensor* starts = instruction.has_input(2) ? &planner.input(instruction, 2) : nullptr;
  require(!starts || starts->shape == Dims{past.shape[0]},
          "it needs one start for each of the batch");
  const Tensor present = copy_to_change(planner, past);
  planner.set(instruction.outputs[0], present);
  if (rows.count() == 0) return;
  Step step;
  const Write write{planner.read(step, dense(planner, rows)),
                    starts ? planner.read(step, dense(planner, *starts)) : Ref(),
                    planner.write(step, present),
                    past.shape[0],
                    element_count(past.shape, 1, axis),
                    rows.shape[axis],
                    past.shape[axis],
                    element_count(past.shape, axis + 1) * size_of(past.type),
                    instruction.integer("circular") != 0};
  planner.emit_ranges(std::move(step), write.batch * write.per_batch,
                      element_count(rows.shape, axis) + 20.0, write);
}

const Kind kCacheWrite(
    {.name = "cache_write",
     .meaning = "As ONNX's TensorScatter.",
     .inputs = {{"past", kAnyType}, {"rows", kLikeFirst}, optional({"starts", kI64})},
     .outputs = {{"present", kLikeFirst}},
     .attributes = {integer("axis"), flag("circular")}},
    plan);

}  // namespace
}  // namespace ep
