// A depthwise convolution has no matrix product in it: each channel is a short sum of its own.
#include "kernels/image/conv.h"
#include "simd/depthwise.h"

namespace ep {
namespace {

// A tile of results stays in the first-level cache for its epilogue, beside the lines that it
// reads.
constexpr int64_t kTileElements = 4096;
constexpr int64_t kTileMultiple = 2 * simd::kStripBlock;  // of pixels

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

// A pointwise window takes the pixels of all the images as one line, if they are evenly spaced.
void join_pixels(Window& window, Tensor& image) {
  const int64_t pixels = image.shape[0] * window.pixels();
  if (!window.is_pointwise()) return;
  const auto line =
      reshaped(transposed(image, channels_last(image.rank())), {1, pixels, image.shape[1]});
  if (!line) return;
  image = flipped(*line);
  window = {{WindowAxis(), WindowAxis(), WindowAxis{pixels, pixels}}, 1};
}

// [taps, channels]: a packed constant, or else the result of a step that packs them.
class Filters {
 public:
  Filters(Planner& planner, Step& step, const Instruction& instruction) {
    const Tensor& filters = planner.input(instruction, kRight);
    if (instruction.weight) constant_ = instruction.weight->data;
    if (!instruction.weight)
      computed_ =
          planner.read(step, plan_packing(planner, filters, depthwise_view(instruction, filters)));
  }

  template <class T>
  const T* data(const Task& task) const {
    return constant_ ? reinterpret_cast<const T*>(constant_) : task.data<T>(computed_);
  }

 private:
  const std::byte* constant_ = nullptr;
  Ref computed_;
};

// Whether a strip can hold a whole line of the window, and would have results enough to repay it.
bool slides(const WindowAxis& width, int64_t group) {
  constexpr int64_t kLeastResults = 4;
  return simd::can_slide(width.kernel, width.stride, group) &&
         (width.dilation == 1 ||
          (width.stride == 1 && width.output / kLeastResults >= width.dilation));
}

// Cuts the windows of a line of results into strips.
class StripMaker {
 public:
  StripMaker(Planner& planner, Step& step, const Window& window, const Tensor& image,
             int64_t channels, int64_t group, bool skips_padding)
      : window_(window),
        skips_padding_(skips_padding),
        slides_(slides(window.axes[2], group)),
        step_(slides_ ? window.axes[2].dilation : window.axes[2].stride),
        image_(planner.read(step, image)),
        channels_(channels),
        inputs_(image.shape[1] / channels),
        input_pitch_(channels * size_of(image.type)),
        batch_pitch_(image.strides[0] * size_of(image.type)) {
    for (int64_t i = 0; i < window.rank; ++i)
      pitches_.end()[i - window.rank] = image.strides[2 + i] * size_of(image.type);
    strips_ = step.reserve(checked_multiply(inputs_ * window.taps(), sizeof(simd::Strip)));
  }

  // Results that lie a dilation apart share their pixels, so each such set is a line of its own.
  int64_t phases() const { return slides_ ? step_ : 1; }

  // Calls body(strips) for each line of the region, whose results of four bytes go to `out`.
  template <class Body>
  void for_lines(const Task& task, const Region& region, const std::byte* weights, std::byte* out,
                 int64_t out_pitch, Body body) const {
    const auto& [depth, height, width] = window_.axes;
    const int taps = slides_ ? static_cast<int>(width.kernel) : 1,
              stride = slides_ ? static_cast<int>(width.stride) : 1;
    simd::Strip* const strips = task.scratch<simd::Strip>(strips_);
    int64_t x = region.row % width.output, line = region.row / width.output;
    for (int64_t done = 0; done < region.rows; x = 0, ++line) {
      const int64_t pixels = std::min(region.rows - done, width.output - x);
      for (int64_t phase = 0; phase < std::min(phases(), pixels); ++phase) {
        const int64_t results = phases() == 1 ? pixels : ceil_div(pixels - phase, phases());
        const int64_t count = make(task, line, x + phase, (results - 1) * stride + taps, strips);
        body(simd::Strips{strips, count, taps, stride, pitches_[2] * step_, results, channels_,
                          weights, out + (done + phase) * out_pitch, out_pitch * phases(),
                          skips_padding_});
      }
      done += pixels;
    }
  }

 private:
  // For the results from `x` on. Returns how many there are. None is longer than those results
  // need, since the kernel reads whole blocks and a band may end there.
  int64_t make(const Task& task, int64_t line, int64_t x, int64_t needed,
               simd::Strip* strips) const {
    const auto& [depth, height, width] = window_.axes;
    const int64_t y = line % height.output, plane = line / height.output;
    const int64_t z = depth.output > 1 ? plane % depth.output : 0,
                  batch = depth.output > 1 ? plane / depth.output : plane;
    const intptr_t image = reinterpret_cast<intptr_t>(task.data(image_)) + batch * batch_pitch_;
    const auto reach = [&](int64_t pixels) {
      return step_ == 1 ? pixels : ceil_div(pixels, step_);
    };
    int64_t count = 0;
    for (int64_t k = 0; k < depth.kernel; ++k) {
      for (int64_t j = 0; j < height.kernel; ++j) {
        const int64_t at_z = depth.start(z) + k * depth.dilation,
                      at_y = height.start(y) + j * height.dilation;
        const bool exists = 0 <= at_z && at_z < depth.input && 0 <= at_y && at_y < height.input;
        for (int64_t i = 0; i < (slides_ ? 1 : width.kernel); ++i) {
          const int64_t at_x = width.start(x) + i * width.dilation;
          strips[count++] =
              exists ? simd::Strip{image + at_z * pitches_[0] + at_y * pitches_[1] +
                                       at_x * pitches_[2],
                                   reach(-at_x), std::min(needed, reach(width.input - at_x))}
                     : simd::Strip{0, 0, 0};
        }
      }
    }
    for (int64_t i = count; i < inputs_ * count; ++i)
      strips[i] = strips[i - count], strips[i].start += input_pitch_;
    return inputs_ * count;
  }

