// A depthwise convolution has no matrix product in it: each channel is a short sum of its own.
#include "kernels/image/channel_blocks.h"
#include "kernels/image/conv.h"
#include "kernels/image/strips.h"

namespace ep {
namespace {

// A tile of results stays in the first-level cache for its epilogue, beside the lines that it
// reads.
constexpr int64_t kTileElements = 4096;
constexpr int64_t kTileMultiple = 2 * simd::kStripBlock;  // of pixels
constexpr int64_t kMostInputs = 4, kMostOutputs = 8;      // of a group whose channels are spread

// [taps, channels]: a packed constant, or else the result of a step that packs them.
Tensor depthwise_filters(Planner& planner, const Instruction& instruction) {
  if (instruction.weight) return planner.bytes_of(*instruction.weight);
  const Tensor& filters = planner.input(instruction, kRight);
  return plan_packing(planner, filters, depthwise_view(instruction, filters));
}

// Gives every filter its channels to itself: those of the result are [input of a group, filter].
Tensor channels_for_each_filter(Planner& planner, const Tensor& image, const Dims& filters) {
  const int64_t batch = image.shape[0], inputs = filters[1], groups = image.shape[1] / inputs;
  const Dims sides = part(image.shape, 2, image.rank());
  const Tensor spread = planner.allocate(image.type, joined({batch, inputs * filters[0]}, sides),
                                         channels_last(image.rank()));
  Order swapped = row_major(image.rank() + 1);
  std::swap(swapped[1], swapped[2]);
  const Tensor from = transposed(*reshaped(image, joined({batch, groups, inputs}, sides)), swapped);
  plan_copy(planner, with_axis(from, 3),
            *reshaped(spread, joined({batch, inputs, groups, filters[0] / groups}, sides)));
  return spread;
}

// Repeats each narrow group until it has as many channels as filters.
Tensor repeated_groups(Planner& planner, const Tensor& image, const Dims& filters) {
  const int64_t batch = image.shape[0], inputs = filters[1], groups = image.shape[1] / inputs;
  const Dims sides = part(image.shape, 2, image.rank());
  const Tensor spread =
      planner.allocate(image.type, joined({batch, filters[0]}, sides), channels_last(image.rank()));
  plan_copy(planner, *reshaped(image, joined({batch, groups, 1, inputs}, sides)),
            *reshaped(spread, joined({batch, groups, filters[0] / image.shape[1], inputs}, sides)));
  return spread;
}

// A pointwise window takes the pixels of all the images as one line, if they are evenly spaced.
void join_pixels(Window& window, Tensor& image) {
  const int64_t pixels = image.shape[0] * window.pixels();
  if (!window.is_pointwise()) return;
  const auto line =
      reshaped(transposed(image, channels_last(image.rank())), {1, pixels, image.shape[1]});
  if (!line) return;
  image = flipped(*line);
  window = Window::line(pixels);
}

// Narrows the window and its packed filters of bytes, whose kernel cannot skip the pads.
Tensor without_idle_taps(Planner& planner, Window& window, Tensor packed, const Dims& filters) {
  packed.shape = {filters[1], window.axes[0].kernel, window.axes[1].kernel, window.axes[2].kernel,
                  filters[0]};
  packed.strides = dense_strides(packed.shape, row_major(packed.rank()));
  for (int64_t i = 1; WindowAxis& axis : window.axes) {
    const int64_t first = drop_idle_taps(axis);
    packed = sliced(packed, i++, first, axis.kernel);
  }
  return dense(planner, packed);
}

// Whole stacks of small images, or whole lines if some fit, and else whole blocks of a line.
int64_t tile_pixels(const Window& window, int64_t channels, const StripMaker& strips) {
  if (strips.stacks())
    return round_up(ceil_div(kTileElements, channels), simd::kStripBlock * window.pixels());
  const int64_t line = window.axes[2].output, fitting = kTileElements / channels;
  const int64_t blocks = std::max(kTileMultiple, strips.phases() * simd::kStripBlock);
  const int64_t unit = line <= std::max(fitting, blocks) ? line : blocks;
  return std::max<int64_t>(fitting / unit, 1) * unit;
}

class Depthwise {
 public:
  Depthwise(Planner& planner, Step& step, const Instruction& instruction, const Window& window,
            const Tensor& image, const Tensor& packed, Epilogue& epilogue)
      : channels_(planner.input(instruction, kRight).shape[0]),
        taps_(window.taps() * (image.shape[1] / channels_)),
        line_(window.axes[2].output),
        plane_(window.pixels()),
        group_(std::max<int64_t>(1, narrow_group(instruction, planner.input(instruction, kRight)))),
        type_(image.type),
        vnni_(planner.tuning().vnni),
        filters_(planner.read(step, packed)),
        image_(planner.read(step, image)),
        strips_(step, window, image, channels_, skips_padding(instruction, window)),
        tile_pixels_(tile_pixels(window, channels_, strips_)),
        integers_(integer_operands(planner, step, instruction, 1)),
        finishing_(epilogue.take_finishing(step, integers_ ? Fuses::Quantize : Fuses::BiasClip)),
        sink_(epilogue.bind(step, tile_pixels_ * channels_)) {
    if (!integers_) return;
    sums_ = step.reserve(tile_pixels_ * channels_ * sizeof(int32_t));
    wide_filters_ = step.reserve(taps_ * channels_ * sizeof(int32_t));
    offsets_ = step.reserve(channels_ * sizeof(int32_t));
  }

