#include "kernels/gemm/gemm.h"

#include <algorithm>

#include "kernels/gemm/tiling.h"

namespace ep {
namespace {

// Whether the kernel should read windows where they lie, and not a copy of them.
bool reads_pieces(const GemmProblem& problem, const LeftOperand& left, const Tuning& tuning) {
  if (!left.has_pieces() || problem.turns_columns || problem.has_plain_bytes()) return false;
  const GemmKernel& kernel = choose_kernel(problem, tuning);
  // Each piece should fill half a vector, and is read again for every few columns.
  if (&kernel == &kDotsKernel)
    return 2 * problem.right.columns <= tuning.lanes && 2 * left.piece_words() >= tuning.lanes;
  // The copy costs more than oneDNN can gain on our kernel, unless it has AMX or is forced.
  return &kernel != &kOneDnnKernel || (!problem.uses_amx(tuning) && tuning.forced_kernel.empty());
}

class GemmStep {
 public:
  GemmStep(Planner& planner, Step& step, Gemm gemm, Epilogue& epilogue);

  int64_t tasks() const { return tiling_.tasks(problem()); }
  void operator()(const Task& task) const;
  // All the batches and columns of some rows.
  void run_rows(const Task& task, Pixels range) const;

 private:
  // The rows of one batch, ready for the kernel.
  struct Rows {
    int64_t batch, first, count;
    const std::byte* data;
  };

  const GemmProblem& problem() const { return right_.problem; }
  Rows stage(const Task& task, int64_t batch, int64_t first, int64_t count) const;
  Region region_of(const Rows& rows, int64_t column, int64_t columns) const;
  void multiply(const Task& task, const Rows& rows, int64_t column, int64_t columns,
                std::byte* out) const;
  void run_tiles(const Task& task, const Rows& rows, int64_t first, int64_t end) const;
  void run_stack(const Task& task) const;

