// resize: one axis at a time.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "kernels/image/sampling.h"
#include "kernels/lanes/lanes.h"
#include "program/verify.h"

namespace ep {
namespace {

// A plan keeps tables of up to so many entries, which serves images. Longer ones, as for sound of
// many lengths, would crowd out other plans, so each run works them out in the arena.
constexpr int64_t kLongestKept = 4096;

// For each entry of the result along the axis: its taps' offsets in the input, and their weights.
struct Tables {
  Tensor offsets, weights;
};

Tables tables_for(Planner& planner, const Sampling& sampling, int64_t length, int64_t inner) {
  const int64_t taps = sampling.taps(), entries = checked_multiply(length, taps);
  const int64_t weighted = taps > 1 ? entries : 0;
  const auto fill = [=](int64_t* offsets, float* weights, int64_t begin, int64_t end) {
    sampling.fill(begin, end, offsets, weights);
    for (int64_t i = begin * taps; inner > 1 && i < end * taps; ++i) offsets[i] *= inner;
  };
  if (entries <= kLongestKept) {
    Dims offsets(entries);
    std::vector<float> weights(weighted);
    fill(offsets.data(), weights.data(), 0, length);
    return {planner.known(DType::I64, {entries}, offsets.data()),
            planner.known(DType::F32, {weighted}, weights.data())};
  }
  const Tables tables{planner.allocate(DType::I64, {entries}, {0}),
                      planner.allocate(DType::F32, {weighted}, {0})};
  Step step;
  const Ref offsets = planner.write(step, tables.offsets),
            weights = planner.write(step, tables.weights);
  planner.emit_ranges(std::move(step), length, 30.0 * taps,
                      [=](const Task& task, int64_t begin, int64_t end) {
                        fill(task.data<int64_t>(offsets), task.data<float>(weights), begin, end);
                      });
  return tables;
}

// One axis of a resize, with the result read as rows of `inner` elements.
struct Pass {
  Ref from, to, offsets, weights;
  Stretch axis;
  int64_t inner, taps, element_bytes;

  // Calls body(the lane in the input, the row's place along the axis, the row).
  template <class T, class Body>
  void for_rows(const Task& task, int64_t begin, int64_t end, Body body) const {
    const int64_t pitch = inner, length = axis.to, lane_pitch = axis.from * inner;
    const T* lane = task.data<T>(from) + begin / length * lane_pitch;
    T* row = task.data<T>(to) + begin * pitch;
    for (int64_t first = begin % length; begin < end; first = 0, lane += lane_pitch) {
      const int64_t last = std::min(length, first + end - begin);
      for (int64_t place = first; place < last; ++place, row += pitch) body(lane, place, row);
      begin += last - first;
    }
  }

  template <class T>
  void pick(const Task& task, int64_t begin, int64_t end) const {
    const int64_t* at = task.data<int64_t>(offsets);
    if (inner == 1) {
      return for_rows<T>(task, begin, end,
                         [at](const T* lane, int64_t place, T* row) { *row = lane[at[place]]; });
    }
    for_rows<T>(task, begin, end,
                [at, bytes = inner * sizeof(T)](const T* lane, int64_t place, T* row) {
                  std::memcpy(row, lane + at[place], bytes);
                });
  }

  void interpolate(const Task& task, int64_t begin, int64_t end) const {
    const int64_t* all_offsets = task.data<int64_t>(offsets);
    const float* all_weights = task.data<float>(weights);
    for_rows<float>(task, begin, end, [&](const float* lane, int64_t place, float* row) {
      const int64_t* at = all_offsets + place * taps;
      const float* by = all_weights + place * taps;
      if (inner > 1) return simd::weigh_taps({lane, 0, at, nullptr, taps, 1, inner, row, 0}, by);
      *row = lane[at[0]] * by[0] + lane[at[1]] * by[1];
      if (taps == 4) *row += lane[at[2]] * by[2] + lane[at[3]] * by[3];
    });
  }

  void operator()(const Task& task, int64_t begin, int64_t end) const {
    if (taps > 1) return interpolate(task, begin, end);
    with_word(element_bytes, [&]<class T>(T) { pick<T>(task, begin, end); });
  }
};

Tensor resize_along(Planner& planner, const Instruction& instruction, const Tensor& input,
                    int64_t along, const Stretch& axis) {
  const Lanes x = lanes_of(planner, input, axis_mask({along}, input.rank()), false);
  const Sampling sampling(instruction, axis);
  const Tables tables = tables_for(planner, sampling, axis.to, x.inner);
  Dims shape = input.shape;
  shape[along] = axis.to;
  const Tensor y = planner.allocate(input.type, shape, x.order);
  Step step;
  const Pass pass{planner.read(step, x.tensor),
                  planner.write(step, y),
                  planner.read(step, tables.offsets),
                  planner.read(step, tables.weights),
                  axis,
                  x.inner,
                  sampling.taps(),
                  size_of(y.type)};
  planner.emit_ranges(std::move(step), x.outer * axis.to,
                      static_cast<double>(pass.taps * (x.inner + 4)), pass);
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
     .attributes = Sampling::attributes() +
                   Attributes{
                       choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"}),
                       list("axes")},
     .check = check},
    plan);

}  // namespace
}  // namespace ep
