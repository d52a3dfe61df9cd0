// A depthwise convolution has no matrix product in it: each channel is a short sum of its own.
#include "kernels/image/conv.h"

namespace ep {
namespace {

constexpr int64_t kTileElements = 16384;

// Gives every filter a channel to itself. The several channels of a group become one more axis.
Tensor channel_for_each_filter(Planner& planner, const Tensor& image, const Dims& filters) {
  if (filters[0] == image.shape[1] && filters[1] == 1) return image;
  const int64_t batch = image.shape[0], groups = image.shape[1] / filters[1];
  const Dims sides = part(image.shape, 2, image.rank());
  const Tensor spread = planner.allocate(image.type, joined({batch, filters[0], filters[1]}, sides),
                                         channels_last(image.rank() + 1));
  const Tensor from = *reshaped(image, joined({batch, groups, filters[1]}, sides));
  const Tensor to =
      *reshaped(spread, joined({batch, groups, filters[0] / groups, filters[1]}, sides));
  plan_copy(planner, with_axis(from, 2), to);
  return filters[1] == 1 ? without_axis(spread, 2) : spread;
}

}  // namespace

Block pack_depthwise(const Constant& filters) {
  const Tensor& tensor = filters.tensor;
  const Axes taps = Axes::of(tensor, 1, tensor.rank());
  const int64_t channels = tensor.shape[0], size = sizeof(float);
  Block packed(tensor.bytes());
  for (int64_t tap = 0; tap < taps.size(); ++tap) {
    simd::copy_block({packed.data() + tap * channels * size, 0, 1},
                     {filters.data + taps.offset(tap) * size, 0, tensor.strides[0]}, 1, channels,
                     size);
  }
  return packed;
}

void plan_depthwise(Planner& planner, Window window, const Tensor& image, const Tensor& filters,
                    const ConvWeights* weights, Epilogue& epilogue) {
  const int64_t channels = filters.shape[0], pixels = image.shape[0] * window.pixels();
  Step step;
  const auto* constant =
      weights ? reinterpret_cast<const float*>(weights->depthwise.data()) : nullptr;
  Ref computed;
  if (!weights) {
    Order filters_last = row_major(filters.rank());
    std::rotate(filters_last.begin(), filters_last.begin() + 1, filters_last.end());
    computed = planner.read(step, dense(planner, filters, filters_last));
  }
  if (const int64_t inputs = filters.shape[1]; inputs > 1) {
    ++window.rank;
    window.used().front() = {.input = inputs, .kernel = inputs};
  }
  const WindowWalk windows(planner, step, window,
                           channel_for_each_filter(planner, image, filters.shape));
  const Finishing finishing = epilogue.take_finishing(step);
  const int64_t tile_pixels = std::min(pixels, std::max<int64_t>(kTileElements / channels, 16));
  TileSink sink = epilogue.bind(step, tile_pixels * channels);
  step.kernel = "depthwise";
  step.flops = 2.0 * pixels * channels * window.taps();
  planner.emit_ranges(
      std::move(step), pixels, 0.5 * channels * window.taps(),
      [=, sink = std::move(sink)](const Task& task, int64_t begin, int64_t end) {
        for (int64_t first = begin; first < end; first += tile_pixels) {
          const int64_t count = std::min(tile_pixels, end - first);
          sink.produce(task, {first, count, 0, channels}, [&](float* out, int64_t pitch) {
            windows.walk(task, first, count, [&](int64_t pixel, simd::PixelRun& run) {
              run.out = out + (pixel - first) * pitch;
              run.out_step = pitch;
              simd::depthwise(run, constant ? constant : task.data<float>(computed), channels,
                              finishing.at(task, 0));
            });
          });
        }
      });
}

}  // namespace ep
