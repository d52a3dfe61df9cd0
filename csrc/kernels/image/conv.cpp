// conv: a matrix product whose rows are the image's windows, gathered a tile at a time.
#include "kernels/image/conv.h"

#include "kernels/image/window_rows.h"

namespace ep {
namespace {

// [groups, taps..., input channels, output channels]: the order in which a window is gathered.
Tensor as_matrices(const Tensor& filters, int64_t groups) {
  Order order{0};
  for (int64_t axis = 3; axis <= filters.rank(); ++axis) order.push_back(axis);
  return transposed(split_groups(filters, groups), joined(order, {2, 1}));
}

// A pointwise convolution's rows are the pixels themselves, if they are evenly spaced.
std::optional<RowSource> pixels_as_rows(Planner& planner, Step& step, const Tensor& image,
                                        int64_t groups) {
  const int64_t channels = image.shape[1] / groups;
  const Axes pixels = Axes::of(transposed(image, channels_last(image.rank())), 0, image.rank() - 1);
  const int64_t pitch = pixels.size() > 1 ? pixels.strides[0] : channels;
  if (pixels.shape.size() > 1 || pitch < channels) return std::nullopt;
  return RowSource{image.type, planner.read(step, image), pitch, {{groups}, {channels}}};
}

// Each window that hangs over a side is made up on its own. Where they are many and their pixels
// are small, a copy of the image with those pads is quicker.
void write_side_pads(Planner& planner, const Instruction& instruction, Window& window,
                     Tensor& image) {
  constexpr int64_t kMostPixelBytes = 16, kWindowsPerEdge = 24;
  WindowAxis& width = window.axes[2];
  const int64_t before = width.pad_begin, axis = image.rank() - 1;
  const int64_t after =
      std::max<int64_t>(width.start(width.output - 1) + width.extent() - width.input, 0);
  if (image.shape[1] * size_of(image.type) > kMostPixelBytes || width.dilation > 1 || before < 0 ||
      before + after > width.input || (before + after) * kWindowsPerEdge < width.input ||
      image.count() == 0)
    return;
  Dims shape = image.shape;
  shape[axis] += before + after;
  const Tensor padded = planner.allocate(image.type, shape, channels_last(image.rank()));
  plan_copy(planner, pad_of(planner, instruction), padded);
  plan_copy(planner, image, sliced(padded, axis, before, width.input));
  image = padded;
  width.input = shape[axis], width.pad_begin = width.pad_end = 0;
}

void plan_as_product(Planner& planner, const Instruction& instruction, Window window, Tensor image,
                     Epilogue& epilogue) {
  const Tensor& filters = planner.input(instruction, kRight);
  const int64_t groups = instruction.integer("group");
  Step step;
  const auto integers = integer_operands(planner, step, instruction, groups);
  write_side_pads(planner, instruction, window, image);
  std::optional<RowSource> rows;
  if (window.is_pointwise()) rows = pixels_as_rows(planner, step, image, groups);
  if (!rows)
    rows = windows_as_rows(planner, step, window, image, groups,
                           integers ? integers->left_zero() : Ref());
  if (rows->pieces) rows->pieces->skips_padding = skips_padding(instruction, window);
  const RightOperand right(planner, instruction.weight.get(), filters,
                           *conv_view(instruction, filters, planner.tuning()), groups,
                           image.shape[0] * window.pixels());
  step.banding = banding_of(planner, window, image, right.problem.right, epilogue);
  plan_gemm(planner, instruction, std::move(step), {*rows, right, {{groups}, {1}}, true, integers},
            epilogue);
}

// A window of one tap with strides skips pixels, which then need no copy in another layout.
void drop_unread_pixels(Planner& planner, Window& window, Tensor& image, bool will_be_copied) {
  const auto is_one_tap = [](const WindowAxis& axis) {
    return axis.kernel == 1 && axis.pad_begin == 0 && axis.start(axis.output - 1) < axis.input;
  };
  if (!will_be_copied || window.is_pointwise() || !std::ranges::all_of(window.axes, is_one_tap))
    return;
  for (int64_t i = 2; WindowAxis& axis : window.used()) {
    image = sliced(image, i++, 0, axis.output, axis.stride);
    axis = {axis.output, axis.output};
  }
  image = dense(planner, image, memory_order(image));
}

void plan(Planner& planner, const Instruction& instruction) {
  Tensor x = planner.input(instruction, 0);
  const Tensor& filters = planner.input(instruction, 1);
  const int64_t groups = instruction.integer("group");
  require(splits_into(filters, groups), "the weights do not split into ", groups, " groups");
  Window window = Window::sliding(instruction, x.shape, part(filters.shape, 2, filters.rank()));
  require(x.shape[1] == checked_multiply(filters.shape[1], groups), "the input has ", x.shape[1],
          " channels, but the weights take ", filters.shape[1] * groups);
  const Dims shape = window.output_shape(x.shape[0], filters.shape[0]);
  require(element_count(shape, 2) > 0, "the input is smaller than the window");
  drop_unread_pixels(planner, window, x,
                     x.strides[1] != 1 || spreads_channels(instruction, filters));
  if (element_count(shape) > 0 && plan_row_major(planner, instruction, window, x)) return;

  Epilogue epilogue(planner, instruction, shape, {channels_last(x.rank()), shape[1]});
  if (!epilogue.is_empty()) {
    drop_unit_axes(window, x);
    const Tensor image = with_contiguous_channels(planner, x);
    if (is_depthwise(instruction, filters)) {
      plan_depthwise(planner, instruction, window, image, epilogue);
    } else if (!instruction.weight ||
               !plan_winograd(planner, window, image, *instruction.weight, epilogue)) {
      plan_as_product(planner, instruction, window, image, epilogue);
    }
  }
  epilogue.plan_rest();
}

const Kind kConv({.name = "conv",
                  .meaning = "As ONNX's Conv, without the bias. 8-bit operands are as matmul's, "
                             "with the filters for its columns.",
                  .inputs = product_inputs("x", "filters"),
                  .outputs = {{"y", kF32 | kI32}},
                  .attributes = Window::attributes() + product_attributes() +
                                Attributes{integer("group", 1)},
                  .takes_epilogue = true,
                  .check = check_product},
                 plan, conv_view);

}  // namespace

std::optional<WeightView> conv_view(const Instruction& instruction, const Tensor& filters,
                                    const Tuning& tuning) {
  const int64_t groups = instruction.integer("group");
  if (!splits_into(filters, groups)) return std::nullopt;
  if (is_depthwise(instruction, filters)) return depthwise_view(instruction, filters);
  return product_view(Matrices::of(as_matrices(filters, groups), filters.rank() - 1, 1),
                      precision_of(instruction, tuning), tuning);
}

std::optional<IntegerOperands> integer_operands(Planner& planner, Step& step,
                                                const Instruction& instruction, int64_t groups) {
  const Tensor& filters = planner.input(instruction, kRight);
  if (!kBytes.contains(filters.type)) return std::nullopt;
  return IntegerOperands(planner, step, instruction, [&](const Tensor& values) {
    const int64_t count = filters.shape[0];
    return *reshaped(expanded(*reshaped(values, {values.count()}), {count}),
                     {groups, count / groups});
  });
}

Tensor pad_of(Planner& planner, const Instruction& instruction) {
  const int64_t nothing = 0;
  if (!instruction.has_input(kLeftZero))
    return planner.known(planner.input(instruction, kLeft).type, {}, &nothing);
  const Tensor& zero = planner.input(instruction, kLeftZero);
  require(zero.count() == 1, "the first operand must have one scale and one zero point");
  return *reshaped(zero, {});
}

Banding pointwise_banding(const Planner& planner, const Tensor& image, const WeightLayout& filters,
                          const Epilogue& epilogue) {
  Banding banding;
  banding.pixels = image.shape[0] * element_count(image.shape, 2);
  banding.is_dense = epilogue.fills_buffer();
  banding.weight_bytes = filters.bytes();
  if (planner.fills_buffer(image, channels_last(image.rank()))) {
    banding.image = image.buffer;
    banding.image_pixels = banding.pixels;
  }
  return banding;
}

void band_by_slices(Banding& banding, const Window& window, SliceReads reads) {
  const auto& [depth, height, width] = window.axes;
  const WindowAxis outer = window.axes[3 - window.rank];
  const int64_t slice = window.pixels() / outer.output,
                image_slice =
                    outer.input ? depth.input * height.input * width.input / outer.input : 0;
  banding.line = slice;
  banding.needs = [=](Pixels pixels) {
    const auto edge = [&](int64_t pixel, int64_t Pixels::* side) {
      const int64_t index = pixel / slice, at = reads(outer, index % outer.output).*side;
      return (index / outer.output * outer.input + std::clamp<int64_t>(at, 0, outer.input)) *
             image_slice;
    };
    return Pixels{edge(pixels.first, &Pixels::first), edge(pixels.end - 1, &Pixels::end)};
  };
}

Banding banding_of(const Planner& planner, const Window& window, const Tensor& image,
                   const WeightLayout& filters, const Epilogue& epilogue) {
  Banding banding = pointwise_banding(planner, image, filters, epilogue);
  banding.pixels = image.shape[0] * window.pixels();
  if (window.is_pointwise()) return banding;
  band_by_slices(banding, window, [](const WindowAxis& axis, int64_t position) {
    return Pixels{axis.start(position), axis.start(position) + axis.extent()};
  });
  return banding;
}

bool skips_padding(const Instruction& instruction, const Window& window) {
  constexpr int64_t kQuicklyScannedBytes = 65536;
  const auto has_wide_pads = [](const WindowAxis& axis) {
    return 8 * axis.pad_begin > axis.input + 8 || 4 * axis.pad_begin >= axis.input;
  };
  const Weight* filters = instruction.weight.get();
  if (!filters || filters->layout.type != DType::F32) return false;
  const bool are_few = filters->layout.bytes() <= kQuicklyScannedBytes;
  if (!are_few && std::ranges::none_of(window.axes, has_wide_pads)) return false;
  return filters->is_finite();
}

bool splits_into(const Tensor& filters, int64_t groups) {
  return filters.rank() >= 3 && groups > 0 && filters.shape[0] % groups == 0;
}

Tensor split_groups(const Tensor& filters, int64_t groups) {
  Tensor split = with_axis(filters, 0);
  split.shape[0] = groups;
  split.shape[1] /= groups;
  split.strides[0] = split.shape[1] * split.strides[1];
  return split;
}

}  // namespace ep
