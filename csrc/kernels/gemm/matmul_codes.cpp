// matmul_codes and gather_codes: the instructions that read quantised weights as they are.
#include <algorithm>

#include "kernels/gemm/codes.h"
#include "kernels/gemm/gemm.h"
#include "program/verify.h"
#include "simd/codes.h"

namespace ep {
namespace {

// An instruction's codes, scales and zeros, and where a step finds them unless they are packed.
class CodedOperands {
 public:
  CodedOperands(Planner& planner, Step& step, const Instruction& instruction) {
    Tensor tensors[3];
    for (size_t i = 0; i < 3 && instruction.has_input(Codes::kCodes + i); ++i) {
      tensors[i] = dense(planner, planner.input(instruction, Codes::kCodes + i));
      if (!instruction.weight) refs_[i] = planner.read(step, tensors[i]);
    }
    codes_.emplace(instruction, tensors[0], tensors[1],
                   instruction.has_input(Codes::kZeros) ? &tensors[2] : nullptr);
  }

  const Codes* operator->() const { return &*codes_; }
  Codes::Data data(const Task& task) const {
    return {task.data(refs_[0]), task.data(refs_[1]), task.data(refs_[2])};
  }

 private:
  std::optional<Codes> codes_;
  Ref refs_[3];
};

RightOperand right_operand(Planner& planner, const Instruction& instruction, int64_t rows) {
  if (instruction.weight) return {*instruction.weight, 1, rows};
  Step step;
  const CodedOperands operands(planner, step, instruction);
  const WeightLayout layout = operands->layout();
  const Tensor packed = planner.allocate(DType::U8, {layout.bytes()}, {0});
  const Ref to = planner.write(step, packed);
  planner.emit_ranges(std::move(step), layout.panels(), static_cast<double>(layout.panel_bytes()),
                      [=](const Task& task, int64_t begin, int64_t end) {
                        for (int64_t panel = begin; panel < end; ++panel)
                          operands->pack(operands.data(task), layout, panel,
                                         task.data(to) + panel * layout.panel_bytes());
                      });
  return {layout, packed, 1, rows};
}

Tensor plan_rounding(Planner& planner, const Tensor& x, const Coding& coding) {
  const int64_t depth = x.shape.back(), rows = x.count() / depth;
  const int64_t pitch = simd::rounded_row_bytes(depth, coding);
  const Tensor rounded = planner.allocate(DType::U8, {rows, pitch}, {0, 1});
  Step step;
  const Ref from = planner.read(step, dense(planner, x)), to = planner.write(step, rounded);
  planner.emit_ranges(std::move(step), rows, 2.0 * depth,
                      [=](const Task& task, int64_t begin, int64_t end) {
                        for (int64_t row = begin; row < end; ++row)
                          simd::round_row(task.data<float>(from) + row * depth, depth, coding,
                                          task.data(to) + row * pitch);
                      });
  return rounded;
}

void plan_matmul(Planner& planner, const Instruction& instruction) {
  Tensor x = planner.input(instruction, 0);
  const Dims weights{instruction.integer("depth"), instruction.integer("columns")};
  require(x.rank() > 0 && x.shape.back() == weights[0], "cannot multiply ", x.shape, " by ",
          weights);
  require(!instruction.integer("matrices_only") || x.rank() == 2, "both operands must be matrices");
  const Dims shape = joined(part(x.shape, 0, x.rank() - 1), {weights[1]});
  Epilogue epilogue(planner, instruction, shape, {row_major(x.rank()), weights[1]});
  if (!epilogue.is_empty()) {
    RightOperand right = right_operand(planner, instruction, element_count(shape) / weights[1]);
    const WeightLayout& layout = right.problem.right;
    right.problem.has_rounded_rows = instruction.integer("rounds") && layout.depth > 0;
    if (right.problem.has_rounded_rows) x = plan_rounding(planner, x, layout.coding);
    Step step;
    Gemm gemm{rows_of(planner, step, x, x.rank() - 1, {}), std::move(right), {{1}, {0}}};
    plan_gemm(planner, instruction, std::move(step), std::move(gemm), epilogue);
  }
  epilogue.plan_rest();
}

void check_matmul(const Program& program, const Instruction& instruction) {
  Codes::check(program, instruction);
  expect(instruction.integer("depth") >= 0 && instruction.integer("columns") >= 0,
         "it needs its depth and its columns");
  const bool has_float_zeros = instruction.has_input(Codes::kZeros) &&
                               program.types[instruction.inputs[Codes::kZeros]] == DType::F32;
  expect(!instruction.integer("rounds") || !has_float_zeros, "it cannot round beside float zeros");
}

void plan_gather(Planner& planner, const Instruction& instruction) {
  const Tensor &indices = planner.input(instruction, 0),
               &table = planner.input(instruction, Codes::kCodes);
  require(table.rank() >= 2, "the table must have two axes or more");
  Step step;
  const CodedOperands operands(planner, step, instruction);
  const int64_t depth = operands->depth(), size = table.shape[0];
  const Dims slice = part(table.shape, 1, table.rank() - 1);
  const int64_t rows = element_count(slice);
  const Dims shape = joined(joined(indices.shape, slice), {depth});
  const Tensor y = planner.allocate(DType::F32, shape, row_major(std::ssize(shape)));
  planner.set(instruction.outputs[0], y);
  const Ref picks = planner.read(step, dense(planner, indices)), to = planner.write(step, y);
  planner.emit_ranges(
      std::move(step), depth ? y.count() / depth : 0, 8.0 * depth,
      [=, weight = instruction.weight.get()](const Task& task, int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i) {
          const int64_t index = task.data<int64_t>(picks)[i / rows];
          float* out = task.data<float>(to) + i * depth;
          if (index < -size || index >= size) {
            std::fill_n(out, depth, 0.0f);
            continue;
          }
          const int64_t column = (index < 0 ? index + size : index) * rows + i % rows;
          weight ? widen_column(*weight, column, out)
                 : operands->widen_column(operands.data(task), column, out);
        }
      });
}

void check_gather(const Program& program, const Instruction& instruction) {
  Codes::check(program, instruction);
  expect(instruction.integer("columns") < 0, "its columns are the table's leading axes");
}

const Kind kMatmulCodes(
    {.name = "matmul_codes",
     .meaning = "x by a matrix of `depth` rows and `columns` columns, whose weights are (code - "
                "zero) * scale. The operands are "
                "as MatMulNBits has them, but a column's codes need not fill its last `block`. "
                "`zero` stands in "
                "for the zeros. With `rounds`, each block of x, or each 256 of a larger one, is "
                "first rounded to int8.",
     .inputs = std::vector<Operand>{{"x", kF32}} + Codes::operands(Role::Weight),
     .outputs = {{"y", kF32}},
     .attributes = Codes::attributes() + Attributes{flag("rounds"), flag("matrices_only")},
     .takes_epilogue = true,
     .check = check_matmul},
    plan_matmul);
const Kind kGatherCodes(
    {.name = "gather_codes",
     .meaning = "Gathers along the first axis of a table whose last holds codes, as matmul_codes "
                "has them. An index that is out of range gives zeros.",
     .inputs = std::vector<Operand>{{"indices", kI64}} + Codes::operands(Role::Table),
     .outputs = {{"y", kF32}},
     .attributes = Codes::attributes(),
     .check = check_gather},
    plan_gather);

}  // namespace
}  // namespace ep
