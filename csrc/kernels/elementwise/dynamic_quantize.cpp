// dynamic_quantize: finds a tensor's range, then gives it as uint8 with its scale and zero point.
#include <algorithm>

#include "kernels/elementwise/elementwise.h"
#include "simd/bytes.h"

namespace ep {
namespace {

// The elements of one task. They start at a cache line of the result.
struct Shares {
  int64_t count, tasks;

  int64_t start(int64_t task) const {
    return std::min(count, round_up(count * task / tasks, kCacheLine));
  }
  int64_t size(int64_t task) const { return start(task + 1) - start(task); }
  simd::Range range(const Task& task, Ref x) const {
    simd::Range found;
    found.include(task.data<float>(x) + start(task.index), size(task.index));
    return found;
  }
};

// Emits a step that finds the range of each share.
Tensor plan_search(Planner& planner, const Tensor& x, Shares shares) {
  const Tensor ranges = planner.allocate(DType::F32, {shares.tasks, 2}, {0, 1});
  Step step;
  const Ref from = planner.read(step, x), found = planner.write(step, ranges);
  planner.emit(std::move(step), shares.tasks, [=](const Task& task) {
    task.data<simd::Range>(found)[task.index] = shares.range(task, from);
  });
  return ranges;
}

void plan(Planner& planner, const Instruction& instruction) {
  const Tensor& input = planner.input(instruction, 0);
  const Order order = memory_order(input);
  const Tensor x = dense(planner, input, order);
  const Shares shares{x.count(), planner.tasks_for(static_cast<double>(x.count()))};

  Step step;
  const Ref ranges = shares.tasks > 1 ? planner.read(step, plan_search(planner, x, shares)) : Ref();
  const Ref from = planner.read(step, x);
  Ref results[3];
  for (int i = 0; i < 3; ++i) {
    const int value = instruction.outputs[i];
    planner.set(
        value, planner.allocate(planner.type_of(value), i ? Dims() : x.shape, i ? Order() : order));
    results[i] = planner.write(step, planner.get(value));
  }
  planner.emit(std::move(step), shares.tasks, [=](const Task& task) {
    simd::Range range = ranges ? simd::Range() : shares.range(task, from);
    for (int64_t i = 0; ranges && i < shares.tasks; ++i) {
      range.include(task.data<simd::Range>(ranges)[i]);
    }
    const simd::Grid grid = range.grid();
    if (task.index == 0) {
      *task.data<float>(results[1]) = grid.scale;
      *task.data<uint8_t>(results[2]) = static_cast<uint8_t>(grid.zero);
    }
    const int64_t start = shares.start(task.index);
    simd::quantize_row(task.data<float>(from) + start, shares.size(task.index), grid,
                       task.data<uint8_t>(results[0]) + start);
  });
}

const Kind kDynamicQuantize(
    {.name = "dynamic_quantize",
     .meaning = "x as u8, with the scale and the zero point that span its range and 0.",
     .inputs = {{"x", kF32}},
     .outputs = {{"y", {DType::U8}}, {"scale", kF32}, {"zero", {DType::U8}}}},
    plan);

}  // namespace
}  // namespace ep
