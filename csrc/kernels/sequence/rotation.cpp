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
  const int64_t listed = positions.count();
  const auto rotate = [=, rank = given.rank(), batches = x.shape[0]](const Task& task,
                                                                     int64_t begin, int64_t end) {
    const float* origin = from.at<float>(task, 0, 0, 0);
    const int64_t* places = task.data<int64_t>(at);
    const simd::RotatedRows::Axis by_batch{batches, from.at<float>(task, 1, 0, 0) - origin,
                                           is_offset ? 0 : length},
        by_head{heads, from.at<float>(task, 0, 1, 0) - origin},
        by_token{length, from.at<float>(task, 0, 0, 1) - origin, !is_offset, is_offset};
    if (is_offset) rotation.check(*places, length);
    if (simd::rotate_rows(rotation.tables(task),
                          {origin, task.data<float>(to), places, begin, end, by_batch,
                           rank == 4 ? by_head : by_token, rank == 4 ? by_token : by_head}))
      return;
    for (int64_t i = 0; i < listed; ++i) rotation.check(places[i], 1);
  };
  planner.emit_ranges(std::move(step), element_count(x.shape, 0, 3), 2.0 * x.shape[3], rotate);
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
