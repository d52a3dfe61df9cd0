#include "kernels/gemm/tiling.h"

#include <algorithm>
#include <bit>

#include "base/processor.h"

namespace ep {
namespace {

// A tile's three operands. Tuned for a second-level cache of 512 KB.
constexpr int64_t kLeftBytes = 384 << 10;
constexpr int64_t kRightBytes = 256 << 10;
constexpr int64_t kOutBytes = 192 << 10;
// Where all the rows are one tile, weights are read once, and fewer calls are worth more than
// cache.
constexpr int64_t kRightBytesReadOnce = 1024 << 10;
// With fewer rows a tile waits for its weights. With more, calls to oneDNN cost nothing already.
constexpr int64_t kLeastRows = 120, kMostRows = 960;
constexpr int64_t kLeastSplitRows = 24;
// Whole register blocks of oneDNN's kernels, on every instruction set.
constexpr int64_t kKernelRows = 24, kKernelColumns = 32;
// Matrices are stacked until a call to oneDNN has this much to do.
constexpr int64_t kStackFlops = 1 << 19;
constexpr int64_t kMostStacked = 32;
// Beyond these, oneDNN is as fast as the streaming kernel.
constexpr int64_t kLeastStreamedBytes = 256 << 10;
constexpr int64_t kMostStreamedRows = 144, kMostStreamedInt8Rows = 240;

// As few tiles as fit the cache, since each one reads all the weights, but at least `wanted`.
int64_t tile_height(int64_t rows, int64_t depth_bytes, int64_t columns, int64_t wanted,
                    int threads) {
  const int64_t fitting =
      std::min(kLeftBytes / depth_bytes, kOutBytes / (std::min(columns, 2 * kLeastRows) * 4));
  int64_t tiles =
      rows <= 2 * kLeastRows ? 1 : ceil_div(rows, std::clamp(fitting, kLeastRows, kMostRows));
  tiles = std::max(tiles, std::min(wanted, rows / kLeastSplitRows));
  if (tiles > threads) tiles = round_up(tiles, threads);
  const int64_t height = ceil_div(rows, tiles);
  const bool is_coarse = tiles > 4 && height > 2 * kKernelRows;
  return std::min(rows, round_up(height, is_coarse ? kKernelRows : kRowGranule));
}

// At most `most`, and a divisor of `units` if one is near, so that all tiles share a primitive.
int64_t even_width(int64_t units, int64_t most) {
  for (int64_t width = most; 2 * width > most; --width) {
    if (units % width == 0) return width;
  }
  return most;
}

}  // namespace

bool should_stream(const WeightLayout& packing, int64_t matrices, int64_t rows) {
  const auto& [format, depth, columns] = packing;
  if (format.as_convolution) {
    return !processor().avx512 && !processor().vnni && depth % simd::kStreamedInt8Depth == 0 &&
           columns % simd::kStreamedInt8Columns == 0 && rows <= kMostStreamedInt8Rows &&
           packing.bytes() >= kLeastStreamedBytes / 2;
  }
  return format.arithmetic == Arithmetic::F32 && format.block == simd::streamed_panel() &&
         packing.bytes() * matrices >= kLeastStreamedBytes && rows <= kMostStreamedRows;
}

Tiling choose_tiling(const Planner& planner, const RightOperand& right, int64_t batches,
                     int64_t rows, bool stages_rows, bool can_stack) {
  const auto& [format, depth, columns] = right.packing;
  const int64_t depth_bytes = std::max<int64_t>(depth, 1) * size_of(format.right_type());
  const double flops = 2.0 * rows * depth * columns;
  if (can_stack && 2 * flops <= kStackFlops && rows <= kLeastRows && columns <= kLeastRows) {
    const int64_t most = std::min({kMostStacked, batches / planner.threads(),
                                   static_cast<int64_t>(kStackFlops / std::max(flops, 1.0))});
    if (most > 1) return {rows, columns, 1, static_cast<int64_t>(std::bit_floor<uint64_t>(most))};
  }

  // Threads share out the larger operand, so that each reads only its part of it.
  const bool streams = right.constant && should_stream(right.packing, 1, rows);
  const int64_t unit = std::max(format.block, kKernelColumns), units = ceil_div(columns, unit);
  const int64_t tasks = ceil_div(planner.tasks_for(flops * batches / kFlopsPerOperation), batches);
  const int64_t tasks_down = rows >= columns && !streams ? tasks : ceil_div(tasks, units);
  const int64_t height = tile_height(rows, depth_bytes, columns, tasks_down, planner.threads());
  const int64_t row_tiles = ceil_div(rows, height);

  const int64_t groups =
      ceil_div(stages_rows ? std::min<int64_t>(tasks, planner.threads()) : tasks, row_tiles);
  const int64_t right_bytes = row_tiles == 1 && !streams ? kRightBytesReadOnce : kRightBytes;
  const int64_t fitting = std::min(right_bytes / depth_bytes, kOutBytes / (height * 4)) / unit;
  const int64_t width = even_width(units, std::clamp<int64_t>(fitting, 1, ceil_div(units, groups)));
  const int64_t column_tiles = ceil_div(units, width);
  return {height, std::min(columns, width * unit),
          stages_rows ? std::min(groups, column_tiles) : column_tiles, 1, streams};
}

}  // namespace ep
