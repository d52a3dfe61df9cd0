// softmax, in the layout that the tensor has.
#include "kernels/lanes/blocks.h"
#include "kernels/tuning.h"

namespace ep {
namespace {

// Where a row costs about as much as transposing it there and back. It costs more if it ends
// within a vector.
constexpr int64_t kShortestRow = 13, kShortestRaggedRow = 30;

void plan(Planner& planner, const Instruction& instruction) {
  const Tensor& input = planner.input(instruction, 0);
  const int64_t axis = resolve_axis(instruction.integer("axis"), input.rank());
  const std::vector<bool> marked = instruction.integer("to_end") ? axes_from(axis, input.rank())
                                                                 : axis_mask({axis}, input.rank());
  Lanes x = lanes_of(planner, input, marked, false);
  // A few slabs of tall columns become rows, which more threads can share.
  const bool is_tall = are_tall_columns(x) && x.outer < planner.threads();
  // Narrow ones become rows first if the caller wants them so in the end.
  const bool turns_anyway =
      are_narrow_columns(x) && marked.back() && planner.is_output(instruction.outputs[0]);
  if (is_tall || turns_anyway) x = lanes_of(planner, x.tensor, marked, true);
  const Tensor y = planner.allocate(DType::F32, input.shape, x.order);
  planner.set(instruction.outputs[0], y);
  Step step;
  step.overwritable.push_back(x.tensor.buffer);
  const bool logarithm = instruction.integer("logarithm");
  emit_lanes(planner, std::move(step), x, y,
             {.run = [=](const simd::LaneBlock& block) { simd::softmax(block, logarithm); },
              .element_cost = 6,
              .shortest_row = x.length % planner.tuning().lanes ? kShortestRaggedRow : kShortestRow,
              .rereads = true});
}

const Kind kSoftmax(
    {.name = "softmax",
     .meaning =
         "Softmax along `axis`, or with `to_end` over all the axes from it, as before opset 13.",
     .inputs = {{"x", kF32}},
     .outputs = {{"y", kF32}},
     .attributes = {integer("axis"), flag("to_end"), flag("logarithm")}},
    plan);

}  // namespace
}  // namespace ep