  void operator()(const Task& task, Pixels pixels) const {
    if (integers_) {
      auto* zeros = task.scratch<int32_t>(sums_);
      integers_->widen_right_zeros(task, 0, 0, channels_, zeros);
      simd::widen_weights(task.data<int8_t>(filters_), zeros, integers_->left_zero(task), taps_,
                          channels_, task.scratch<int32_t>(wide_filters_),
                          task.scratch<int32_t>(offsets_));
    }
    for (int64_t first = pixels.first, count; first < pixels.end; first += count) {
      count = std::min(tile_pixels_, pixels.end - first);
      if (strips_.stacks()) count = std::min(count, tile_pixels_ - first % plane_);
      if (tile_pixels_ < line_) count = std::min(count, line_ - first % line_);
      const Region region{first, count, 0, channels_};
      sink_.produce<std::byte>(task, region, [&](std::byte* out, int64_t pitch) {
        integers_ ? sum_bytes(task, region, out, pitch) : sum_floats(task, region, out, pitch);
      });
    }
  }

 private:
  void sum_floats(const Task& task, const Region& region, std::byte* out, int64_t pitch) const {
    const simd::BiasClip finish = finishing_.at(task, region).finish;
    strips_.for_lines(task, task.data(image_), region, task.data(filters_), out, pitch * 4,
                      [&](const simd::Strips& strips) { simd::depthwise(strips, group_, finish); });
  }

  void sum_bytes(const Task& task, const Region& region, std::byte* out, int64_t pitch) const {
    simd::Rescale rescale = finishing_.at(task, region);
    integers_->set_scales(task, 0, 0, rescale);
    strips_.for_lines(task, task.data(image_), region, task.scratch(wide_filters_),
                      task.scratch(sums_), channels_ * 4, [&](const simd::Strips& strips) {
                        simd::depthwise_bytes(strips, type_, integers_->left_zero(task),
                                              task.scratch<int32_t>(offsets_), vnni_);
                      });
    simd::rescale_sums(task.scratch<int32_t>(sums_), channels_, region.rows, channels_, rescale,
                       out, pitch * size_of(rescale.type));
  }

