#include "kernels/lanes/blocks.h"

#include <algorithm>

#include "kernels/tuning.h"

namespace ep {
namespace {

// Columns are shared out in whole cache lines of floats, and fewer than half of one are narrow.
constexpr int64_t kColumnStep = 16, kNarrow = 8, kTallLength = 256;
// A transposed block and its result stay in the first-level cache.
constexpr int64_t kTurnedElements = 4096;
// A slab, which is [length, inner], of fewer elements costs less than a call of the loop.
constexpr int64_t kTinySlab = 64;

struct Operands {
  Ref from, to;
  int64_t in_bytes, out_bytes;  // of an element
  int64_t outer, length, inner, result_length;
};

bool is_turned(const Lanes& x, const LaneLoop& loop) {
  if (x.outer < kNarrow || x.length == 0) return false;
  if (x.inner == 1) return x.length < loop.shortest_row;
  if (x.inner >= loop.least_columns || x.length * x.inner >= loop.least_slab) return false;
  return x.length * x.inner <= (x.inner <= kNarrow ? kTurnedElements / kColumnStep : kTinySlab);
}

void emit_rows(Planner& planner, Step step, Operands o, LaneLoop loop) {
  planner.emit_ranges(std::move(step), o.outer, loop.element_cost * (o.length + kColumnStep),
                      [=](const Task& task, int64_t begin, int64_t end) {
                        loop.run({task.data(o.from) + begin * o.length * o.in_bytes,
                                  task.data(o.to) + begin * o.result_length * o.out_bytes,
                                  end - begin, o.length, 0});
                      });
}

void emit_columns(Planner& planner, Step step, Operands o, LaneLoop loop) {
  const double column_cost = loop.element_cost * (o.length + 1);
  const int64_t tasks = planner.tasks_for(column_cost * o.outer * o.inner);
  int64_t width = std::min(simd::kMostLaneColumns, ceil_div(o.inner, ceil_div(tasks, o.outer)));
  if (loop.rereads) {
    const int64_t cached = planner.tuning().l2 / 2 / (o.length * (o.in_bytes + o.out_bytes));
    width = std::min(width, std::max(cached, 4 * kColumnStep));
  }
  width = std::min(o.inner, round_up(width, kColumnStep));
  const int64_t across = ceil_div(o.inner, width);
  planner.emit_ranges(
      std::move(step), o.outer * across, column_cost * width,
      [=](const Task& task, int64_t begin, int64_t end) {
        const int64_t slabs = across == 1 ? end - begin : 1;
        for (; begin < end; begin += slabs) {
          const int64_t slab = begin / across, left = begin % across * width;
          const int64_t first = o.length ? slab * o.length * o.inner + left : 0;
          loop.run({task.data(o.from) + first * o.in_bytes,
                    task.data(o.to) + (slab * o.result_length * o.inner + left) * o.out_bytes,
                    std::min(width, o.inner - left), o.length, o.inner, slabs});
        }
      });
}

// [slabs, length, inner] becomes [length, inner, slabs], whose columns are the lanes.
void emit_turned(Planner& planner, Step step, Operands o, LaneLoop loop) {
  const int64_t slab = o.length * o.inner, result = o.result_length * o.inner;
  const int64_t most = std::min(kTurnedElements / slab, simd::kMostLaneColumns / o.inner);
  const int64_t height = most / kColumnStep * kColumnStep;
  const int64_t in = step.reserve(height * slab * o.in_bytes);
  const int64_t out = step.reserve(height * result * o.out_bytes);
  planner.emit_ranges(
      std::move(step), ceil_div(o.outer, height), (loop.element_cost + 1) * height * slab,
      [=](const Task& task, int64_t begin, int64_t end) {
        for (int64_t top = begin * height; top < std::min(end * height, o.outer); top += height) {
          const int64_t slabs = std::min(height, o.outer - top), lanes = slabs * o.inner;
          std::byte* target = task.data(o.to) + top * result * o.out_bytes;
          simd::copy_block({task.scratch(in), slabs, 1},
                           {task.data(o.from) + top * slab * o.in_bytes, 1, slab}, slab, slabs,
                           o.in_bytes);
          loop.run(
              {task.scratch(in), result == 1 ? target : task.scratch(out), lanes, o.length, lanes});
          if (result == 1) continue;
          simd::copy_block({target, result, 1}, {task.scratch(out), 1, slabs}, slabs, result,
                           o.out_bytes);
        }
      });
}

}  // namespace

bool are_narrow_columns(const Lanes& x) {
  return x.inner > 1 && x.inner < kNarrow && !is_turned(x, {});
}

bool are_tall_columns(const Lanes& x) {
  return are_narrow_columns(x) || (x.inner > 1 && x.inner < kColumnStep && x.length > kTallLength);
}

void emit_lanes(Planner& planner, Step step, const Lanes& x, const Tensor& y, LaneLoop loop) {
  if (y.count() == 0) return;
  const Operands operands{planner.read(step, x.tensor),
                          planner.write(step, y),
                          size_of(x.tensor.type),
                          size_of(y.type),
                          x.outer,
                          x.length,
                          x.inner,
                          y.count() / (x.outer * x.inner)};
  const auto emit = is_turned(x, loop) ? emit_turned : x.inner == 1 ? emit_rows : emit_columns;
  emit(planner, std::move(step), operands, std::move(loop));
}

}  // namespace ep
