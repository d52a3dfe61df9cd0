// norm and add_norm. The scale and the bias are part of the epilogue.
#include <algorithm>

#include "kernels/elementwise/epilogue.h"
#include "kernels/lanes/blocks.h"

namespace ep {
namespace {

constexpr int64_t kTileElements = 6144;
constexpr int64_t kLeastColumns = 16, kMostColumns = 256;
// Shorter rows wait on their sums across lanes, so they become columns in the cache.
constexpr int64_t kLeastRowLength = 24;
// Columns of fewer elements in all do not repay their calls.
constexpr int64_t kLeastSlab = 128;

struct Settings {
  bool centre;
  float epsilon;
};

void normalise_short_rows(const float* x, int64_t rows, int64_t length, Settings settings,
                          float* spare, simd::Strided<std::byte> out) {
  float means[kMostColumns], scales[kMostColumns];
  simd::copy_block({reinterpret_cast<std::byte*>(spare), 1, rows},
                   {reinterpret_cast<const std::byte*>(x), length, 1}, rows, length, sizeof(float));
  simd::column_moments(spare, rows, length, rows, settings.centre, settings.epsilon, means, scales);
  simd::normalise_columns(spare, rows, length, rows, means, scales, spare);
  simd::copy_block(out, {reinterpret_cast<std::byte*>(spare), 1, rows}, rows, length,
                   sizeof(float));
}

// Each lane is a contiguous row, as in LayerNormalization.
void plan_rows(Planner& planner, const Lanes& x, const Tensor* residual, Settings settings,
               Epilogue& epilogue) {
  const int64_t length = x.length, width = std::min(length, kTileElements);
  const bool is_short = length < kLeastRowLength;
  const int64_t height = std::min({x.outer, kMostColumns, kTileElements / width});
  Step step;
  const Ref from = planner.read(step, x.tensor);
  const Ref addend = residual ? planner.read(step, *residual) : Ref();
  if (epilogue.fills_buffer() && epilogue.bytes() == x.tensor.bytes()) {
    step.overwritable.push_back(x.tensor.buffer);
    if (residual) step.overwritable.push_back(residual->buffer);
  }
  const int64_t sums = step.reserve(residual ? height * length * sizeof(float) : 0);
  const int64_t spare = step.reserve(is_short ? height * length * sizeof(float) : 0);
  const simd::TileOp add = simd::find_op("add", DType::F32, DType::F32);
  TileSink sink = epilogue.bind(step, height * width);
  planner.emit_ranges(
      std::move(step), x.outer, 5.0 * length + 50,
      [=, sink = std::move(sink)](const Task& task, int64_t begin, int64_t end) {
        for (int64_t row = begin; row < end; row += height) {
          const int64_t rows = std::min(height, end - row), offset = row * length * sizeof(float);
          const float* source = task.data<float>(from) + row * length;
          if (addend) {
            add({1,
                 rows * length,
                 task.scratch(sums),
                 0,
                 {task.data(from) + offset, task.data(addend) + offset}});
            source = task.scratch<float>(sums);
          }
          if (is_short) {
            sink.produce<std::byte>(
                task, {row, rows, 0, length}, [&](std::byte* out, int64_t pitch) {
                  normalise_short_rows(source, rows, length, settings, task.scratch<float>(spare),
                                       {out, pitch, 1});
                });
            continue;
          }
          float means[kMostColumns], scales[kMostColumns];
          simd::row_moments(source, rows, length, settings.centre, settings.epsilon, means, scales);
          for (int64_t column = 0; column < length; column += width) {
            const int64_t columns = std::min(width, length - column);
            sink.produce(task, {row, rows, column, columns}, [&](float* out, int64_t pitch) {
              simd::normalise_rows(source + column, length, rows, columns, means, scales, out,
                                   pitch);
            });
          }
        }
      });
}

// Each lane is a column, as in InstanceNormalization of a channels-last image.
void plan_columns(Planner& planner, const Lanes& x, Settings settings, Epilogue& epilogue) {
  const int64_t length = x.length, inner = x.inner;
  const int64_t shares = ceil_div(planner.threads(), x.outer);
  const int64_t width =
      std::min({inner, kMostColumns, round_up(ceil_div(inner, shares), kLeastColumns)});
  const int64_t across = ceil_div(inner, width), height = std::min(length, kTileElements / width);
  Step step;
  const Ref from = planner.read(step, x.tensor);
  TileSink sink = epilogue.bind(step, height * width, false);
  planner.emit_ranges(
      std::move(step), x.outer * across, 5.0 * length * width,
      [=, sink = std::move(sink)](const Task& task, int64_t begin, int64_t end) {
        for (int64_t unit = begin; unit < end; ++unit) {
          const int64_t top = unit / across * length, column = unit % across * width;
          const int64_t columns = std::min(width, inner - column);
          const float* source = task.data<float>(from) + top * inner + column;
          float means[kMostColumns], scales[kMostColumns];
          simd::column_moments(source, inner, length, columns, settings.centre, settings.epsilon,
                               means, scales);
          for (int64_t row = 0; row < length; row += height) {
            const int64_t rows = std::min(height, length - row);
            sink.produce(task, {top + row, rows, column, columns}, [&](float* out, int64_t) {
              simd::normalise_columns(source + row * inner, inner, rows, columns, means, scales,
                                      out);
            });
          }
        }
      });
}

std::vector<bool> normalised_axes(const Instruction& instruction, int64_t rank) {
  const Dims axes = instruction.integers("axes");
  if (!axes.empty()) return axis_mask(axes, rank);
  return axes_from(resolve_axis(instruction.integer("axis"), rank), rank);
}

// A residual is added only to rows that are read as they lie.
bool takes_residual(const Instruction& instruction, const Tensor& x, const Tensor& residual) {
  const Order plain = row_major(x.rank());
  if (residual.shape != x.shape || !is_dense(x, plain) || !is_dense(residual, plain)) return false;
  const std::vector<bool> marked = normalised_axes(instruction, x.rank());
  return std::is_sorted(marked.begin(), marked.end());
}

void plan(Planner& planner, const Instruction& instruction) {
  const Tensor& input = planner.input(instruction, 0);
  const Tensor* residual = instruction.has_input(1) ? &planner.input(instruction, 1) : nullptr;
  if (residual && !takes_residual(instruction, input, *residual)) {
    return plan_apart(planner, instruction);
  }
  const std::vector<bool> marked = normalised_axes(instruction, input.rank());
  Lanes x = lanes_of(planner, input, marked, false);
  if (are_tall_columns(x) || (x.inner > 1 && x.length * x.inner < kLeastSlab))
    x = lanes_of(planner, x.tensor, marked, true);
  const Settings settings{instruction.integer("centre") != 0, instruction.real("epsilon")};
  Epilogue epilogue(planner, instruction, input.shape,
                    {x.order, x.inner == 1 ? x.length : x.inner});
  if (!epilogue.is_empty()) {
    x.inner == 1 ? plan_rows(planner, x, residual, settings, epilogue)
                 : plan_columns(planner, x, settings, epilogue);
  }
  epilogue.plan_rest();
}

const Attributes kAttributes{integer("axis", -1), list("axes"), real("epsilon"), integer("centre")};

const Kind kNorm(
    {.name = "norm",
     .meaning = "Scales the `axes`, or else those from `axis` on, to a mean square of 1, with "
                "`centre` after taking off their mean.",
     .inputs = {{"x", kF32}},
     .outputs = {{"y", kF32}},
     .attributes = kAttributes,
     .takes_epilogue = true},
    plan);
const Kind kAddNorm({.name = "add_norm",
                     .meaning = "The norm of x + residual, in one pass.",
                     .inputs = {{"x", kF32}, {"residual", kF32}},
                     .outputs = {{"y", kF32}},
                     .attributes = kAttributes,
                     .form = Form::Fused,
                     .takes_epilogue = true},
                    plan);

}  // namespace
}  // namespace ep
