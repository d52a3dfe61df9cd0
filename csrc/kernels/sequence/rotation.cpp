#include "kernels/sequence/rotation.h"

#include "kernels/sequence/head_rows.h"

namespace ep {
namespace {

void plan(Planner& planner, const Instruction& instruction) {
  const Tensor &given = planner.input(instruction, 0), &positions = planner.input(instruction, 1);
  const Tensor& cos = planner.input(instruction, 2);
  require(given.rank() == 3 || given.rank() == 4, "the input should have three or four axes");
  const Tensor y = planner.allocate(DType::F32, given.shape, row_major(given.rank()));
  planner.set(instruction.outputs[0], y);
  if (y.count() == 0) return;
  const auto by_head = [&](const Tensor& tensor) {
    if (tensor.rank() == 4) return tensor;
    const int64_t heads = instruction.integer("heads"), width = tensor.shape[2];
    const int64_t size = heads > 0 ? width / heads : cos.rank() == 2 ? 2 * cos.shape[1] : 0;
    require(size > 0 && width % size == 0, "cannot split ", tensor.shape, " into heads");
    return transposed(*reshaped(tensor, {tensor.shape[0], tensor.shape[1], width / size, size}),
                      {0, 2, 1, 3});
  };
  const Tensor x = by_head(given);
  const int64_t heads = x.shape[1], length = x.shape[2];
  const bool is_offset = positions.count() == 1 && positions.rank() < 2;
  require(is_offset || positions.shape == Dims{x.shape[0], length}, "positions of shape ",
          positions.shape, " do not suit ", given.shape);
  Step step;
  const Rotation rotation(planner, step, cos, planner.input(instruction, 3), x.shape[3],
                          instruction.integer("pairs"), instruction.integer("interleaved"));
  const HeadRows from = HeadRows::read(planner, step, x);
  const Ref to = planner.write(step, y);
  const Ref at = planner.read(step, dense(planner, positions));
  // In the order in which the result lies, where each token's heads may be together or far apart.
  const int64_t outer = given.rank() == 4 && length > 1 ? heads : 1, inner = heads / outer,
                size = x.shape[3];
  planner.emit_ranges(
      std::move(step), x.shape[0] * outer * length, 2.0 * inner * size,
      [=](const Task& task, int64_t begin, int64_t end) {
        const simd::RotationTables tables = rotation.tables(task);
        const float* origin = from.at<float>(task, 0, 0, 0);
        const int64_t batch_stride = from.at<float>(task, 1, 0, 0) - origin,
                      head_stride = from.at<float>(task, 0, 1, 0) - origin,
                      row_stride = from.at<float>(task, 0, 0, 1) - origin;
        int64_t batch = begin / length / outer, head = begin / length % outer;
        for (int64_t first = begin % length; begin < end; first = 0) {
          const int64_t* places = task.data<int64_t>(at) + (is_offset ? 0 : batch * length + first);
          const int64_t tokens = std::min(length - first, end - begin);
          if (is_offset) rotation.check(*places, length);
          for (int64_t i = 0; !is_offset && i < tokens; ++i) rotation.check(places[i], 1);
          const int64_t start = *places + (is_offset ? first : 0);
          simd::rotate_rows(
              tables, {origin + batch * batch_stride + head * head_stride + first * row_stride,
                       task.data<float>(to) + begin * inner * size, is_offset ? &start : places,
                       !is_offset, tokens, row_stride, inner, head_stride});
          begin += tokens;
          if (++head == outer) head = 0, ++batch;
        }
      });
}

const Kind kRotate(
    {.name = "rotate",
     .meaning = "As com.microsoft's RotaryEmbedding. With `pairs`, only so many are turned.",
     .inputs = {{"x", kF32}, {"positions", kI64}, {"cos", kF32}, {"sin", kF32}},
     .outputs = {{"y", kF32}},
     .attributes = {integer("heads", 0), integer("pairs", 0), flag("interleaved")}},
    plan);

}  // namespace

Rotation::Rotation(Planner& planner, Step& step, const Tensor& cos, const Tensor& sin, int64_t size,
                   int64_t pairs, bool interleaved)
    : size_(size), interleaved_(interleaved) {
  require(cos.rank() == 2 && sin.shape == cos.shape, "the rotation tables ", cos.shape, " and ",
          sin.shape, " should be matrices of one shape");
  positions_ = cos.shape[0], pairs_ = pairs ? pairs : cos.shape[1];
  require(0 <= pairs_ && pairs_ <= std::min(cos.shape[1], size / 2), "a rotation table of shape ",
          cos.shape, " does not suit heads of ", size);
  cos_ = planner.read(step, dense(planner, cos)), sin_ = planner.read(step, dense(planner, sin));
}

}  // namespace ep
