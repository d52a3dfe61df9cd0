// resize: one axis at a time.
#include <algorithm>
#include <cmath>

#include "kernels/elementwise/elementwise.h"
#include "program/verify.h"
#include "simd/resample.h"

namespace ep {
namespace {

// The elements that a task reads or writes at a time, which stay in the first-level cache.
constexpr int64_t kTileElements = 4096;

struct Stretch {
  int64_t from, to;
  float scale;
};

template <class Enum>
Enum chosen(const Instruction& instruction, std::string_view name) {
  const auto& words = instruction.kind->attribute(name)->words;
  return static_cast<Enum>(std::ranges::find(words, instruction.word(name)) - words.begin());
}

simd::Sampling sampling_of(const Instruction& instruction, const Stretch& axis) {
  using Rounding = simd::Sampling::Rounding;
  const std::string_view mode = instruction.word("mode");
  auto rounding = chosen<Rounding>(instruction, "nearest_mode");
  if (rounding == Rounding::Simple) rounding = axis.scale < 1 ? Rounding::Ceil : Rounding::Floor;
  return {axis.from,
          axis.to,
          axis.scale,
          mode == "nearest"  ? 1
          : mode == "linear" ? 2
                             : 4,
          chosen<simd::Sampling::Coordinates>(instruction, "coordinates"),
          rounding,
          instruction.real("cubic_coeff_a"),
          instruction.integer("exclude_outside") != 0};
}

// Resizes [outer, sampling.from, inner].
struct Pass {
  simd::Sampling sampling;
  int64_t outer, inner, bytes;

  int64_t results() const { return outer * sampling.to * inner; }

