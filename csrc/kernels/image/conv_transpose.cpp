// conv_transpose: one matrix product gives each input pixel's share of every tap, and a second step
// adds the shares where they land.
#include "kernels/image/conv.h"
#include "kernels/image/planar.h"
#include "simd/filter.h"

namespace ep {
namespace {

constexpr int64_t kTileElements = 16384;
// Adding up a product's shares costs more than the product does if a group has few inputs, or few
// outputs and not many inputs.
constexpr int64_t kFewOutputs = 16, kFewInputs = 8, kInputsPerOutput = 10;

// Filters [inputs, outputs, taps...] as [groups, inputs, taps..., outputs].
Tensor as_matrices(const Tensor& filters, int64_t groups) {
  Order order{0, 1};
  for (int64_t axis = 3; axis <= filters.rank(); ++axis) order.push_back(axis);
  return transposed(split_groups(filters, groups), joined(order, {2}));
}

enum class Method {
  Filter,          // no product: the planar kernel applies the filters
  SharesInPlanes,  // the planar kernel adds the shares, which would not fill a pixel's vector
  SharesInPixels,
};

Method method_of(const Instruction& instruction, const Tensor& filters, const Tuning& tuning) {
  if (precision_of(instruction, tuning) != Precision::F32 || !has_planar_spread(instruction) ||
      filters.count() == 0)
    return Method::SharesInPixels;
  const int64_t inputs = filters.shape[0] / instruction.integer("group"),
                outputs = filters.shape[1];
  if (inputs <= kFewInputs) return Method::Filter;
  if (outputs > kFewOutputs) return Method::SharesInPixels;
  const bool is_shallow = inputs < kInputsPerOutput * std::min(outputs, simd::kFilterOutputs);
  return is_shallow ? Method::Filter : Method::SharesInPlanes;
}

WeightView pixel_view(const Instruction& instruction, const Tensor& filters, const Tuning& tuning) {
  const Tensor matrices = as_matrices(filters, instruction.integer("group"));
  return product_view(Matrices::of(matrices, 1, filters.rank() - 1),
                      precision_of(instruction, tuning), tuning);
}

std::optional<WeightView> view_of(const Instruction& instruction, const Tensor& filters,
                                  const Tuning& tuning) {
  if (!splits_into(filters, instruction.integer("group")) ||
      method_of(instruction, filters, tuning) != Method::SharesInPixels)
    return std::nullopt;
  return pixel_view(instruction, filters, tuning);
}

Window transposed_window(const Instruction& instruction, const Dims& image, const Dims& kernel) {
  Window window = Window::read(instruction, image, kernel);
  const Dims extra = instruction.integers("output_padding", Dims(window.rank, 0));
  const Dims wanted = instruction.integers("output_shape");
  const std::string_view auto_pad = instruction.word("auto_pad");
  require(std::ssize(extra) == window.rank && (wanted.empty() || std::ssize(wanted) >= window.rank),
          "output_padding or output_shape does not suit the input");
  for (int64_t i = 0; i < window.rank; ++i) {
    WindowAxis& axis = window.used()[i];
    require(extra[i] >= 0, "output_padding is negative");
    const int64_t full = checked_add(checked_multiply(axis.input - 1, axis.stride),
                                     checked_add(axis.extent(), extra[i]));
    if (auto_pad == "VALID") axis.pad_begin = axis.pad_end = 0;
    axis.output = full - axis.pad_begin - axis.pad_end;
    if (!wanted.empty() || auto_pad.starts_with("SAME")) {
      axis.output = wanted.empty() ? std::min(full, checked_multiply(axis.input, axis.stride))
                                   : wanted.end()[i - window.rank];
      const int64_t total = std::max<int64_t>(0, full - std::max<int64_t>(axis.output, 0));
      axis.pad_begin = (total + (auto_pad != "SAME_UPPER")) / 2;
    }
    require(axis.output > 0, "the pads leave no output");
  }
  return window;
}

// Calls body(tap, origin) for each tap that brings an input position to `position`.
template <class Body>
void for_origins(const WindowAxis& axis, int64_t position, Body body) {
  for (int64_t tap = 0; tap < axis.kernel; ++tap) {
    const int64_t reach = position + axis.pad_begin - tap * axis.dilation;
    const int64_t origin = axis.stride == 1 ? reach : reach / axis.stride;
    if (reach >= 0 && origin * axis.stride == reach && origin < axis.input) body(tap, origin);
  }
}

void add_rows(float* to, int64_t to_pitch, const float* from, int64_t from_pitch, int64_t rows,
              int64_t columns) {
  // A row of the op's would wait for the partial store of the one before.
  constexpr int64_t kNarrow = 4;
  if (columns < kNarrow) {
    for (int64_t column = 0; column < columns; ++column) {
      for (int64_t row = 0; row < rows; ++row)
        to[row * to_pitch + column] += from[row * from_pitch + column];
    }
    return;
  }
  static const simd::TileOp add = simd::find_op("add", DType::F32, DType::F32);
  auto* sums = reinterpret_cast<std::byte*>(to);
  add({rows,
       columns,
       sums,
       to_pitch * 4,
       {sums, reinterpret_cast<const std::byte*>(from)},
       {to_pitch * 4, from_pitch * 4}});
}

void copy_rows(float* to, int64_t to_pitch, const float* from, int64_t from_pitch, int64_t rows,
               int64_t columns) {
  simd::copy_block({reinterpret_cast<std::byte*>(to), to_pitch, 1},
                   {reinterpret_cast<const std::byte*>(from), from_pitch, 1}, rows, columns,
                   sizeof(float));
}

bool has_one_share_each(const WindowAxis& axis) {
  return axis.kernel == axis.stride && axis.dilation == 1 &&
         axis.pad_begin + axis.output <= axis.input * axis.stride;
}

// Adds up the shares [pixels, groups, taps, channels of a group] for a stretch of one output row.
void add_shares(const Window& window, const float* shares, int64_t groups, int64_t channels,
                int64_t row, int64_t left, int64_t count, float* out, int64_t pitch) {
  const auto& [depth, height, width] = window.axes;
  const int64_t taps = window.taps(), share_pitch = groups * taps * channels;
  const bool only_moves = std::ranges::all_of(window.axes, has_one_share_each);
  const auto put_rows = only_moves ? copy_rows : add_rows;
  const auto add_line = [&](int64_t line, int64_t first_tap) {
    const auto steps = [&](int64_t x) { return width.stride == 1 ? x : ceil_div(x, width.stride); };
    for (int64_t tap = 0; tap < width.kernel; ++tap) {
      const int64_t shift = left + width.pad_begin - tap * width.dilation;
      const int64_t first = std::max<int64_t>(0, steps(shift));
      const int64_t end = std::min(width.input, steps(shift + count));
      for (int64_t group = 0; group < groups && first < end; ++group) {
        put_rows(out + (first * width.stride - shift) * pitch + group * channels,
                 width.stride * pitch,
                 shares + (line * width.input + first) * share_pitch +
                     (group * taps + first_tap + tap) * channels,
                 share_pitch, end - first, channels);
      }
    }
  };
  const float zero = 0;
  const bool is_dense = pitch == groups * channels;
  if (!only_moves)
    simd::copy_block({reinterpret_cast<std::byte*>(out), pitch, 1},
                     {reinterpret_cast<const std::byte*>(&zero), 0, 0}, is_dense ? 1 : count,
                     is_dense ? count * pitch : groups * channels, sizeof zero);
  const int64_t plane = row / height.output, image = plane / depth.output;
  for_origins(depth, plane % depth.output, [&](int64_t k, int64_t z) {
    for_origins(height, row % height.output, [&](int64_t j, int64_t y) {
      add_line((image * depth.input + z) * height.input + y,
               (k * height.kernel + j) * width.kernel);
    });
  });
}

// Gives [pixels, groups * columns], by a view of the filters.
Tensor plan_shares(Planner& planner, const Instruction& instruction, const WeightView& view) {
  const Tensor &x = planner.input(instruction, 0), &filters = planner.input(instruction, 1);
  const int64_t groups = instruction.integer("group");
  const int64_t pixels = x.shape[0] * element_count(x.shape, 2);
  if (pixels == 0) return planner.allocate(DType::F32, {0}, {0});
  const Tensor image = dense(planner, x, channels_last(x.rank()));
  const RightOperand right(planner, instruction.weight.get(), filters, view, groups, pixels);
  const int64_t columns = groups * right.problem.right.columns;
  const Tensor shares = planner.allocate(DType::F32, {pixels, columns}, {0, 1});
  Epilogue store(planner, shares, {{0, 1}, columns});
  Step step;
  const RowSource rows{
      x.type, planner.read(step, image), x.shape[1], {{groups}, {x.shape[1] / groups}}};
  step.banding = pointwise_banding(planner, image, right.problem.right, store);
  plan_gemm(planner, instruction, std::move(step), {rows, right, {{groups}, {1}}, true}, store);
  return shares;
}

// For [pixels, groups, outputs, taps], by filters that are read as they lie.
WeightView plain_view(const Instruction& instruction, const Tensor& filters, const Tuning& tuning) {
  const Tensor matrices = split_groups(filters, instruction.integer("group"));
  return product_view(Matrices::of(matrices, 1, filters.rank() - 1),
                      precision_of(instruction, tuning), tuning);
}

// Gives [pixels, groups * taps * outputs]. The taps move ahead of the outputs in the filters,
// unless those are fed and outnumber the shares.
Tensor plan_pixel_shares(Planner& planner, const Instruction& instruction) {
  const Tensor &x = planner.input(instruction, 0), &filters = planner.input(instruction, 1);
  const int64_t groups = instruction.integer("group"),
                pixels = x.shape[0] * element_count(x.shape, 2);
  if (instruction.weight || x.count() == 0 || pixels > filters.shape[0] / groups)
    return plan_shares(planner, instruction, pixel_view(instruction, filters, planner.tuning()));
  const Tensor shares =
      plan_shares(planner, instruction, plain_view(instruction, filters, planner.tuning()));
  const Tensor split =
      *reshaped(shares, {pixels * groups, filters.shape[1], element_count(filters.shape, 2)});
  return *reshaped(dense(planner, flipped(split)), shares.shape);
}

// Whether an image has so few pixels that setting up each plane would cost more than its sums.
bool has_tiny_planes(const Window& window, const Tensor& x, const Tensor& filters) {
  const int64_t pixels = element_count(x.shape, 2);
  return pixels <= (window.axes[2].stride > 1 ? filters.shape[1] : 1);
}

// The filters alone decide how they are packed, but the image may then rule planes out. Those of
// shares, with their padded copy, must be small or no larger than it.
Method method_for(const Instruction& instruction, const Window& window, const Tensor& x,
                  const Tensor& filters, const Tuning& tuning) {
  constexpr double kSmallElements = 1 << 20;
  // Along shorter lines, filters mostly slide over pads.
  constexpr int64_t kLeastLine = 16;
  if (x.count() == 0 || has_tiny_planes(window, x, filters)) return Method::SharesInPixels;
  const Method method = method_of(instruction, filters, tuning);
  if (method != Method::SharesInPlanes) return method;
  const double shares = 2.0 * instruction.integer("group") * element_count(filters.shape, 1);
  const int64_t pixels = x.count() / x.shape[1];
  if (shares * pixels <= std::max<double>(kSmallElements, x.count())) return method;
  return x.shape.back() >= kLeastLine ? Method::Filter : Method::SharesInPixels;
}

// Gives an image whose channels are [groups, outputs, taps], in the layout that the input has.
Tensor plan_share_planes(Planner& planner, const Instruction& instruction) {
  const Tensor &x = planner.input(instruction, 0), &filters = planner.input(instruction, 1);
  const int64_t images = x.shape[0], groups = instruction.integer("group");
  const int64_t inputs = x.shape[1] / groups, shares = element_count(filters.shape, 1);
  const Dims sides = part(x.shape, 2, x.rank()), shape = joined({images, groups * shares}, sides);
  const int64_t pixels = element_count(sides);
  if (x.strides[1] == 1 || pixels < planner.tuning().lanes || images * pixels < shares) {
    Tensor planes =
        plan_shares(planner, instruction, plain_view(instruction, filters, planner.tuning()));
    planes.shape = shape, planes.strides = dense_strides(shape, channels_last(x.rank()));
    return planes;
  }
  const Tensor planes = planner.allocate(DType::F32, shape, row_major(x.rank()));
  Epilogue store(planner, planes, {row_major(x.rank()), pixels});
  const Tensor matrices = *reshaped(dense(planner, filters), {groups, inputs, shares});
  multiply_planes(planner, instruction, flipped(matrices), x, store);
  return planes;
}

Banding adding_banding(const Window& window, int64_t images, const Tensor& shares) {
  Banding banding;
  banding.pixels = images * window.pixels();
  banding.image = shares.buffer, banding.image_pixels = shares.shape[0];
  band_by_slices(banding, window, [](const WindowAxis& axis, int64_t position) {
    const int64_t end = position + axis.pad_begin + 1;
    return Pixels{ceil_div(end - axis.extent(), axis.stride), ceil_div(end, axis.stride)};
  });
  const WindowAxis& outer = window.axes[3 - window.rank];
  banding.line *= std::min(outer.stride, outer.output);
  return banding;
}

void plan_in_pixels(Planner& planner, const Instruction& instruction, const Window& window,
                    Epilogue& epilogue) {
  const Tensor &x = planner.input(instruction, 0), &filters = planner.input(instruction, 1);
  const int64_t groups = instruction.integer("group"), channels = filters.shape[1] * groups;
  const int64_t width = window.axes[2].output,
                stretch = std::min(width, std::max<int64_t>(kTileElements / channels, 64));
  const Tensor shares = plan_pixel_shares(planner, instruction);
  Step step;
  const Ref from = planner.read(step, shares);
  const auto sink = std::make_shared<const TileSink>(epilogue.bind(step, stretch * channels));
  const auto add = [=](const Task& task, Pixels pixels) {
    for (int64_t first = pixels.first, count; first < pixels.end; first += count) {
      const int64_t row = first / width, left = first % width;
      count = std::min({stretch, width - left, pixels.end - first});
      sink->produce(task, {first, count, 0, channels}, [&](float* out, int64_t pitch) {
        add_shares(window, task.data<float>(from), groups, channels / groups, row, left, count, out,
                   pitch);
      });
    }
  };
  step.banding = adding_banding(window, x.shape[0], shares);
  step.banding->is_dense = epilogue.fills_buffer(), step.banding->body = add;
  const int64_t pixels = step.banding->pixels;
  planner.emit_ranges(std::move(step), ceil_div(pixels, stretch), 4.0 * stretch * channels,
                      [=](const Task& task, int64_t begin, int64_t end) {
                        add(task, {begin * stretch, std::min(pixels, end * stretch)});
                      });
}

void plan(Planner& planner, const Instruction& instruction) {
  const Tensor &x = planner.input(instruction, 0), &filters = planner.input(instruction, 1);
  const int64_t groups = instruction.integer("group");
  require(splits_into(filters, groups), "the weights do not split into ", groups, " groups");
  const Window window =
      transposed_window(instruction, x.shape, part(filters.shape, 2, filters.rank()));
  require(x.shape[1] == filters.shape[0], "the input has ", x.shape[1],
          " channels, but the weights take ", filters.shape[0]);
  const int64_t channels = checked_multiply(filters.shape[1], groups);
  const Dims shape = window.output_shape(x.shape[0], channels);
  const Method method = method_for(instruction, window, x, filters, planner.tuning());
  if (method == Method::SharesInPlanes) {
    const Tensor shares = plan_share_planes(planner, instruction);
    return plan_planar(planner, instruction, shape,
                       PlanarSource::of_transposed(planner, window, shares, true),
                       PlanarFilters::adding_shares(planner, channels));
  }
  if (method == Method::Filter) {
    const int64_t outputs = filters.shape[1], taps = window.taps();
    const PlanarFilters plain{dense(planner, filters), groups, outputs, filters.count() / groups,
                              outputs * taps,          taps,   1};
    return plan_planar(planner, instruction, shape, PlanarSource::of_transposed(planner, window, x),
                       plain);
  }
  Epilogue epilogue(planner, instruction, shape, {channels_last(x.rank()), channels});
  if (!epilogue.is_empty()) plan_in_pixels(planner, instruction, window, epilogue);
  epilogue.plan_rest();
}

const Kind kConvTranspose({.name = "conv_transpose",
                           .meaning = "As ONNX's ConvTranspose, without the bias.",
                           .inputs = {{"x", {DType::F32, DType::BF16}}, weight({"filters", kF32})},
                           .outputs = {{"y", kF32}},
                           .attributes = Window::attributes() +
                                         Attributes{list("output_padding"), list("output_shape"),
                                                    integer("group", 1), precision_attribute()},
                           .takes_epilogue = true},
                          plan, view_of);

}  // namespace
}  // namespace ep
