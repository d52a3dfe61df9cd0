// The kernels for weights that are held in fewer bits than the floats that they stand for.
#include "kernels/gemm/tile.h"
#include "simd/codes.h"

namespace ep {
namespace {

constexpr int64_t kFloat = sizeof(float);
// A few rows need their stretch in the nearest cache. Many gain more from adding up fewer.
constexpr int64_t kManyRows = 48, kShortStretch = 96, kLongStretch = 768;
constexpr int64_t kStretchMultiple = 16;

class CodedTile final : public Tile {
 public:
  CodedTile(const GemmProblem& problem, const TileShape& shape, const Tuning& tuning)
      : problem_(problem), shape_(shape), panel_pitch_(problem.panel_pitch()), vnni_(tuning.vnni) {}

  void run(const TileCall& call) const override {
    const Coding& coding = problem_.right.coding;
    const simd::Product product{call.rows,         call.depth, call.columns,     call.left,
                                shape_.left_pitch, call.right, Coding::kColumns, Coding::kStepBytes,
                                panel_pitch_,      call.out,   shape_.out_pitch};
    if (!problem_.has_rounded_rows)
      return simd::multiply_row_by_codes(product, coding, call.results.finish);
    simd::multiply_rounded_rows(product, coding, vnni_, call.results.finish);
  }

 private:
  GemmProblem problem_;
  TileShape shape_;
  int64_t panel_pitch_;
  bool vnni_;
};

// Widens a stretch of some columns to floats, and multiplies all the rows by it while it is in
// cache.
class WidenedTile final : public Tile {
 public:
  WidenedTile(const GemmProblem& problem, const TileShape& shape, const Tuning& tuning)
      : right_(problem.right),
        shape_(shape),
        panel_pitch_(problem.panel_pitch()),
        width_(right_.coding ? tuning.widest_block() : right_.block),
        widen_(right_.narrow ? simd::find_op("cast", *right_.narrow, DType::F32) : nullptr) {
    const int64_t depth = std::max<int64_t>(right_.depth, 1);
    const int64_t stretches =
        ceil_div(depth, shape.rows < kManyRows ? kShortStretch : kLongStretch);
    stretch_ = round_up(ceil_div(depth, stretches), kStretchMultiple);
  }

  int64_t scratch_bytes() const override { return stretch_ * width_ * kFloat; }

  void run(const TileCall& call) const override {
    for (int64_t column = 0; column < call.columns; column += width_) {
      int64_t top = 0;
      do {
        multiply_stretch(call, column, top);
      } while ((top += stretch_) < call.depth);
    }
  }

 private:
  // Returns what follows the weights that it has read.
  const std::byte* widen(const std::byte* panel, int64_t columns, int64_t top, int64_t count,
                         std::byte* out) const {
    if (widen_) {
      const int64_t row_bytes = width_ * right_.element_bytes();
      widen_({1, count * width_, out, 0, {panel + top * row_bytes}});
      return panel + (top + count) * row_bytes;
    }
    for (int64_t i = 0; i < columns; i += right_.block, panel += panel_pitch_) {
      simd::widen_codes(panel, right_.coding, top, count, reinterpret_cast<float*>(out) + i,
                        width_);
    }
    return top == 0 ? panel : nullptr;
  }

  void multiply_stretch(const TileCall& call, int64_t column, int64_t top) const {
    const int64_t columns = std::min(width_, call.columns - column),
                  count = std::min(stretch_, call.depth - top);
    const std::byte* next =
        widen(call.right + column / right_.block * panel_pitch_, columns, top, count, call.scratch);
    std::byte* out = call.out + column * kFloat;
    const simd::BiasClip& whole = call.results.finish;
    simd::BiasClip finish{.addend = reinterpret_cast<float*>(out),
                          .addend_pitch = shape_.out_pitch / kFloat};
    if (top == 0) {
      finish = {.bias = whole.bias ? whole.bias + column : nullptr,
                .addend = whole.addend ? whole.addend + column : nullptr,
                .addend_pitch = whole.addend_pitch};
    }
    if (top + count == call.depth) finish.low = whole.low, finish.high = whole.high;
    simd::multiply_floats(
        {call.rows, count, columns, call.left + top * kFloat, shape_.left_pitch, call.scratch,
         width_, width_ * kFloat, scratch_bytes(), out, shape_.out_pitch, next},
        finish);
  }

  WeightLayout right_;
  TileShape shape_;
  int64_t panel_pitch_, width_, stretch_;
  simd::TileOp widen_;
};

}  // namespace

const GemmKernel kCodedKernel{
    "coded",
    Fuses::Addend,
    [](const GemmProblem& problem, const Tuning&) {
      return problem.right.coding && (problem.has_rounded_rows || problem.rows == 1);
    },
    [](const GemmProblem&, const Tuning&) { return true; },
    [](const GemmProblem&, const Tuning& tuning) { return tuning.lanes / 2; },
    [](const GemmProblem& problem, const TileShape& shape, const Tuning& tuning,
       Step& step) -> std::shared_ptr<const Tile> {
      step.kernel = problem.has_rounded_rows ? "coded_int8" : kCodedKernel.name;
      return std::make_shared<CodedTile>(problem, shape, tuning);
    }};

const GemmKernel kWidenedKernel{
    "widened",
    Fuses::Addend,
    [](const GemmProblem& problem, const Tuning&) {
      return (problem.right.coding || problem.right.narrow) && !problem.has_rounded_rows;
    },
    [](const GemmProblem& problem, const Tuning& tuning) {
      return problem.right.coding || problem.rows >= tuning.least_widened_rows;
    },
    [](const GemmProblem&, const Tuning& tuning) {
      return simd::block_rows(tuning.widest_block() / tuning.lanes, tuning.lanes);
    },
    [](const GemmProblem& problem, const TileShape& shape, const Tuning& tuning,
       Step& step) -> std::shared_ptr<const Tile> {
      step.kernel = kWidenedKernel.name;
      return std::make_shared<WidenedTile>(problem, shape, tuning);
    }};

}  // namespace ep