  int64_t channels_, taps_, line_, plane_, group_;
  DType type_;
  bool vnni_;
  Ref filters_, image_;
  StripMaker strips_;
  int64_t tile_pixels_;
  std::optional<IntegerOperands> integers_;
  Finishing finishing_;
  TileSink sink_;
  int64_t sums_ = 0, wide_filters_ = 0, offsets_ = 0;
};

}  // namespace

int64_t narrow_group(const Instruction& instruction, const Tensor& filters) {
  const int64_t inputs = filters.shape[1],
                outputs = filters.shape[0] / instruction.integer("group");
  const bool is_narrow = filters.type == DType::F32 && (inputs == 2 || inputs == 4 || inputs == 8);
  return is_narrow && outputs <= kMostOutputs && outputs % inputs == 0 ? inputs : 0;
}

bool is_depthwise(const Instruction& instruction, const Tensor& filters) {
  const int64_t groups = instruction.integer("group"), inputs = filters.shape[1];
  return groups > 1 &&
         (inputs == 1 || narrow_group(instruction, filters) ||
          (1 < inputs && inputs <= kMostInputs && filters.shape[0] / groups <= kMostOutputs));
}

bool spreads_channels(const Instruction& instruction, const Tensor& filters) {
  const int64_t together = std::max<int64_t>(narrow_group(instruction, filters), 1);
  return is_depthwise(instruction, filters) &&
         (filters.shape[1] > together ||
          filters.shape[0] > together * instruction.integer("group"));
}

WeightView depthwise_view(const Instruction& instruction, const Tensor& filters) {
  Matrices source{filters.type, Axes::of(filters, 0, 0), Axes::of(filters, 1, filters.rank()),
                  Axes::of(filters, 0, 1)};
  if (narrow_group(instruction, filters)) {
    source.depth = Axes::of(transposed(filters, channels_last(filters.rank())), 1, filters.rank());
  }
  const int64_t channels = filters.shape[0];
  return {source,
          {filters.type == DType::F32 ? DType::F32 : DType::I8, 1, source.depth.size(), channels,
           std::max<int64_t>(channels, 1)}};
}

void plan_depthwise(Planner& planner, const Instruction& instruction, Window window, Tensor image,
                    Epilogue& epilogue) {
  const Tensor& filters = planner.input(instruction, kRight);
  Tensor packed = depthwise_filters(planner, instruction);
  if (kBytes.contains(filters.type))
    packed = without_idle_taps(planner, window, packed, filters.shape);
  join_pixels(window, image);
  const int64_t pixels = image.shape[0] * window.pixels(), line = window.axes[2].output;
  Step step;
  step.kernel = "depthwise";
  step.flops = 2.0 * pixels * filters.shape[0] * filters.shape[1] * window.taps();
  if (spreads_channels(instruction, filters)) {
    const auto spread =
        narrow_group(instruction, filters) ? repeated_groups : channels_for_each_filter;
    image = spread(planner, image, filters.shape);
  }
  step.banding =
      banding_of(planner, window, image, depthwise_view(instruction, filters).layout, epilogue);
  const auto depthwise = std::make_shared<const Depthwise>(planner, step, instruction, window,
                                                           image, packed, epilogue);
  step.banding->body = [depthwise](const Task& task, Pixels range) { (*depthwise)(task, range); };
  const double moved = filters.shape[0] + static_cast<double>(image.count()) / pixels;
  const double cost = step.flops / pixels / planner.tuning().flops_per_operation * 2 + moved;
  // A task takes whole blocks of the kernel's, unless threads would then be idle.
  const int64_t block = line <= kTileMultiple       ? line
                        : line % kTileMultiple == 0 ? kTileMultiple
                                                    : 1;
  const int64_t busy = std::min<int64_t>(planner.tasks_for(cost * pixels), planner.threads());
  const int64_t unit = pixels / block < busy ? 1 : block;
  planner.emit_ranges(std::move(step), pixels / unit, cost * unit,
                      [=](const Task& task, int64_t begin, int64_t end) {
                        (*depthwise)(task, {begin * unit, end * unit});
                      });
}

void plan_depthwise_in_blocks(Planner& planner, const Instruction& instruction, Window window,
                              Tensor image) {
  constexpr int64_t kFloat = sizeof(float);
  const Dims shape = window.output_shape(image.shape[0], image.shape[1]);
  Epilogue epilogue(planner, instruction, shape, {row_major(image.rank()), window.pixels()});
  drop_unit_axes(window, image);
  const Tensor one_block = one_block_of(image);
  const int64_t channels = image.shape[1], width = one_block.shape[1], taps = window.taps();
  Step step;
  step.kernel = "depthwise_blocks";
  step.flops = 2.0 * element_count(shape) * taps;
  const Ref filters = planner.read(step, depthwise_filters(planner, instruction));
  const StripMaker strips(step, window, one_block, width, skips_padding(instruction, window));
  const Finishing finishing = epilogue.take_channel_finishing(step);
  const int64_t weights = step.reserve(taps * width * kFloat);
  const auto filter = [=](const Task& task, const ChannelBlock& block) {
    simd::copy_block({task.scratch(weights), width, 1},
                     {task.data(filters) + block.channel * kFloat, channels, 1}, taps, width,
                     kFloat);
    const float* bias = task.data<float>(finishing.bias);
    const simd::BiasClip finish{bias ? bias + block.channel : nullptr, finishing.low,
                                finishing.high};
    strips.for_lines(task, block.image, block.pixels, task.scratch(weights), block.out,
                     width * kFloat,
                     [&](const simd::Strips& line) { simd::depthwise(line, 1, finish); });
  };
  emit_channel_blocks(planner, std::move(step), window, image, epilogue, filter);
  epilogue.plan_rest();
}

}  // namespace ep
