// triangle: keeps a stretch of each row, and clears the rest.
#include <algorithm>

#include "kernels/elementwise/elementwise.h"

namespace ep {
namespace {

// Many small matrices go through a mask, which covers about so many bytes of them.
constexpr int64_t kMaskBytes = 8192, kLeastMasked = 16;

template <class T>
struct Triangle {
  const T* x;
  T* y;
  int64_t rows, columns;
  bool is_upper;
  int64_t shift;  // from a row's number to the column at which its two sides meet

  int64_t edge_of(int64_t row) const { return std::clamp<int64_t>(row + shift, 0, columns); }

  void keep_rows(int64_t begin, int64_t end) const {
    for (int64_t row = begin % rows; begin < end;) {
      const int64_t edge = edge_of(row), at = begin * columns;
      // Rows that are wholly on one side go together.
      const int64_t alike = edge == columns ? rows
                            : edge == 0     ? std::min(rows, 1 - shift)
                                            : row + 1;
      const int64_t height = std::min(alike - row, end - begin), all = height * columns;
      const int64_t left = height * edge, kept = is_upper ? all - left : left;
      std::copy_n(x + at + is_upper * left, kept, y + at + is_upper * left);
      std::fill_n(y + at + !is_upper * left, all - kept, 0);
      begin += height;
      if ((row += height) == rows) row = 0;
    }
  }

  // `spare` has room for two masks.
  void keep_matrices(int64_t begin, int64_t end, T* spare) const {
    static const simd::TileOp least = simd::find_op("min", DType::U8, DType::U8);
    const int64_t size = rows * columns, bytes = size * sizeof(T);
    const int64_t together = std::min(kMaskBytes / bytes, ceil_div(end - begin, kLeastMasked));
    T* const mask = spare + together * size;
    std::fill(spare, mask, static_cast<T>(-1));
    Triangle{spare, mask, rows, columns, is_upper, shift}.keep_rows(0, together * rows);
    for (int64_t first = begin; first < end; first += together) {
      least({1,
             std::min(together, end - first) * bytes,
             reinterpret_cast<std::byte*>(y + first * size),
             0,
             {reinterpret_cast<const std::byte*>(x + first * size),
              reinterpret_cast<const std::byte*>(mask)}});
    }
  }
};

void plan(Planner& planner, const Instruction& instruction) {
  const Tensor &x = planner.input(instruction, 0), &diagonal = planner.input(instruction, 1);
  require(x.rank() >= 2, "the input must have two axes or more");
  require(diagonal.count() == 1, "the diagonal must be one number");
  const Tensor y = planner.allocate(x.type, x.shape, row_major(x.rank()));
  planner.set(instruction.outputs[0], y);
  if (y.count() == 0) return;
  const int64_t rows = x.shape.end()[-2], columns = x.shape.back();
  const bool is_upper = instruction.integer("upper");
  const bool is_small =
      rows * columns * size_of(x.type) <= std::min(kMaskBytes, y.bytes() / kLeastMasked);
  const int64_t item = is_small ? rows * columns : columns;
  Step step;
  const Ref from = planner.read(step, dense(planner, x)), at = planner.read(step, diagonal);
  const Ref to = planner.write(step, y);
  const int64_t masks = step.reserve(is_small ? 2 * kMaskBytes : 0);
  planner.emit_ranges(std::move(step), y.count() / item, item + 4.0,
                      [=, size = size_of(x.type)](const Task& task, int64_t begin, int64_t end) {
                        const int64_t shift =
                            std::clamp(*task.data<int64_t>(at), -rows - 1, columns) + !is_upper;
                        with_word(size, [&]<class T>(T) {
                          const Triangle<T> triangle{
                              task.data<T>(from), task.data<T>(to), rows, columns, is_upper, shift};
                          is_small ? triangle.keep_matrices(begin, end, task.scratch<T>(masks))
                                   : triangle.keep_rows(begin, end);
                        });
                      });
}

const Kind kTriangle({.name = "triangle",
                      .meaning = "As ONNX's Trilu.",
                      .inputs = {{"x", kAnyType}, {"diagonal", kI64}},
                      .outputs = {{"y", kLikeFirst}},
                      .attributes = {integer("upper")},
                      .lasting = false},
                     plan);

}  // namespace
}  // namespace ep