  Window window_;
  bool skips_padding_, slides_;
  int64_t step_;  // from one pixel of a strip to the next
  Ref image_;
  int64_t channels_;
  int64_t inputs_, input_pitch_;  // a pixel has the channels once for each input of a filter
  int64_t batch_pitch_, strips_;
  std::array<int64_t, 3> pitches_{};
};

// Whole lines if some fit, and else whole blocks of a line.
int64_t tile_pixels(const Window& window, int64_t channels, int64_t phases) {
  const int64_t line = window.axes[2].output, fitting = kTileElements / channels;
  const int64_t blocks = std::max(kTileMultiple, phases * simd::kStripBlock);
  const int64_t unit = line <= std::max(fitting, blocks) ? line : blocks;
  return std::max<int64_t>(fitting / unit, 1) * unit;
}

class Depthwise {
 public:
  Depthwise(Planner& planner, Step& step, const Instruction& instruction, const Window& window,
            const Tensor& image, Epilogue& epilogue)
      : channels_(planner.input(instruction, kRight).shape[0]),
        taps_(window.taps() * (image.shape[1] / channels_)),
        line_(window.axes[2].output),
        group_(std::max<int64_t>(1, narrow_group(instruction, planner.input(instruction, kRight)))),
        type_(image.type),
        vnni_(planner.tuning().vnni),
        filters_(planner, step, instruction),
        strips_(planner, step, window, image, channels_, group_,
                skips_padding(instruction, window)),
        tile_pixels_(tile_pixels(window, channels_, strips_.phases())),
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
      simd::widen_weights(filters_.data<int8_t>(task), zeros, integers_->left_zero(task), taps_,
                          channels_, task.scratch<int32_t>(wide_filters_),
                          task.scratch<int32_t>(offsets_));
    }
    for (int64_t first = pixels.first, count; first < pixels.end; first += count) {
      count = std::min(tile_pixels_, pixels.end - first);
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
    strips_.for_lines(task, region, filters_.data<std::byte>(task), out, pitch * 4,
                      [&](const simd::Strips& strips) { simd::depthwise(strips, group_, finish); });
  }

  void sum_bytes(const Task& task, const Region& region, std::byte* out, int64_t pitch) const {
    simd::Rescale rescale = finishing_.at(task, region);
    integers_->set_scales(task, 0, 0, rescale);
    strips_.for_lines(task, region, task.scratch(wide_filters_), task.scratch(sums_), channels_ * 4,
                      [&](const simd::Strips& strips) {
                        simd::depthwise_bytes(strips, type_, integers_->left_zero(task),
                                              task.scratch<int32_t>(offsets_), vnni_);
                      });
    simd::rescale_sums(task.scratch<int32_t>(sums_), channels_, region.rows, channels_, rescale,
                       out, pitch * size_of(rescale.type));
  }

  int64_t channels_, taps_, line_, group_;
  DType type_;
  bool vnni_;
  Filters filters_;
  StripMaker strips_;
  int64_t tile_pixels_;
  std::optional<IntegerOperands> integers_;
  Finishing finishing_;
  TileSink sink_;
  int64_t sums_ = 0, wide_filters_ = 0, offsets_ = 0;
};

}  // namespace

int64_t narrow_group(const Instruction& instruction, const Tensor& filters) {
  const int64_t inputs = filters.shape[1];
  const bool fits =
      filters.type == DType::F32 && filters.shape[0] / instruction.integer("group") == inputs;
  return fits && (inputs == 2 || inputs == 4 || inputs == 8) ? inputs : 0;
}

bool is_depthwise(const Instruction& instruction, const Tensor& filters) {
  constexpr int64_t kMostInputs = 4, kMostOutputs = 8;
  const int64_t groups = instruction.integer("group"), inputs = filters.shape[1];
  return groups > 1 &&
         (inputs == 1 || narrow_group(instruction, filters) ||
          (1 < inputs && inputs <= kMostInputs && filters.shape[0] / groups <= kMostOutputs));
}

bool spreads_channels(const Instruction& instruction, const Tensor& filters) {
  return is_depthwise(instruction, filters) && !narrow_group(instruction, filters) &&
         (filters.shape[1] > 1 || filters.shape[0] > instruction.integer("group"));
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
  join_pixels(window, image);
  const Tensor& filters = planner.input(instruction, kRight);
  const int64_t pixels = image.shape[0] * window.pixels(), line = window.axes[2].output;
  Step step;
  step.kernel = "depthwise";
  step.flops = 2.0 * pixels * filters.count();
  if (spreads_channels(instruction, filters))
    image = channels_for_each_filter(planner, image, filters.shape);
  step.banding =
      banding_of(planner, window, image, depthwise_view(instruction, filters).layout, epilogue);
  const auto depthwise =
      std::make_shared<const Depthwise>(planner, step, instruction, window, image, epilogue);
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

}  // namespace ep
