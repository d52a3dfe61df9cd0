// The windows of a channels-last image as the rows of a product.
#pragma once

#include "kernels/gemm/operands.h"
#include "kernels/image/window.h"

namespace ep {

// `padding` is the byte that stands for zero, if that is not 0: a quantised image's zero point.
RowSource windows_as_rows(Planner& planner, Step& step, const Window& window, const Tensor& image,
                          int64_t groups, Ref padding);

}  // namespace ep
