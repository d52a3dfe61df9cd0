// How a matrix product is cut into tiles and tasks.
#pragma once

#include "kernels/gemm/packing.h"

namespace ep {

// Tile heights are multiples of this, apart from one short tail.
constexpr int64_t kRowGranule = 8;
// A product does about this many in the time of a simple operation on one element.
constexpr double kFlopsPerOperation = 12;

struct Tiling {
  int64_t rows, columns;
  int64_t column_groups;  // the tasks across one row of tiles
  int64_t stack;          // how many small matrices one primitive takes
  bool streams = false;
};

// Whether a product is better off on our streaming kernel than on oneDNN: it has constant
// weights too large to stay in cache, and too few rows to hide the wait for them.
bool should_stream(const WeightLayout& packing, int64_t matrices, int64_t rows);

// `stages_rows` says that each task first copies its rows, which tasks side by side would repeat.
Tiling choose_tiling(const Planner& planner, const RightOperand& right, int64_t batches,
                     int64_t rows, bool stages_rows, bool can_stack);

}  // namespace ep
