#include "kernels/sequence/state_product.h"

#include "simd/bytes.h"

namespace ep {
namespace {

// Weights larger than this are shared out between threads at every step.
constexpr int64_t kSharedBytes = 512 << 10;

}  // namespace

StateProduct::StateProduct(Planner& planner, Step& step, const RightOperand& weights,
                           WeightGrid grid, int64_t height, bool is_alone)
    : weights_(weights), grid_(grid), is_centred_(grid.is_signed && !grid.zeros) {
  weights_.declare(planner, step);
  const Tuning& tuning = planner.tuning();
  const int64_t width = layout().columns;
  const int64_t shares = std::clamp<int64_t>(layout().matrix_bytes() * 2 / kSharedBytes, 1,
                                             is_alone ? planner.threads() : 1);
  share_ = std::min(width, round_up(ceil_div(width, shares), layout().block));
  step.uses_pool = share_ < width;
  GemmProblem problem = weights.problem;
  problem.rows = height;
  left_pitch_ =
      round_up(layout().depth, problem.depth_multiple(tuning)) * size_of(problem.left_type());
  tile_ = choose_kernel(problem, tuning)
              .make(problem, {height, share_, left_pitch_, width * 4}, tuning, step);
  scratchpad_bytes_ = round_up(tile_->scratch_bytes(), kCacheLine);
  scratchpad_ = step.reserve(scratchpad_bytes_ * ceil_div(width, share_));
  if (!layout().is_int8()) return;
  bytes_ = step.reserve(height * left_pitch_);
  row_sums_ = step.reserve(height * sizeof(int32_t));
  zeros_ = step.reserve(width * sizeof(int32_t));
}

void StateProduct::prepare(const Task& task, int64_t direction) const {
  if (!layout().is_int8() || is_centred_) return;
  const int64_t width = layout().columns;
  const int32_t* zeros = task.data<int32_t>(grid_.zeros);
  for (int64_t i = 0; i < width; ++i) {  // packed uint8 is held as int8
    task.scratch<int32_t>(zeros_)[i] =
        (zeros ? zeros[direction * width + i] : 0) - (grid_.is_signed ? 0 : 128);
  }
}

simd::Rescale StateProduct::quantize(const Task& task, int64_t rows, const float* state) const {
  const int64_t depth = layout().depth;
  simd::Range range;
  range.include(state, rows * depth);
  const simd::Grid grid = range.grid();
  uint8_t* bytes = task.scratch<uint8_t>(bytes_);
  for (int64_t row = 0; row < rows; ++row) {
    simd::quantize_row(state + row * depth, depth, grid, bytes + row * left_pitch_);
  }
  simd::Rescale rescale;
  rescale.type = DType::F32, rescale.left_scale = grid.scale, rescale.left_zero = grid.zero;
  if (is_centred_) return rescale;
  simd::sum_rows(bytes, left_pitch_, rows, depth, grid.zero, task.scratch<int32_t>(row_sums_));
  rescale.row_sums = task.scratch<int32_t>(row_sums_);
  return rescale;
}

void StateProduct::multiply(const Task& task, int64_t direction, int64_t rows, const float* state,
                            int64_t begin, int64_t end, float* out) const {
  const bool is_int8 = layout().is_int8();
  const simd::Rescale rescale = is_int8 ? quantize(task, rows, state) : simd::Rescale();
  const std::byte* left =
      is_int8 ? task.scratch(bytes_) : reinterpret_cast<const std::byte*>(state);
  begin -= begin % layout().block;
  task.pool.parallel(ceil_div(end - begin, share_), [&](int64_t i, int) {
    const int64_t column = begin + i * share_;
    TileCall call{rows,
                  layout().depth,
                  std::min(share_, end - column),
                  left,
                  weights_.panel(task, direction, column),
                  reinterpret_cast<std::byte*>(out + column),
                  task.scratch(scratchpad_ + i * scratchpad_bytes_),
                  rescale};
    if (is_int8) {
      weights_.describe_bytes(task, direction, column, call);
      call.results.right_scale = {
          task.data<float>(grid_.scales) + direction * layout().columns + column, true};
      if (!is_centred_) call.results.right_zeros = {task.scratch<int32_t>(zeros_) + column, true};
    }
    tile_->run(call);
  });
}

}  // namespace ep
