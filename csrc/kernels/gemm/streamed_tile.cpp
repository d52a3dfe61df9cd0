// Our own kernels for products. They take any size, with no primitive to make and no call to pay
// for.
#include "kernels/gemm/tile.h"

namespace ep {
namespace {

// The processor follows a stream within a page, so each part of a panel needs one of its own.
constexpr int64_t kLeastStreamedBytes = 16384;

bool is_thin(const GemmProblem& problem, const Tuning& tuning) {
  constexpr int64_t kLeastRows = 16;  // which repay weaving the right matrix
  return problem.rows >= kLeastRows && problem.right.columns <= tuning.lanes &&
         problem.right.depth <= simd::kMostThinDepth;
}

class OwnTile final : public Tile {
 public:
  OwnTile(const GemmProblem& problem, const TileShape& shape, const Tuning& tuning)
      : right_(problem.right),
        shape_(shape),
        step_pitch_(problem.step_pitch()),
        panel_pitch_(problem.panel_pitch()),
        pieces_(problem.pieces),
        is_packed_(!problem.pitch),
        fetches_(problem.is_constant && right_.block > 1),
        in_streams_(fetches_ && !pieces_ && right_.panel_bytes() >= kLeastStreamedBytes &&
                    problem.rows <
                        simd::block_rows(tuning.widest_block() / tuning.lanes, tuning.lanes)),
        is_lone_(right_.all_panels() == 1 && right_.panel_bytes() > tuning.l2 / 2),
        is_thin_(is_thin(problem, tuning)),
        bytes_(problem.byte_products(tuning)) {}

  void run(const TileCall& call) const override {
    const int64_t words = (call.depth * size_of(right_.type) + 3) / 4;
    const simd::Product product{
        call.rows,
        pieces_ ? words / pieces_ : words,
        call.columns,
        call.left,
        shape_.left_pitch,
        call.right,
        right_.block,
        step_pitch_,
        panel_pitch_,
        call.out,
        shape_.out_pitch,
        fetches_ && !is_lone_ ? call.right + ceil_div(call.columns, right_.block) * panel_pitch_
                              : nullptr,
        pieces_,
        call.risks,
        in_streams_,
        call.padding,
        call.upcoming,
        is_packed_,
        is_thin_};
    if (right_.block == 1) return simd::multiply_by_dots(product);
    if (right_.is_int8()) {
      const bool is_shallow = !pieces_ && words > 0 && words <= simd::most_shallow_words(bytes_) &&
                              size_of(call.results.type) == 4;
      return (is_shallow ? simd::multiply_shallow_bytes : simd::multiply_bytes)(product, bytes_,
                                                                                call.results);
    }
    if (right_.narrow) return simd::multiply_narrow(product, *right_.narrow, call.results.finish);
    if (right_.type == DType::BF16) return simd::multiply_bf16(product, call.results.finish);
    simd::multiply_floats(product, call.results.finish);
  }

 private:
  WeightLayout right_;
  TileShape shape_;
  int64_t step_pitch_, panel_pitch_, pieces_;
  bool is_packed_, fetches_, in_streams_;
  bool is_lone_;  // there is one panel, and fetching as much again would push it out of cache
  bool is_thin_;
  simd::ByteProducts bytes_;
};

}  // namespace

const GemmKernel kStreamedKernel{
    "streamed",
    Fuses::Addend,
    [](const GemmProblem& problem, const Tuning&) {
      return problem.right.block > 1 && !problem.right.coding;
    },
    always,
    [](const GemmProblem& problem, const Tuning& tuning) {
      return simd::block_rows(
          ceil_div(std::min(problem.right.block, problem.right.columns), tuning.lanes),
          tuning.lanes);
    },
    make_tile<OwnTile, kStreamedKernel>,
    true};

const GemmKernel kDotsKernel{
    "dots",
    Fuses::Nothing,
    [](const GemmProblem& problem, const Tuning&) { return problem.right.block == 1; },
    always,
    [](const GemmProblem&, const Tuning&) { return int64_t{4}; },
    make_tile<OwnTile, kDotsKernel>};

}  // namespace ep
