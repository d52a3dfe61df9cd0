// A depthwise convolution between two row-major images. A few channels at a time are turned,
// filtered and turned back, so that they stay in cache however many there are.
#include "kernels/image/depthwise_operands.h"
#include "plan/bands.h"

namespace ep {
namespace {

constexpr int64_t kFloat = sizeof(float), kChannels = kCacheLine / kFloat;
// Of a band of the image, which stays in the second-level cache with its results.
constexpr int64_t kBandPixels = 2048;

Tensor one_block_of(Tensor image) {
  image.shape[0] = 1, image.shape[1] = kChannels;
  image.strides = dense_strides(image.shape, channels_last(image.rank()));
  return image;
}

// A band is some slices along the window's outermost axis.
class ChannelBlocks {
 public:
  ChannelBlocks(Planner& planner, Step& step, const Instruction& instruction, const Window& window,
                const Tensor& image, Epilogue& epilogue)
      : outer_(window.axes[3 - window.rank]),
        channels_(image.shape[1]),
        taps_(window.taps()),
        image_slice_(element_count(image.shape, 3)),
        slice_(window.pixels() / outer_.output),
        band_(std::clamp<int64_t>(kBandPixels / image_slice_ / outer_.stride, 1, outer_.output)),
        image_(planner.read(step, image)),
        filters_(planner.read(step, depthwise_filters(planner, instruction))),
        strips_(step, window, one_block_of(image), kChannels, 1,
                skips_padding(instruction, window)),
        finishing_(epilogue.take_channel_finishing(step)),
        sink_(epilogue.bind(step, band_ * slice_ * kChannels)) {
    const int64_t read = std::min(outer_.input, (band_ - 1) * outer_.stride + outer_.extent());
    turned_ = step.reserve(read * image_slice_ * kCacheLine);
    sums_ = step.reserve(band_ * slice_ * kCacheLine);
    weights_ = step.reserve(taps_ * kCacheLine);
  }

  int64_t blocks() const { return ceil_div(channels_, kChannels); }
  int64_t bands() const { return ceil_div(outer_.output, band_); }

  // Units count the bands of each block of each image.
  void operator()(const Task& task, int64_t begin, int64_t end) const {
    Pixels held{};
    for (int64_t unit = begin; unit < end; ++unit) {
      const int64_t top = unit % bands() * band_, block = unit / bands();
      // The last block overlaps the one before, and stores only what that one does not.
      const int64_t own = block % blocks() * kChannels,
                    channel = std::min(own, channels_ - kChannels);
      const int64_t plane = block / blocks() * channels_ + channel, skipped = own - channel;
      const int64_t slices = std::min(band_, outer_.output - top);
      if (top == 0) held = {};
      held = turn(
          task, plane, held,
          {clamped(outer_.start(top)), clamped(outer_.start(top + slices - 1) + outer_.extent())});
      filter(task, channel, held.first, {top * slice_, slices * slice_, 0, kChannels});
      const Region region{plane + skipped, kChannels - skipped, top * slice_, slices * slice_};
      sink_.produce<std::byte>(task, region, [&](std::byte* out, int64_t pitch) {
        simd::copy_block({out, pitch, 1}, {task.scratch(sums_) + skipped * kFloat, 1, kChannels},
                         region.rows, region.columns, kFloat);
      });
    }
  }

 private:
  int64_t clamped(int64_t slice) const { return std::clamp<int64_t>(slice, 0, outer_.input); }

  // Makes the `wanted` slices of the planes from `plane` on channels-last, and returns them.
  Pixels turn(const Task& task, int64_t plane, Pixels held, Pixels wanted) const {
    const int64_t slice_bytes = image_slice_ * kCacheLine;
    std::byte* turned = task.scratch(turned_);
    const auto [first, end] = slide_band(turned, slice_bytes, held, wanted);
    simd::copy_block({turned + (first - wanted.first) * slice_bytes, 1, kChannels},
                     {task.data(image_) + (plane * outer_.input + first) * image_slice_ * kFloat,
                      outer_.input * image_slice_, 1},
                     kChannels, (end - first) * image_slice_, kFloat);
    return wanted;
  }

  void filter(const Task& task, int64_t channel, int64_t first_held, const Region& pixels) const {
    simd::copy_block({task.scratch(weights_), kChannels, 1},
                     {task.data(filters_) + channel * kFloat, channels_, 1}, taps_, kChannels,
                     kFloat);
    const float* bias = task.data<float>(finishing_.bias);
    const simd::BiasClip finish{bias ? bias + channel : nullptr, finishing_.low, finishing_.high};
    strips_.for_lines(task, task.scratch(turned_) - first_held * image_slice_ * kCacheLine, pixels,
                      task.scratch(weights_), task.scratch(sums_), kCacheLine,
                      [&](const simd::Strips& strips) { simd::depthwise(strips, 1, finish); });
  }

  WindowAxis outer_;
  int64_t channels_, taps_;
  int64_t image_slice_, slice_;  // in pixels of the image, and of the result
  int64_t band_;                 // in slices of the result
  Ref image_, filters_;
  StripMaker strips_;
  Finishing finishing_;
  TileSink sink_;
  int64_t turned_, sums_, weights_;
};

}  // namespace

bool suits_channel_blocks(const Planner& planner, const Instruction& instruction,
                          const Tensor& image, const Tensor& filters) {
  const int64_t channels = image.shape[1];
  return image.type == DType::F32 && channels > 2 * kChannels && filters.shape[0] == channels &&
         instruction.integer("group") == channels && is_dense(image, row_major(image.rank())) &&
         has_planes(image) && image.bytes() / image.shape[0] > planner.tuning().l2 / 2 &&
         !has_later_use_for_channels_last(planner);
}

void plan_channel_blocks(Planner& planner, const Instruction& instruction, Window window,
                         Tensor image) {
  const Dims shape = window.output_shape(image.shape[0], image.shape[1]);
  Epilogue epilogue(planner, instruction, shape, {row_major(image.rank()), window.pixels()});
  drop_unit_axes(window, image);
  Step step;
  step.kernel = "depthwise_blocks";
  step.flops = 2.0 * element_count(shape) * window.taps();
  const ChannelBlocks blocks(planner, step, instruction, window, image, epilogue);
  const int64_t units = image.shape[0] * blocks.blocks() * blocks.bands();
  const double cost =
      step.flops / planner.tuning().flops_per_operation + image.count() + element_count(shape);
  planner.emit_ranges(std::move(step), units, cost / units, blocks);
  epilogue.plan_rest();
}

}  // namespace ep
