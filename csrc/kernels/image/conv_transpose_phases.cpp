// The results whose positions are alike modulo the strides form a phase, which is a plain filter of
// the input. Once that is padded, the filter slides along all of a channel as along one row.
#include "kernels/image/conv_transpose.h"
#include "simd/filter.h"

namespace ep {
namespace {

// Up to so many outputs of a group, or inputs, adding up a product's shares costs more than it
// does.
constexpr int64_t kFewOutputs = 16, kFewInputs = 8;
// Strides multiply the phases, and dilations the pads, however small the result is.
constexpr double kLargestSpread = 512;
// What a task reads of its inputs at a time, in floats, which every phase then finds in the cache.
constexpr int64_t kTileElements = 8192, kLeastPlaces = 64;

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

std::span<const WindowAxis> axes_of(const Window& window) {
  return std::span(window.axes).last(window.rank);
}

// [batch, channels, sides...] with the channels outermost, in a buffer that has room for the reach
// of the last vector.
Tensor plan_padding(Planner& planner, const Window& window, Tensor image, Tensor& buffer) {
  Dims shape = part(image.shape, 0, 2);
  for (const WindowAxis& axis : axes_of(window)) shape.push_back(Steps(axis).padded());
  Order order = row_major(image.rank());
  std::swap(order[0], order[1]);
  const int64_t slack = element_count(shape, 2) + simd::kFilterPlaces;
  buffer = planner.allocate(DType::F32, {checked_add(element_count(shape), slack)}, {0});
  const float zero = 0;
  plan_copy(planner, planner.known(DType::F32, {}, &zero), buffer);
  const Tensor padded{DType::F32, shape, dense_strides(shape, order), buffer.buffer};
  Tensor inside = padded;
  for (int64_t i = 2; const WindowAxis& axis : axes_of(window)) {
    const Steps steps(axis);
    const int64_t start = steps.first - steps.reach, low = std::max<int64_t>(start, 0);
    const int64_t size = std::max<int64_t>(std::min(axis.input, start + steps.padded()) - low, 0);
    image = sliced(image, i, low, size);
    inside = sliced(inside, i++, low - start, size);
  }
  plan_copy(planner, image, inside);
  return padded;
}

// The taps in the order of their phases, and where each phase's taps begin.
std::pair<Tensor, Tensor> sort_taps(Planner& planner, const Window& window, const Tensor& padded,
                                    int64_t phases) {
  std::vector<std::vector<simd::FilterTap>> by_phase(phases);
  for (int64_t tap = 0; tap < window.taps(); ++tap) {
    int64_t phase = 0, offset = 0, inner_taps = window.taps();
    for (int64_t i = 2; const WindowAxis& axis : axes_of(window)) {
      const int64_t shift = tap / (inner_taps /= axis.kernel) % axis.kernel * axis.dilation;
      phase = phase * axis.stride + shift % axis.stride;
      offset += (Steps(axis).reach - shift / axis.stride) * padded.strides[i++];
    }
    by_phase[phase].push_back({offset, tap});
  }
  std::vector<simd::FilterTap> taps;
  Dims begins{0};
  for (const auto& some : by_phase) {
    taps.insert(taps.end(), some.begin(), some.end());
    begins.push_back(std::ssize(taps));
  }
  return {planner.known(DType::I64, {window.taps(), 2}, taps.data()),
          planner.known(DType::I64, {phases + 1}, begins.data())};
}

// Returns [phases, channels, places], where a channel's places are laid out as in `padded`.
Tensor plan_filters(Planner& planner, const Window& window, const Tensor& padded,
                    const Tensor& buffer, const Tensor& filters, int64_t groups) {
  int64_t phases = 1;
  for (const WindowAxis& axis : window.axes) phases *= axis.stride;
  const int64_t inputs = filters.shape[0] / groups, outputs = filters.shape[1],
                taps = window.taps();
  const int64_t pitch = padded.strides[1], places = round_up(pitch, simd::kFilterPlaces);
  const Tensor result = planner.allocate(DType::F32, {phases, groups * outputs, places}, {0, 1, 2});
  const auto [tap_table, begin_table] = sort_taps(planner, window, padded, phases);
  Step step;
  const Ref weights = planner.read(step, dense(planner, filters));
  const Ref from = planner.read(step, buffer), to = planner.write(step, result);
  const Ref sorted = planner.read(step, tap_table), begins = planner.read(step, begin_table);
  const int64_t tile = round_up(ceil_div(kTileElements, std::max(inputs, outputs)), kLeastPlaces);
  const int64_t width = std::min(places, tile), across = ceil_div(places, width);
  step.kernel = "phases";
  step.flops = 2.0 * groups * inputs * outputs * taps * places;
  planner.emit_ranges(
      std::move(step), groups * across, width * outputs * (0.25 * inputs * taps + phases),
      [=](const Task& task, int64_t begin, int64_t end) {
        for (int64_t unit = begin; unit < end; ++unit) {
          const int64_t group = unit / across, left = unit % across * width;
          for (int64_t phase = 0; phase < phases; ++phase) {
            const int64_t* first = task.data<int64_t>(begins) + phase;
            simd::filter_rows(
                {task.data<float>(from) + group * inputs * pitch + left, pitch, inputs,
                 task.data<simd::FilterTap>(sorted) + first[0], first[1] - first[0],
                 task.data<float>(weights) + group * inputs * outputs * taps, taps, outputs,
                 task.data<float>(to) + (phase * groups + group) * outputs * places + left, places,
                 std::min(width, places - left)});
          }
        }
      });
  return result;
}

// Whole steps go into one tensor, of which the result is a view.
Tensor plan_interleaving(Planner& planner, const Window& window, const Tensor& padded,
                         const Tensor& phases) {
  Tensor split{DType::F32,
               {padded.shape[0], phases.shape[1]},
               {padded.strides[0], phases.strides[1]},
               phases.buffer};
  Dims shape = split.shape;
  int64_t phase_stride = phases.count();
  for (int64_t i = 2; const WindowAxis& axis : axes_of(window)) {
    split.shape = joined(split.shape, {Steps(axis).count, axis.stride});
    split.strides = joined(split.strides, {padded.strides[i++], phase_stride /= axis.stride});
    shape.push_back(Steps(axis).count * axis.stride);
  }
  Tensor y = *reshaped(dense(planner, split), shape);
  for (int64_t i = 2; const WindowAxis& axis : axes_of(window)) {
    y = sliced(y, i++, axis.pad_begin % axis.stride, axis.output);
  }
  return y;
}

}  // namespace

bool runs_by_phases(const Instruction& instruction, const Tensor& filters) {
  double spread = 1;
  for (const int64_t factor :
       joined(instruction.integers("strides"), instruction.integers("dilations"))) {
    spread *= static_cast<double>(factor);
  }
  return spread <= kLargestSpread && filters.count() > 0 &&
         (filters.shape[1] <= kFewOutputs ||
          filters.shape[0] / instruction.integer("group") <= kFewInputs);
}

Tensor plan_phases(Planner& planner, const Window& window, const Tensor& image,
                   const Tensor& filters, int64_t groups) {
  Tensor buffer;
  const Tensor padded = plan_padding(planner, window, image, buffer);
  return plan_interleaving(planner, window, padded,
                           plan_filters(planner, window, padded, buffer, filters, groups));
}

}  // namespace ep
