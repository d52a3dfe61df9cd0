#include "kernels/tiling.h"

#include <algorithm>
#include <bit>

namespace ep {
namespace {

int64_t tune(const char* name, int64_t otherwise) {
  const char* value = std::getenv(name);
  return value ? std::atol(value) : otherwise;
}

// Tuned for a second-level cache of 512 KB to 2 MB.
#define kLeftBytes (tune("T_LEFT", 384) << 10)
#define kRightBytes (tune("T_RIGHT", 256) << 10)
#define kOutBytes (tune("T_OUT", 96) << 10)
#define kMostRows tune("T_ROWS", 240)
// With fewer rows, a tile waits for its weights.
#define kLeastRows tune("T_LEAST", 120)
constexpr int64_t kLeastSplitRows = 24;
// Whole register blocks of oneDNN's kernels, on every instruction set.
constexpr int64_t kKernelRows = 24;
constexpr int64_t kKernelColumns = 32;
// Matrices are stacked until a call to oneDNN has this much to do.
constexpr int64_t kStackFlops = 1 << 19;
constexpr int64_t kMostStacked = 32;

int64_t tile_height(int64_t rows, int64_t tiles) {
  const int64_t height = ceil_div(rows, tiles);
  return std::min(
      rows, round_up(height, tiles > 4 && height > 2 * kKernelRows ? kKernelRows : kRowGranule));
}

}  // namespace

bool should_stream(const Format& format, int64_t weight_bytes, int64_t rows) {
  return format.arithmetic == Arithmetic::F32 && format.block == simd::streamed_panel() &&
         weight_bytes >= (tune("S_BYTES", 256) << 10) && rows <= tune("S_ROWS", 256) &&
         rows >= tune("S_MIN", 1);
}

Tiling choose_tiling(const Planner& planner, const Packed& right, int64_t batches, int64_t rows,
                     bool stages_rows, bool can_stack) {
  const auto& [format, depth, columns] = right.packing;
  const bool streams = right.constant && should_stream(format, right.packing.bytes(), rows);
  const int64_t depth_bytes = std::max<int64_t>(depth, 1) * size_of(format.right_type());
  const double flops = 2.0 * rows * depth * columns;
  const int64_t wanted = ceil_div(planner.tasks_for(flops * batches / kFlopsPerOperation), batches);

  if (can_stack && 2 * flops <= kStackFlops && rows <= kLeastRows && columns <= kLeastRows) {
    const int64_t most = std::min({kMostStacked, batches / planner.threads(),
                                   static_cast<int64_t>(kStackFlops / std::max(flops, 1.0))});
    if (most > 1) return {rows, columns, 1, static_cast<int64_t>(std::bit_floor<uint64_t>(most))};
  }

  // Rows: as few tiles as fit the cache, since each one reads all the weights. More, if that gives
  // every thread its own rows while the weights are the smaller operand.
  const int64_t unit = std::max(format.block, kKernelColumns), units = ceil_div(columns, unit);
  int64_t row_tiles = ceil_div(rows, std::clamp(kLeftBytes / depth_bytes, kLeastRows, kMostRows));
  if (rows <= kMostRows || streams) row_tiles = 1;
  const int64_t for_threads = rows >= columns && !streams ? wanted : ceil_div(wanted, units);
  row_tiles = std::max(row_tiles, std::min(for_threads, rows / kLeastSplitRows));
  if (row_tiles > planner.threads() && wanted > 1)
    row_tiles = round_up(row_tiles, planner.threads());
  const int64_t height = tile_height(rows, row_tiles);
  row_tiles = ceil_div(rows, height);

  // Columns: tiles of equal width that fit the cache, and enough of them for the threads.
  const int64_t widest =
      std::max<int64_t>(1, std::min(kRightBytes / depth_bytes, kOutBytes / (height * 4)) / unit);
  const int64_t groups =
      ceil_div(stages_rows ? std::min<int64_t>(wanted, planner.threads()) : wanted, row_tiles);
  int64_t width = std::min(widest, ceil_div(units, groups));
  for (int64_t narrower = width; 2 * narrower > width; --narrower) {
    if (units % narrower == 0) {
      width = narrower;
      break;
    }
  }
  const int64_t column_tiles = ceil_div(units, width);
  return {height, std::min(columns, width * unit),
          stages_rows ? std::min(groups, column_tiles) : column_tiles, 1, streams};
}

}  // namespace ep
