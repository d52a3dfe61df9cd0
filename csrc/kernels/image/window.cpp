#include "kernels/image/window.h"

namespace ep {
namespace {

// Keeps all the arithmetic on positions far from overflow.
constexpr int64_t kLargestParameter = INT32_MAX;

Dims per_axis(const Instruction& instruction, const char* name, int64_t count, int64_t least) {
  const Dims values = instruction.integers(name, Dims(count, least));
  require(std::ssize(values) == count, name, " ", values, " should have ", count, " entries");
  for (const int64_t value : values) {
    require(least <= value && value <= kLargestParameter, name, " ", values, " is out of range");
  }
  return values;
}

// SAME asks for a negative pad where the strides skip the end of the image. The CPU provider then
// crops, and for a convolution it `spares` one pixel before it halves the rest.
void apply_auto_pad(WindowAxis& axis, std::string_view auto_pad, bool spares) {
  if (auto_pad == "VALID") axis.pad_begin = axis.pad_end = 0;
  if (!auto_pad.starts_with("SAME")) return;
  const int64_t last_start = (ceil_div(axis.input, axis.stride) - 1) * axis.stride;
  const int64_t total = last_start - axis.input + axis.extent();
  axis.pad_begin = (total + (spares && total < 0) + (auto_pad == "SAME_LOWER")) / 2;
  axis.pad_end = total - axis.pad_begin;
}

// How far the window can slide.
int64_t slack(const WindowAxis& axis) {
  return checked_add(axis.input, axis.pad_begin + axis.pad_end) - axis.extent();
}

}  // namespace

Attributes Window::attributes() {
  return {list("kernel_shape"), list("strides"), list("dilations"), list("pads"),
          choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"})};
}

Window Window::read(const Instruction& instruction, const Dims& image, const Dims& kernel) {
  const int64_t rank = std::ssize(kernel);
  require(std::ssize(image) == rank + 2 && 1 <= rank && rank <= 3, "a window of ", kernel,
          " does not suit an input of shape ", image);
  require(instruction.integers("kernel_shape", kernel) == kernel,
          "kernel_shape differs from the weights");
  const Dims strides = per_axis(instruction, "strides", rank, 1);
  const Dims dilations = per_axis(instruction, "dilations", rank, 1);
  const Dims pads = per_axis(instruction, "pads", 2 * rank, 0);
  Window window{{}, rank};
  for (int64_t i = 0; i < rank; ++i) {
    require(0 < kernel[i] && kernel[i] <= kLargestParameter, "the window ", kernel, " is invalid");
    window.used()[i] = {image[2 + i], 0,       kernel[i],     strides[i],
                        dilations[i], pads[i], pads[rank + i]};
  }
  return window;
}

Window Window::sliding(const Instruction& instruction, const Dims& image, const Dims& kernel) {
  Window window = read(instruction, image, kernel);
  for (WindowAxis& axis : window.used()) {
    apply_auto_pad(axis, instruction.word("auto_pad"), true);
    axis.output = (slack(axis) + axis.stride) / axis.stride;
    require(axis.output >= 0, "the input ", image, " is smaller than the window ", kernel);
  }
  return window;
}

Window Window::pooling(const Instruction& instruction, const Dims& image) {
  const Dims kernel = instruction.integers("kernel_shape");
  Window window = read(instruction, image, kernel);
  for (WindowAxis& axis : window.used()) {
    apply_auto_pad(axis, instruction.word("auto_pad"), false);
    // Towards zero, so an image that is less than a stride too small still has one window.
    axis.output = slack(axis) / axis.stride + 1;
    if (instruction.integer("ceil_mode")) {
      axis.output = ceil_div(slack(axis), axis.stride) + 1;
      // The last window must start inside the image or its leading pad.
      if (axis.output > 0 && axis.start(axis.output - 1) >= axis.input) --axis.output;
    }
    require(axis.output >= 0, "the input ", image, " is smaller than the window ", kernel);
  }
  return window;
}

Dims Window::output_shape(int64_t batch, int64_t channels) const {
  Dims shape{batch, channels};
  for (int64_t i = 3 - rank; i < 3; ++i) shape.push_back(axes[i].output);
  return shape;
}

bool Window::is_pointwise() const {
  return std::ranges::all_of(axes, [](const WindowAxis& axis) {
    return axis.kernel == 1 && axis.stride == 1 && axis.pad_begin == 0 && axis.pad_end == 0;
  });
}

void drop_unit_axes(Window& window, Tensor& image) {
  for (int64_t i = window.rank; i-- > 0 && window.rank > 1;) {
    const std::span<WindowAxis> axes = window.used();
    if (axes[i].input != 1 || axes[i].output != 1 || axes[i].kernel != 1 || axes[i].pad_begin != 0)
      continue;
    std::shift_right(axes.begin(), axes.begin() + i + 1, 1);
    axes.front() = {};
    --window.rank;
    image = without_axis(image, 2 + i);
  }
}

int64_t drop_idle_taps(WindowAxis& axis) {
  const int64_t first = axis.taps(axis.output - 1).first, end = axis.taps(0).second;
  if (first >= end) return 0;
  axis.pad_begin -= first * axis.dilation, axis.pad_end -= (axis.kernel - end) * axis.dilation;
  axis.kernel = end - first;
  return first;
}

bool has_later_use_for_channels_last(const Planner& planner) {
  return planner.leads_to({"conv", "conv_transpose", "pool", "resize", "transpose"});
}

Tensor with_contiguous_channels(Planner& planner, const Tensor& image) {
  if (image.shape[1] == 1 || image.strides[1] == 1) return image;
  return dense(planner, image, channels_last(image.rank()));
}

WindowWalk::WindowWalk(Planner& planner, Step& step, const Window& window, const Tensor& image)
    : window_(window),
      image_(planner.read(step, image)),
      element_bytes_(size_of(image.type)),
      channels_(image.shape[1]),
      batch_stride_(image.strides[0]) {
  std::copy(image.strides.begin() + 2, image.strides.end(), strides_.end() - window.rank);
  const auto& [depth, height, width] = window.axes;
  interior_end_ = width.interior_end(), interior_bottom_ = height.interior_end();
  const auto highest = [&](int64_t pixels, int64_t source_step) {
    constexpr int64_t kCachedBytes = 32768;
    const int64_t elements = std::max({source_step, pixels * channels_, int64_t{1}});
    return Stack{kCachedBytes / element_bytes_ / elements, pixels, source_step};
  };
  lines_ = highest(width.output, height.stride * strides_[1]);
  images_ = highest(window.pixels(), batch_stride_);
  const int64_t interior = interior_end_ - ceil_div(width.pad_begin, width.stride);
  line_run_ = width.output / (width.output - std::max<int64_t>(interior - 1, 0));
  int64_t most_taps = 1;
  for (const WindowAxis& axis : window.axes) most_taps *= std::min(axis.kernel, axis.input);
  offsets_ = step.reserve(most_taps * sizeof(int64_t));
}

WindowWalk::Stack WindowWalk::stack_at(int64_t pixel, int64_t most) const {
  const auto cut = [&](Stack stack, int64_t alike) {
    stack.height = std::min({stack.height, alike, most / stack.pixels});
    return stack.height > line_run_ ? stack : Stack();
  };
  if (images_.height > line_run_ && pixel % images_.pixels == 0) {
    const Stack stack = cut(images_, most);
    if (stack.height > 0) return stack;
  }
  if (lines_.height <= line_run_ || pixel % lines_.pixels != 0) return {};
  const WindowAxis& height = window_.axes[1];
  const int64_t y = pixel / lines_.pixels % height.output;
  return height.start(y) < 0 ? Stack() : cut(lines_, interior_bottom_ - y);
}

simd::PixelRun WindowWalk::run_at(const Task& task, int64_t pixel, int64_t most) const {
  const auto& [depth, height, width] = window_.axes;
  const int64_t x = pixel % width.output, row = pixel / width.output;
  const int64_t y = row % height.output, plane = row / height.output;
  const int64_t z = plane % depth.output, image = plane / depth.output;
  const auto [z0, z1] = depth.taps(z);
  const auto [y0, y1] = height.taps(y);
  const auto [x0, x1] = width.taps(x);
  int64_t* offsets = task.scratch<int64_t>(offsets_);
  int64_t taps = 0;
  for (int64_t k = z0; k < z1; ++k) {
    for (int64_t j = y0; j < y1; ++j) {
      const int64_t line = (depth.start(z) + k * depth.dilation) * strides_[0] +
                           (height.start(y) + j * height.dilation) * strides_[1];
      for (int64_t i = x0; i < x1; ++i, ++taps) {
        offsets[taps] = line + (width.start(x) + i * width.dilation) * strides_[2];
      }
    }
  }
  const int64_t pixels = x1 - x0 == width.kernel ? std::min(most, interior_end_ - x) : 1;
  const std::byte* source =
      taps > 0 ? task.data(image_) + image * batch_stride_ * element_bytes_ : nullptr;
  const int64_t source_step = taps > 0 ? width.stride * strides_[2] : 0;
  return {source, source_step, offsets, taps, pixels, channels_, nullptr, 0};
}

}  // namespace ep
