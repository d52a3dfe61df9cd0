// How a product is cut into tiles and tasks: pure functions of its sizes, the caches and the
// threads.
#pragma once

#include "kernels/gemm/tile.h"

namespace ep {

struct Tiling {
  int64_t stack;  // how many small matrices make one tile
  int64_t rows, columns;
  int64_t column_groups;  // the tasks across one row of tiles

  int64_t tasks(const GemmProblem& problem) const {
    return ceil_div(problem.batches, stack) * ceil_div(problem.rows, rows) * column_groups;
  }
};

// `can_stack` says that the results of the batches lie one below another.
Tiling choose_tiling(const GemmProblem& problem, bool can_stack, const Tuning& tuning,
                     const Parallelism& parallelism);

}  // namespace ep
