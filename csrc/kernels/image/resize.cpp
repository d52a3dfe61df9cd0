// resize: one axis at a time.
#include <algorithm>
#include <cmath>

#include "kernels/lanes/lanes.h"
#include "program/verify.h"

namespace ep {
namespace {

struct Stretch {
  int64_t from, to;
  float scale;
};

// In f32 and in this order, as on the CPU provider, since a tie decides a nearest neighbour.
float source_position(std::string_view mode, const Stretch& axis, int64_t index) {
  const auto x = static_cast<float>(index), from = static_cast<float>(axis.from);
  const auto to = static_cast<float>(axis.to);
  if (mode == "asymmetric") return x / axis.scale;
  if (mode == "align_corners") return axis.to == 1 ? 0 : x * (from - 1) / (to - 1);
  if (mode == "tf_half_pixel_for_nn") return (x + 0.5f) / axis.scale;
  if (mode == "pytorch_half_pixel" && axis.to == 1) return 0;
  if (mode == "half_pixel_symmetric") {
    const float offset = from / 2 * (1 - to / (axis.scale * from));
    return static_cast<float>(offset + (x + 0.5) / axis.scale - 0.5);
  }
  return (x + 0.5f) / axis.scale - 0.5f;
}

Dims nearest_indices(const Instruction& instruction, const Stretch& axis) {
  const std::string_view rounding = instruction.word("nearest_mode");
  Dims indices(axis.to);
  for (int64_t i = 0; i < axis.to; ++i) {
    const float x = source_position(instruction.word("coordinates"), axis, i);
    float nearest = std::floor(x);
    if (rounding == "ceil" || (rounding == "simple" && axis.scale < 1)) nearest = std::ceil(x);
    if (rounding == "round_prefer_floor") nearest = std::ceil(x - 0.5f);
    if (rounding == "round_prefer_ceil") nearest = std::floor(x + 0.5f);
    indices[i] = std::clamp<int64_t>(static_cast<int64_t>(nearest), 0, axis.from - 1);
  }
  return indices;
}

float cubic_weight(float distance, float a) {
  return distance <= 1 ? ((a + 2) * distance - (a + 3)) * distance * distance + 1
                       : ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a;
}

Tensor interpolate(Planner& planner, const Instruction& instruction, const Tensor& input,
                   int64_t along, const Stretch& axis) {
  const Lanes x = lanes_of(planner, input, axis_mask({along}, input.rank()), false);
  const int64_t taps = instruction.word("mode") == "cubic" ? 4 : 2, inner = x.inner;
  Dims offsets;
  std::vector<float> weights;
  for (int64_t i = 0; i < axis.to; ++i) {
    float position = source_position(instruction.word("coordinates"), axis, i), total = 0;
    if (taps == 2) position = std::clamp(position, 0.0f, static_cast<float>(axis.from - 1));
    const int64_t first = static_cast<int64_t>(std::floor(position)) - (taps / 2 - 1);
    for (int64_t index = first; index < first + taps; ++index) {
      const float distance = std::abs(position - static_cast<float>(index));
      const bool dropped =
          instruction.integer("exclude_outside") && (index < 0 || index >= axis.from);
      offsets.push_back(std::clamp<int64_t>(index, 0, axis.from - 1) * inner);
      weights.push_back(dropped     ? 0
                        : taps == 2 ? 1 - distance
                                    : cubic_weight(distance, instruction.real("cubic_coeff_a")));
      total += weights.back();
    }
    for (int64_t tap = 1; tap <= taps && instruction.integer("exclude_outside"); ++tap)
      weights.end()[-tap] /= total;
  }
  Dims shape = input.shape;
  shape[along] = axis.to;
  const Tensor y = planner.allocate(DType::F32, shape, x.order);
  Step step;
  const Ref from = planner.read(step, x.tensor), to = planner.write(step, y);
  planner.emit_ranges(std::move(step), x.outer * axis.to, static_cast<double>(taps * inner + 8),
                      [=](const Task& task, int64_t begin, int64_t end) {
                        const float* source =
                            task.data<float>(from) + begin / axis.to * axis.from * inner;
                        float* out = task.data<float>(to) + begin * inner;
                        for (int64_t i = begin, j = begin % axis.to; i < end; ++i, out += inner) {
                          const int64_t* at = &offsets[j * taps];
                          const float* by = &weights[j * taps];
                          if (inner > 1) {
                            simd::weigh_taps({source, 0, at, nullptr, taps, 1, inner, out, 0}, by);
                          } else {
                            *out = source[at[0]] * by[0] + source[at[1]] * by[1];
                            if (taps == 4) *out += source[at[2]] * by[2] + source[at[3]] * by[3];
                          }
                          if (++j == axis.to) j = 0, source += axis.from * inner;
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
  Order order = memory_order(x);
  const Tensor whole = planner.allocate(x.type, shape, order);  // refuses an impossible size first
  if (whole.count() == 0) return planner.set(instruction.outputs[0], whole);
  // Innermost first: its pass is the slowest for each element, so it should have the fewest.
  std::ranges::reverse(order);
  const bool unchanged = shape == x.shape;
  for (const int64_t along : order) {
    const Stretch& axis = stretches[along];
    if (unchanged || (axis.scale == 1 && axis.from == axis.to)) continue;
    require_memory(checked_multiply(axis.to, 64));  // for the tables
    x = instruction.word("mode") == "nearest"
            ? take(planner, x, along, nearest_indices(instruction, axis))
            : interpolate(planner, instruction, x, along, axis);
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
                    choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"}),
                    real("cubic_coeff_a", -0.75), flag("exclude_outside"), list("axes")},
     .check = check},
    plan);

}  // namespace
}  // namespace ep
