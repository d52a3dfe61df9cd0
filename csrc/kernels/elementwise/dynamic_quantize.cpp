// dynamic_quantize: finds a tensor's range, then gives it as uint8 with its scale and zero point.
#include <algorithm>
#include <cmath>

#include "kernels/elementwise/elementwise.h"

namespace ep {
namespace {

// Small enough that a scale and a zero point for each element stay in the first-level cache.
constexpr int64_t kBlock = 2048;

struct Range {
  float low = 0, high = 0;

  void include(Range other) { low = std::min(low, other.low), high = std::max(high, other.high); }
  float scale() const { return high == low ? 1 : (high - low) / 255; }
  int32_t zero_point() const {
    // In this order a NaN, from an infinite range, gives 255, as on the CPU provider.
    return static_cast<int32_t>(std::nearbyint(std::max(0.0f, std::min(255.0f, -low / scale()))));
  }
};

void plan(Planner& planner, const Instruction& instruction) {
  const Tensor& input = planner.input(instruction, 0);
  const Order order = memory_order(input);
  const Tensor x = dense(planner, input, order);
  const int64_t count = x.count(), tasks = planner.tasks_for(static_cast<double>(count));
  const auto for_blocks = [=](const Task& task, auto body) {
    const int64_t blocks = ceil_div(count, kBlock);
    for (int64_t i = blocks * task.index / tasks; i < blocks * (task.index + 1) / tasks; ++i) {
      body(i * kBlock, std::min(kBlock, count - i * kBlock));
    }
  };

  const Tensor ranges = planner.allocate(DType::F32, {tasks, 2}, {0, 1});
  Step search;
  const Ref searched = planner.read(search, x), found = planner.write(search, ranges);
  planner.emit(std::move(search), tasks, [=](const Task& task) {
    Range range;
    for_blocks(task, [&](int64_t start, int64_t size) {
      simd::widen_range(task.data<float>(searched) + start, size, range.low, range.high);
    });
    task.data<Range>(found)[task.index] = range;
  });

  Step step;
  Ref results[3];
  for (int i = 0; i < 3; ++i) {
    const int value = instruction.outputs[i];
    planner.set(
        value, planner.allocate(planner.type_of(value), i ? Dims() : x.shape, i ? Order() : order));
    results[i] = planner.write(step, planner.get(value));
  }
  const Ref from = planner.read(step, x), parts = planner.read(step, ranges);
  const simd::TileOp quantize = simd::find_op("quantize", DType::F32, DType::U8);
  const int64_t scales = step.reserve(kBlock * sizeof(float)),
                zeros = step.reserve(kBlock * sizeof(int32_t));
  planner.emit(std::move(step), tasks, [=](const Task& task) {
    Range range;
    for (int64_t i = 0; i < tasks; ++i) range.include(task.data<Range>(parts)[i]);
    if (task.index == 0) {
      *task.data<float>(results[1]) = range.scale();
      *task.data<uint8_t>(results[2]) = static_cast<uint8_t>(range.zero_point());
    }
    std::fill_n(task.scratch<float>(scales), std::min(count, kBlock), range.scale());
    std::fill_n(task.scratch<int32_t>(zeros), std::min(count, kBlock), range.zero_point());
    for_blocks(task, [&](int64_t start, int64_t size) {
      quantize(
          {1,
           size,
           task.data(results[0]) + start,
           0,
           {task.data(from) + start * sizeof(float), task.scratch(scales), task.scratch(zeros)}});
    });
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