  RightOperand right_;
  LeftOperand left_;
  Axes matrices_;
  bool side_by_side_;
  std::optional<IntegerOperands> integers_;
  Tiling tiling_;
  int64_t row_tiles_, column_tiles_;
  Finishing finishing_;
  std::optional<TileSink> sink_;
  std::shared_ptr<const Tile> whole_, last_;  // the last tile of a row may be narrower
  bool fetches_results_;  // and their residual, which are too large to be in cache
  int64_t scratch_ = 0, row_sums_ = 0, right_zeros_ = 0;
};

GemmStep::GemmStep(Planner& planner, Step& step, Gemm gemm, Epilogue& epilogue)
    : right_(std::move(gemm.right)),
      left_(std::move(gemm.left), problem(), planner.tuning()),
      matrices_(std::move(gemm.matrices)),
      side_by_side_(gemm.side_by_side),
      integers_(std::move(gemm.integers)) {
  const Tuning& tuning = planner.tuning();
  const int64_t columns = problem().right.columns;
  right_.declare(planner, step);
  const bool needs_row_sums = integers_ && !integers_->is_centred();
  if (!needs_row_sums && reads_pieces(problem(), left_, tuning))
    right_.problem.pieces = left_.use_pieces();
  right_.problem.stages_rows = left_.is_staged();
  const GemmKernel& kernel = choose_kernel(problem(), tuning);
  tiling_ = choose_tiling(problem(), !side_by_side_, tuning, planner.settings().parallelism);
  row_tiles_ = ceil_div(problem().rows, tiling_.rows);
  column_tiles_ = ceil_div(columns, tiling_.columns);

  if (gemm.gives_planes && kernel.takes_row_bias && epilogue.leads_with_channel_bias())
    finishing_ = epilogue.take_channel_finishing(step);
  else
    finishing_ = epilogue.take_finishing(step, integers_ ? Fuses::Quantize : kernel.fuses);
  sink_ = epilogue.bind(step, tiling_.stack * tiling_.rows * tiling_.columns);
  left_.reserve(step, tiling_.rows);
  const auto make = [&](int64_t width) {
    return kernel.make(
        problem(),
        {tiling_.rows, width, left_.pitch(), sink_->pitch(width) * size_of(finishing_.type),
         bool(finishing_.bias), finishing_.low, finishing_.high},
        tuning, step);
  };
  whole_ = make(tiling_.columns);
  last_ = columns % tiling_.columns ? make(columns % tiling_.columns) : whole_;
  scratch_ = step.reserve(std::max(whole_->scratch_bytes(), last_->scratch_bytes()));
  if (needs_row_sums) {
    row_sums_ = step.reserve(tiling_.rows * sizeof(int32_t));
    right_zeros_ = step.reserve(tiling_.columns * sizeof(int32_t));
  }
  fetches_results_ = integers_ && epilogue.bytes() > tuning.l2 / 2 * planner.threads();
  step.flops = problem().flops();
}

GemmStep::Rows GemmStep::stage(const Task& task, int64_t batch, int64_t first,
                               int64_t count) const {
  const std::byte* data = left_.rows(task, batch, first, count);
  if (integers_ && !integers_->is_centred()) {
    simd::sum_rows(reinterpret_cast<const uint8_t*>(data), left_.pitch(), count,
                   problem().right.depth, integers_->unsigned_left_zero(task),
                   task.scratch<int32_t>(row_sums_));
  }
  return {batch, first, count, data};
}

Region GemmStep::region_of(const Rows& rows, int64_t column, int64_t columns) const {
  if (side_by_side_)
    return {rows.first, rows.count, rows.batch * problem().right.columns + column, columns};
  return {rows.batch * problem().rows + rows.first, rows.count, column, columns};
}

void GemmStep::multiply(const Task& task, const Rows& rows, int64_t column, int64_t columns,
                        std::byte* out) const {
  const int64_t matrix = matrices_.offset(rows.batch);
  TileCall call{rows.count,
                problem().right.depth,
                columns,
                rows.data,
                right_.panel(task, matrix, column),
                out,
                task.scratch(scratch_),
                finishing_.at(task, region_of(rows, column, columns))};
  call.padding = left_.padding(task);
  simd::Upcoming upcoming[2];
  if (fetches_results_)
    call.upcoming = sink_->chain().streams(task, region_of(rows, column, columns), upcoming);
  if (integers_) {
    simd::Rescale& rescale = call.results;
    right_.describe_bytes(task, matrix, column, call);
    rescale.left_zero = integers_->unsigned_left_zero(task);
    integers_->set_scales(task, matrix, column, rescale);
    if (!integers_->is_centred()) {
      const bool varies = integers_->right_zero_varies();
      integers_->widen_right_zeros(task, matrix, column, varies ? columns : 1,
                                   task.scratch<int32_t>(right_zeros_));
      rescale.row_sums = task.scratch<int32_t>(row_sums_);
      rescale.right_zeros = {task.scratch<int32_t>(right_zeros_), varies};
    }
  }
  (columns == tiling_.columns ? whole_ : last_)->run(call);
}

// Small matrices go through the epilogue together.
void GemmStep::run_stack(const Task& task) const {
  const int64_t rows = problem().rows, columns = problem().right.columns,
                first = task.index * tiling_.stack;
  const int64_t count = std::min(tiling_.stack, problem().batches - first);
  sink_->produce<std::byte>(task, {first * rows, count * rows, 0, columns},
                            [&](std::byte* out, int64_t pitch) {
                              for (int64_t i = 0; i < count; ++i) {
                                multiply(task, stage(task, first + i, 0, rows), 0, columns,
                                         out + i * rows * pitch * size_of(finishing_.type));
                              }
                            });
}

void GemmStep::operator()(const Task& task) const {
  if (tiling_.stack > 1) return run_stack(task);
  const int64_t groups = tiling_.column_groups, all_columns = problem().right.columns;
  const int64_t batch = task.index / (groups * row_tiles_),
                place = task.index % (groups * row_tiles_);
  // A worker's tasks follow one another, and keep to its part of the larger operand.
  const bool goes_down = problem().rows < all_columns;
  const int64_t group = goes_down ? place / row_tiles_ : place % groups;
  const int64_t row = (goes_down ? place % row_tiles_ : place / groups) * tiling_.rows;
  const Rows rows = stage(task, batch, row, std::min(tiling_.rows, problem().rows - row));
  run_tiles(task, rows, column_tiles_ * group / groups, column_tiles_ * (group + 1) / groups);
}

void GemmStep::run_tiles(const Task& task, const Rows& rows, int64_t first, int64_t end) const {
  for (int64_t tile = first; tile < end; ++tile) {
    const int64_t column = tile * tiling_.columns,
                  columns = std::min(tiling_.columns, problem().right.columns - column);
    sink_->produce<std::byte>(task, region_of(rows, column, columns), [&](std::byte* out, int64_t) {
      multiply(task, rows, column, columns, out);
    });
  }
}

void GemmStep::run_rows(const Task& task, Pixels range) const {
  for (int64_t row = range.first; row < range.end; row += tiling_.rows) {
    for (int64_t batch = 0; batch < problem().batches; ++batch) {
      run_tiles(task, stage(task, batch, row, std::min(tiling_.rows, range.end - row)), 0,
                column_tiles_);
    }
  }
}

}  // namespace

void plan_gemm(Planner& planner, const Instruction& instruction, Step step, Gemm gemm,
               Epilogue& epilogue) {
  GemmProblem& problem = gemm.right.problem;
  problem.threads = planner.threads();
  problem.mends_sums = gemm.integers && !planner.tuning().vnni && instruction.integer("exact") &&
                       (!instruction.weight || instruction.weight->may_saturate());
  const double cost = problem.cost(planner.tuning());
  const auto tiled = std::make_shared<const GemmStep>(planner, step, std::move(gemm), epilogue);
  if (step.banding)
    step.banding->body = [tiled](const Task& task, Pixels rows) { tiled->run_rows(task, rows); };
  planner.emit_small_or_shared(std::move(step), tiled->tasks(), cost,
                               [tiled](const Task& task) { (*tiled)(task); });
}

}  // namespace ep
