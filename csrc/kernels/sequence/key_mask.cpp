// key_mask: the mask of ONNX Runtime's own attention ops, whose shape tells what it holds.
#include "kernels/elementwise/elementwise.h"

namespace ep {
namespace {

// The list starts with each sequence's end. Only at twice the batch does each one's start follow:
// the running totals in a list of 3 * batch + 2 mask nothing.
Tensor from_limits(Planner& planner, const Tensor& limits, int64_t batch, int64_t keys) {
  const Tensor y = planner.allocate(DType::I32, {batch, 1, 1, keys}, row_major(4));
  Step step;
  const Ref from = planner.read(step, dense(planner, limits)), to = planner.write(step, y);
  const bool has_starts = limits.count() == 2 * batch;
  planner.emit_ranges(std::move(step), batch, static_cast<double>(keys),
                      [=](const Task& task, int64_t begin, int64_t end) {
                        const int32_t* ends = task.data<int32_t>(from);
                        for (int64_t i = begin; i < end; ++i) {
                          const int64_t start = has_starts ? ends[batch + i] : 0;
                          int32_t* row = task.data<int32_t>(to) + i * keys;
                          for (int64_t key = 0; key < keys; ++key) {
                            row[key] = start <= key && key < ends[i];
                          }
                        }
                      });
  return y;
}

Tensor key_mask(Planner& planner, const Tensor& mask, int64_t batch, int64_t queries,
                int64_t keys) {
  const auto has_shape = [&](const Dims& shape) { return mask.shape == shape; };
  if (has_shape({batch}) || has_shape({2 * batch}) || has_shape({3 * batch + 2})) {
    return from_limits(planner, mask, batch, keys);
  }
  if (has_shape({batch, keys})) return with_axis(with_axis(mask, 1), 1);
  if (has_shape({batch, queries, keys})) return with_axis(mask, 1);
  // One number for all of a sequence's keys would shift their scores alike.
  require(has_shape({batch, 1}) || has_shape({1, 1}), "a mask of shape ", mask.shape,
          " does not suit a batch of ", batch, " with ", queries, " queries and ", keys, " keys");
  const int32_t one = 1;
  return planner.known(DType::I32, {1, 1, 1, 1}, &one);
}

void plan(Planner& planner, const Instruction& instruction) {
  const Dims sizes = planner.integers(planner.input(instruction, 1));
  require(sizes.size() == 3, "the sizes ", sizes, " should have three entries");
  (void)element_count(joined(sizes, {4}));  // so that no multiple of the batch overflows
  planner.set(instruction.outputs[0],
              key_mask(planner, planner.input(instruction, 0), sizes[0], sizes[1], sizes[2]));
}

const Kind kKeyMask(
    {.name = "key_mask",
     .meaning = "Any mask of com.microsoft's attention ops, as four axes that are above 0 where a "
                "key counts. `sizes` holds the batch, the queries and the keys.",
     .inputs = {{"mask", kI32}, planned({"sizes", kI64})},
     .outputs = {{"y", kI32}}},
    plan);

}  // namespace
}  // namespace ep
