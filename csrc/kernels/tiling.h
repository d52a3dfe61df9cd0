// How a matrix product is cut into tiles and tasks.
#pragma once

#include "kernels/packing.h"

namespace ep {

// Tile heights are multiples of this, apart from one short tail.
constexpr int64_t kRowGranule = 8;
// A product does about this many in the time of a simple operation on one element.
constexpr double kFlopsPerOperation = 12;

struct Tiling {
  int64_t rows, columns;
  int64_t column_groups;  // the tasks across one row of tiles
  int64_t stack;          // how many small matrices one primitive takes
};

// `stages_rows` says that each task first copies its rows, which tasks side by side would repeat.
Tiling choose_tiling(const Planner& planner, const Packing& packing, int64_t batches, int64_t rows,
                     bool stages_rows, bool can_stack);

}  // namespace ep
