// mean_bytes: a global average pool that sums 8-bit numbers as integers.
#include "kernels/elementwise/elementwise.h"
#include "simd/byte_means.h"

namespace ep {
namespace {

// Of a channels-last image, a task takes a multiple of so many channels.
constexpr int64_t kChannelBlock = 64;
// A byte takes about this share of a simple operation on a float.
constexpr double kByteCost = 0.25;

void plan(Planner& planner, const Instruction& instruction) {
  const Tensor& given = planner.input(instruction, 0);
  const int64_t rank = given.rank();
  require(rank >= 2, "an image needs a batch and channels, but has shape ", given.shape);
  const int64_t channels = given.shape[1], planes = given.shape[0] * channels,
                pixels = element_count(part(given.shape, 2, rank));
  const bool is_channels_last = channels > 1 && (pixels == 1 || memory_order(given).back() == 1);
  const Tensor x = dense(planner, given, is_channels_last ? channels_last(rank) : row_major(rank));

  Dims shape(rank, 1);
  shape[0] = x.shape[0], shape[1] = channels;
  const Tensor y = planner.allocate(DType::F32, shape, row_major(rank));
  planner.set(instruction.outputs[0], y);
  if (planes == 0) return;
  Step step;
  const Ref from = planner.read(step, x), to = planner.write(step, y);
  const simd::Averaging how{
      x.type,
      {instruction.real("scale"), static_cast<int32_t>(instruction.integer("zero"))},
      pixels};
  if (!is_channels_last) {
    return planner.emit_ranges(std::move(step), planes, kByteCost * pixels,
                               [=](const Task& task, int64_t begin, int64_t end) {
                                 simd::average_rows(how, task.data<uint8_t>(from) + begin * pixels,
                                                    end - begin, task.data<float>(to) + begin);
                               });
  }
  const int64_t blocks = ceil_div(channels, kChannelBlock);
  planner.emit_ranges(
      std::move(step), x.shape[0] * blocks, kByteCost * pixels * kChannelBlock,
      [=](const Task& task, int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i) {
          const int64_t image = i / blocks * channels, first = i % blocks * kChannelBlock;
          simd::average_columns(how, task.data<uint8_t>(from) + image * pixels + first, channels,
                                std::min(kChannelBlock, channels - first),
                                task.data<float>(to) + image + first);
        }
      });
}

const Kind kMeanBytes({.name = "mean_bytes",
                       .meaning = "The mean of (x - zero) * scale over all axes but the first two, "
                                  "which stay with a size of 1.",
                       .inputs = {{"x", kBytes}},
                       .outputs = {{"y", kF32}},
                       .attributes = {real("scale"), integer("zero")},
                       .lasting = false},
                      plan);

}  // namespace
}  // namespace ep
