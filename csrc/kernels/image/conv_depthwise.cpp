// A depthwise convolution has no matrix product in it: each channel is a short sum of its own.
#include "kernels/image/conv.h"

namespace ep {
namespace {

constexpr int64_t kTileElements = 16384;

// Gives every filter a channel to itself. The several channels of a group become one more axis.
Tensor channel_for_each_filter(Planner& planner, const Tensor& image, const Dims& filters) {
  if (filters[0] == image.shape[1] && filters[1] == 1) return image;
  const int64_t batch = image.shape[0], groups = image.shape[1] / filters[1];
  const Dims sides = part(image.shape, 2, image.rank());
  const Tensor spread = planner.allocate(image.type, joined({batch, filters[0], filters[1]}, sides),
                                         channels_last(image.rank() + 1));
  const Tensor from = *reshaped(image, joined({batch, groups, filters[1]}, sides));
  const Tensor to =
      *reshaped(spread, joined({batch, groups, filters[0] / groups, filters[1]}, sides));
  plan_copy(planner, with_axis(from, 2), to);
  return filters[1] == 1 ? without_axis(spread, 2) : spread;
}

// [taps, channels]: a packed constant, or else the result of a step that packs them.
class Filters {
 public:
  Filters(Planner& planner, Step& step, const Instruction& instruction) {
    const Tensor& filters = planner.input(instruction, kRight);
    if (instruction.weight) constant_ = instruction.weight->data;
    if (!instruction.weight)
      computed_ = planner.read(step, plan_packing(planner, filters, depthwise_view(filters)));
  }

  template <class T>
  const T* data(const Task& task) const {
    return constant_ ? reinterpret_cast<const T*>(constant_) : task.data<T>(computed_);
  }

 private:
  const std::byte* constant_ = nullptr;
  Ref computed_;
};

class Depthwise {
 public:
  Depthwise(Planner& planner, Step& step, const Instruction& instruction, const Window& window,
            const Tensor& image, Epilogue& epilogue)
      : channels_(image.shape[1]),
        tile_pixels_(std::min(image.shape[0] * window.pixels(),
                              std::max<int64_t>(kTileElements / channels_, 16))),
        type_(image.type),
        filters_(planner, step, instruction),
        windows_(planner, step, window, image),
        integers_(integer_operands(planner, step, instruction, 1)),
        finishing_(epilogue.take_finishing(step, integers_ ? Fuses::Quantize : Fuses::BiasClip)),
        sink_(epilogue.bind(step, tile_pixels_ * channels_)) {
    if (!integers_) return;
    sums_ = step.reserve(tile_pixels_ * channels_ * sizeof(int32_t));
    weight_zeros_ = step.reserve(channels_ * sizeof(int32_t));
  }

  void operator()(const Task& task, int64_t begin, int64_t end) const {
    if (integers_)
      integers_->widen_right_zeros(task, 0, 0, channels_, task.scratch<int32_t>(weight_zeros_));
    for (int64_t first = begin; first < end; first += tile_pixels_) {
      const Region region{first, std::min(tile_pixels_, end - first), 0, channels_};
      sink_.produce<std::byte>(task, region, [&](std::byte* out, int64_t pitch) {
        integers_ ? sum_bytes(task, region, out, pitch) : sum_floats(task, region, out, pitch);
      });
    }
  }

 private:
  // Calls sum(run) for the region's pixels, whose results of four bytes go to `out`.
  template <class Sum>
  void for_runs(const Task& task, const Region& region, std::byte* out, int64_t pitch,
                Sum sum) const {
    windows_.walk(task, region.row, region.rows, [&](int64_t pixel, simd::PixelRun& run) {
      run.out = out + (pixel - region.row) * pitch * 4;
      run.out_step = pitch;
      sum(run);
    });
  }

  void sum_floats(const Task& task, const Region& region, std::byte* out, int64_t pitch) const {
    const simd::BiasClip finish = finishing_.at(task, region).finish;
    for_runs(task, region, out, pitch, [&](const simd::PixelRun& run) {
      simd::depthwise(run, filters_.data<float>(task), channels_, finish);
    });
  }

  void sum_bytes(const Task& task, const Region& region, std::byte* out, int64_t pitch) const {
    const simd::DepthwiseBytes bytes{type_, integers_->left_zero(task), filters_.data<int8_t>(task),
                                     task.scratch<int32_t>(weight_zeros_)};
    for_runs(task, region, task.scratch(sums_), channels_,
             [&](const simd::PixelRun& run) { simd::depthwise(run, bytes); });
    simd::Rescale rescale = finishing_.at(task, region);
    integers_->set_scales(task, 0, 0, rescale);
    simd::rescale_sums(task.scratch<int32_t>(sums_), channels_, region.rows, channels_, rescale,
                       out, pitch * size_of(rescale.type));
  }

  int64_t channels_, tile_pixels_;
  DType type_;
  Filters filters_;
  WindowWalk windows_;
  std::optional<IntegerOperands> integers_;
  Finishing finishing_;
  TileSink sink_;
  int64_t sums_ = 0, weight_zeros_ = 0;
};

}  // namespace

bool is_depthwise(const Instruction& instruction, const Tensor& filters) {
  constexpr int64_t kMostChannels = 4;
  const int64_t groups = instruction.integer("group"), inputs = filters.shape[1];
  return groups > 1 &&
         (inputs == 1 || (inputs > 1 && filters.rank() < 5 &&
                          std::max(inputs, filters.shape[0] / groups) <= kMostChannels));
}

WeightView depthwise_view(const Tensor& filters) {
  const Matrices source{filters.type, Axes::of(filters, 0, 0), Axes::of(filters, 1, filters.rank()),
                        Axes::of(filters, 0, 1)};
  const int64_t channels = filters.shape[0];
  return {source,
          {filters.type == DType::F32 ? DType::F32 : DType::I8, 1, source.depth.size(), channels,
           std::max<int64_t>(channels, 1)}};
}

void plan_depthwise(Planner& planner, const Instruction& instruction, Window window,
                    const Tensor& image, Epilogue& epilogue) {
  const Dims& filters = planner.input(instruction, kRight).shape;
  const int64_t pixels = image.shape[0] * window.pixels();
  if (const int64_t inputs = filters[1]; inputs > 1) {
    ++window.rank;
    window.used().front() = {.input = inputs, .kernel = inputs};
  }
  Step step;
  Depthwise depthwise(planner, step, instruction, window,
                      channel_for_each_filter(planner, image, filters), epilogue);
  step.kernel = "depthwise";
  step.flops = 2.0 * pixels * filters[0] * window.taps();
  planner.emit_ranges(std::move(step), pixels, 0.5 * filters[0] * window.taps(),
                      std::move(depthwise));
}

}  // namespace ep
