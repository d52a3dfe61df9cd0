// Sums of bytes over a row-major image, as a product of the filters by the windows. Its result is
// row-major too, which matters since that is four bytes for each number.
#include "kernels/image/conv.h"
#include "kernels/image/planar_source.h"

namespace ep {
namespace {

// The planar kernel is quicker for fewer, where it takes them.
constexpr int64_t kFewFilters = 16, kFewInputs = 15;

// The windows can be columns only if no filter has a number of its own. They should take less room
// than half of the result, or no more than the image.
bool suits_unfolding(Planner& planner, const Instruction& instruction, const Window& window,
                     const Tensor& image) {
  const Tensor& filters = planner.input(instruction, kRight);
  const bool has_one_zero =
      !instruction.has_input(kRightZero) || planner.input(instruction, kRightZero).count() == 1;
  if (!has_plain_sums(planner, instruction) || !has_one_zero || instruction.integer("group") > 1 ||
      !can_pad_planes(planner, instruction, window, image) || image.strides.back() != 1 ||
      window.pixels() < 4 * planner.tuning().lanes)
    return false;
  const int64_t outputs = filters.shape[0], depth = element_count(filters.shape, 1);
  if (window.is_pointwise()) return outputs > kFewFilters || depth > kFewInputs;
  return outputs > kFewFilters && depth <= 2 * outputs;
}

// A view of [images, taps..., channels, pixels...].
Tensor plan_windows(Planner& planner, const Instruction& instruction, Window window,
                    const Tensor& image) {
  Window every_place = window;
  Dims sides;
  for (WindowAxis& axis : every_place.used()) {
    axis.output = (axis.output - 1) * axis.stride + 1, axis.stride = 1;
    sides.push_back(axis.output + axis.extent() - 1);
  }
  Tensor view =
      PlanarSource::of_convolution(planner, every_place, image, pad_of(planner, instruction)).image;
  const Dims pitches = dense_strides(sides, row_major(window.rank));
  Axes taps{{view.shape[0]}, {view.strides[0]}}, pixels{{view.shape[1]}, {view.strides[1]}};
  for (int64_t i = 0; const WindowAxis& axis : window.used()) {
    taps.shape.push_back(axis.kernel), taps.strides.push_back(axis.dilation * pitches[i]);
    pixels.shape.push_back(axis.output), pixels.strides.push_back(axis.stride * pitches[i++]);
  }
  view.shape = joined(taps.shape, pixels.shape);
  view.strides = joined(taps.strides, pixels.strides);
  return view;
}

Instruction with_sides_changed(Instruction product) {
  product.weight = nullptr;
  product.inputs.resize(kRightZero + 1, kAbsent);
  std::swap(product.inputs[kLeft], product.inputs[kRight]);
  std::swap(product.inputs[kLeftZero], product.inputs[kRightZero]);
  return product;
}

}  // namespace

bool plan_unfolded(Planner& planner, const Instruction& instruction, const Window& window,
                   const Tensor& image) {
  if (!suits_unfolding(planner, instruction, window, image)) return false;
  const Tensor windows = plan_windows(planner, instruction, window, image);
  const Tensor filters =
      dense(planner, transposed(plain_filters(planner, instruction), channels_last(image.rank())));
  const int64_t images = image.shape[0], outputs = filters.shape[0];
  const WeightView view = product_view(Matrices::of(windows, window.rank + 1, window.rank),
                                       Precision::F32, planner.tuning());
  Epilogue epilogue(planner, instruction, window.output_shape(images, outputs),
                    {row_major(image.rank()), window.pixels()});
  Step step;
  const Tensor rows = *reshaped(filters, {outputs, filters.count() / outputs});
  Gemm gemm{rows_of(planner, step, rows, 1, {images}),
            {planner, nullptr, windows, view, images, outputs},
            {{images}, {1}}};
  const Instruction product = with_sides_changed(instruction);
  gemm.integers.emplace(planner, step, product, [&](const Tensor& zero) {
    return expanded(*reshaped(zero, {}), {images, window.pixels()});
  });
  plan_gemm(planner, product, std::move(step), std::move(gemm), epilogue);
  epilogue.plan_rest();
  return true;
}

}  // namespace ep
