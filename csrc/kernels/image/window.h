// The geometry of a window that slides over one, two or three axes of a channels-last image.
#pragma once

#include <algorithm>
#include <array>

#include "kernels/elementwise/elementwise.h"

namespace ep {

struct WindowAxis {
  int64_t input = 1, output = 1, kernel = 1, stride = 1, dilation = 1, pad_begin = 0, pad_end = 0;

  int64_t extent() const { return checked_add(checked_multiply(kernel - 1, dilation), 1); }
  int64_t start(int64_t position) const { return position * stride - pad_begin; }
  // The taps [first, last) of the window at `position` that fall in [low, high).
  std::pair<int64_t, int64_t> taps(int64_t position, int64_t low, int64_t high) const {
    const int64_t from = start(position);
    const auto reach = [&](int64_t edge) {
      return std::clamp<int64_t>(dilation == 1 ? edge - from : ceil_div(edge - from, dilation), 0,
                                 kernel);
    };
    return {reach(low), std::max(reach(low), reach(high))};
  }
  std::pair<int64_t, int64_t> taps(int64_t position) const { return taps(position, 0, input); }
  // The first position whose window passes the far edge.
  int64_t interior_end() const {
    return std::min(output, (input + pad_begin - extent() + stride) / stride);
  }
};

struct Window {
  std::array<WindowAxis, 3> axes;  // depth, height, width; those that the image lacks have size 1
  int64_t rank;

  // Those that `read` and `sliding` need.
  static Attributes attributes();
  // Reads strides, dilations and pads, and leaves the output sizes to the caller.
  static Window read(const Instruction& instruction, const Dims& image, const Dims& kernel);
  // The same with `auto_pad` applied, and the output sizes set. One may be 0.
  static Window sliding(const Instruction& instruction, const Dims& image, const Dims& kernel);
  // The same by the CPU provider's rules for pooling, which differ at the edges.
  static Window pooling(const Instruction& instruction, const Dims& image);
  // A pointwise one along a single axis.
  static Window line(int64_t pixels) {
    return {{WindowAxis(), WindowAxis(), WindowAxis{pixels, pixels}}, 1};
  }

  std::span<WindowAxis> used() { return std::span(axes).last(rank); }
  int64_t taps() const { return element_count({axes[0].kernel, axes[1].kernel, axes[2].kernel}); }
  int64_t pixels() const { return axes[0].output * axes[1].output * axes[2].output; }
  Dims output_shape(int64_t batch, int64_t channels) const;
  bool is_pointwise() const;
};

// Drops the axes of size 1 that the window leaves alone, so that lines are as long as they can be.
void drop_unit_axes(Window& window, Tensor& image);

// Drops the outer taps of an axis that meet only pads, and returns how many went from its start.
int64_t drop_idle_taps(WindowAxis& axis);

// Whether the image is not channels-last, or has only one channel.
inline bool has_planes(const Tensor& image) { return image.shape[1] == 1 || image.strides[1] != 1; }

// Whether an op that is quicker on channels-last images depends on the one that is being planned.
bool has_later_use_for_channels_last(const Planner& planner);

// The tensor itself if its channels are contiguous, or else a channels-last copy.
Tensor with_contiguous_channels(Planner& planner, const Tensor& image);

// Walks output pixels in runs whose windows have the same taps inside the image.
class WindowWalk {
 public:
  WindowWalk(Planner& planner, Step& step, const Window& window, const Tensor& image);

  // Calls body(pixel, apart, run) over [first, first + count), where pixels count through all the
  // images. The run's pixels are so many apart, and its output is left for the body to set.
  template <class Body>
  void walk(const Task& task, int64_t first, int64_t count, Body body) const {
    for (int64_t pixel = first, end = first + count; pixel < end;) {
      const Stack stack = stack_at(pixel, end - pixel);
      if (stack.height == 0) {
        simd::PixelRun run = run_at(task, pixel, end - pixel);
        body(pixel, 1, run);
        pixel += run.pixels;
        continue;
      }
      for (int64_t top = pixel; top < pixel + stack.pixels; ++top) {
        simd::PixelRun run = run_at(task, top, 1);
        run.pixels = stack.height, run.source_step = run.source ? stack.source_step : 0;
        body(top, stack.pixels, run);
      }
      pixel += stack.pixels * stack.height;
    }
  }

  const Window& window() const { return window_; }

 private:
  // Short lines, or small images, whose windows are alike. Runs through them are longer than runs
  // along a line.
  struct Stack {
    int64_t height = 0, pixels = 0, source_step = 0;
  };

  // The stack that starts at `pixel`, or one of no height.
  Stack stack_at(int64_t pixel, int64_t most) const;
  simd::PixelRun run_at(const Task& task, int64_t pixel, int64_t most) const;

  Window window_;
  Ref image_;
  int64_t element_bytes_, channels_, batch_stride_;
  std::array<int64_t, 3> strides_{};
  int64_t interior_end_, interior_bottom_;
  Stack lines_, images_;  // the highest that stay in cache
  int64_t line_run_;      // the mean length of a run along a line
  int64_t offsets_;
};

}  // namespace ep