  // The places from `left` on that `samples` has, of so many lanes from `top` on.
  void run(const simd::Samples& samples, const std::byte* x, std::byte* y, int64_t top,
           int64_t lanes, int64_t left) const {
    simd::resample(sampling, samples,
                   {x + top * sampling.from * inner * bytes,
                    y + (top * sampling.to + left) * inner * bytes, lanes, inner, bytes});
  }
};

void emit_pass(Planner& planner, const Pass& pass, const Tensor& x, const Tensor& y) {
  Step step;
  const Ref from = planner.read(step, x), to = planner.write(step, y);
  const int64_t table = step.reserve(sizeof(simd::Samples));
  const int64_t outer = pass.outer, inner = pass.inner, places = pass.sampling.to;
  const int64_t width = std::min({places, simd::Samples::kMost, ceil_div(kTileElements, inner)});
  const int64_t height = std::min(outer, ceil_div(kTileElements, width * inner));
  // A group of tiles shares one table, and is small enough for the prefetcher to follow its lanes.
  constexpr int64_t kGroupLanes = 16;
  const int64_t group = ceil_div(std::min(outer, kGroupLanes), height);
  const int64_t across = ceil_div(places, width), groups = ceil_div(outer, group * height);
  planner.emit_ranges(
      std::move(step), groups * across * group,
      static_cast<double>(pass.sampling.taps * height * width * inner),
      [=](const Task& task, int64_t begin, int64_t end) {
        simd::Samples& samples = *task.scratch<simd::Samples>(table);
        for (int64_t unit = begin, sampled = -1; unit < end; ++unit) {
          const int64_t left = unit / group % across * width;
          const int64_t top = (unit / group / across * group + unit % group) * height;
          if (top >= outer) continue;
          if (std::exchange(sampled, left) != left) {
            simd::sample(pass.sampling, left, std::min(width, places - left), samples);
          }
          pass.run(samples, task.data(from), task.data(to), top, std::min(height, outer - top),
                   left);
        }
      });
}

// Whether both passes can take a few planes at a time, so that what lies between stays in cache.
bool go_by_planes(const Pass& first, const Pass& second, const Planner& planner) {
  const int64_t planes = std::min(first.outer, second.outer);
  return planes >= planner.threads() &&
         std::max(first.sampling.to, second.sampling.to) <= simd::Samples::kMost &&
         first.results() / planes * first.bytes <= planner.settings().cache_bytes / 4;
}

void emit_planes(Planner& planner, const Pass& first, const Pass& second, const Tensor& x,
                 const Tensor& y) {
  const int64_t planes = std::min(first.outer, second.outer), size = first.results() / planes;
  const int64_t height = ceil_div(kTileElements, size), bytes = first.bytes;
  const int64_t x_pitch = x.bytes() / planes, y_pitch = y.bytes() / planes;
  Step step;
  const Ref from = planner.read(step, x), to = planner.write(step, y);
  const int64_t tables = step.reserve(2 * sizeof(simd::Samples)),
                between = step.reserve(height * size * bytes);
  const int64_t samples_of_plane = size + y_pitch / bytes;
  planner.emit_ranges(
      std::move(step), planes, static_cast<double>(second.sampling.taps) * samples_of_plane,
      [=](const Task& task, int64_t begin, int64_t end) {
        simd::Samples* samples = task.scratch<simd::Samples>(tables);
        simd::sample(first.sampling, 0, first.sampling.to, samples[0]);
        simd::sample(second.sampling, 0, second.sampling.to, samples[1]);
        for (int64_t top = begin; top < end; top += height) {
          const int64_t count = std::min(height, end - top);
          first.run(samples[0], task.data(from) + top * x_pitch, task.scratch(between), 0,
                    first.outer / planes * count, 0);
          second.run(samples[1], task.scratch(between), task.data(to) + top * y_pitch, 0,
                     second.outer / planes * count, 0);
        }
      });
}

// Whether each element of the axis just comes twice in a row.
bool only_doubles(const simd::Sampling& sampling) {
  if (sampling.taps > 1 || sampling.to != 2 * sampling.from) return false;
  simd::Samples samples;
  for (int64_t first = 0; first < sampling.to; first += samples.places) {
    simd::sample(sampling, first, std::min(simd::Samples::kMost, sampling.to - first), samples);
    for (int64_t i = 0; i < samples.places; ++i) {
      if (samples.sources[0][i] != (first + i) / 2) return false;
    }
  }
  return true;
}

// The commonest resize, in which each element of a plane becomes a square of four.
bool doubles_planes(const Pass& first, const Pass& second) {
  return first.inner == 1 && first.sampling.from * first.bytes >= simd::kLeastDoubledBytes &&
         second.inner == first.sampling.to && only_doubles(first.sampling) &&
         only_doubles(second.sampling);
}

void emit_doubling(Planner& planner, const Pass& first, const Tensor& x, const Tensor& y) {
  Step step;
  const Ref from = planner.read(step, x), to = planner.write(step, y);
  const int64_t width = first.sampling.from, bytes = first.bytes;
  step.kernel = "doubling";
  planner.emit_ranges(
      std::move(step), first.outer, 4.0 * width, [=](const Task& task, int64_t begin, int64_t end) {
        simd::double_rows(task.data(from) + begin * width * bytes,
                          task.data(to) + 4 * begin * width * bytes, end - begin, width, bytes);
      });
}

// Resizes the axes one after another, in the layout that `x` has.
Tensor plan_passes(Planner& planner, const Instruction& instruction, Tensor x, const Order& axes,
                   const std::vector<Stretch>& stretches) {
  if (axes.empty()) return x;
  const Order order = memory_order(x);
  std::vector<Tensor> tensors{dense(planner, x, order)};
  std::vector<Pass> passes;
  for (const int64_t along : axes) {
    const Dims sizes = transposed(tensors.back(), order).shape;
    const int64_t place = std::ranges::find(order, along) - order.begin();
    passes.push_back({sampling_of(instruction, stretches[along]), element_count(sizes, 0, place),
                      element_count(sizes, place + 1), size_of(x.type)});
    x.shape[along] = stretches[along].to;
    tensors.push_back(planner.allocate(x.type, x.shape, order));
  }
  if (passes.size() == 2 && doubles_planes(passes[0], passes[1])) {
    emit_doubling(planner, passes[0], tensors[0], tensors[2]);
  } else if (passes.size() == 2 && go_by_planes(passes[0], passes[1], planner)) {
    emit_planes(planner, passes[0], passes[1], tensors[0], tensors[2]);
  } else {
    for (size_t i = 0; i < passes.size(); ++i)
      emit_pass(planner, passes[i], tensors[i], tensors[i + 1]);
  }
  return tensors.back();
}

std::vector<Stretch> stretches_of(Planner& planner, const Instruction& instruction,
                                  const Dims& shape) {
  const int64_t rank = std::ssize(shape);
  const Dims axes = instruction.integers("axes", row_major(rank));
  auto scales = instruction.has_input(1) ? planner.reals(planner.input(instruction, 1))
                                         : std::vector<float>();
  const Dims sizes =
      instruction.has_input(2) ? planner.integers(planner.input(instruction, 2)) : Dims();
  require(scales.size() + sizes.size() == axes.size() && (scales.empty() || sizes.empty()),
          "either the scales or the sizes must have one entry for each axis");
  std::vector<Stretch> stretches;
  for (const int64_t size : shape) stretches.push_back({size, size, 1});
  for (size_t i = 0; i < sizes.size(); ++i) {
    const int64_t from = shape[resolve_axis(axes[i], rank)];
    require(sizes[i] >= 0 && (from > 0 || sizes[i] == 0), "cannot resize to ", sizes);
    scales.push_back(from ? static_cast<float>(sizes[i]) / static_cast<float>(from) : 1);
  }
  const std::string_view policy =
      sizes.empty() ? "stretch" : instruction.word("keep_aspect_ratio_policy");
  if (policy != "stretch") {
    scales.assign(axes.size(),
                  policy == "not_larger" ? std::ranges::min(scales) : std::ranges::max(scales));
  }
  for (size_t i = 0; i < axes.size(); ++i) {
    Stretch& axis = stretches[resolve_axis(axes[i], rank)];
    const float size = (axis.scale = scales[i]) * static_cast<float>(axis.from);
    require((axis.scale > 0 || !sizes.empty()) && size < 0x1p62f, "a scale of ", axis.scale,
            " is out of range");
    axis.to = sizes.empty()         ? static_cast<int64_t>(size)
              : policy == "stretch" ? sizes[i]
                                    : std::llround(size);
  }
  return stretches;
}

void plan(Planner& planner, const Instruction& instruction) {
  Tensor x = planner.input(instruction, 0);
  const std::vector<Stretch> stretches = stretches_of(planner, instruction, x.shape);
  Dims shape;
  for (const Stretch& axis : stretches) shape.push_back(axis.to);
  // This refuses an impossible size first.
  const Tensor whole = planner.allocate(x.type, shape, memory_order(x));
  if (whole.count() == 0) return planner.set(instruction.outputs[0], whole);
  if (whole.count() > x.count() && planner.is_output(instruction.outputs[0]))
    x = dense(planner, x);  // while it is small
  Order order = memory_order(x);
  // The innermost pass is the slowest for each element, so it should have the fewest: axes shrink
  // from the outermost in, and then grow from the innermost out.
  const auto growing = std::ranges::stable_partition(
      order, [&](int64_t along) { return stretches[along].to < stretches[along].from; });
  std::ranges::reverse(growing);
  std::erase_if(order, [&](int64_t along) {
    const Stretch& axis = stretches[along];
    return shape == x.shape || (axis.scale == 1 && axis.from == axis.to);
  });
  planner.set(instruction.outputs[0], plan_passes(planner, instruction, x, order, stretches));
}

void check(const Program& program, const Instruction& instruction) {
  expect(
      instruction.word("mode") == "nearest" || program.types[instruction.inputs[0]] == DType::F32,
      "it can interpolate only f32");
}

const Kind kResize(
    {.name = "resize",
     .meaning = "As ONNX's Resize. The rounding `simple` is that of the opsets before 11.",
     .inputs = {{"x", kAnyType},
                optional(planned({"scales", kF32})),
                optional(planned({"sizes", kWideIntegers}))},
     .outputs = {{"y", kLikeFirst}},
     .attributes = {word("mode", {"nearest", "linear", "cubic"}),
                    word("coordinates", {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel",
                                         "align_corners", "asymmetric", "tf_half_pixel_for_nn"}),
                    word("nearest_mode",
                         {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil", "simple"}),
                    real("cubic_coeff_a", -0.75), flag("exclude_outside"),
                    choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"}),
                    list("axes")},
     .check = check},
    plan);

}  // namespace
}  // namespace ep
