// Convolutions and pools of small row-major planes, which are neither turned nor padded.
#pragma once

#include "kernels/image/mask_table.h"
#include "kernels/image/planar.h"
#include "kernels/image/pool.h"

namespace ep {

// These plan a result that is not empty. The first also plans its epilogue.
void plan_masked_conv(Planner& planner, const Instruction& instruction, const Window& window,
                      const Tensor& image, MaskTable table, const PlanarFilters& filters);
void plan_masked_pool(Planner& planner, int result, const Window& window, const Tensor& image,
                      const MaskTable& table, Pooling pooling);

}  // namespace ep
