// A tensor is a strided view of a buffer, in ONNX's axis order. Strides and offsets count elements.
#pragma once

#include <optional>
#include <vector>

#include "base/error.h"
#include "base/types.h"

namespace ep {

using Dims = std::vector<int64_t>;
using Order = std::vector<int64_t>;  // axes, from the outermost in memory to the innermost

struct Tensor {
  DType type = DType::F32;
  Dims shape;
  Dims strides;
  int buffer = -1;
  int64_t offset = 0;

  int64_t rank() const { return std::ssize(shape); }
  int64_t count() const;
  int64_t bytes() const { return checked_multiply(count(), size_of(type)); }
};

// The product of shape[begin:end]. Throws on a negative size, and on overflow even beside a zero,
// so that every partial product of a shape that has passed is safe.
int64_t element_count(const Dims& shape, int64_t begin = 0, int64_t end = INT64_MAX);

// Resolves a negative axis and checks the range.
int64_t resolve_axis(int64_t axis, int64_t rank);

Dims broadcast(const Dims& a, const Dims& b);

Order row_major(int64_t rank);
Order channels_last(int64_t rank);
Order memory_order(const Tensor& tensor);
Dims dense_strides(const Dims& shape, const Order& order);
bool is_dense(const Tensor& tensor, const Order& order);

// Whether two tensors name the same elements in the same places.
bool same_view(const Tensor& a, const Tensor& b);

// Views. None of them moves data.
Tensor transposed(const Tensor& tensor, const Order& permutation);
Tensor flipped(const Tensor& tensor);  // its last two axes
Tensor expanded(const Tensor& tensor, const Dims& shape);
Tensor sliced(Tensor tensor, int64_t axis, int64_t start, int64_t size, int64_t step = 1);
Tensor with_axis(Tensor tensor, int64_t axis);
Tensor without_axis(Tensor tensor, int64_t axis);
std::optional<Tensor> reshaped(const Tensor& tensor, const Dims& shape);

// The offset of the element that comes `index`th in row-major order.
inline int64_t offset_of(int64_t index, const Dims& shape, const Dims& strides) {
  int64_t offset = 0;
  for (size_t axis = shape.size(); axis-- > 0 && index > 0;) {
    if (index < shape[axis]) return offset + index * strides[axis];  // a division is far slower
    offset += index % shape[axis] * strides[axis];
    index /= shape[axis];
  }
  return offset;
}

// Some axes of a tensor, read as one in row-major order.
struct Axes {
  Dims shape, strides;

  // Axes that continue one another are merged, so one entry means evenly spaced elements.
  static Axes of(const Tensor& tensor, int64_t begin, int64_t end);
  int64_t size() const { return element_count(shape); }
  int64_t offset(int64_t index) const { return offset_of(index, shape, strides); }
};

inline Dims part(const Dims& dims, int64_t begin, int64_t end) {
  return Dims(dims.begin() + begin, dims.begin() + end);
}

inline Dims joined(Dims first, const Dims& second) {
  for (const int64_t dim : second) first.push_back(dim);
  return first;
}

}  // namespace ep
