// Tiles on oneDNN. Its primitives come in a few heights, so that a new number of rows needs none,
// and our kernel takes the rows that are left over.
#include <algorithm>
#include <bit>

#include "kernels/gemm/primitive.h"
#include "kernels/gemm/tile.h"

namespace ep {
namespace {

// The heights of primitives, in oneDNN's blocks of rows.
constexpr int64_t kTallBlocks = 4, kMostAmxBlocks = 16;

// A primitive takes a millisecond to make and a microsecond to call, which a smaller product does
// not repay. Shallow int8 sums are quicker in our kernel, which rescales them in the nearest cache.
struct LeastSizes {
  int64_t depth, columns, weights;
  double flops;
  int64_t rows = 0;  // with fewer the weights are waited for, and our kernel fetches those ahead

  bool are_met_by(const GemmProblem& problem) const {
    const WeightLayout& right = problem.right;
    return right.depth >= depth && right.columns >= columns &&
           right.depth * right.columns >= weights && problem.flops() >= flops &&
           problem.rows >= rows;
  }
};
constexpr LeastSizes kLeastInVectors{192, 192, 0, 64e6}, kLeastAmxBf16{16, 16, 1024, 0.4e6},
    kLeastAmxInt8{160, 32, 16384, 4e6, 48};

// With more rows than this left over, AMX is quicker to do a whole block again.
constexpr int64_t kMostRowsBesideAmx = 2;
// oneDNN's fast kernels address a tile in 32 bits.
constexpr int64_t kMostSpan = INT32_MAX;

// The heights for a tile of so many blocks, the tallest first. AMX takes less time over a low
// primitive than the call does, so it also gets one that spans most of the tile.
std::vector<int64_t> heights_for(int64_t blocks, bool uses_amx) {
  if (!uses_amx) return {kTallBlocks, 1};
  const int64_t most = std::clamp<int64_t>(blocks, 2, kMostAmxBlocks);
  const auto power = static_cast<int64_t>(std::bit_floor<uint64_t>(most));
  const int64_t tallest = power * 3 / 2 <= most ? power * 3 / 2 : power;
  if (tallest < 3 * kTallBlocks) return {tallest, 1};
  return {tallest, kTallBlocks, 1};
}

class OneDnnTile final : public Tile {
 public:
  OneDnnTile(const GemmProblem& problem, const TileShape& shape, const Tuning& tuning, Step& step);

  void run(const TileCall& call) const override;
  int64_t scratch_bytes() const override { return sums_bytes_ + scratchpad_bytes_; }

 private:
  struct Height {
    int64_t rows;
    std::shared_ptr<const Primitive> primitive;
  };

  TileCall from_row(TileCall call, int64_t row, int64_t rows) const;
  void run_block(const Height& height, const TileCall& call) const;

