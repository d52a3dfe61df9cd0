// Plans elementwise instructions and copies.
#pragma once

#include "kernels/elementwise/chain.h"

namespace ep {

Ops pointers_to(std::span<const Instruction> instructions);

// The shape of each op's result. `source`, unless absent, is a value that has no tensor.
std::vector<Dims> result_shapes(Planner& planner, const Ops& ops, int source = kAbsent,
                                const Dims& source_shape = {});

// Plans on their own the ops whose results are smaller than the last, which a chain would compute
// over and over, and returns the others.
Ops hoist_small_ops(Planner& planner, const Ops& ops, const std::vector<Dims>& shapes);

void plan_chain(Planner& planner, const Ops& ops);

// Plans the body and then the epilogue, for shapes that a fused instruction's kernel does not fit.
void plan_apart(Planner& planner, const Instruction& fused);

// `from` is broadcast to the shape of `to`.
void plan_copy(Planner& planner, const Tensor& from, Tensor to);

// A row-major copy for a later step to change. It costs nothing where it can take the tensor's
// place: at its last use, or if the caller has bound an input and an output to one buffer.
Tensor copy_to_change(Planner& planner, const Tensor& tensor);
// Whether going from one order to the other transposes many blocks that are so small that a copy,
// which takes them in stacks, is much quicker than a chain.
bool turns_tiny_blocks(const Dims& shape, Order from, Order to);

// The tensor itself if it is dense in that order, or else a copy that is.
Tensor dense(Planner& planner, const Tensor& tensor, const Order& order);
inline Tensor dense(Planner& planner, const Tensor& tensor) {
  return dense(planner, tensor, row_major(tensor.rank()));
}

}  // namespace ep
