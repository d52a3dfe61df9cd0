// The results whose positions are alike modulo the strides form a phase, which is a plain filter of
// the input. Once that is padded, the filter slides along several lines as along one row.
#include "kernels/image/planar.h"

#include "kernels/elementwise/epilogue.h"
#include "simd/filter.h"

namespace ep {
namespace {

constexpr double kLargestSpread = 512;
// The phases of a tile stay in the first-level cache until they are woven together.
constexpr int64_t kTileElements = 4096, kLeastPlaces = 256;
// Shorter lines are quicker to clear whole than at their ends.
constexpr int64_t kLongLine = 64;
constexpr int64_t kFloat = sizeof(float);

// One axis. A step is one position of the input, and `stride` of the result.
struct Steps {
  int64_t first, count;
  int64_t reach;  // how far back the taps look

  explicit Steps(const WindowAxis& axis)
      : first(axis.pad_begin / axis.stride),
        count(ceil_div(axis.pad_begin + axis.output, axis.stride) - first),
        reach((axis.extent() - 1) / axis.stride) {}
  int64_t padded() const { return reach + count; }
};

// A transposed convolution's output padding adds pixels even to a pointwise window.
bool keeps_pixels(const Window& window) {
  const auto keeps_size = [](const WindowAxis& axis) { return axis.input == axis.output; };
  return window.is_pointwise() && std::ranges::all_of(window.axes, keeps_size);
}

// Takes all the pixels of a channel as one line.
void join_lines(Planner& planner, Window& pointwise, Tensor& image) {
  const int64_t pixels = pointwise.pixels();
  image = *reshaped(dense(planner, image), {image.shape[0], image.shape[1], pixels});
  pointwise = {{WindowAxis(), WindowAxis(), WindowAxis{pixels, pixels}}, 1};
}

// A dense image that holds all that the steps read.
Tensor plan_padding(Planner& planner, const Window& window, Tensor image) {
  const auto axes = std::span(window.axes).last(window.rank);
  Dims shape = part(image.shape, 0, 2);
  for (const WindowAxis& axis : axes) shape.push_back(Steps(axis).padded());
  const auto is_flush = [](const WindowAxis& axis) {
    return Steps(axis).first == Steps(axis).reach;
  };
  if (shape == image.shape && std::ranges::all_of(axes, is_flush)) return dense(planner, image);
  const Tensor padded = planner.allocate(DType::F32, shape, row_major(image.rank()));
  const float nothing = 0;
  const Tensor zero = planner.known(DType::F32, {}, &nothing);
  const bool has_long_lines = shape.back() >= kLongLine;
  if (!has_long_lines) plan_copy(planner, zero, padded);
  Tensor inside = padded;
  for (int64_t i = 2; const WindowAxis& axis : axes) {
    const int64_t length = Steps(axis).padded(), start = Steps(axis).first - Steps(axis).reach;
    const int64_t lead = std::max<int64_t>(-start, 0);
    const int64_t size = std::clamp<int64_t>(axis.input - start - lead, 0, length - lead);
    if (has_long_lines) {
      plan_copy(planner, zero, sliced(inside, i, 0, lead));
      plan_copy(planner, zero, sliced(inside, i, lead + size, length - lead - size));
    }
    image = sliced(image, i, start + lead, size);
    inside = sliced(inside, i++, lead, size);
  }
  plan_copy(planner, image, inside);
  return padded;
}

// The taps in the order of their phases, and where each phase's taps begin.
std::pair<Tensor, Tensor> sort_taps(Planner& planner, const Window& window,
                                    const PlanarFilters& filters) {
  const auto& [depth, height, width] = window.axes;
  std::vector<std::vector<simd::FilterTap>> by_phase(depth.stride * height.stride * width.stride);
  for (int64_t tap = 0; tap < window.taps(); ++tap) {
    int64_t phase = 0, offset = filters.adds_shares ? tap : 0, inner_taps = window.taps();
    for (const WindowAxis& axis : window.axes) {
      const int64_t shift = tap / (inner_taps /= axis.kernel) % axis.kernel * axis.dilation;
      phase = phase * axis.stride + shift % axis.stride;
      offset = offset * Steps(axis).padded() + Steps(axis).reach - shift / axis.stride;
    }
    by_phase[phase].push_back({offset, tap * filters.tap_step});
  }
  std::vector<simd::FilterTap> taps;
  Dims begins{0};
  for (const auto& some : by_phase) {
    taps.insert(taps.end(), some.begin(), some.end());
    begins.push_back(std::ssize(taps));
  }
  return {planner.known(DType::I64, {window.taps(), 2}, taps.data()),
          planner.known(DType::I64, {std::ssize(begins)}, begins.data())};
}

class Planar {
 public:
  Planar(Planner& planner, Step& step, const Instruction& instruction, const Window& window,
         const Tensor& image, const PlanarFilters& filters, Epilogue& epilogue);

