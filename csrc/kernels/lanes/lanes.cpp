#include "kernels/lanes/lanes.h"

#include <algorithm>

namespace ep {

std::vector<bool> axis_mask(const Dims& axes, int64_t rank) {
  std::vector<bool> marked(rank);
  for (const int64_t axis : axes) marked[resolve_axis(axis, rank)] = true;
  return marked;
}

std::vector<bool> axes_from(int64_t axis, int64_t rank) {
  std::vector<bool> marked(rank);
  if (axis != rank) std::fill(marked.begin() + resolve_axis(axis, rank), marked.end(), true);
  return marked;
}

Lanes lanes_of(Planner& planner, const Tensor& tensor, const std::vector<bool>& marked,
               bool innermost) {
  Lanes lanes{{}, memory_order(tensor)};
  const auto measure = [&] {
    lanes.outer = lanes.length = lanes.inner = 1;
    bool inside = false, together = true;
    const bool all_ones = std::ranges::none_of(
        lanes.order, [&](int64_t axis) { return marked[axis] && tensor.shape[axis] != 1; });
    for (const int64_t axis : lanes.order) {
      const int64_t size = tensor.shape[axis];
      if (marked[axis] && (size != 1 || all_ones)) {
        together &= size == 1 || lanes.inner == 1;
        inside = true;
        lanes.length *= size;
      } else {
        (inside ? lanes.inner : lanes.outer) *= size;
      }
    }
    // The loops over columns count their rows in 32 bits.
    return together && (lanes.inner == 1 || (!innermost && lanes.length <= INT32_MAX));
  };
  if (!measure()) {
    if (std::is_sorted(marked.begin(), marked.end())) lanes.order = row_major(tensor.rank());
    std::ranges::stable_partition(lanes.order, [&](int64_t axis) { return !marked[axis]; });
    measure();
  }
  lanes.tensor = dense(planner, tensor, lanes.order);
  return lanes;
}

}  // namespace ep
