// Filters each phase of a tile of the result, and weaves the phases together.
#include "kernels/image/planar.h"

#include "kernels/elementwise/epilogue.h"

namespace ep {
namespace {

// The phases of a tile stay in the first-level cache until they are woven together.
constexpr int64_t kTileElements = 4096, kLeastPlaces = 256;
// Shorter lines are woven as one, pads and all.
constexpr int64_t kLongLine = 16;
constexpr int64_t kFloat = sizeof(float);

// The taps in the order of their phases, and where each phase's taps begin.
std::pair<Tensor, Tensor> list_taps(Planner& planner, const PlanarSource& source,
                                    int64_t tap_step) {
  std::vector<simd::FilterTap> taps;
  Dims begins{0};
  for (const auto& phase : source.taps) {
    for (const simd::FilterTap tap : phase) taps.push_back({tap.offset, tap.index * tap_step});
    begins.push_back(std::ssize(taps));
  }
  return {planner.known(DType::I64, {std::ssize(taps), 2}, taps.data()),
          planner.known(DType::I64, {std::ssize(begins)}, begins.data())};
}

// Whether there is one phase, and its lines are so long that each can be filtered on its own.
bool suits_lines(const Window& window) {
  constexpr int64_t kWidestBlock = 64;
  const int64_t width = window.axes[2].output;
  const bool wastes_little = 4 * round_up(width, kWidestBlock) <= 5 * width;
  return std::ranges::all_of(window.axes, [](const WindowAxis& a) { return a.stride == 1; }) &&
         (window.rank == 1 || wastes_little);
}

class Planar {
 public:
  Planar(Planner& planner, Step& step, const PlanarSource& source, const PlanarFilters& filters,
         Epilogue& epilogue);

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
  void filter_in_place(const Task& task, const Tile& tile, int64_t channel) const;
  void filter(const Task& task, const Tile& tile, int64_t depth_phase, Rows sums,
              int64_t own_line = 0) const;
  void weave(const Task& task, const Tile& tile, int64_t output, Rows target) const;
  void commit(const Task& task, const Tile& tile, int64_t first_plane) const;

