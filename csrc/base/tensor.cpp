#include "base/tensor.h"

#include <algorithm>
#include <numeric>

namespace ep {

int64_t Tensor::count() const { return element_count(shape); }

int64_t element_count(const Dims& shape, int64_t begin, int64_t end) {
  int64_t result = 1;
  bool empty = false;
  for (int64_t axis = begin; axis < std::min<int64_t>(end, std::ssize(shape)); ++axis) {
    const int64_t size = shape[axis];
    empty |= size == 0;
    require(size == 0 || (size > 0 && !__builtin_mul_overflow(result, size, &result)),
            "impossible shape ", shape);
  }
  return empty ? 0 : result;
}

int64_t resolve_axis(int64_t axis, int64_t rank) {
  require(-rank <= axis && axis < rank, "axis ", axis, " is out of range for rank ", rank);
  return axis < 0 ? axis + rank : axis;
}

Dims broadcast(const Dims& a, const Dims& b) {
  Dims result = a.size() >= b.size() ? a : b;
  const Dims& shorter = a.size() >= b.size() ? b : a;
  auto size = result.end() - std::ssize(shorter);
  for (const int64_t other : shorter) {
    require(*size == other || *size == 1 || other == 1, "cannot broadcast ", a, " with ", b);
    if (*size == 1) *size = other;
    ++size;
  }
  return result;
}

Order row_major(int64_t rank) {
  Order order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

Order channels_last(int64_t rank) {
  Order order = row_major(rank);
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

Order memory_order(const Tensor& tensor) {
  // An axis of size 1, or one that repeats, has no place in memory, and keeps its position.
  Order order = row_major(tensor.rank());
  const auto placed = [&](int64_t axis) { return tensor.shape[axis] > 1 && tensor.strides[axis]; };
  for (int64_t i = 0; i < tensor.rank(); ++i) {
    for (int64_t j = i + 1; placed(i) && j < tensor.rank(); ++j) {
      if (placed(j) && std::abs(tensor.strides[order[j]]) > std::abs(tensor.strides[order[i]])) {
        std::swap(order[i], order[j]);
      }
    }
  }
  return order;
}

Dims dense_strides(const Dims& shape, const Order& order) {
  Dims strides(shape.size());
  int64_t stride = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    strides[*axis] = stride;
    stride = checked_multiply(stride, std::max<int64_t>(shape[*axis], 1));
  }
  return strides;
}

bool is_dense(const Tensor& tensor, const Order& order) {
  if (tensor.count() == 0) return true;
  int64_t stride = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    if (tensor.shape[*axis] != 1 && tensor.strides[*axis] != stride) return false;
    stride *= tensor.shape[*axis];
  }
  return true;
}

bool same_view(const Tensor& a, const Tensor& b) {
  if (a.buffer != b.buffer || a.offset != b.offset || a.shape != b.shape) return false;
  for (int64_t axis = 0; axis < a.rank(); ++axis) {
    if (a.shape[axis] != 1 && a.strides[axis] != b.strides[axis]) return false;
  }
  return true;
}

Tensor transposed(const Tensor& tensor, const Order& permutation) {
  Tensor result = tensor;
  for (int64_t axis = 0; axis < tensor.rank(); ++axis) {
    result.shape[axis] = tensor.shape[permutation[axis]];
    result.strides[axis] = tensor.strides[permutation[axis]];
  }
  return result;
}

Tensor flipped(const Tensor& tensor) {
  Order order = row_major(tensor.rank());
  std::swap(order.end()[-1], order.end()[-2]);
  return transposed(tensor, order);
}

Tensor expanded(const Tensor& tensor, const Dims& shape) {
  const int64_t added = std::ssize(shape) - tensor.rank();
  require(added >= 0, "cannot broadcast ", tensor.shape, " to ", shape);
  Tensor result{tensor.type, shape, Dims(shape.size(), 0), tensor.buffer, tensor.offset};
  for (int64_t axis = 0; axis < tensor.rank(); ++axis) {
    if (tensor.shape[axis] == 1) continue;
    require(tensor.shape[axis] == shape[added + axis], "cannot broadcast ", tensor.shape, " to ",
            shape);
    result.strides[added + axis] = tensor.strides[axis];
  }
  return result;
}

Tensor sliced(Tensor tensor, int64_t axis, int64_t start, int64_t size, int64_t step) {
  if (size > 0 && tensor.count() > 0) tensor.offset += start * tensor.strides[axis];
  if (size > 1) tensor.strides[axis] *= step;
  tensor.shape[axis] = size;
  return tensor;
}

Tensor with_axis(Tensor tensor, int64_t axis) {
  tensor.shape.insert(tensor.shape.begin() + axis, 1);
  tensor.strides.insert(tensor.strides.begin() + axis, 0);
  return tensor;
}

Tensor without_axis(Tensor tensor, int64_t axis) {
  tensor.shape.erase(tensor.shape.begin() + axis);
  tensor.strides.erase(tensor.strides.begin() + axis);
  return tensor;
}

std::optional<Tensor> reshaped(const Tensor& tensor, const Dims& shape) {
  Tensor result{tensor.type, shape, Dims(shape.size(), 0), tensor.buffer, tensor.offset};
  if (tensor.count() == 0) return result;
  // From the innermost axis out: `left` elements of an evenly strided run are yet to be handed out.
  int64_t source = tensor.rank(), left = 1, stride = 1;
  for (int64_t axis = std::ssize(shape) - 1; axis >= 0; --axis) {
    while (left % shape[axis] != 0) {
      if (tensor.shape[--source] == 1) continue;
      if (left == 1) stride = tensor.strides[source];
      if (tensor.strides[source] != stride * left) return std::nullopt;
      left *= tensor.shape[source];
    }
    result.strides[axis] = stride;
    stride *= shape[axis];
    left /= shape[axis];
  }
  return result;
}

Axes Axes::of(const Tensor& tensor, int64_t begin, int64_t end) {
  Axes axes{{1}, {1}};
  for (int64_t axis = begin; axis < end; ++axis) {
    const int64_t size = tensor.shape[axis], stride = tensor.strides[axis];
    if (size == 1) continue;
    if (axes.shape.back() == 1 || axes.strides.back() == size * stride) {
      axes.shape.back() *= size;
      axes.strides.back() = stride;
    } else {
      axes.shape.push_back(size);
      axes.strides.push_back(stride);
    }
  }
  return axes;
}

}  // namespace ep
