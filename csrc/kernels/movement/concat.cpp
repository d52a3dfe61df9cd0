// Instructions that are made of copies: concat, tile and output.
#include <algorithm>
#include <map>

#include "kernels/elementwise/elementwise.h"

namespace ep {
namespace {

// Most concats join a few known sizes into a shape, which needs no step.
bool join_known_lists(Planner& planner, const Instruction& instruction, const Dims& shape) {
  constexpr int64_t kLongestList = 64;
  if (shape.size() != 1 || shape[0] > kLongestList) return false;
  Dims list;
  for (const int value : instruction.inputs) {
    const Tensor& piece = planner.get(value);
    if (piece.type != DType::I64 || !planner.is_known(piece)) return false;
    list = joined(std::move(list), planner.integers(piece));
  }
  planner.set(instruction.outputs[0], planner.known(DType::I64, shape, list.data()));
  return true;
}

// The order in which most of the elements lie. The largest part's wins a tie.
Order commonest_order(Planner& planner, const Instruction& instruction, const Tensor& largest) {
  std::map<Order, int64_t> elements;
  for (const int value : instruction.inputs) {
    const Tensor& piece = planner.get(value);
    if (piece.rank() == largest.rank()) elements[memory_order(piece)] += piece.count();
  }
  Order best = memory_order(largest);
  for (const auto& [order, count] : elements) {
    if (count > elements.at(best)) best = order;
  }
  return best;
}

void plan_concat(Planner& planner, const Instruction& instruction) {
  const Tensor* largest = &planner.input(instruction, 0);
  for (const int value : instruction.inputs) {
    if (planner.get(value).count() > largest->count()) largest = &planner.get(value);
  }
  const int64_t axis = resolve_axis(instruction.integer("axis"), largest->rank());
  Dims shape = largest->shape;
  int64_t total = 0;
  for (const int value : instruction.inputs) {
    const Tensor& piece = planner.get(value);
    // As on the CPU provider, a part's other sizes do not matter if it leaves nothing to fill.
    const bool is_void =
        piece.rank() >= largest->rank() && (piece.shape[axis] == 0 || largest->count() == 0);
    if (piece.rank() == largest->rank()) shape[axis] = piece.shape[axis];
    require(is_void || piece.shape == shape, "cannot join ", largest->shape, " and ", piece.shape,
            " along axis ", axis);
    total = checked_add(total, piece.shape[axis]);
  }
  shape[axis] = total;
  if (join_known_lists(planner, instruction, shape)) return;

  const int whole = instruction.outputs[0];
  const Tensor& y = planner.allocate_result(
      whole, shape, planner.order_for(whole, commonest_order(planner, instruction, *largest)));
  int64_t start = 0;
  for (const int value : instruction.inputs) {
    const Tensor& piece = planner.get(value);
    if (piece.count() == 0) continue;
    const Tensor place = sliced(y, axis, start, piece.shape[axis]);
    if (!same_view(piece, place)) {
      planner.ask_in_place(value, whole, axis, start);
      plan_copy(planner, piece, place);
    }
    start += piece.shape[axis];
  }
}

void plan_tile(Planner& planner, const Instruction& instruction) {
  Tensor x = planner.input(instruction, 0);
  const Dims repeats = planner.integers(planner.input(instruction, 1));
  require(std::ssize(repeats) == x.rank(), "the repeats ", repeats,
          " need one entry for each axis");
  Dims shape, split;
  for (int64_t axis = 0; axis < std::ssize(repeats); ++axis) {
    require(repeats[axis] >= 0, "the repeats ", repeats, " are negative");
    shape.push_back(checked_multiply(x.shape[2 * axis], repeats[axis]));
    split = joined(split, {repeats[axis], x.shape[2 * axis]});
    x = with_axis(x, 2 * axis);
  }
  const Tensor y = planner.allocate(x.type, shape, row_major(std::ssize(shape)));
  if (y.count() > 0) plan_copy(planner, x, *reshaped(y, split));
  planner.set(instruction.outputs[0], y);
}

// The value's producer writes straight into the caller's memory if it can.
void plan_output(Planner& planner, const Instruction& instruction) {
  const Tensor& x = planner.input(instruction, 0);
  const int index = static_cast<int>(instruction.integer("index"));
  if (!planner.adopt_as_output(x, index)) plan_copy(planner, x, planner.allocate_output(x, index));
}

const Kind kConcat({.name = "concat",
                    .meaning = "As ONNX's Concat.",
                    .inputs = {many({"parts", kLikeFirst})},
                    .outputs = {{"y", kLikeFirst}},
                    .attributes = {integer("axis")}},
                   plan_concat);
const Kind kTile({.name = "tile",
                  .meaning = "As ONNX's Tile.",
                  .inputs = {{"x", kAnyType}, planned({"repeats", kWideIntegers})},
                  .outputs = {{"y", kLikeFirst}}},
                 plan_tile);
const Kind kOutput({.name = "output",
                    .meaning = "Hands x to the caller.",
                    .inputs = {{"x", kAnyType}},
                    .attributes = {integer("index")}},
                   plan_output);

}  // namespace
}  // namespace ep