  Window window_;
  PlanarFilters filters_;
  DType type_;  // of the image
  Ref image_, zero_, weights_, taps_, begins_;
  int64_t inputs_, phases_;         // of a group, and of a plane
  int64_t line_, plane_, channel_;  // of the padded image
  int64_t steps_down_, steps_across_;
  int64_t most_lines_, most_width_, most_outputs_, pitch_;
  // Each phase of a lone output is one tap on the same input, so phases can share its loads.
  bool joins_phases_;
  Dims tile_counts_;
  bool goes_by_lines_;  // which need no weaving, and may be made where they belong
  Finishing finishing_;
  TileSink sink_;
  int64_t sums_, woven_lines_, woven_tile_;
};

Planar::Planar(Planner& planner, Step& step, const PlanarSource& source,
               const PlanarFilters& filters, Epilogue& epilogue)
    : window_(source.window),
      filters_(filters),
      type_(source.image.type),
      goes_by_lines_(suits_lines(window_)),
      finishing_(type_ == DType::F32 ? epilogue.take_channel_finishing(step)
                                     : Finishing{DType::I32}),
      sink_(epilogue.bind(step, 0, goes_by_lines_)) {
  const auto& [depth, height, width] = window_.axes;
  const Tensor& image = source.image;
  image_ = planner.read(step, image), zero_ = planner.read(step, source.zero);
  weights_ = planner.read(step, filters.values);
  const auto [taps, begins] = list_taps(planner, source, filters.tap_step);
  taps_ = planner.read(step, taps), begins_ = planner.read(step, begins);
  inputs_ = image.shape[1] / filters.groups, phases_ = height.stride * width.stride;
  line_ = Steps(width).padded(), plane_ = line_ * Steps(height).padded();
  channel_ = element_count(image.shape, 2);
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
                  std::ranges::all_of(window_.axes, [](const WindowAxis& a) {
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
               (filters.adds_shares ? 1 : taps.shape[0]) * Steps(depth).count * steps_down_ *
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
  if (window_.rank == 1 && goes_by_lines_) {
    const Region region{channel, tile.outputs, tile.x, tile.width};
    filter(task, tile, 0, {sink_.target(task, region, sums), sink_.pitch(pitch_)});
    return sink_.commit(task, region, sums, pitch_);
  }
  if (goes_by_lines_ && sink_.is_in_place()) return filter_in_place(task, tile, channel);
  for (int64_t phase = 0; phase < depth.stride; ++phase) {
    const int64_t z = tile.z * depth.stride + phase - depth.pad_begin % depth.stride;
    if (z < 0 || z >= depth.output) continue;
    filter(task, tile, phase, {sums, pitch_});
    commit(task, tile, channel * depth.output + z);
  }
}

void Planar::filter_in_place(const Task& task, const Tile& tile, int64_t channel) const {
  const auto& [depth, height, width] = window_.axes;
  const Region first{(channel * depth.output + tile.z) * height.output + tile.y, 1, tile.x,
                     tile.width};
  const int64_t line = sink_.pitch(0);
  filter(task, tile, 0,
         {sink_.target<float>(task, first, nullptr), line * depth.output * height.output}, line);
}

// Fills the sums, which are [phases, outputs, places]. Their lines lie as the padded image's do,
// unless they are `own_line` apart.
void Planar::filter(const Task& task, const Tile& tile, int64_t depth_phase, Rows sums,
                    int64_t own_line) const {
  const float* weights = task.data<float>(weights_);
  const int64_t group = tile.image_group % filters_.groups;
  const int64_t corner =
      tile.image_group * inputs_ * channel_ + tile.z * plane_ + tile.y * line_ + tile.x;
  const int64_t* begins = task.data<int64_t>(begins_) + depth_phase * phases_;
  const float* bias = task.data<float>(finishing_.bias);
  if (bias) bias += group * filters_.outputs + tile.output;
  const int64_t phase_pitch = most_outputs_ * pitch_;
  const int64_t together = joins_phases_ ? simd::kFilterOutputs : 1;
  for (int64_t phase = 0; phase < phases_; phase += together) {
    simd::RowFilter rows{type_,
                         task.data(image_) + corner * size_of(type_),
                         task.data(zero_),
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
                         own_line ? tile.width : places(tile.lines, tile.width),
                         bias,
                         !joins_phases_,
                         finishing_.low,
                         finishing_.high,
                         own_line ? tile.lines : 1,
                         line_,
                         own_line};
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

// Puts the phases of one output in their places in `target`.
void Planar::weave(const Task& task, const Tile& tile, int64_t output, Rows target) const {
  const int64_t down = window_.axes[1].stride, across = window_.axes[2].stride;
  const int64_t phase_pitch = most_outputs_ * pitch_;
  for (int64_t phase = 0; phase < down; ++phase) {
    const std::byte* lines =
        task.scratch(sums_) + (phase * across * phase_pitch + output * pitch_) * kFloat;
    auto* to = reinterpret_cast<std::byte*>(target.data + phase * target.pitch);
    if (across > 1 && tile.width >= kLongLine) {
      simd::copy_block({to, across, 1}, {lines, 1, phase_pitch}, tile.width, across, kFloat,
                       {tile.lines, down * target.pitch, line_});
      continue;
    }
    if (across > 1) {
      simd::copy_block({task.scratch(woven_lines_), across, 1}, {lines, 1, phase_pitch},
                       places(tile.lines, tile.width), across, kFloat);
      lines = task.scratch(woven_lines_);
    }
    simd::copy_block({to, down * target.pitch, 1}, {lines, line_ * across, 1}, tile.lines,
                     tile.width * across, kFloat);
  }
}

// The first and the last step of an axis may reach into its pads.
void Planar::commit(const Task& task, const Tile& tile, int64_t first_plane) const {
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
  Region region{first_plane * height.output + rows.first, rows.count, columns.first, columns.count};
  const int64_t woven_width = tile.width * width.stride, plane_rows = depth.output * height.output;
  const auto pitch = sink_.chain().plain_pitch();
  const bool only_moves =
      pitch && rows.count == tile.lines * height.stride && columns.count == woven_width;
  const auto result = [&] { return sink_.chain().output(task, region.row, region.column); };
  if (only_moves && phases_ == 1) {
    return simd::copy_block({result(), *pitch, 1}, {task.scratch(sums_), line_, 1}, region.rows,
                            region.columns, kFloat, {tile.outputs, plane_rows * *pitch, pitch_});
  }
  for (int64_t output = 0; output < tile.outputs; ++output, region.row += plane_rows) {
    if (only_moves) {
      weave(task, tile, output, {reinterpret_cast<float*>(result()), *pitch});
      continue;
    }
    Rows results{task.scratch<float>(sums_) + output * pitch_, line_};
    if (phases_ > 1)
      weave(task, tile, output, results = {task.scratch<float>(woven_tile_), woven_width});
    sink_.commit(task, region, results.data + rows.skipped * results.pitch + columns.skipped,
                 results.pitch);
  }
}

}  // namespace

void plan_planar(Planner& planner, const Instruction& instruction, const Dims& shape,
                 const PlanarSource& source, const PlanarFilters& filters) {
  Epilogue epilogue(planner, instruction, shape,
                    {row_major(std::ssize(shape)), source.window.axes[2].output});
  Step step;
  Planar planar(planner, step, source, filters, epilogue);
  const int64_t tiles = planar.tiles();
  const double cost = step.flops / 8 + 2.0 * element_count(shape);
  planner.emit_ranges(std::move(step), tiles, cost / tiles, std::move(planar));
  epilogue.plan_rest();
}

}  // namespace ep
