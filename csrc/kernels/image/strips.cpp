#include "kernels/image/strips.h"

namespace ep {
namespace {

// A strip holds an equal part of a line of the window, if it would have results enough to repay it.
int taps_of_a_strip(const WindowAxis& width) {
  constexpr int64_t kLeastResults = 4;
  if (width.dilation > 1 && (width.stride > 1 || width.output / kLeastResults < width.dilation))
    return 1;
  for (const int taps : {7, 5, 3}) {
    if (width.kernel % taps == 0 && simd::can_slide(taps, width.stride)) return taps;
  }
  return 1;
}

}  // namespace

bool stacks_images(const Window& window, int64_t images, int64_t channels) {
  constexpr int64_t kShortLine = 5, kMostResults = 16384;
  return images >= simd::kStripBlock && window.axes[2].output <= kShortLine &&
         window.pixels() * channels <= kMostResults / simd::kStripBlock;
}

StripMaker::StripMaker(Step& step, const Window& window, const Tensor& image, int64_t channels,
                       bool skips_padding)
    : window_(window),
      skips_padding_(skips_padding),
      stacks_(stacks_images(window, image.shape[0], channels)),
      taps_(taps_of_a_strip(window.axes[2])),
      step_(slides() ? window.axes[2].dilation : window.axes[2].stride),
      channels_(channels),
      inputs_(image.shape[1] / channels),
      input_pitch_(channels * size_of(image.type)),
      batch_pitch_(image.strides[0] * size_of(image.type)) {
  for (int64_t i = 0; i < window.rank; ++i)
    pitches_.end()[i - window.rank] = image.strides[2 + i] * size_of(image.type);
  strips_ = step.reserve(checked_multiply(inputs_ * window.taps(), sizeof(simd::Strip)));
}

template <class Extent>
int64_t StripMaker::make(const std::byte* images, int64_t line, int64_t x, int taps,
                         simd::Strip* strips, Extent extent) const {
  const auto& [depth, height, width] = window_.axes;
  const int64_t y = line % height.output, plane = line / height.output;
  const int64_t z = depth.output > 1 ? plane % depth.output : 0,
                batch = depth.output > 1 ? plane / depth.output : plane;
  const intptr_t image = reinterpret_cast<intptr_t>(images) + batch * batch_pitch_;
  int64_t count = 0;
  for (int64_t k = 0; k < depth.kernel; ++k) {
    for (int64_t j = 0; j < height.kernel; ++j) {
      const int64_t at_z = depth.start(z) + k * depth.dilation,
                    at_y = height.start(y) + j * height.dilation;
      const bool exists = 0 <= at_z && at_z < depth.input && 0 <= at_y && at_y < height.input;
      for (int64_t i = 0; i < width.kernel; i += taps) {
        const int64_t at_x = width.start(x) + i * width.dilation;
        const auto [first, end] = exists ? extent(at_x) : Pixels{};
        const intptr_t start =
            exists ? image + at_z * pitches_[0] + at_y * pitches_[1] + at_x * pitches_[2] : 0;
        strips[count++] = {start, first, end};
      }
    }
  }
  for (int64_t i = count; i < inputs_ * count; ++i)
    strips[i] = strips[i - count], strips[i].start += input_pitch_;
  return inputs_ * count;
}

int64_t StripMaker::make_along_line(const std::byte* images, int64_t line, int64_t x,
                                    int64_t needed, simd::Strip* strips) const {
  const auto reach = [&](int64_t pixels) { return step_ == 1 ? pixels : ceil_div(pixels, step_); };
  return make(images, line, x, taps_, strips, [&](int64_t at) {
    return Pixels{reach(-at), std::min(needed, reach(window_.axes[2].input - at))};
  });
}

int64_t StripMaker::make_through_images(const std::byte* images, int64_t line, int64_t x,
                                        int64_t needed, simd::Strip* strips) const {
  return make(images, line, x, 1, strips, [&](int64_t at) {
    return Pixels{0, 0 <= at && at < window_.axes[2].input ? needed : 0};
  });
}

}  // namespace ep
