// A few dozen matrices are transposed in cache, so that each has a lane of every vector.
#include "kernels/gemm/abreast.h"

#include "simd/gemm_abreast.h"

namespace ep {
namespace {

constexpr char kName[] = "abreast";
constexpr int64_t kFloat = sizeof(float), kLeastWidth = kCacheLine / kFloat;
// The operands and the results of so many elements stay in the first-level cache.
constexpr int64_t kTileElements = 4096;

struct Sizes {
  int64_t count, rows, depth, columns;

  int64_t elements() const { return (rows + columns) * depth + rows * columns; }
  int64_t multiplications() const { return rows * depth * columns; }
};

// Matrices that are evenly spaced, and each dense by rows or by columns.
Tensor as_stack(Planner& planner, const Tensor& matrices, int64_t count) {
  const Dims shape{count, matrices.shape.end()[-2], matrices.shape.back()};
  const auto stack = reshaped(matrices, shape);
  if (stack) {
    const Tensor first = without_axis(*stack, 0);
    if (is_dense(first, {0, 1}) || is_dense(first, {1, 0})) return *stack;
  }
  return *reshaped(dense(planner, matrices), shape);
}

// One operand, as [count, rows or columns, depth].
class Side {
 public:
  Side(Planner& planner, Step& step, const Tensor& stack, int64_t width)
      : ref_(planner.read(step, stack)),
        widen_(stack.type == DType::F32 ? nullptr : simd::find_op("cast", stack.type, DType::F32)),
        strides_{stack.strides[0], stack.strides[1], stack.strides[2]},
        elements_(element_count(stack.shape, 1)),
        width_(width),
        turned_(step.reserve(elements_ * width * kFloat)),
        widened_(step.reserve(widen_ ? elements_ * width * kFloat : 0)) {}

  simd::AbreastProducts::Matrices turn(const Task& task, int64_t first, int64_t count,
                                       int32_t zero) const {
    int64_t pitch = strides_[0];
    const std::byte* from = task.data(ref_) + first * pitch * (widen_ ? 1 : kFloat);
    if (widen_) {
      widen_({count, elements_, task.scratch(widened_), elements_ * kFloat, {from}, {pitch}});
      float* floats = task.scratch<float>(widened_);
      if (zero) simd::normalise_row(floats, floats, count * elements_, {float(zero), 1});
      from = task.scratch(widened_), pitch = elements_;
    }
    // Lanes that no matrix fills must hold nothing that is slow to multiply.
    if (count < width_) std::fill_n(task.scratch<float>(turned_), elements_ * width_, 0.0f);
    simd::copy_block({task.scratch(turned_), width_, 1}, {from, 1, pitch}, elements_, count,
                     kFloat);
    return {task.scratch<float>(turned_), strides_[1] * width_, strides_[2] * width_};
  }

 private:
  Ref ref_;
  simd::TileOp widen_;
  std::array<int64_t, 3> strides_;
  int64_t elements_, width_;
  int64_t turned_, widened_;
};

class Abreast {
 public:
  Abreast(Planner& planner, Step& step, const Instruction& instruction, Sizes sizes,
          const Tensor& left, const Tensor& right, Epilogue& epilogue)
      : sizes_(sizes),
        width_(std::min(round_up(sizes.count, kLeastWidth),
                        round_up(ceil_div(kTileElements, sizes.elements()), kLeastWidth))),
        left_(planner, step, left, width_),
        right_(planner, step, flipped(right), width_),
        gives_integers_(planner.type_of(instruction.outputs[0]) == DType::I32),
        sink_(epilogue.bind(step, width_ * sizes.rows * sizes.columns, epilogue.fills_buffer())),
        sums_(step.reserve(width_ * sizes.rows * sizes.columns * kFloat)) {
    if (left.type == DType::F32) return;
    integers_.emplace(planner, step, instruction,
                      [](const Tensor& one) { return *reshaped(one, {1}); });
  }

  int64_t tiles() const { return ceil_div(sizes_.count, width_); }

