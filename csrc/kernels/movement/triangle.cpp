// triangle: keeps a stretch of each row, and clears the rest.
#include <algorithm>

#include "kernels/elementwise/elementwise.h"

namespace ep {
namespace {

// Small matrices are copied a tile at a time, and then cleared in the cache.
constexpr int64_t kSmallMatrix = 128, kTileElements = 4096;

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

  void keep_matrices(int64_t begin, int64_t end) const {
    const int64_t size = rows * columns, tile = kTileElements / size * size;
    for (int64_t first = begin * size; first < end * size; first += tile) {
      const int64_t last = std::min(first + tile, end * size);
      std::copy(x + first, x + last, y + first);
      for (int64_t place = 0; place < size; ++place) {
        if ((place % columns < edge_of(place / columns)) != is_upper) continue;
        for (int64_t at = first + place; at < last; at += size) y[at] = 0;
      }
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
  const bool is_upper = instruction.integer("upper"), is_small = rows * columns <= kSmallMatrix;
  const int64_t item = is_small ? rows * columns : columns;
  Step step;
  const Ref from = planner.read(step, dense(planner, x)), at = planner.read(step, diagonal);
  const Ref to = planner.write(step, y);
  planner.emit_ranges(
      std::move(step), y.count() / item, item + 4.0,
      [=, size = size_of(x.type)](const Task& task, int64_t begin, int64_t end) {
        const int64_t shift = std::clamp(*task.data<int64_t>(at), -rows - 1, columns) + !is_upper;
        with_word(size, [&]<class T>(T) {
          const Triangle<T> triangle{
              task.data<T>(from), task.data<T>(to), rows, columns, is_upper, shift};
          is_small ? triangle.keep_matrices(begin, end) : triangle.keep_rows(begin, end);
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
