// softmax: one contiguous lane at a time.
#include "kernels/lanes/lanes.h"

namespace ep {
namespace {

void plan(Planner& planner, const Instruction& instruction) {
  const Tensor& input = planner.input(instruction, 0);
  const int64_t axis = resolve_axis(instruction.integer("axis"), input.rank());
  const Lanes x = lanes_of(planner, input,
                           instruction.integer("to_end") ? axes_from(axis, input.rank())
                                                         : axis_mask({axis}, input.rank()),
                           true);
  const Tensor y = planner.allocate(DType::F32, input.shape, x.order);
  planner.set(instruction.outputs[0], y);
  Step step;
  const Ref from = planner.read(step, x.tensor), to = planner.write(step, y);
  const bool logarithm = instruction.integer("logarithm");
  if (!logarithm) step.overwritable.push_back(x.tensor.buffer);
  planner.emit_ranges(std::move(step), x.outer, 8.0 * x.length + 100,
                      [=, length = x.length](const Task& task, int64_t begin, int64_t end) {
                        for (int64_t i = begin * length; i < end * length; i += length) {
                          simd::softmax(task.data<float>(from) + i, task.data<float>(to) + i,
                                        length, logarithm);
                        }
                      });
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
