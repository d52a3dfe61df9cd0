// A tensor seen as [outer, length, inner], for kernels that work along some of its axes.
#pragma once

#include "kernels/elementwise/elementwise.h"

namespace ep {

struct Lanes {
  Tensor tensor;  // dense in `order`
  Order order;
  int64_t outer = 1, length = 1, inner = 1;
};

// Marks `axes`, which may be negative.
std::vector<bool> axis_mask(const Dims& axes, int64_t rank);
// Marks `axis` and all that follow it.
std::vector<bool> axes_from(int64_t axis, int64_t rank);

// Keeps the tensor's layout if the marked axes lie together in memory, and innermost if that is
// asked for. Otherwise copies it so that they are innermost.
Lanes lanes_of(Planner& planner, const Tensor& tensor, const std::vector<bool>& marked,
               bool innermost);

}  // namespace ep
