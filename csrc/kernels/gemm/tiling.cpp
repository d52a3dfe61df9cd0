#include "kernels/gemm/tiling.h"

#include <algorithm>

namespace ep {
namespace {

// With fewer rows a tile waits for its weights, and more gain nothing.
constexpr int64_t kLeastRows = 120, kMostRows = 960;
// Rows are split to make tasks down to the first, or to the second if threads would be idle.
constexpr int64_t kLeastSplitRows = 24, kLeastRowsForAThread = 6;
// A product this shallow mostly writes, which is quickest along a few whole rows at a time.
constexpr int64_t kShallowDepth = 16, kShallowRows = 24;
constexpr int64_t kLineColumns = kCacheLine / sizeof(float);
// Matrices are stacked until a tile has this many results.
constexpr int64_t kStackedResults = 2048;

// The bytes that a tile's operands may take of the second-level cache.
struct Shares {
  int64_t left, right, out;

  explicit Shares(const Tuning& tuning) {
    const int64_t cache = std::clamp<int64_t>(tuning.l2, 512 << 10, 1024 << 10);
    left = cache / 2, right = cache / 2, out = cache / 4;
  }
};

int64_t depth_bytes(const GemmProblem& problem) {
  return std::max<int64_t>(problem.right.depth, 1) * size_of(problem.left_type());
}

// Whether it mostly waits for a matrix that is read as it lies, which is the quicker the longer the
// stretches of its rows are.
bool sweeps_rows(const GemmProblem& problem) {
  return problem.has_plain_bytes() ||
         (problem.pitch && problem.right.block > 1 && problem.rows == 1);
}

// Whole panels, and whole lines of the result. Codes are widened two panels at a time.
int64_t column_unit(const GemmProblem& problem) {
  if (problem.right.coding && !problem.has_rounded_rows && problem.rows > 1)
    return 2 * problem.right.block;
  return std::max<int64_t>(problem.right.block, kLineColumns);
}

int64_t stack_size(const GemmProblem& problem, int64_t tasks) {
  const int64_t fitting = kStackedResults / (problem.rows * problem.right.columns);
  return std::max<int64_t>(1, std::min(fitting, problem.batches / tasks));
}

// Tasks share out the larger operand, so that each reads only its part of it.
int64_t tasks_down(const GemmProblem& problem, int64_t tasks, int threads) {
  const int64_t units = ceil_div(problem.right.columns, column_unit(problem));
  const int64_t wanted = problem.rows >= problem.right.columns ? tasks : ceil_div(tasks, units);
  const int64_t needed =
      ceil_div(std::min<int64_t>(tasks, ceil_div(threads, problem.batches)), units);
  return std::max({int64_t{1}, std::min(wanted, problem.rows / kLeastSplitRows),
                   std::min(needed, problem.rows / kLeastRowsForAThread)});
}

// As few tiles as fit the cache, since each one reads all the weights, but at least `wanted`.
int64_t tile_height(const GemmProblem& problem, int64_t wanted, int64_t row_block,
                    const Shares& shares, int threads) {
  const int64_t out_bytes = std::min(problem.right.columns, 2 * kLeastRows) * 4;
  const int64_t fitting = std::clamp(
      std::min(shares.left / depth_bytes(problem), shares.out / out_bytes), kLeastRows, kMostRows);
  int64_t tiles =
      std::max(wanted, problem.rows <= 2 * kLeastRows ? 1 : ceil_div(problem.rows, fitting));
  if (tiles > threads) tiles = round_up(tiles, threads);
  const int64_t height = round_up(ceil_div(problem.rows, tiles), row_block);
  const bool loses_tasks = height > row_block && ceil_div(problem.rows, height) * 8 < wanted * 7;
  return std::min(problem.rows, loses_tasks ? height - row_block : height);
}

// What fits the cache and leaves about `wanted` tiles across, and at least `needed`. If it can, it
// divides the columns evenly, so that all tiles share their primitives.
int64_t tile_width(const GemmProblem& problem, int64_t height, int64_t wanted, int64_t needed,
                   const Shares& shares) {
  const int64_t unit = column_unit(problem), units = ceil_div(problem.right.columns, unit);
  const int64_t cached = sweeps_rows(problem) ? INT64_MAX : shares.right / depth_bytes(problem);
  const int64_t fitting = std::min(cached, shares.out / (height * 4)) / unit;
  const int64_t most =
      std::max<int64_t>(1, std::min({fitting, ceil_div(units, wanted), units / needed}));
  int64_t width = most;
  while (2 * width > most && units % width != 0) --width;
  return std::min(problem.right.columns, (2 * width > most ? width : most) * unit);
}

// Our kernel can start within a panel of floats, if there are too few panels to go round.
Tiling with_split_panels(Tiling tiling, const GemmProblem& problem, int64_t tasks) {
  if (problem.right.type != DType::F32 || tiling.columns != problem.right.block) return tiling;
  while (tiling.columns > kLineColumns && 2 * tiling.tasks(problem) <= tasks) {
    tiling.columns /= 2;
    tiling.column_groups = ceil_div(problem.right.columns, tiling.columns);
  }
  return tiling;
}

}  // namespace

Tiling choose_tiling(const GemmProblem& problem, bool can_stack, const Tuning& tuning,
                     const Parallelism& parallelism) {
  const int threads = parallelism.threads;
  const int64_t all_tasks = parallelism.tasks_for(problem.cost(tuning));
  if (const int64_t stack = stack_size(problem, all_tasks); can_stack && stack > 1) {
    return {stack, problem.rows, problem.right.columns, 1};
  }
  const Shares shares(tuning);
  const int64_t tasks = ceil_div(all_tasks, problem.batches);
  const GemmKernel& kernel = choose_kernel(problem, tuning);
  const int64_t row_block = kernel.row_block(problem, tuning);
  int64_t height =
      tile_height(problem, tasks_down(problem, tasks, threads), row_block, shares, threads);
  if (problem.right.depth <= kShallowDepth && problem.right.panels() > 2)
    height = std::min(height, round_up(kShallowRows, row_block));
  // Tasks side by side would each stage the same rows, or cut up those of the right matrix, so
  // there are only as many as threads need.
  const bool is_best_whole = problem.stages_rows || sweeps_rows(problem);
  const int64_t across = ceil_div(is_best_whole ? std::min<int64_t>(tasks, threads) : tasks,
                                  ceil_div(problem.rows, height));
  const int64_t needed = ceil_div(std::min<int64_t>(all_tasks, threads),
                                  problem.batches * ceil_div(problem.rows, height));
  const int64_t width = tile_width(problem, height, across, needed, shares);
  const int64_t tiles_across = ceil_div(problem.right.columns, width);
  const Tiling tiling{1, height, width,
                      problem.stages_rows ? std::min(across, tiles_across) : tiles_across};
  if (&kernel != &kStreamedKernel) return tiling;
  return with_split_panels(tiling, problem, std::min<int64_t>(all_tasks, threads));
}

}  // namespace ep