  TileShape shape_;
  int64_t depth_;
  bool is_int8_, overlaps_;
  std::vector<Height> heights_;  // the tallest first
  std::shared_ptr<const Tile> rest_;
  int64_t sums_bytes_ = 0, scratchpad_bytes_ = 0;
};

OneDnnTile::OneDnnTile(const GemmProblem& problem, const TileShape& shape, const Tuning& tuning,
                       Step& step)
    : shape_(shape),
      depth_(problem.right.depth),
      is_int8_(problem.right.is_int8()),
      overlaps_(problem.uses_amx(tuning)) {
  const WeightLayout& right = problem.right;
  for (const int64_t blocks :
       heights_for(shape.rows / tuning.onednn_rows, problem.uses_amx(tuning))) {
    const int64_t rows = blocks * tuning.onednn_rows;
    if (rows > shape.rows || std::max(shape.left_pitch, shape.out_pitch) > kMostSpan / rows)
      continue;
    Primitive::Shape fixed{right.type,
                           right.block,
                           rows,
                           round_up(depth_, problem.depth_multiple(tuning)),
                           shape.columns,
                           shape.left_pitch / size_of(right.type),
                           is_int8_ ? shape.columns : shape.out_pitch / 4};
    if (!is_int8_) fixed.bias = shape.bias, fixed.low = shape.low, fixed.high = shape.high;
    const auto primitive = Primitive::get(fixed);
    ensure(primitive || !refuse_reference_kernels, "oneDNN has no fast kernel for a tile of ", rows,
           " x ", depth_, " x ", shape.columns);
    if (!primitive) continue;
    heights_.push_back({rows, primitive});
    step.held.push_back({primitive, Primitive::kBytes});
    step.kernel = primitive->kernel();
    if (is_int8_)
      sums_bytes_ = std::max(sums_bytes_, round_up(rows * shape.columns * 4, kCacheLine));
    scratchpad_bytes_ = std::max(scratchpad_bytes_, primitive->scratchpad_bytes());
  }
  rest_ = kStreamedKernel.make(problem, shape, tuning, step);
}

TileCall OneDnnTile::from_row(TileCall call, int64_t row, int64_t rows) const {
  call.rows = rows;
  call.left += row * shape_.left_pitch;
  call.out += row * shape_.out_pitch;
  simd::Rescale& results = call.results;
  if (results.row_sums) results.row_sums += row;
  if (results.finish.addend) results.finish.addend += row * results.finish.addend_pitch;
  return call;
}

void OneDnnTile::run_block(const Height& height, const TileCall& call) const {
  std::byte* scratchpad = call.scratch + sums_bytes_;
  if (!is_int8_)
    return height.primitive->run(call.left, call.right, call.results.finish.bias, call.out,
                                 scratchpad);
  height.primitive->run(call.left, call.right, nullptr, call.scratch, scratchpad);
  simd::rescale_sums(reinterpret_cast<int32_t*>(call.scratch), call.columns, call.rows,
                     call.columns, call.results, call.out, shape_.out_pitch);
}

void OneDnnTile::run(const TileCall& call) const {
  if (call.depth != depth_ || call.columns != shape_.columns) return rest_->run(call);
  int64_t row = 0;
  for (const Height& height : heights_) {
    for (; row + height.rows <= call.rows; row += height.rows)
      run_block(height, from_row(call, row, height.rows));
  }
  const int64_t left = call.rows - row;
  // Rows with an addend cannot be done twice, since their results may have replaced it.
  if (overlaps_ && row > 0 && left > kMostRowsBesideAmx && !call.results.finish.addend) {
    const Height& least = heights_.back();
    run_block(least, from_row(call, call.rows - least.rows, least.rows));
  } else if (left > 0) {
    rest_->run(from_row(call, row, left));
  }
}

bool accepts(const GemmProblem& problem, const Tuning& tuning) {
  const WeightLayout& right = problem.right;
  return !problem.pitch && !problem.pieces && !right.narrow && !right.coding && right.block > 1 &&
         right.depth > 0 && right.depth_multiple > right.interleave &&
         problem.rows >= tuning.onednn_rows &&
         (!right.is_int8() || (!problem.mends_sums && Primitive::has_fast_int8()));
}

bool suits(const GemmProblem& problem, const Tuning& tuning) {
  if (problem.uses_amx(tuning))
    return (problem.right.is_int8() ? kLeastAmxInt8 : kLeastAmxBf16).are_met_by(problem);
  if (problem.right.is_int8()) return false;  // ours is a tenth faster, as it rescales in cache
  // Our kernel's blocks are lower, and so make more tasks.
  const int64_t blocks =
      problem.batches * (problem.rows / tuning.onednn_rows) * problem.right.panels();
  return blocks >= 2 * problem.threads && kLeastInVectors.are_met_by(problem) &&
         problem.rows >= tuning.least_onednn_rows;
}

}  // namespace

std::atomic<bool> refuse_reference_kernels = false;

const GemmKernel kOneDnnKernel{
    "onednn",
    Fuses::BiasClip,
    accepts,
    suits,
    [](const GemmProblem&, const Tuning& tuning) { return tuning.onednn_rows; },
    [](const GemmProblem& problem, const TileShape& shape, const Tuning& tuning,
       Step& step) -> std::shared_ptr<const Tile> {
      return std::make_shared<OneDnnTile>(problem, shape, tuning, step);
    }};

}  // namespace ep
