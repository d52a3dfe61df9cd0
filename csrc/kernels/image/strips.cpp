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

StripMaker::StripMaker(Step& step, const Window& window, const Tensor& image, int64_t channels,
                       bool skips_padding)
    : window_(window),
      skips_padding_(skips_padding),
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

int64_t StripMaker::make(const std::byte* images, int64_t line, int64_t x, int64_t needed,
                         simd::Strip* strips) const {
  const auto& [depth, height, width] = window_.axes;
  const int64_t y = line % height.output, plane = line / height.output;
  const int64_t z = depth.output > 1 ? plane % depth.output : 0,
                batch = depth.output > 1 ? plane / depth.output : plane;
  const intptr_t image = reinterpret_cast<intptr_t>(images) + batch * batch_pitch_;
  const auto reach = [&](int64_t pixels) { return step_ == 1 ? pixels : ceil_div(pixels, step_); };
  int64_t count = 0;
  for (int64_t k = 0; k < depth.kernel; ++k) {
    for (int64_t j = 0; j < height.kernel; ++j) {
      const int64_t at_z = depth.start(z) + k * depth.dilation,
                    at_y = height.start(y) + j * height.dilation;
      const bool exists = 0 <= at_z && at_z < depth.input && 0 <= at_y && at_y < height.input;
      for (int64_t i = 0; i < width.kernel; i += taps_) {
        const int64_t at_x = width.start(x) + i * width.dilation;
        strips[count++] =
            exists
                ? simd::Strip{image + at_z * pitches_[0] + at_y * pitches_[1] + at_x * pitches_[2],
                              reach(-at_x), std::min(needed, reach(width.input - at_x))}
                : simd::Strip{0, 0, 0};
      }
    }
  }
  for (int64_t i = count; i < inputs_ * count; ++i)
    strips[i] = strips[i - count], strips[i].start += input_pitch_;
  return inputs_ * count;
}

}  // namespace ep
