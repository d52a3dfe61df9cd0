// Kernels for a few rows by a fed matrix, which rearrange it as they go and make no packed copy.
#include "kernels/gemm/tile.h"

namespace ep {
namespace {

class PlainBytesTile final : public Tile {
 public:
  PlainBytesTile(const GemmProblem& problem, const TileShape& shape, const Tuning& tuning)
      : shape_(shape),
        pitch_(*problem.pitch),
        is_unsigned_(problem.reads_unsigned),
        bytes_(problem.byte_products(tuning)) {}

  int64_t scratch_bytes() const override { return shape_.rows * shape_.columns * kSum; }

  void run(const TileCall& call) const override {
    const simd::Rescale& results = call.results;
    const bool is_final = results.type == DType::I32 && !results.right_zeros.varies;
    auto* sums = reinterpret_cast<int32_t*>(is_final ? call.out : call.scratch);
    const int64_t pitch = is_final ? shape_.out_pitch / kSum : call.columns;
    simd::PlainByteProduct product{call.rows,
                                   call.left,
                                   shape_.left_pitch,
                                   results.left_zero,
                                   {call.right, pitch_, call.depth, call.columns, is_unsigned_},
                                   sums,
                                   pitch};
    for (int64_t row = 0; is_final && results.row_sums && row < call.rows; ++row)
      product.row_terms[row] =
          static_cast<int32_t>(-int64_t{results.row_sums[row]} * *results.right_zeros.data);
    simd::multiply_plain_bytes(product, bytes_);
    if (!is_final)
      simd::rescale_sums(sums, pitch, call.rows, call.columns, call.results, call.out,
                         shape_.out_pitch);
  }

 private:
  static constexpr int64_t kSum = sizeof(int32_t);

  TileShape shape_;
  int64_t pitch_;
  bool is_unsigned_;
  simd::ByteProducts bytes_;
};

// Columns of floats become rows: a panel at a time, or as many as stay in the first-level cache.
class TurningTile final : public Tile {
 public:
  TurningTile(const GemmProblem& problem, const TileShape& shape, const Tuning& tuning)
      : shape_(shape),
        depth_(problem.right.depth),
        pitch_(*problem.pitch),
        block_(tuning.widest_block()),
        width_(std::max<int64_t>(kTurnedFloats / depth_ / block_, 1) * block_) {}

  int64_t scratch_bytes() const override { return depth_ * row_pitch() * kFloat; }

  void run(const TileCall& call) const override {
    simd::BiasClip finish = call.results.finish;
    for (int64_t left = 0; left < call.columns; left += width_) {
      const int64_t columns = std::min(width_, call.columns - left);
      simd::copy_block({call.scratch, row_pitch(), 1},
                       {call.right + left * pitch_, 1, pitch_ / kFloat}, call.depth, columns,
                       kFloat);
      if (call.results.finish.bias) finish.bias = call.results.finish.bias + left;
      if (call.results.finish.addend) finish.addend = call.results.finish.addend + left;
      simd::multiply_floats(
          {call.rows, call.depth, columns, call.left, shape_.left_pitch, call.scratch, block_,
           row_pitch() * kFloat, block_ * kFloat, call.out + left * kFloat, shape_.out_pitch},
          finish);
    }
  }

 private:
  static constexpr int64_t kFloat = sizeof(float), kTurnedFloats = 3072;

  // A line more than they need, so that the rows fall in different sets of the cache.
  int64_t row_pitch() const { return width_ + kCacheLine / kFloat; }

  TileShape shape_;
  int64_t depth_, pitch_, block_, width_;
};

int64_t all_rows(const GemmProblem& problem, const Tuning&) { return problem.rows; }

}  // namespace

const GemmKernel kPlainBytesKernel{
    "plain_bytes",
    Fuses::Nothing,
    [](const GemmProblem& problem, const Tuning&) { return problem.has_plain_bytes(); },
    always,
    all_rows,
    make_tile<PlainBytesTile, kPlainBytesKernel>};

const GemmKernel kTurningKernel{
    "turning",
    Fuses::Addend,
    [](const GemmProblem& problem, const Tuning&) { return problem.turns_columns; },
    always,
    all_rows,
    make_tile<TurningTile, kTurningKernel>};

}  // namespace ep
