// Convolutions that leave a row-major image as it is.
#include "kernels/image/conv.h"
#include "kernels/image/planar.h"

namespace ep {
namespace {

// Whether a row-major image is quicker to filter as it is than to turn to channels-last.
bool has_few_filters(const Instruction& instruction, const Window& window, const Tensor& filters,
                     const Tuning& tuning) {
  constexpr int64_t kLargePlane = 1024, kLongLine = 32, kMostTaps = 27;
  const int64_t outputs = filters.shape[0] / instruction.integer("group");
  if (2 * outputs > tuning.lanes || window.pixels() < 4 * tuning.lanes) return false;
  const bool fills_vectors = 2 * filters.shape[0] > tuning.lanes;
  const bool is_large = window.pixels() >= kLargePlane && window.axes[2].output >= kLongLine;
  return !fills_vectors || (is_large && window.taps() <= kMostTaps);
}

bool has_later_use_for_channels_last(const Planner& planner) {
  return planner.leads_to({"conv", "conv_transpose", "pool", "resize", "transpose"});
}

// Whether a change of layout now, and one back at the end, would cost more than channels-last
// gains.
bool is_shallow_and_last(const Planner& planner, const Instruction& instruction,
                         const Window& window, const Tensor& filters) {
  constexpr int64_t kMostInputs = 15, kMostDepth = 9 * kMostInputs, kFewInputs = 3;
  // A product would gather those of a dilated window a few bytes at a time.
  const bool has_scattered_taps = window.axes[2].dilation > 1 && filters.shape[1] <= kFewInputs;
  return filters.shape[1] <= kMostInputs &&
         (element_count(filters.shape, 1) <= kMostDepth || has_scattered_taps) &&
         window.pixels() >= 4 * planner.tuning().lanes &&
         (window.is_pointwise() || !is_depthwise(instruction, filters)) &&
         !has_later_use_for_channels_last(planner);
}

bool suits_planar(const Planner& planner, const Instruction& instruction, const Window& window,
                  const Tensor& image, const Tensor& filters) {
  const Tuning& tuning = planner.tuning();
  const auto is_plain = [](const WindowAxis& axis) {
    return axis.stride == 1 && axis.pad_begin < axis.extent();
  };
  return image.type == DType::F32 && image.count() > 0 && image.strides.back() == 1 &&
         precision_of(instruction, tuning) == Precision::F32 && tuning.forced_kernel.empty() &&
         std::ranges::all_of(window.axes, is_plain) && has_planar_spread(instruction) &&
         (has_few_filters(instruction, window, filters, tuning) ||
          is_shallow_and_last(planner, instruction, window, filters));
}

PlanarFilters planar_filters(const Instruction& instruction, const Tensor& filters, int64_t taps) {
  const int64_t groups = instruction.integer("group");
  const int64_t outputs = filters.shape[0] / groups, inputs = filters.shape[1];
  if (!instruction.weight)
    return {groups, outputs, outputs * inputs * taps, taps, inputs * taps, 1};
  const WeightLayout& layout = instruction.weight->layout;
  const int64_t row = layout.index_of_row(1);
  if (!is_depthwise(instruction, filters)) {
    const int64_t matrix = layout.matrix_bytes() / size_of(layout.type);
    return {groups,
            outputs,
            matrix,
            row,
            layout.index_of_column(1),
            inputs * row,
            0,
            layout.block,
            layout.index_of_column(layout.block)};
  }
  if (narrow_group(instruction, filters)) return {groups, outputs, outputs, row, 1, inputs * row};
  return {groups, outputs, outputs, taps * row, 1, row};
}

// With a stride of 1, it is a transposed convolution whose taps are reversed.
void plan_as_planar(Planner& planner, const Instruction& instruction, Window window,
                    const Tensor& image) {
  for (WindowAxis& axis : window.axes) axis.pad_begin = axis.extent() - 1 - axis.pad_begin;
  PlanarFilters filters =
      planar_filters(instruction, planner.input(instruction, kRight), window.taps());
  filters.first = (window.taps() - 1) * filters.tap_step;
  filters.tap_step = -filters.tap_step;
  plan_planar(planner, instruction, window, image, filters);
}

// A pointwise window with more inputs is a product, if its filters are few enough to hold twice.
bool suits_planes(const Planner& planner, const Instruction& instruction, const Window& window,
                  const Tensor& image, const Tensor& filters) {
  constexpr int64_t kMostFilterElements = 16384;
  const Tuning& tuning = planner.tuning();
  return image.type == DType::F32 && precision_of(instruction, tuning) == Precision::F32 &&
         tuning.forced_kernel.empty() && window.is_pointwise() && image.count() > 0 &&
         window.pixels() >= 4 * tuning.lanes && is_dense(image, row_major(image.rank())) &&
         filters.count() <= kMostFilterElements && !is_depthwise(instruction, filters) &&
         !has_later_use_for_channels_last(planner);
}

void plan_as_planes(Planner& planner, const Instruction& instruction, const Tensor& image,
                    const Dims& shape) {
  const int64_t groups = instruction.integer("group");
  Tensor filters = planner.input(instruction, kRight);
  if (instruction.weight) {
    filters = unpacked(planner, *instruction.weight, filters.shape,
                       conv_view(instruction, filters, planner.tuning())->source);
  }
  Epilogue epilogue(planner, instruction, shape,
                    {row_major(image.rank()), element_count(shape, 2)});
  multiply_planes(planner, instruction,
                  *reshaped(dense(planner, filters), {groups, shape[1] / groups, filters.shape[1]}),
                  image, epilogue);
  epilogue.plan_rest();
}

}  // namespace

bool plan_row_major(Planner& planner, const Instruction& instruction, const Window& window,
                    const Tensor& image) {
  const Tensor& filters = planner.input(instruction, kRight);
  if (suits_planar(planner, instruction, window, image, filters)) {
    plan_as_planar(planner, instruction, window, image);
  } else if (suits_planes(planner, instruction, window, image, filters)) {
    plan_as_planes(planner, instruction, image,
                   window.output_shape(image.shape[0], filters.shape[0]));
  } else {
    return false;
  }
  return true;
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
  plan_gemm(planner, instruction, std::move(step), std::move(gemm), epilogue);
}

}  // namespace ep
