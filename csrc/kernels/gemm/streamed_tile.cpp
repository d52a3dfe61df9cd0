// Our own kernels for products. They take any size, with no primitive to make and no call to pay
// for.
#include "kernels/gemm/tile.h"

namespace ep {
namespace {

// The processor follows a stream within a page, so each part of a panel needs one of its own.
constexpr int64_t kLeastStreamedBytes = 16384;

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
        lanes_(tuning.lanes),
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
        is_packed_};
    if (right_.block == 1) return simd::multiply_by_dots(product);
    if (right_.is_int8()) {
      const bool is_shallow = !pieces_ && words > 0 && words <= simd::most_shallow_words(bytes_) &&
                              size_of(call.results.type) == 4;
      return (is_shallow ? simd::multiply_shallow_bytes : simd::multiply_bytes)(product, bytes_,
                                                                                call.results);
    }
    if (right_.narrow) return simd::multiply_narrow(product, *right_.narrow, call.results.finish);
    if (right_.type == DType::BF16) return simd::multiply_bf16(product, call.results.finish);
    ep::multiply_floats(product, call.results.finish, lanes_);
  }

 private:
  WeightLayout right_;
  TileShape shape_;
  int64_t step_pitch_, panel_pitch_, pieces_;
  bool is_packed_, fetches_, in_streams_;
  bool is_lone_;  // there is one panel, and fetching as much again would push it out of cache
  int64_t lanes_;
  simd::ByteProducts bytes_;
};

}  // namespace

void multiply_floats(const simd::Product& product, const simd::BiasClip& finish, int64_t lanes) {
  constexpr int64_t kLeastThinRows = 16;  // which repay weaving the right matrix
  const int64_t depth = product.pieces ? 0 : product.words;
  if (depth > 0 && depth <= simd::kMostShallowDepth) return simd::multiply_shallow(product, finish);
  const bool is_thin = depth > 0 && depth <= simd::kMostThinDepth && 2 * product.columns <= lanes &&
                       product.rows >= kLeastThinRows && !finish.row_bias;
  (is_thin ? simd::multiply_thin : simd::multiply_floats)(product, finish);
}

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
    make_tile<OwnTile, kStreamedKernel>};

const GemmKernel kDotsKernel{
    "dots",
    Fuses::Nothing,
    [](const GemmProblem& problem, const Tuning&) { return problem.right.block == 1; },
    always,
    [](const GemmProblem&, const Tuning&) { return int64_t{4}; },
    make_tile<OwnTile, kDotsKernel>};

}  // namespace ep
