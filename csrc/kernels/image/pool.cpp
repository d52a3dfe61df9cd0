// pool: the maximum or the average of each window.
#include "kernels/image/pool.h"

#include "kernels/image/channel_blocks.h"
#include "kernels/image/masked.h"
#include "program/verify.h"

namespace ep {

int64_t Pooling::divisor(const Window& window, int64_t pixel) const {
  int64_t count = 1;
  for (auto axis = window.axes.rbegin(); axis != window.axes.rend(); pixel /= axis++->output) {
    count = checked_multiply(count, divisor(*axis, pixel % axis->output));
  }
  return count;
}

void Pooling::pool(const simd::PixelRun& run, DType type, const Window& window, int64_t pixel,
                   float* weights) const {
  if (!averages) return simd::max_pool(run, type);
  const int64_t count = counts_all || counts_pads ? divisor(window, pixel) : run.taps;
  std::fill_n(weights, run.taps, 1.0f / static_cast<float>(count));
  simd::weigh_taps(run, weights);
}

Tensor averaging_factors(Planner& planner, const Window& window, Pooling pooling) {
  std::vector<float> factors(window.pixels() + planner.tuning().lanes);
  for (int64_t pixel = 0; pixel < window.pixels(); ++pixel)
    factors[pixel] = 1.0f / static_cast<float>(pooling.divisor(window, pixel));
  return planner.known(DType::F32, {std::ssize(factors)}, factors.data());
}

bool may_have_empty_windows(const Window& window) {
  return std::ranges::any_of(window.axes, [](const WindowAxis& axis) {
    const auto is_empty = [&](int64_t position) {
      return axis.taps(position).first == axis.taps(position).second;
    };
    return axis.dilation > axis.input || is_empty(0) || is_empty(axis.output - 1);
  });
}

namespace {

// Pooling each axis in turn is quicker on long lines, or if the window is large.
bool repays_blocks(const Planner& planner, const Tensor& x, const Window& window) {
  constexpr int64_t kSmallPlane = 512, kFewTaps = 49;
  const bool is_small = element_count(x.shape, 2) <= kSmallPlane && window.taps() <= kFewTaps;
  return window.pixels() > 0 && (is_small || !suits_separable_pool(x, window)) &&
         suits_channel_blocks(planner, x);
}

void plan(Planner& planner, const Instruction& instruction) {
  const Tensor& x = planner.input(instruction, 0);
  const Window window = Window::pooling(instruction, x.shape);
  require(x.count() > 0 || x.shape[0] == 0, "only the batch may be empty");
  const Pooling pooling{instruction.word("op") == "average",
                        instruction.integer("count_include_pad") != 0,
                        instruction.integer("whole_window") != 0};
  const int result = instruction.outputs[0];
  const bool in_blocks = repays_blocks(planner, x, window);
  const bool is_separable = !in_blocks && suits_separable_pool(x, window);
  if (!may_have_empty_windows(window)) {
    const MaskedLayer layer{x.shape[1], x.shape[1],
                            pooling.averages ? MaskedLayer::Average : MaskedLayer::Maximum,
                            is_separable, [] { return true; }};
    if (const auto table = table_if_quicker(planner, window, x, layer))
      return plan_masked_pool(planner, result, window, x, *table, pooling);
    if (in_blocks) return plan_pool_in_blocks(planner, x, result, window, pooling);
  }
  if (is_separable) return plan_separable_pool(planner, x, result, window, pooling);
  const Tensor& y = planner.allocate_result(result, window.output_shape(x.shape[0], x.shape[1]),
                                            channels_last(x.rank()));
  if (y.count() == 0) return;
  // Pixels must be evenly spaced, which a place in a concat along another axis may not give.
  const Axes pixels = Axes::of(transposed(y, channels_last(y.rank())), 0, y.rank() - 1);
  const bool in_place = pixels.shape.size() == 1 && (y.shape[1] == 1 || y.strides[1] == 1);
  const Tensor out = in_place ? y : planner.allocate(y.type, y.shape, channels_last(y.rank()));
  const int64_t pitch = in_place ? pixels.strides[0] : y.shape[1];

  Step step;
  const WindowWalk windows(planner, step, window, with_contiguous_channels(planner, x));
  const Ref to = planner.write(step, out);
  const int64_t most_taps = std::min(window.taps(), element_count(x.shape, 2));
  const int64_t weights = step.reserve(pooling.averages ? most_taps * sizeof(float) : 0);
  planner.emit_ranges(std::move(step), pixels.size(), 0.5 * y.shape[1] * most_taps,
                      [=, type = x.type](const Task& task, int64_t begin, int64_t end) {
                        windows.walk(task, begin, end - begin,
                                     [&](int64_t pixel, int64_t apart, simd::PixelRun& run) {
                                       run.out = task.data(to) + pixel * pitch * size_of(type);
                                       run.out_step = apart * pitch;
                                       pooling.pool(run, type, windows.window(), pixel,
                                                    task.scratch<float>(weights));
                                     });
                      });
  if (!in_place) plan_copy(planner, out, y);
}

void check(const Program& program, const Instruction& instruction) {
  expect(instruction.word("op") == "max" || program.types[instruction.inputs[0]] == DType::F32,
         "it can average only f32");
}

const Kind kPool({.name = "pool",
                  .meaning = "As ONNX's MaxPool or AveragePool. With `whole_window`, an average "
                             "also counts what hangs over the pads.",
                  .inputs = {{"x", kF32 | kBytes}},
                  .outputs = {{"y", kLikeFirst}},
                  .attributes = Window::attributes() +
                                Attributes{word("op", {"max", "average"}), flag("ceil_mode"),
                                           flag("count_include_pad"), flag("whole_window")},
                  .check = check},
                 plan);

}  // namespace
}  // namespace ep
