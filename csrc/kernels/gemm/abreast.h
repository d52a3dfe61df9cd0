// Stacks of matrices so small that setting up each product would take longer than its sums.
#pragma once

#include "kernels/gemm/integers.h"

namespace ep {

// Both operands have the result's batch axes. Returns false, having planned nothing, if one product
// at a time is quicker.
bool plan_abreast(Planner& planner, const Instruction& instruction, const Tensor& left,
                  const Tensor& right, Epilogue& epilogue);

}  // namespace ep
