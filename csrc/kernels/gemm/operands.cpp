#include "kernels/gemm/operands.h"

#include <cstring>

namespace ep {

Tensor unpacked(Planner& planner, const Weight& weight, const Dims& shape, const Matrices& source) {
  const Block contents(element_count(shape) * size_of(source.type));
  unpack(weight, source, contents.data());
  return planner.known(source.type, shape, contents.data());
}

Tensor plan_packing(Planner& planner, const Tensor& tensor, const WeightView& view) {
  const WeightLayout& layout = view.layout;
  const Tensor packed = planner.allocate(DType::U8, {layout.bytes()}, {0});
  Step step;
  const Ref from = planner.read(step, tensor), to = planner.write(step, packed);
  const bool never_saturates = planner.tuning().vnni;
  const int64_t panel_bytes = layout.panel_bytes();
  planner.emit_ranges(
      std::move(step), layout.all_panels(), static_cast<double>(layout.depth * layout.block),
      [=](const Task& task, int64_t begin, int64_t end) {
        PanelTarget target = PanelTarget::in(view.layout, task.data(to), begin);
        if (never_saturates) target.risks = nullptr;
        const int64_t block = view.layout.block, words = panel_bytes / block / 4;
        for (int64_t panel = begin; panel < end; ++panel, target.data += panel_bytes) {
          pack_panel(view, task.data(from), panel, target);
          if (target.sums) target.sums += block;
          if (target.risks) target.risks += words;
        }
      });
  return packed;
}

RowSource rows_of(Planner& planner, Step& step, Tensor left, int64_t row_axes, const Dims& batch) {
  const int64_t last = left.rank() - 1, first = last - row_axes, depth = left.shape[last];
  Axes rows = Axes::of(left, first, last);
  if (rows.shape.size() > 1 || (depth > 1 && left.strides[last] != 1) ||
      (rows.size() > 1 && rows.strides[0] < depth)) {
    left = dense(planner, left);
    rows = Axes::of(left, first, last);
  }
  const Tensor all = expanded(left, joined(batch, part(left.shape, first, last + 1)));
  return {left.type, planner.read(step, left), rows.size() > 1 ? rows.strides[0] : depth,
          Axes::of(all, 0, std::ssize(batch))};
}

LeftOperand::LeftOperand(RowSource source, const GemmProblem& problem, const Tuning& tuning)
    : source_(std::move(source)),
      convert_(problem.converter(source_.type)),
      depth_(problem.right.depth),
      depth_multiple_(problem.depth_multiple(tuning)),
      size_(size_of(problem.left_type())) {
  const int64_t padded = round_up(depth_, depth_multiple_);
  if (source_.gather) source_.pitch = padded;
  // What pads a gathered row of bytes meets only zeros, so it may be anything.
  is_copied_ = convert_ || (padded > depth_ && !(source_.gather && size_ == 1));
  pitch_ = (is_copied_ ? padded : source_.pitch) * size_;
}

bool LeftOperand::has_pieces() const {
  return source_.pieces && !convert_ && depth_ > 0 &&
         depth_ / source_.pieces->count * size_ % 4 == 0;
}

int64_t LeftOperand::use_pieces() {
  points_ = true;
  return source_.pieces->count;
}

void LeftOperand::reserve(Step& step, int64_t most_rows) {
  if (points_) {
    pitch_ = most_rows * sizeof(void*);
    gathered_ = step.reserve(checked_multiply(source_.pieces->count, pitch_));
    copy_ = step.reserve(source_.pieces->spare_bytes(most_rows));
    return;
  }
  if (source_.gather)
    gathered_ = step.reserve(checked_multiply(most_rows * size_of(source_.type), source_.pitch));
  if (is_copied_) copy_ = step.reserve(checked_multiply(most_rows, pitch_));
}

const std::byte* LeftOperand::rows(const Task& task, int64_t batch, int64_t row,
                                   int64_t count) const {
  if (depth_ == 0) return task.data(source_.ref);
  if (points_) {
    source_.pieces->point(task, batch, row, count, task.scratch<const std::byte*>(gathered_),
                          pitch_ / sizeof(void*), task.scratch(copy_));
    return task.scratch(gathered_);
  }
  if (source_.gather) {
    source_.gather(task, batch, row, count, task.scratch(gathered_), source_.pitch);
    return fitted(task, task.scratch(gathered_), count, depth_);
  }
  const int64_t offset = source_.batch.offset(batch) + row * source_.pitch;
  return fitted(task, task.data(source_.ref) + offset * size_of(source_.type), count, depth_);
}

const std::byte* LeftOperand::fitted(const Task& task, const std::byte* rows, int64_t count,
                                     int64_t depth) const {
  if (!is_copied_) return rows;
  std::byte* copy = task.scratch(copy_);
  if (convert_) {
    convert_({count, depth, copy, pitch_, {rows}, {source_.pitch * size_of(source_.type)}});
  } else {
    simd::copy_block({copy, pitch_ / size_, 1}, {rows, source_.pitch, 1}, count, depth, size_);
  }
  const int64_t padding = round_up(depth, depth_multiple_) - depth;
  for (int64_t row = 0; padding > 0 && size_ > 1 && row < count; ++row) {
    std::memset(copy + row * pitch_ + depth * size_, 0, padding * size_);
  }
  return copy;
}

RightOperand::RightOperand(Planner& planner, const Weight* weight, const Tensor& tensor,
                           const WeightView& view, int64_t batches, int64_t rows, bool in_steps)
    : problem(weight ? GemmProblem{.right = weight->layout,
                                   .batches = batches,
                                   .rows = rows,
                                   .is_constant = true}
                     : GemmProblem::of_computed(view, batches, rows, planner.tuning(), in_steps)),
      matrix_offsets_{{problem.right.matrices}, {problem.right.matrix_bytes()}},
      panel_pitch_(problem.panel_pitch()) {
  if (weight) {
    constant_ = weight->data;
  } else if (problem.pitch) {
    computed_ = tensor;
    matrix_offsets_ = view.source.batch;
    for (int64_t& stride : matrix_offsets_.strides) stride *= size_of(tensor.type);
  } else {
    computed_ = plan_packing(planner, tensor, {view.source, problem.right});
  }
}

RightOperand::RightOperand(const WeightLayout& layout, const Tensor& packed, int64_t batches,
                           int64_t rows)
    : problem{layout, batches, rows},
      computed_(packed),
      matrix_offsets_{{layout.matrices}, {layout.matrix_bytes()}},
      panel_pitch_(layout.panel_bytes()) {}

RightOperand::RightOperand(const Weight& weight, int64_t batches, int64_t rows)
    : RightOperand(weight.layout, {}, batches, rows) {
  problem.is_constant = true;
  constant_ = weight.data;
}

void RightOperand::declare(Planner& planner, Step& step) {
  if (!problem.is_constant) ref_ = planner.read(step, computed_);
}

const std::byte* RightOperand::panel(const Task& task, int64_t matrix, int64_t column) const {
  const int64_t block = problem.right.block;
  return start(task) + matrix_offsets_.offset(matrix) +
         (column ? column / block * panel_pitch_ + column % block * problem.right.element_bytes()
                 : 0);
}

void RightOperand::describe_bytes(const Task& task, int64_t matrix, int64_t column,
                                  TileCall& call) const {
  if (problem.has_plain_bytes()) return;
  const WeightLayout& layout = problem.right;
  const int64_t first_panel = matrix * layout.panels();
  call.results.column_sums = reinterpret_cast<const int32_t*>(start(task) + layout.sums_offset()) +
                             first_panel * layout.block + column;
  call.risks = reinterpret_cast<const uint8_t*>(
      start(task) + layout.risks_offset(first_panel + column / layout.block));
}

}  // namespace ep
