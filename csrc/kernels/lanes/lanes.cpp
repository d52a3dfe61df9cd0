#include "kernels/lanes/lanes.h"

#include <algorithm>
#include <cstring>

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
    return together && (!innermost || lanes.inner == 1);
  };
  if (!measure()) {
    std::ranges::stable_partition(lanes.order, [&](int64_t axis) { return !marked[axis]; });
    measure();
  }
  lanes.tensor = dense(planner, tensor, lanes.order);
  return lanes;
}

Tensor take(Planner& planner, const Tensor& tensor, int64_t axis, Dims indices) {
  const Lanes x = lanes_of(planner, tensor, axis_mask({axis}, tensor.rank()), false);
  Dims shape = tensor.shape;
  const int64_t count = shape[axis] = std::ssize(indices), size = size_of(tensor.type);
  const Tensor result = planner.allocate(tensor.type, shape, x.order);
  Step step;
  const Ref from = planner.read(step, x.tensor), to = planner.write(step, result);
  planner.emit_ranges(std::move(step), x.outer * count, static_cast<double>(x.inner + 4),
                      [=, length = x.length, inner = x.inner, indices = std::move(indices)](
                          const Task& task, int64_t begin, int64_t end) {
                        with_word(size, [&]<class T>(T) {
                          const T* source = task.data<T>(from) + begin / count * length * inner;
                          T* target = task.data<T>(to) + begin * inner;
                          for (int64_t i = begin, j = begin % count; i < end;
                               ++i, target += inner) {
                            if (inner == 1) {
                              *target = source[indices[j]];
                            } else {
                              std::memcpy(target, source + indices[j] * inner, inner * size);
                            }
                            if (++j == count) j = 0, source += length * inner;
                          }
                        });
                      });
  return result;
}

}  // namespace ep
