#include "kernels/image/depthwise_operands.h"

namespace ep {
namespace {

// Whether a strip can hold a whole line of the window, and would have results enough to repay it.
bool slides(const WindowAxis& width, int64_t group) {
  constexpr int64_t kLeastResults = 4;
  return simd::can_slide(width.kernel, width.stride, group) &&
         (width.dilation == 1 ||
          (width.stride == 1 && width.output / kLeastResults >= width.dilation));
}

}  // namespace

Tensor depthwise_filters(Planner& planner, const Instruction& instruction) {
  if (instruction.weight) return planner.bytes_of(*instruction.weight);
  const Tensor& filters = planner.input(instruction, kRight);
  return plan_packing(planner, filters, depthwise_view(instruction, filters));
}

StripMaker::StripMaker(Step& step, const Window& window, const Tensor& image, int64_t channels,
                       int64_t group, bool skips_padding)
    : window_(window),
      skips_padding_(skips_padding),
      slides_(slides(window.axes[2], group)),
      step_(slides_ ? window.axes[2].dilation : window.axes[2].stride),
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
      for (int64_t i = 0; i < (slides_ ? 1 : width.kernel); ++i) {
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
