// Convolutions that leave a row-major image as it is.
#include "kernels/image/channel_blocks.h"
#include "kernels/image/conv.h"
#include "kernels/image/masked.h"

namespace ep {
namespace {

// With more, a pixel fills a vector.
constexpr int64_t kMostInputs = 15;

// Whether a row-major image is quicker to filter as it is than to turn to channels-last.
bool has_few_filters(const Instruction& instruction, const Window& window, const Tensor& filters,
                     const Tuning& tuning) {
  constexpr int64_t kLargePlane = 1024, kLongLine = 32, kMostTaps = 27, kMostUnsharedTaps = 18;
  const auto& [depth, height, width] = window.axes;
  const int64_t outputs = filters.shape[0] / instruction.integer("group");
  if (2 * outputs > tuning.lanes || window.pixels() < 4 * tuning.lanes) return false;
  const bool fills_vectors = 2 * filters.shape[0] > tuning.lanes;
  const bool is_large = window.pixels() >= kLargePlane && width.output >= kLongLine;
  // A lone filter makes one product of each vector that it loads.
  const bool has_few_taps = window.taps() <= kMostTaps &&
                            (outputs > 1 || height.kernel * width.kernel <= kMostUnsharedTaps);
  return !fills_vectors || (is_large && has_few_taps);
}

// Each plane has its set-up, while a product is the quicker the more filters share its rows.
bool repays_planes(const Instruction& instruction, const Window& window, const Tensor& filters,
                   const Tuning& tuning) {
  const int64_t vectors = window.pixels() / tuning.lanes;
  const bool gathers_groups =
      instruction.integer("group") > 1 && !is_depthwise(instruction, filters);
  if (window.rank == 1 || gathers_groups) return vectors >= 2;
  if (window.is_pointwise() && spreads_channels(instruction, filters)) return vectors >= 4;
  return vectors >= (filters.shape[0] < tuning.lanes ? 4 : 16);
}

// Whether the depthwise kernel makes up for the changes of layout. Along one line it has too few
// taps to repay a copy of the image for each filter.
bool repays_depthwise(const Instruction& instruction, const Window& window, const Tensor& filters) {
  const bool copies = filters.shape[1] > 1 && spreads_channels(instruction, filters);
  return is_depthwise(instruction, filters) && !window.is_pointwise() &&
         !(copies && window.rank == 1);
}

// Whether a change of layout now, and one back at the end, would cost more than channels-last
// gains.
bool is_shallow_and_last(const Planner& planner, const Instruction& instruction,
                         const Window& window, const Tensor& filters) {
  constexpr int64_t kMostDepth = 9 * kMostInputs, kFewInputs = 3, kMostIdleProducts = 16;
  const WindowAxis& width = window.axes[2];
  const int64_t inputs = filters.shape[1], depth = element_count(filters.shape, 1);
  // Strides leave less of a result to turn, and more of an image to split.
  const bool has_few_inputs = inputs <= (width.stride > 1 ? kFewInputs + 1 : kMostInputs);
  // The filters also slide over the pads between the lines.
  const bool is_shallow =
      depth <= kMostDepth &&
      (window.rank == 1 || depth * Steps(width).reach <= kMostIdleProducts * width.output);
  // A product would gather those of a dilated window a few bytes at a time.
  const bool has_scattered_taps =
      width.dilation > 1 && (inputs <= kFewInputs || filters.shape[0] < 2 * planner.tuning().lanes);
  return has_few_inputs && (is_shallow || has_scattered_taps) &&
         repays_planes(instruction, window, filters, planner.tuning()) &&
         !repays_depthwise(instruction, window, filters) &&
         !has_later_use_for_channels_last(planner);
}

bool are_summed_as_floats(Planner& planner, const Instruction& instruction, const Tensor& filters) {
  constexpr int64_t kFew = 16;
  const int64_t depth = element_count(filters.shape, 1);
  // Past these, the product's four bytes at a time make up for two changes of layout.
  const bool is_light = std::min(depth, filters.shape[0] / instruction.integer("group")) <= kFew;
  return has_plain_sums(planner, instruction) && can_copy(filters) && is_light &&
         depth <= kMostExactProducts;
}

// Whether a channels-last image is better turned now: its result would have to be, or its pixels
// are too narrow for a product and each is read several times.
bool turns_sooner(const Planner& planner, const Window& window, const Tensor& image,
                  const Tensor& filters) {
  const bool suits_depthwise = filters.shape[1] == 1 && image.shape[1] >= planner.tuning().lanes;
  const bool grows = element_count(image.shape, 1) <= filters.shape[0] * window.pixels();
  const bool rereads_narrow_pixels =
      image.shape[1] <= kMostInputs &&
      window.pixels() * window.taps() >= 2 * element_count(image.shape, 2);
  return !suits_depthwise && (grows || rereads_narrow_pixels) &&
         !has_later_use_for_channels_last(planner);
}

// Strides split the image into phases, which for more than two goes one element at a time. Many
// channels are quicker to turn, unless each phase has several taps.
bool repays_splitting(const Window& window, const Tensor& filters) {
  const auto& [depth, height, width] = window.axes;
  const int64_t phases = depth.stride * height.stride * width.stride;
  return width.stride <= (window.rank == 1 ? 8 : 2) &&
         (phases == 1 || filters.shape[1] <= kMostInputs || window.taps() >= 2 * phases);
}

bool suits_planar(Planner& planner, const Instruction& instruction, const Window& window,
                  const Tensor& image, const Tensor& filters) {
  const Tuning& tuning = planner.tuning();
  const bool suits_type = image.type == DType::F32
                              ? precision_of(instruction, tuning) == Precision::F32
                              : are_summed_as_floats(planner, instruction, filters);
  return suits_type && can_pad_planes(planner, instruction, window, image) &&
         repays_splitting(window, filters) &&
         (image.strides.back() == 1 || turns_sooner(planner, window, image, filters)) &&
         (has_few_filters(instruction, window, filters, tuning) ||
          is_shallow_and_last(planner, instruction, window, filters));
}

// Filters of bytes as floats, less their zero points.
Tensor plan_centring(Planner& planner, const Instruction& instruction, const Tensor& bytes) {
  const Tensor floats = planner.allocate(DType::F32, bytes.shape, row_major(bytes.rank()));
  const int64_t depth = element_count(bytes.shape, 1);
  Step step;
  const Ref from = planner.read(step, bytes), to = planner.write(step, floats);
  const IntegerOperands integers = *integer_operands(planner, step, instruction, 1);
  const simd::TileOp widen = simd::find_op("cast", bytes.type, DType::F32);
  planner.emit_ranges(std::move(step), bytes.shape[0], static_cast<double>(depth),
                      [=](const Task& task, int64_t begin, int64_t end) {
                        widen({1,
                               (end - begin) * depth,
                               task.data(to) + begin * depth * sizeof(float),
                               0,
                               {task.data(from) + begin * depth}});
                        for (int64_t filter = begin; filter < end; ++filter) {
                          const auto zero = static_cast<float>(integers.right_zero(task, filter));
                          float* row = task.data<float>(to) + filter * depth;
                          simd::normalise_row(row, row, depth, {zero, 1});
                        }
                      });
  return floats;
}

PlanarFilters planar_filters(Planner& planner, const Instruction& instruction, int64_t taps) {
  const Tensor& filters = planner.input(instruction, kRight);
  const int64_t groups = instruction.integer("group");
  const int64_t outputs = filters.shape[0] / groups, inputs = filters.shape[1];
  if (!instruction.weight || filters.type != DType::F32) {
    Tensor values = plain_filters(planner, instruction);
    if (values.type != DType::F32) values = plan_centring(planner, instruction, values);
    return {values, groups, outputs, outputs * inputs * taps, taps, inputs * taps, 1};
  }
  const Tensor packed = planner.bytes_of(*instruction.weight);
  const WeightLayout& layout = instruction.weight->layout;
  const int64_t row = layout.index_of_row(1);
  if (!is_depthwise(instruction, filters)) {
    const int64_t matrix = layout.matrix_bytes() / size_of(layout.type);
    return {packed,       groups,       outputs,
            matrix,       row,          layout.index_of_column(1),
            inputs * row, layout.block, layout.index_of_column(layout.block)};
  }
  if (narrow_group(instruction, filters))
    return {packed, groups, outputs, outputs, row, 1, inputs * row};
  return {packed, groups, outputs, outputs, taps * row, 1, row};
}

std::optional<MaskTable> mask_table(Planner& planner, const Instruction& instruction,
                                    const Window& window, const Tensor& image,
                                    bool rival_is_planar) {
  if (precision_of(instruction, planner.tuning()) != Precision::F32) return std::nullopt;
  return table_if_quicker(
      planner, window, image,
      {instruction.integer("group"), planner.input(instruction, kRight).shape[0],
       MaskedLayer::Filter, rival_is_planar, [&] { return skips_padding(instruction, window); }});
}

// Whether filters are quicker to turn on each run than the image is, and so few that it matters.
bool repays_unpacking(const Instruction& instruction, const Tensor& image, const Tensor& filters) {
  constexpr int64_t kMostFilters = 64;
  const int64_t outputs = filters.shape[0] / instruction.integer("group");
  return outputs <= kMostFilters && 3 * outputs <= 2 * image.count() / image.shape[1];
}

// A pointwise window with more inputs is a product.
bool suits_planes(const Planner& planner, const Instruction& instruction, const Window& window,
                  const Tensor& image, const Tensor& filters) {
  const Tuning& tuning = planner.tuning();
  // The pixels fill them about as well as the filters would.
  const bool fills_vectors =
      window.pixels() > 2 &&
      2 * window.pixels() >= std::min(filters.shape[0], 3 * tuning.lanes / 2);
  return image.type == DType::F32 && precision_of(instruction, tuning) == Precision::F32 &&
         tuning.forced_kernel.empty() && window.is_pointwise() && image.count() > 0 &&
         fills_vectors && is_dense(image, row_major(image.rank())) &&
         (!instruction.weight || can_copy(filters) ||
          repays_unpacking(instruction, image, filters)) &&
         !is_depthwise(instruction, filters) && !has_later_use_for_channels_last(planner);
}

// Pointwise filters of floats as [groups, outputs, inputs]. Many are read from their panels.
Tensor filter_matrices(Planner& planner, const Instruction& instruction) {
  const Tensor& filters = planner.input(instruction, kRight);
  const int64_t groups = instruction.integer("group");
  const int64_t outputs = filters.shape[0] / groups, inputs = filters.shape[1];
  if (!instruction.weight || can_copy(filters))
    return *reshaped(plain_filters(planner, instruction), {groups, outputs, inputs});
  const WeightLayout& layout = instruction.weight->layout;
  const int64_t panel = layout.index_of_column(layout.block),
                width = std::min(layout.block, outputs);
  Tensor panels = planner.bytes_of(*instruction.weight);
  panels.type = DType::F32;
  panels.shape = {groups, layout.panels(), width, inputs};
  panels.strides = {layout.panels() * panel, panel, 1, layout.block};
  const Tensor rows = layout.block == 1 ? panels : dense(planner, panels);
  return sliced(*reshaped(rows, {groups, layout.panels() * width, inputs}), 1, 0, outputs);
}

void plan_as_planes(Planner& planner, const Instruction& instruction, const Tensor& image,
                    const Dims& shape) {
  const Tensor matrices = filter_matrices(planner, instruction);
  Epilogue epilogue(planner, instruction, shape,
                    {row_major(image.rank()), element_count(shape, 2)});
  multiply_planes(planner, instruction, matrices, image, epilogue);
  epilogue.plan_rest();
}

enum class Way { Planar, Product, ChannelBlocks, ChannelsLast };

// The best one without a table of masks.
Way way_for(Planner& planner, const Instruction& instruction, const Window& window,
            const Tensor& image, const Tensor& filters) {
  const bool keeps_channels_apart = filters.shape[1] == 1 && filters.shape[0] == image.shape[1];
  if (keeps_channels_apart && !window.is_pointwise() && suits_channel_blocks(planner, image))
    return Way::ChannelBlocks;
  if (suits_planar(planner, instruction, window, image, filters)) return Way::Planar;
  if (suits_planes(planner, instruction, window, image, filters)) return Way::Product;
  return Way::ChannelsLast;
}

}  // namespace

Tensor plain_filters(Planner& planner, const Instruction& instruction) {
  const Tensor& filters = planner.input(instruction, kRight);
  if (!instruction.weight) return dense(planner, filters);
  return unpacked(planner, *instruction.weight, filters.shape,
                  conv_view(instruction, filters, planner.tuning())->source);
}

bool has_plain_sums(Planner& planner, const Instruction& instruction) {
  return planner.type_of(instruction.outputs[0]) == DType::I32 && instruction.integer("exact");
}

bool can_copy(const Tensor& filters) {
  constexpr int64_t kMostWeights = 16384;
  return filters.count() <= kMostWeights;
}

bool can_pad_planes(const Planner& planner, const Instruction& instruction, const Window& window,
                    const Tensor& image) {
  const auto meets_image = [](const WindowAxis& axis) { return axis.pad_begin < axis.extent(); };
  return image.count() > 0 && planner.tuning().forced_kernel.empty() &&
         std::ranges::all_of(window.axes, meets_image) && has_planar_spread(instruction);
}

bool plan_row_major(Planner& planner, const Instruction& instruction, const Window& window,
                    const Tensor& image) {
  if (plan_unfolded(planner, instruction, window, image)) return true;
  const Tensor& filters = planner.input(instruction, kRight);
  const Dims shape = window.output_shape(image.shape[0], filters.shape[0]);
  const auto take_masks = [&](bool rival_is_planar) {
    auto table = mask_table(planner, instruction, window, image, rival_is_planar);
    if (!table) return false;
    plan_masked_conv(planner, instruction, window, image, std::move(*table),
                     planar_filters(planner, instruction, window.taps()));
    return true;
  };
  switch (way_for(planner, instruction, window, image, filters)) {
    case Way::Planar:
      if (window.is_pointwise() || !take_masks(true)) {
        const PlanarSource source =
            PlanarSource::of_convolution(planner, window, image, pad_of(planner, instruction));
        plan_planar(planner, instruction, shape, source,
                    planar_filters(planner, instruction, window.taps()));
      }
      return true;
    case Way::Product:
      plan_as_planes(planner, instruction, image, shape);
      return true;
    case Way::ChannelBlocks:
      if (!take_masks(false)) plan_depthwise_in_blocks(planner, instruction, window, image);
      return true;
    case Way::ChannelsLast:
      break;
  }
  return take_masks(false);
}

void multiply_planes(Planner& planner, const Instruction& instruction, const Tensor& matrices,
                     const Tensor& image, Epilogue& epilogue) {
  const Dims batch{image.shape[0], matrices.shape[0]};
  const int64_t count = element_count(batch);
  const Tensor planes = *reshaped(
      dense(planner, image), joined(batch, {matrices.shape[2], element_count(image.shape, 2)}));
  const WeightView view =
      product_view(Matrices::of(planes, 1, 1), Precision::F32, planner.tuning());
  Step step;
  Gemm gemm{rows_of(planner, step, matrices, 1, batch),
            {planner, nullptr, planes, view, count, matrices.shape[1]},
            {{count}, {1}}};
  gemm.gives_planes = true;
  plan_gemm(planner, instruction, std::move(step), std::move(gemm), epilogue);
}

}  // namespace ep
