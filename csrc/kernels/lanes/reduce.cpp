// reduce: sum, mean, product, max or min.
#include <algorithm>
#include <limits>

#include "kernels/lanes/lanes.h"
#include "program/verify.h"

namespace ep {
namespace {

using simd::Reduction;

constexpr int64_t kColumns = 256;
// A lane longer than this is reduced in pieces, so that threads can share it.
constexpr int64_t kPiece = 16384;

// The result is exact, and saturates only if it does not itself fit its type.
template <class In, class Out>
Out reduce_integers(Reduction reduction, const In* x, int64_t count, int64_t stride,
                    int64_t divisor) {
  __extension__ using Wide = std::conditional_t<sizeof(In) == 1, int64_t, __int128>;
  const auto fold = [&](auto result, auto combine) {
    for (int64_t i = 0; i < count; ++i) result = combine(result, x[i * stride]);
    return result;
  };
  using Limits = std::numeric_limits<Out>;
  const auto saturated = [](Wide value) {
    return static_cast<Out>(std::clamp<Wide>(value, Limits::lowest(), Limits::max()));
  };
  switch (reduction) {
    case Reduction::Sum: {
      const Wide sum = fold(Wide{0}, [](Wide a, In b) { return a + b; });
      return saturated(divisor > 1 ? sum / divisor : sum);
    }
    case Reduction::Product:
      // Only a zero makes a product smaller, so past the type's range its sign is all that counts.
      return saturated(fold(Wide{1}, [](Wide a, In b) {
        constexpr Wide kBeyond = Wide{Limits::max()} + 1;
        return std::clamp<Wide>(a * b, -kBeyond, kBeyond);
      }));
    case Reduction::Max:
      return fold(std::numeric_limits<In>::lowest(), [](In a, In b) { return std::max(a, b); });
    default:
      return fold(std::numeric_limits<In>::max(), [](In a, In b) { return std::min(a, b); });
  }
}

struct Reducer {
  Reduction reduction;
  DType in, out;
  int64_t divisor;  // for a mean

  // Reduces `rows` rows, `pitch` elements apart, into one.
  void operator()(const std::byte* from, int64_t pitch, int64_t rows, int64_t columns,
                  std::byte* to) const {
    with_arithmetic_type(in, [&]<class T>(T) {
      const T* x = reinterpret_cast<const T*>(from);
      if constexpr (std::is_floating_point_v<T>) {
        float* y = reinterpret_cast<float*>(to);
        if (pitch == 1) *y = simd::reduce_row(reduction, x, rows);
        if (pitch != 1) simd::reduce_columns(reduction, x, pitch, rows, columns, y);
        for (int64_t i = 0; divisor != 1 && i < columns; ++i) y[i] /= static_cast<float>(divisor);
      } else {
        const auto store = [&]<class Out>(Out* y) {
          for (int64_t i = 0; i < columns; ++i) {
            y[i] = reduce_integers<T, Out>(reduction, x + i, rows, pitch, divisor);
            if (in == DType::Bool) y[i] = y[i] != 0;
          }
        };
        // Sums of 8-bit numbers widen.
        in == out ? store(reinterpret_cast<T*>(to)) : store(reinterpret_cast<int32_t*>(to));
      }
    });
  }
};

// Reduces [outer, length, inner] to [outer, pieces, inner].
void emit(Planner& planner, const Lanes& x, int64_t pieces, const Tensor& y, Reducer reducer) {
  const int64_t length = x.length, inner = x.inner, across = ceil_div(inner, kColumns);
  Step step;
  const Ref from = planner.read(step, x.tensor), to = planner.write(step, y);
  planner.emit_ranges(
      std::move(step), x.outer * pieces * across,
      static_cast<double>(length / pieces) * std::min(inner, kColumns) + 20,
      [=](const Task& task, int64_t begin, int64_t end) {
        for (int64_t unit = begin; unit < end; ++unit) {
          const int64_t row = unit / across, column = unit % across * kColumns,
                        piece = row % pieces;
          const int64_t top = length * piece / pieces, bottom = length * (piece + 1) / pieces;
          const int64_t first = length ? (row / pieces * length + top) * inner + column : 0;
          reducer(task.data(from) + first * size_of(reducer.in), inner, bottom - top,
                  std::min(kColumns, inner - column),
                  task.data(to) + (row * inner + column) * size_of(reducer.out));
        }
      });
}

void plan(Planner& planner, const Instruction& instruction) {
  const Tensor& input = planner.input(instruction, 0);
  const int64_t rank = input.rank();
  const Dims axes =
      instruction.has_input(1) ? planner.integers(planner.input(instruction, 1)) : Dims();
  const std::vector<bool> marked = !axes.empty() || instruction.integer("noop_with_empty_axes")
                                       ? axis_mask(axes, rank)
                                       : axes_from(instruction.integer("from_axis"), rank);
  Lanes x = lanes_of(planner, input, marked, false);
  Dims shape = input.shape;
  for (int64_t axis = 0; axis < rank; ++axis) shape[axis] = marked[axis] ? 1 : shape[axis];
  Tensor y = planner.allocate(planner.type_of(instruction.outputs[0]), shape, x.order);

  const std::string_view op = instruction.word("op");
  const Reduction reduction = op == "max"       ? Reduction::Max
                              : op == "min"     ? Reduction::Min
                              : op == "product" ? Reduction::Product
                                                : Reduction::Sum;
  Reducer reducer{reduction, input.type, y.type, 1};
  const int64_t length = x.length;
  if (y.count() > 0) {
    // The pieces follow from the shape alone, so that the sum's order does not vary with threads.
    const int64_t pieces = std::min<int64_t>(length * std::min(x.inner, kColumns) / kPiece, 64) /
                           (x.outer * ceil_div(x.inner, kColumns));
    // A piece's sum or product of integers may not fit their type although the whole does.
    const bool can_split = input.type == DType::F32 || op == "max" || op == "min";
    if (pieces > 1 && can_split) {
      const Tensor partial = planner.allocate(y.type, {x.outer, pieces, x.inner}, {0, 1, 2});
      emit(planner, x, pieces, partial, reducer);
      x.tensor = partial, x.length = pieces, reducer.in = y.type;
    }
    if (op == "mean" && length > 0) reducer.divisor = length;
    emit(planner, x, 1, y, reducer);
  }
  for (int64_t axis = rank - 1; axis >= 0 && !instruction.integer("keepdims"); --axis) {
    if (marked[axis]) y = without_axis(y, axis);
  }
  planner.set(instruction.outputs[0], y);
}

void check(const Program& program, const Instruction& instruction) {
  const DType in = program.types[instruction.inputs[0]],
              out = program.types[instruction.outputs[0]];
  expect(in == out || (kBytes.contains(in) && out == DType::I32), "nothing takes ", name_of(in),
         " to ", name_of(out));
}

const Kind kReduce({.name = "reduce",
                    .meaning = "Reduces the axes, or without them all from `from_axis` on.",
                    .inputs = {{"x", kNumbers | kBool}, optional(planned({"axes", kWideIntegers}))},
                    .outputs = {{"y", kNumbers | kBool}},
                    .attributes = {word("op", {"sum", "mean", "product", "max", "min"}),
                                   integer("keepdims"), integer("from_axis", 0),
                                   flag("noop_with_empty_axes")},
                    .check = check},
                   plan);

}  // namespace
}  // namespace ep