  void operator()(const Task& task, int64_t begin, int64_t end) const {
    int32_t left_zero = 0, right_zero = 0;
    float scale = 1;
    if (integers_) {
      simd::Rescale rescale;
      integers_->set_scales(task, 0, 0, rescale);
      if (rescale.right_scale.data) scale = rescale.left_scale * *rescale.right_scale.data;
      left_zero = integers_->left_zero(task);
      right_zero = integers_->right_zero(task, 0);
    }
    const auto [all, rows, depth, columns] = sizes_;
    for (int64_t first = begin * width_; first < std::min(all, end * width_); first += width_) {
      const int64_t count = std::min(width_, all - first);
      simd::multiply_abreast({rows, depth, columns, width_,
                              left_.turn(task, first, count, left_zero),
                              right_.turn(task, first, count, right_zero),
                              task.scratch<float>(sums_), scale, gives_integers_});
      sink_.produce<std::byte>(
          task, {first * rows, count * rows, 0, columns}, [&](std::byte* out, int64_t) {
            simd::copy_block({out, rows * columns, 1}, {task.scratch(sums_), 1, width_}, count,
                             rows * columns, kFloat);
          });
    }
  }

 private:
  Sizes sizes_;
  int64_t width_;  // the matrices of a tile
  Side left_, right_;
  std::optional<IntegerOperands> integers_;
  bool gives_integers_;
  TileSink sink_;
  int64_t sums_;
};

// Whether floats give the same sums of bytes as the other kernels would.
bool can_sum_as_floats(Planner& planner, const Instruction& instruction, int64_t depth) {
  const auto is_one_number = [&](ProductInput input) {
    return !instruction.has_input(input) || planner.input(instruction, input).count() == 1;
  };
  return depth <= kMostExactProducts && (instruction.integer("exact") || planner.tuning().vnni) &&
         is_one_number(kRightZero) && is_one_number(kRightScale);
}

// The costs are in cycles for each product.
bool repays_turning(Sizes sizes, bool has_bytes, const Tuning& tuning) {
  constexpr double kSetUp = 300, kTurnedElement = 0.5;
  const double own = static_cast<double>(sizes.multiplications()) / tuning.lanes +
                     kTurnedElement * sizes.elements();
  if (!tuning.forced_kernel.empty()) return tuning.forced_kernel == kName;
  return sizes.count >= kLeastWidth && own <= kSetUp * (has_bytes ? 2 : 1);
}

}  // namespace

bool plan_abreast(Planner& planner, const Instruction& instruction, const Tensor& left,
                  const Tensor& right, Epilogue& epilogue) {
  const Tuning& tuning = planner.tuning();
  const Sizes sizes{element_count(left.shape, 0, left.rank() - 2), left.shape.end()[-2],
                    left.shape.back(), right.shape.back()};
  const bool has_bytes = kBytes.contains(left.type);
  const bool suits_type =
      has_bytes ? can_sum_as_floats(planner, instruction, sizes.depth)
                : left.type == DType::F32 && precision_of(instruction, tuning) == Precision::F32;
  // A copy of matrices that are repeated unevenly could be far larger than the result.
  const auto repeats_unevenly = [](const Tensor& matrices) {
    const Axes batch = Axes::of(matrices, 0, matrices.rank() - 2);
    return batch.shape.size() > 1 && std::ranges::count(batch.strides, 0) > 0;
  };
  if (!suits_type || instruction.weight || sizes.depth == 0 || repeats_unevenly(left) ||
      repeats_unevenly(right) || !repays_turning(sizes, has_bytes, tuning))
    return false;
  const Tensor lefts = as_stack(planner, left, sizes.count),
               rights = as_stack(planner, right, sizes.count);
  Step step;
  step.kernel = kName;
  step.flops = 2.0 * sizes.count * sizes.multiplications();
  const Abreast abreast(planner, step, instruction, sizes, lefts, rights, epilogue);
  const double cost = step.flops / tuning.flops_per_operation + sizes.count * sizes.elements();
  planner.emit_ranges(std::move(step), abreast.tiles(), cost / abreast.tiles(), abreast);
  return true;
}

}  // namespace ep
