// Convolutions as a product of the filters by the windows, whose result is row-major. That spares
// sums of bytes a change of layout at four bytes for each number, and fed filters their packing.
#include "kernels/image/conv.h"
#include "kernels/image/planar_source.h"

namespace ep {
namespace {

// The planar kernel is quicker for fewer, where it takes them.
constexpr int64_t kFewFilters = 16, kFewInputs = 15;

// The windows can be columns only if no filter has a number of its own.
bool can_unfold_bytes(Planner& planner, const Instruction& instruction) {
  const bool has_one_zero =
      !instruction.has_input(kRightZero) || planner.input(instruction, kRightZero).count() == 1;
  return has_plain_sums(planner, instruction) && has_one_zero && instruction.integer("group") == 1;
}

// The windows should take no more room than the turned image and the turned result would.
bool spares_changes_of_layout(Planner& planner, const Instruction& instruction,
                              const Window& window, const Tensor& image) {
  const Tensor& filters = planner.input(instruction, kRight);
  if (!can_copy(filters) || image.strides.back() != 1 ||
      window.pixels() < 4 * planner.tuning().lanes)
    return false;
  const int64_t outputs = filters.shape[0], depth = element_count(filters.shape, 1);
  const int64_t inputs = filters.shape[1];
  const bool suits_planar =
      inputs <= kFewInputs && outputs <= (depth > kFewInputs ? kFewFilters / 2 : kFewFilters);
  return !suits_planar && depth <= inputs + size_of(DType::I32) * outputs;
}

// Whether the windows are quicker to copy than fed filters are to pack, and take no more room.
bool spares_packing(Planner& planner, const Instruction& instruction, const Window& window,
                    const Tensor& image) {
  const Tensor& filters = planner.input(instruction, kRight);
  return !instruction.weight && window.taps() > 1 && !is_depthwise(instruction, filters) &&
         image.shape[0] * window.pixels() <= filters.shape[0] / instruction.integer("group");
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

// A copy of [images, channels, taps..., pixels...], whose depth is in the order of plain filters.
Tensor copy_windows(Planner& planner, const Instruction& instruction, const Window& window,
                    const Tensor& image) {
  Order order = row_major(2 * window.rank + 2);
  std::rotate(&order[1], &order[window.rank + 1], &order[window.rank + 2]);
  return dense(planner, transposed(plan_windows(planner, instruction, window, image), order));
}

void plan_floats(Planner& planner, const Instruction& instruction, const Window& window,
                 const Tensor& windows, const Tensor& filters) {
  const int64_t images = windows.shape[0], groups = instruction.integer("group");
  const int64_t outputs = filters.shape[0], depth = element_count(filters.shape, 1);
  Epilogue epilogue(planner, instruction, window.output_shape(images, outputs),
                    {row_major(filters.rank()), window.pixels()});
  multiply_planes(planner, instruction, *reshaped(filters, {groups, outputs / groups, depth}),
                  *reshaped(windows, {images, groups * depth, window.pixels()}), epilogue);
  epilogue.plan_rest();
}

void plan_bytes(Planner& planner, const Instruction& instruction, const Window& window,
                const Tensor& windows, const Tensor& filters) {
  const int64_t images = windows.shape[0], outputs = filters.shape[0];
  const WeightView view = product_view(Matrices::of(windows, window.rank + 1, window.rank),
                                       Precision::F32, planner.tuning());
  Epilogue epilogue(planner, instruction, window.output_shape(images, outputs),
                    {row_major(filters.rank()), window.pixels()});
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
}

}  // namespace

bool plan_unfolded(Planner& planner, const Instruction& instruction, const Window& window,
                   const Tensor& image) {
  const bool is_float = image.type == DType::F32;
  const bool suits_type = is_float ? precision_of(instruction, planner.tuning()) == Precision::F32
                                   : can_unfold_bytes(planner, instruction);
  if (!suits_type || !can_pad_planes(planner, instruction, window, image)) return false;
  if (spares_packing(planner, instruction, window, image)) {
    const Tensor windows = copy_windows(planner, instruction, window, image);
    (is_float ? plan_floats : plan_bytes)(planner, instruction, window, windows,
                                          plain_filters(planner, instruction));
    return true;
  }
  if (is_float || !spares_changes_of_layout(planner, instruction, window, image)) return false;
  const Tensor windows = plan_windows(planner, instruction, window, image);
  const Tensor filters =
      transposed(plain_filters(planner, instruction), channels_last(image.rank()));
  plan_bytes(planner, instruction, window, windows, dense(planner, filters));
  return true;
}

}  // namespace ep
