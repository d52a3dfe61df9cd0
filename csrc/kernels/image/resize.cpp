// resize: one axis at a time.
#include <algorithm>
#include <cmath>

#include "kernels/lanes/lanes.h"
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

Tensor resize_along(Planner& planner, const Instruction& instruction, const Tensor& input,
                    int64_t along, const Stretch& axis) {
  const Lanes x = lanes_of(planner, input, axis_mask({along}, input.rank()), false);
  const simd::Sampling sampling = sampling_of(instruction, axis);
  Dims shape = input.shape;
  shape[along] = axis.to;
  const Tensor y = planner.allocate(input.type, shape, x.order);
  Step step;
  const Ref from = planner.read(step, x.tensor), to = planner.write(step, y);
  const int64_t table = step.reserve(sizeof(simd::Samples));
  const int64_t outer = x.outer, inner = x.inner, bytes = size_of(y.type);
  const int64_t width = std::min({axis.to, simd::Samples::kMost, ceil_div(kTileElements, inner)});
  const int64_t height = std::min(outer, ceil_div(kTileElements, width * inner));
  // A group of tiles shares one table, and is small enough for the prefetcher to follow its lanes.
  constexpr int64_t kGroupLanes = 16;
  const int64_t group = ceil_div(std::min(outer, kGroupLanes), height);
  const int64_t across = ceil_div(axis.to, width), groups = ceil_div(outer, group * height);
  planner.emit_ranges(std::move(step), groups * across * group,
                      static_cast<double>(sampling.taps * height * width * inner),
                      [=](const Task& task, int64_t begin, int64_t end) {
                        simd::Samples& samples = *task.scratch<simd::Samples>(table);
                        for (int64_t unit = begin, sampled = -1; unit < end; ++unit) {
                          const int64_t left = unit / group % across * width;
                          const int64_t top =
                              (unit / group / across * group + unit % group) * height;
                          if (top >= outer) continue;
                          if (std::exchange(sampled, left) != left) {
                            simd::sample(sampling, left, std::min(width, axis.to - left), samples);
                          }
                          simd::resample(sampling, samples,
                                         {task.data(from) + top * axis.from * inner * bytes,
                                          task.data(to) + (top * axis.to + left) * inner * bytes,
                                          std::min(height, outer - top), inner, bytes});
                        }
                      });
  return y;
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
  const bool unchanged = shape == x.shape;
  for (const int64_t along : order) {
    const Stretch& axis = stretches[along];
    if (unchanged || (axis.scale == 1 && axis.from == axis.to)) continue;
    x = resize_along(planner, instruction, x, along, axis);
  }
  planner.set(instruction.outputs[0], x);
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
