// The transposed convolution for groups that are too narrow to fill a product's registers.
#pragma once

#include "kernels/image/window.h"

namespace ep {

bool runs_by_phases(const Instruction& instruction, const Tensor& filters);
// Returns the result, without the epilogue. It must not be empty, nor the image.
Tensor plan_phases(Planner& planner, const Window& window, const Tensor& image,
                   const Tensor& filters, int64_t groups);

}  // namespace ep
