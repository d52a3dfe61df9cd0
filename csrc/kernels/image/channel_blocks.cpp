#include "kernels/image/channel_blocks.h"

#include <bit>

#include "kernels/tuning.h"
#include "plan/bands.h"

namespace ep {
namespace {

constexpr int64_t kFloat = sizeof(float), kLeastWidth = kCacheLine / kFloat;
// Of a band of the image, which stays in the second-level cache with its results.
constexpr int64_t kBandElements = 32768;

// Short lines would not repay their set-up for a few channels.
int64_t block_width(const Tensor& image) {
  constexpr int64_t kMostElements = 16384, kLeastBlocks = 4;
  const int64_t most =
      std::min(kMostElements / element_count(image.shape, 2), image.shape[1] / kLeastBlocks);
  return std::bit_floor<uint64_t>(std::max(most, kLeastWidth));
}

// A band is some slices along the window's outermost axis.
class ChannelBlocks {
 public:
  ChannelBlocks(Planner& planner, Step& step, const Window& window, const Tensor& image,
                Epilogue& epilogue, std::function<void(const Task&, const ChannelBlock&)> fill)
      : outer_(window.axes[3 - window.rank]),
        channels_(image.shape[1]),
        width_(block_width(image)),
        image_slice_(element_count(image.shape, 3)),
        slice_(window.pixels() / outer_.output),
        band_(std::clamp<int64_t>(kBandElements / width_ / image_slice_ / outer_.stride, 1,
                                  outer_.output)),
        image_(planner.read(step, image)),
        fill_(std::move(fill)),
        sink_(epilogue.bind(step, band_ * slice_ * width_)) {
    const int64_t read = std::min(outer_.input, (band_ - 1) * outer_.stride + outer_.extent());
    turned_ = step.reserve(read * slice_bytes());
    results_ = step.reserve(band_ * slice_ * width_ * kFloat);
  }

  int64_t blocks() const { return ceil_div(channels_, width_); }
  int64_t bands() const { return ceil_div(outer_.output, band_); }

  // Units count the bands of each block of each image.
  void operator()(const Task& task, int64_t begin, int64_t end) const {
    Pixels held{};
    for (int64_t unit = begin; unit < end; ++unit) {
      const int64_t top = unit % bands() * band_, block = unit / bands();
      // The last block overlaps the one before, and stores only what that one does not.
      const int64_t own = block % blocks() * width_, channel = std::min(own, channels_ - width_);
      const int64_t plane = block / blocks() * channels_ + channel, skipped = own - channel;
      const int64_t slices = std::min(band_, outer_.output - top);
      if (top == 0) held = {};
      held = turn(
          task, plane, held,
          {clamped(outer_.start(top)), clamped(outer_.start(top + slices - 1) + outer_.extent())});
      fill_(task, {channel,
                   task.scratch(turned_) - held.first * slice_bytes(),
                   {top * slice_, slices * slice_, 0, width_},
                   task.scratch(results_)});
      const Region region{plane + skipped, width_ - skipped, top * slice_, slices * slice_};
      sink_.produce<std::byte>(task, region, [&](std::byte* out, int64_t pitch) {
        simd::copy_block({out, pitch, 1}, {task.scratch(results_) + skipped * kFloat, 1, width_},
                         region.rows, region.columns, kFloat);
      });
    }
  }

 private:
  int64_t slice_bytes() const { return image_slice_ * width_ * kFloat; }
  int64_t clamped(int64_t slice) const { return std::clamp<int64_t>(slice, 0, outer_.input); }

  // Makes the `wanted` slices of the planes from `plane` on channels-last, and returns them.
  Pixels turn(const Task& task, int64_t plane, Pixels held, Pixels wanted) const {
    std::byte* turned = task.scratch(turned_);
    const auto [first, end] = slide_band(turned, slice_bytes(), held, wanted);
    simd::copy_block({turned + (first - wanted.first) * slice_bytes(), 1, width_},
                     {task.data(image_) + (plane * outer_.input + first) * image_slice_ * kFloat,
                      outer_.input * image_slice_, 1},
                     width_, (end - first) * image_slice_, kFloat);
    return wanted;
  }

  WindowAxis outer_;
  int64_t channels_, width_;
  int64_t image_slice_, slice_;  // in pixels of the image, and of the result
  int64_t band_;                 // in slices of the result
  Ref image_;
  std::function<void(const Task&, const ChannelBlock&)> fill_;
  TileSink sink_;
  int64_t turned_, results_;
};

}  // namespace

bool suits_channel_blocks(const Planner& planner, const Tensor& image) {
  constexpr int64_t kManyChannels = 128, kSmallPlane = 512;
  if (image.type != DType::F32 || image.count() == 0) return false;
  const int64_t channels = image.shape[1], plane = element_count(image.shape, 2);
  const bool has_many_small_planes = channels >= kManyChannels && plane <= kSmallPlane;
  const bool is_large =
      channels > 2 * kLeastWidth && channels * plane > planner.tuning().l2 / 2 / kFloat;
  return is_dense(image, row_major(image.rank())) && has_planes(image) &&
         (has_many_small_planes || is_large) && !has_later_use_for_channels_last(planner);
}

Tensor one_block_of(Tensor image) {
  image.shape[1] = block_width(image), image.shape[0] = 1;
  image.strides = dense_strides(image.shape, channels_last(image.rank()));
  return image;
}

void emit_channel_blocks(Planner& planner, Step step, const Window& window, const Tensor& image,
                         Epilogue& epilogue,
                         std::function<void(const Task&, const ChannelBlock&)> fill) {
  const ChannelBlocks blocks(planner, step, window, image, epilogue, std::move(fill));
  const int64_t units = image.shape[0] * blocks.blocks() * blocks.bands();
  const double results = image.shape[0] * image.shape[1] * window.pixels();
  const double cost =
      2 * results * window.taps() / planner.tuning().flops_per_operation + image.count() + results;
  planner.emit_ranges(std::move(step), units, cost / units, blocks);
}

}  // namespace ep
