#include "kernels/gemm/tile.h"

namespace ep {
namespace {

// Up to so many rows, reading a matrix where it lies costs less than packing it.
constexpr int64_t kFewRows = 24;
// A sum across lanes costs about as much as transposing this many elements.
constexpr int64_t kSumAcrossLanes = 4;
constexpr int64_t kNarrowestBlock = 16;

// Whether dots are quicker than half-empty vectors even if their columns must first be gathered.
// The costs count multiplications of vectors.
bool repays_turning(const WeightLayout& right, int64_t rows, const Tuning& tuning) {
  constexpr int64_t kGathering = 3, kEachDot = 8;
  const int64_t dot = right.depth / tuning.lanes + kEachDot;
  const double column = kGathering * right.depth + static_cast<double>(rows) * dot;
  return right.columns * column <
         static_cast<double>(std::max<int64_t>(rows, simd::kMostRows)) * right.depth;
}

// Whether one tile takes all the rows, and a panel stays in cache while they go by.
bool can_turn_columns(const WeightLayout& right, int64_t rows, const Tuning& tuning) {
  constexpr int64_t kMostRows = 100, kMostDepth = 1024;
  return right.block > 1 && rows <= kMostRows && 0 < right.depth && right.depth <= kMostDepth &&
         right.columns > 2 * right.block && tuning.forced_kernel.empty();
}

// Whether the sums across lanes that dots take cost less than transposing the columns.
bool has_few_sums(int64_t depth, int64_t rows, bool can_turn) {
  const int64_t too_short = can_turn && rows > 2 ? simd::kMostShallowDepth : kSumAcrossLanes;
  return rows == 1 || (rows <= kSumAcrossLanes && depth > too_short) ||
         (rows <= kFewRows && rows * kSumAcrossLanes <= depth);
}

// Whether a few rows should meet a matrix of bytes where it lies, which must fill half a vector.
bool suits_plain_bytes(const Matrices& source, int64_t rows, const Tuning& tuning) {
  const auto& [type, matrices, depth, columns] = source;
  return kBytes.contains(type) && tuning.forced_kernel.empty() && rows <= simd::kMostPlainRows &&
         depth.shape.size() == 1 && depth.size() > 0 && columns.shape.size() == 1 &&
         columns.strides[0] == 1 && (rows == 1 || columns.size() >= 2 * tuning.lanes);
}

}  // namespace

GemmProblem GemmProblem::of_computed(const WeightView& view, int64_t batches, int64_t rows,
                                     const Tuning& tuning, bool in_steps) {
  GemmProblem problem{view.layout, batches, rows};
  const auto& [type, matrices, depth, columns] = view.source;
  WeightLayout& right = problem.right;
  if (suits_plain_bytes(view.source, rows, tuning)) {
    problem.pitch = depth.strides[0], problem.reads_unsigned = type == DType::U8;
    return problem;
  }
  if (right.type != DType::F32 || right.rounded || depth.shape.size() > 1 ||
      columns.shape.size() > 1 || tuning.forced_kernel == kOneDnnKernel.name) {
    return problem;
  }
  if (right.block == 1 && depth.strides[0] != 1 && columns.strides[0] == 1 &&
      tuning.forced_kernel.empty() && !repays_turning(right, rows, tuning)) {
    right.block = kNarrowestBlock;
  }
  const bool has_rows = columns.strides[0] == 1 && right.block > 1;
  const bool has_columns = depth.strides[0] == 1 && tuning.forced_kernel != kStreamedKernel.name;
  const bool stays_in_cache = right.depth * std::abs(depth.strides[0]) * 4 <= tuning.l1 / 2;
  const bool can_turn = !in_steps && can_turn_columns(right, rows, tuning);
  const bool few_sums = has_few_sums(right.depth, rows, can_turn);
  if (has_rows && (rows <= kFewRows || stays_in_cache || right.depth <= simd::kMostShallowDepth)) {
    problem.pitch = depth.strides[0] * 4;
  } else if (has_columns && (few_sums || right.block == 1 || can_turn)) {
    problem.turns_columns = can_turn && !few_sums;
    problem.pitch = columns.strides[0] * 4;
    right.block = 1;
  }
  return problem;
}

double GemmProblem::cost(const Tuning& tuning) const {
  // Fetching a weight takes as long as using it for a few rows, and empty lanes take their time
  // too.
  constexpr int64_t kRowsPerFetch = 8;
  const double lanes = right.block == 1 ? right.columns : round_up(right.columns, tuning.lanes);
  const double words =
      static_cast<double>(right.depth) / (left_type() == DType::U8 ? 2 + 2 * tuning.vnni : 1);
  const double arithmetic =
      2 * lanes * words * std::max(rows, kRowsPerFetch) / tuning.flops_per_operation;
  return batches * (arithmetic + rows * (lanes + words) / 2);
}

simd::TileOp GemmProblem::converter(DType type) const {
  if (type == DType::I8) return simd::find_op("flip_sign", type, left_type());
  if (type != left_type()) return simd::find_op("cast", type, left_type());
  return right.rounded ? simd::find_op("round_to_bf16", type, type) : nullptr;
}

int64_t GemmProblem::depth_multiple(const Tuning& tuning) const {
  if (right.coding && rows == 1 && !has_rounded_rows) return right.coding.group;
  return right.type == DType::BF16 ? tuning.bf16_depth_multiple() : right.interleave;
}

const GemmKernel& choose_kernel(const GemmProblem& problem, const Tuning& tuning) {
  const GemmKernel* const kernels[] = {&kPlainBytesKernel, &kTurningKernel, &kCodedKernel,
                                       &kWidenedKernel,    &kOneDnnKernel,  &kDotsKernel,
                                       &kStreamedKernel};
  for (const GemmKernel* kernel : kernels) {
    if (tuning.forced_kernel == kernel->name && kernel->accepts(problem, tuning)) return *kernel;
  }
  for (const GemmKernel* kernel : kernels) {
    if (kernel->accepts(problem, tuning) && kernel->suits(problem, tuning)) return *kernel;
  }
  fail(Cause::Fault, "internal error: no kernel accepts a product");
}

}  // namespace ep