  int64_t tiles() const { return element_count(tile_counts_); }
  void operator()(const Task& task, int64_t begin, int64_t end) const {
    for (int64_t index = begin; index < end; ++index) run(task, tile_at(index));
  }

 private:
  // Some steps of one plane, for a few outputs of one group of one image.
  struct Tile {
    int64_t image_group, z, y, x, output;
    int64_t lines, width, outputs;
  };
  struct Rows {
    float* data;
    int64_t pitch;
  };

  int64_t places(int64_t lines, int64_t width) const { return (lines - 1) * line_ + width; }
  Tile tile_at(int64_t index) const;
  void run(const Task& task, const Tile& tile) const;
  void filter(const Task& task, const Tile& tile, int64_t depth_phase, Rows sums) const;
  Rows weave(const Task& task, const Tile& tile, int64_t output) const;
  void commit(const Task& task, const Tile& tile, int64_t plane, Rows results) const;

  Window window_;
  PlanarFilters filters_;
  const Weight* packed_;
  Ref image_, weights_, taps_, begins_;
  int64_t inputs_, phases_;         // of a group, and of a plane
  int64_t line_, plane_, channel_;  // of the padded image
  int64_t steps_down_, steps_across_;
  int64_t most_lines_, most_width_, most_outputs_, pitch_;
  // Each phase of a lone output is one tap on the same input, so phases can share its loads.
  bool joins_phases_;
  Dims tile_counts_;
  bool is_flat_;  // each output is one row, and needs no weaving
  Finishing finishing_;
  TileSink sink_;
  int64_t sums_, woven_lines_, woven_tile_;
};

Planar::Planar(Planner& planner, Step& step, const Instruction& instruction, const Window& window,
               const Tensor& image, const PlanarFilters& filters, Epilogue& epilogue)
    : window_(window),
      filters_(filters),
      packed_(instruction.weight.get()),
      is_flat_(window.rank == 1 && window.axes[2].stride == 1),
      finishing_(epilogue.take_channel_finishing(step)),
      sink_(epilogue.bind(step, 0, is_flat_)) {
  const auto& [depth, height, width] = window.axes;
  image_ = planner.read(step, plan_padding(planner, window, image));
  if (const float one = 1; filters.adds_shares) {
    weights_ = planner.read(step, planner.known(DType::F32, {}, &one));
  } else if (!packed_) {
    weights_ = planner.read(step, dense(planner, planner.input(instruction, 1)));
  }
  const auto [taps, begins] = sort_taps(planner, window, filters);
  taps_ = planner.read(step, taps), begins_ = planner.read(step, begins);
  inputs_ = image.shape[1] / filters.groups, phases_ = height.stride * width.stride;
  line_ = Steps(width).padded(), plane_ = line_ * Steps(height).padded();
  channel_ = plane_ * Steps(depth).padded();
  steps_down_ = Steps(height).count, steps_across_ = Steps(width).count;

  const int64_t together = std::min(filters.outputs, simd::kFilterOutputs);
  const int64_t most = std::max(kLeastPlaces, kTileElements / (together * phases_));
  most_lines_ = ceil_div(steps_down_, ceil_div(steps_down_, ceil_div(most, line_)));
  most_width_ =
      most_lines_ > 1 ? steps_across_ : ceil_div(steps_across_, ceil_div(steps_across_, most));
  pitch_ = round_up(places(most_lines_, most_width_), kCacheLine / kFloat);
  const int64_t fitting = kTileElements / (together * phases_ * pitch_);
  most_outputs_ = std::min(filters.outputs, std::max<int64_t>(fitting, 1) * together);
  joins_phases_ = filters.outputs == 1 && !filters.adds_shares &&
                  std::ranges::all_of(window.axes, [](const WindowAxis& a) {
                    return a.kernel == a.stride && a.dilation == 1;
                  });
  tile_counts_ = {image.shape[0] * filters.groups, Steps(depth).count,
                  ceil_div(steps_down_, most_lines_), ceil_div(steps_across_, most_width_),
                  ceil_div(filters.outputs, most_outputs_)};
  sums_ = step.reserve(phases_ * most_outputs_ * pitch_ * kFloat);
  woven_lines_ = step.reserve(width.stride * pitch_ * kFloat);
  woven_tile_ = step.reserve(phases_ * pitch_ * kFloat);
  step.kernel = "planar";
  step.flops = 2.0 * image.shape[0] * image.shape[1] * filters.outputs *
               (filters.adds_shares ? 1 : window.taps()) * Steps(depth).count * steps_down_ *
               steps_across_;
}

Planar::Tile Planar::tile_at(int64_t index) const {
  int64_t at[5];
  for (int axis = 4; axis >= 0; index /= tile_counts_[axis--])
    at[axis] = index % tile_counts_[axis];
  const int64_t y = at[2] * most_lines_, x = at[3] * most_width_, output = at[4] * most_outputs_;
  return {at[0],
          at[1],
          y,
          x,
          output,
          std::min(most_lines_, steps_down_ - y),
          std::min(most_width_, steps_across_ - x),
          std::min(most_outputs_, filters_.outputs - output)};
}

void Planar::run(const Task& task, const Tile& tile) const {
  const WindowAxis& depth = window_.axes[0];
  const int64_t channel = tile.image_group * filters_.outputs + tile.output;
  float* const sums = task.scratch<float>(sums_);
  if (is_flat_) {
    const Region region{channel, tile.outputs, tile.x, tile.width};
    filter(task, tile, 0, {sink_.target(task, region, sums), sink_.pitch(pitch_)});
    return sink_.commit(task, region, sums, pitch_);
  }
  for (int64_t phase = 0; phase < depth.stride; ++phase) {
    const int64_t z = tile.z * depth.stride + phase - depth.pad_begin % depth.stride;
    if (z < 0 || z >= depth.output) continue;
    filter(task, tile, phase, {sums, pitch_});
    for (int64_t output = 0; output < tile.outputs; ++output)
      commit(task, tile, (channel + output) * depth.output + z, weave(task, tile, output));
  }
}

// Fills the sums, which are [phases, outputs, places].
void Planar::filter(const Task& task, const Tile& tile, int64_t depth_phase, Rows sums) const {
  const float* weights =
      packed_ ? reinterpret_cast<const float*>(packed_->data) : task.data<float>(weights_);
  const int64_t group = tile.image_group % filters_.groups;
  const float* source = task.data<float>(image_) + tile.image_group * inputs_ * channel_ +
                        tile.z * plane_ + tile.y * line_ + tile.x;
  const int64_t* begins = task.data<int64_t>(begins_) + depth_phase * phases_;
  const float* bias = task.data<float>(finishing_.bias);
  if (bias) bias += group * filters_.outputs + tile.output;
  const int64_t phase_pitch = most_outputs_ * pitch_;
  const int64_t together = joins_phases_ ? simd::kFilterOutputs : 1;
  for (int64_t phase = 0; phase < phases_; phase += together) {
    simd::RowFilter rows{source,
                         channel_,
                         filters_.adds_shares ? 1 : inputs_,
                         task.data<simd::FilterTap>(taps_) + begins[phase],
                         begins[phase + 1] - begins[phase],
                         weights + filters_.offset(group, tile.output),
                         filters_.input_step,
                         filters_.output_step,
                         std::min(tile.outputs, simd::kFilterOutputs),
                         sums.data + phase * phase_pitch,
                         sums.pitch,
                         places(tile.lines, tile.width),
                         bias,
                         !joins_phases_,
                         finishing_.low,
                         finishing_.high};
    if (joins_phases_) {
      rows.outputs = std::min(together, phases_ - phase);
      rows.output_step = filters_.tap_step, rows.out_pitch = phase_pitch;
    }
    simd::filter_rows(rows);
    for (int64_t done = rows.outputs; done < tile.outputs; done += rows.outputs) {
      rows.weights = weights + filters_.offset(group, tile.output + done);
      rows.out += rows.outputs * rows.out_pitch;
      if (bias) rows.bias = bias + done;
      rows.outputs = std::min(tile.outputs - done, simd::kFilterOutputs);
      simd::filter_rows(rows);
    }
  }
}

// The phases of one output, each result in its place.
Planar::Rows Planar::weave(const Task& task, const Tile& tile, int64_t output) const {
  const int64_t down = window_.axes[1].stride, across = window_.axes[2].stride;
  const int64_t phase_pitch = most_outputs_ * pitch_, columns = tile.width * across;
  for (int64_t phase = 0; phase < down; ++phase) {
    std::byte* lines =
        task.scratch(sums_) + (phase * across * phase_pitch + output * pitch_) * kFloat;
    if (across > 1) {
      simd::copy_block({task.scratch(woven_lines_), across, 1}, {lines, 1, phase_pitch},
                       places(tile.lines, tile.width), across, kFloat);
      lines = task.scratch(woven_lines_);
    }
    if (down == 1) return {reinterpret_cast<float*>(lines), line_ * across};
    simd::copy_block({task.scratch(woven_tile_) + phase * columns * kFloat, down * columns, 1},
                     {lines, line_ * across, 1}, tile.lines, columns, kFloat);
  }
  return {task.scratch<float>(woven_tile_), columns};
}

// The first and the last step of an axis may reach into its pads.
void Planar::commit(const Task& task, const Tile& tile, int64_t plane, Rows results) const {
  struct Kept {
    int64_t skipped, first, count;
  };
  const auto kept = [](const WindowAxis& axis, int64_t step, int64_t steps) {
    const int64_t start = step * axis.stride - axis.pad_begin % axis.stride;
    const int64_t first = std::max<int64_t>(start, 0);
    return Kept{first - start, first, std::min(axis.output, start + steps * axis.stride) - first};
  };
  const auto& [depth, height, width] = window_.axes;
  const Kept rows = kept(height, tile.y, tile.lines), columns = kept(width, tile.x, tile.width);
  sink_.commit(task, {plane * height.output + rows.first, rows.count, columns.first, columns.count},
               results.data + rows.skipped * results.pitch + columns.skipped, results.pitch);
}

}  // namespace

bool has_planar_spread(const Instruction& instruction) {
  double spread = 1;
  for (const int64_t factor :
       joined(instruction.integers("strides"), instruction.integers("dilations"))) {
    spread *= static_cast<double>(factor);
  }
  return spread <= kLargestSpread;
}

void plan_planar(Planner& planner, const Instruction& instruction, Window window, Tensor image,
                 const PlanarFilters& filters) {
  const Dims shape = window.output_shape(image.shape[0], filters.groups * filters.outputs);
  if (keeps_pixels(window)) join_lines(planner, window, image);
  Epilogue epilogue(planner, instruction, shape,
                    {row_major(std::ssize(shape)), window.axes[2].output});
  Step step;
  Planar planar(planner, step, instruction, window, image, filters, epilogue);
  const int64_t tiles = planar.tiles();
  const double cost = step.flops / 8 + 2.0 * element_count(shape);
  planner.emit_ranges(std::move(step), tiles, cost / tiles, std::move(planar));
  epilogue.plan_rest();
}

}  // namespace ep
