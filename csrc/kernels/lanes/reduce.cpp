// reduce: a sum, mean, product, max or min.
#include <algorithm>

#include "kernels/lanes/blocks.h"
#include "program/verify.h"

namespace ep {
namespace {

using simd::Reduction;

// A lane longer than this is reduced in pieces, so that threads can share it.
constexpr int64_t kPiece = 16384, kMostPieces = 64;

Reduction reduction_of(std::string_view op) {
  return op == "max"          ? Reduction::Max
         : op == "min"        ? Reduction::Min
         : op == "product"    ? Reduction::Product
         : op == "abs_sum"    ? Reduction::AbsSum
         : op == "square_sum" ? Reduction::SquareSum
                              : Reduction::Sum;
}

// Whether it can go in stages. A partial sum or product of integers may not fit their type although
// the whole does.
bool can_split(const simd::Reducer& reducer) {
  return reducer.in == DType::F32 || reducer.reduction == Reduction::Max ||
         reducer.reduction == Reduction::Min;
}

// Returns a first stage, and leaves in `reducer` what is then left to do.
simd::Reducer split_off(simd::Reducer& reducer) {
  const simd::Reducer first{reducer.reduction, reducer.in, reducer.in};
  if (reducer.reduction == Reduction::AbsSum || reducer.reduction == Reduction::SquareSum) {
    reducer.reduction = Reduction::Sum;
  }
  return first;
}

LaneLoop loop_of(simd::Reducer reducer) {
  LaneLoop loop{[=](const simd::LaneBlock& block) { simd::reduce(block, reducer); }, 1, 0};
  // Where they cost about as much as transposing them. Only floats are folded in registers.
  constexpr int64_t kShortestIntegers = 64, kShortestFloats = 13, kLeastColumns = 7,
                    kLeastSlab = 48;
  loop.shortest_row = reducer.in == DType::F32 ? kShortestFloats : kShortestIntegers;
  if (reducer.in == DType::F32 && reducer.reduction != Reduction::Product)
    loop.least_columns = kLeastColumns, loop.least_slab = kLeastSlab;
  return loop;
}

// Reduces [outer, length, inner] to [outer, pieces, inner].
Lanes reduce_pieces(Planner& planner, Lanes x, int64_t pieces, simd::Reducer reducer) {
  const int64_t length = x.length, inner = x.inner, bytes = size_of(reducer.in);
  const Tensor partial = planner.allocate(reducer.out, {x.outer, pieces, inner}, {0, 1, 2});
  Step step;
  const Ref from = planner.read(step, x.tensor), to = planner.write(step, partial);
  planner.emit_ranges(
      std::move(step), x.outer * pieces, static_cast<double>(length * inner) / pieces,
      [=](const Task& task, int64_t begin, int64_t end) {
        for (int64_t unit = begin; unit < end; ++unit) {
          const int64_t piece = unit % pieces, top = length * piece / pieces;
          simd::reduce({task.data(from) + (unit / pieces * length + top) * inner * bytes,
                        task.data(to) + unit * inner * bytes, inner,
                        length * (piece + 1) / pieces - top, inner == 1 ? 0 : inner},
                       reducer);
        }
      });
  x.tensor = partial, x.length = pieces;
  return x;
}

Tensor reduce_at_once(Planner& planner, const Tensor& input, const std::vector<bool>& marked,
                      simd::Reducer reducer) {
  Lanes x = lanes_of(planner, input, marked, false);
  Dims shape = input.shape;
  for (int64_t axis = 0; axis < input.rank(); ++axis) shape[axis] = marked[axis] ? 1 : shape[axis];
  const Tensor y = planner.allocate(reducer.out, shape, x.order);
  if (y.count() == 0) return y;
  if (can_split(reducer) && x.inner <= simd::kMostLaneColumns) {
    // The pieces follow from the shape alone, so that the sum's order does not vary with threads.
    constexpr int64_t kLeastRows = 64;
    const int64_t pieces = std::min(
        {x.length * x.inner / kPiece, x.length / kLeastRows, ceil_div(kMostPieces, x.outer)});
    if (pieces > 1) x = reduce_pieces(planner, x, pieces, split_off(reducer));
  }
  emit_lanes(planner, {}, x, y, loop_of(reducer));
  return y;
}

// The runs of marked axes that lie together in memory, the one with the most elements first.
std::vector<std::vector<bool>> runs_of(const Tensor& x, const std::vector<bool>& marked) {
  std::vector<std::pair<int64_t, std::vector<bool>>> runs;
  bool is_open = false;
  for (const int64_t axis : memory_order(x)) {
    if (x.shape[axis] == 1) continue;
    if (marked[axis] && !is_open) runs.emplace_back(1, std::vector<bool>(x.rank()));
    if ((is_open = marked[axis]))
      runs.back().first *= x.shape[axis], runs.back().second[axis] = true;
  }
  std::ranges::sort(runs, std::greater());
  std::vector<std::vector<bool>> masks;
  for (auto& run : runs) masks.push_back(std::move(run.second));
  return masks;
}

void plan(Planner& planner, const Instruction& instruction) {
  Tensor x = planner.input(instruction, 0);
  const int64_t rank = x.rank();
  const Dims axes =
      instruction.has_input(1) ? planner.integers(planner.input(instruction, 1)) : Dims();
  const std::vector<bool> marked = !axes.empty() || instruction.integer("noop_with_empty_axes")
                                       ? axis_mask(axes, rank)
                                       : axes_from(instruction.integer("from_axis"), rank);
  const std::string_view op = instruction.word("op");
  simd::Reducer reducer{reduction_of(op), x.type, planner.type_of(instruction.outputs[0])};
  for (int64_t axis = 0; axis < rank && op == "mean" && x.count() > 0; ++axis) {
    if (marked[axis]) reducer.divisor *= x.shape[axis];
  }
  // Axes that lie apart go one run after another, which spares a copy that brings them together.
  if (can_split(reducer) && x.count() > 0) {
    const auto runs = runs_of(x, marked);
    for (size_t i = 0; i + 1 < runs.size(); ++i) {
      x = reduce_at_once(planner, x, runs[i], split_off(reducer));
    }
  }
  Tensor y = reduce_at_once(planner, x, marked, reducer);
  for (int64_t axis = rank - 1; axis >= 0 && !instruction.integer("keepdims"); --axis) {
    if (marked[axis]) y = without_axis(y, axis);
  }
  planner.set(instruction.outputs[0], y);
}

void check(const Program& program, const Instruction& instruction) {
  const DType in = program.types[instruction.inputs[0]],
              out = program.types[instruction.outputs[0]];
  expect(in == out || (kBytes.contains(in) && out == DType::I32), "nothing takes ", name_of(in),
         " to ", name_of(out));
  expect(in == DType::F32 || !instruction.word("op").ends_with("_sum"),
         "it can sum magnitudes and squares only of f32");
}

const Kind kReduce(
    {.name = "reduce",
     .meaning = "Reduces the axes, or without them all from `from_axis` on.",
     .inputs = {{"x", kNumbers | kBool}, optional(planned({"axes", kWideIntegers}))},
     .outputs = {{"y", kNumbers | kBool}},
     .attributes = {word("op", {"sum", "mean", "product", "max", "min", "abs_sum", "square_sum"}),
                    integer("keepdims"), integer("from_axis", 0), flag("noop_with_empty_axes")},
     .check = check},
    plan);

}  // namespace
}  // namespace ep
