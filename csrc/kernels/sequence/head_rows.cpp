#include "kernels/sequence/head_rows.h"

namespace ep {

HeadRows::HeadRows(const Planner& planner, const Tensor& tensor, Ref ref)
    : ref_(ref),
      type_(tensor.type),
      rows_(planner.length(tensor, 2)),
      size_(planner.length(tensor, 3)) {
  for (int axis = 0; axis < 3; ++axis) {
    const bool is_broadcast = tensor.shape[axis] == 1 && !(axis == 2 && rows_.base);
    pitches_[axis] = is_broadcast ? 0 : tensor.strides[axis] * size_of(type_);
  }
}

HeadRows HeadRows::read(Planner& planner, Step& step, const Tensor& tensor) {
  const Tensor rows =
      tensor.shape[3] == 1 || tensor.strides[3] == 1 ? tensor : dense(planner, tensor);
  return {planner, rows, planner.read(step, rows)};
}

HeadRows HeadRows::write(Planner& planner, Step& step, const Tensor& tensor) {
  return {planner, tensor, planner.write(step, tensor)};
}

Tensor with_four_axes(Tensor tensor) {
  while (tensor.rank() < 4) tensor = with_axis(std::move(tensor), 0);
  return tensor;
}

}  // namespace ep
