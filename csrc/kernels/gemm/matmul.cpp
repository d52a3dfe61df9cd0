// matmul: NumPy's matmul, with the right-hand side packed.
#include "kernels/gemm/gemm.h"

namespace ep {
namespace {

Tensor as_right_matrices(const Tensor& right) {
  return right.rank() == 1 ? with_axis(right, 1) : right;
}

void prepare(Program& program, Instruction& instruction) {
  const auto found = program.constants.find(instruction.inputs[1]);
  if (found == program.constants.end() || found->second.tensor.rank() == 0) return;
  const Tensor& right = found->second.tensor;
  instruction.weights = pack_constant(program, found->first, as_right_matrices(right), 1, 1,
                                      arithmetic_of(instruction, right.type));
}

// The rows of the last `row_axes` axes before the depth, copied first if they are uneven.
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

void plan(Planner& planner, const Instruction& instruction) {
  const Tensor &a = planner.input(instruction, 0), &b = planner.input(instruction, 1);
  require(a.rank() > 0 && b.rank() > 0, "cannot multiply a scalar as a matrix");
  require(!instruction.integer("matrices_only") || (a.rank() == 2 && b.rank() == 2),
          "both operands must be matrices");
  Tensor left = a.rank() == 1 ? with_axis(a, 0) : a;
  const Tensor right = as_right_matrices(b);
  const int64_t rows = left.shape.end()[-2], columns = right.shape.back();
  require(left.shape.back() == right.shape.end()[-2], "cannot multiply ", a.shape, " by ", b.shape);
  const Dims right_batch = part(right.shape, 0, right.rank() - 2);
  const Dims batch = broadcast(part(left.shape, 0, left.rank() - 2), right_batch);
  Dims shape = batch;
  if (a.rank() > 1) shape.push_back(rows);
  if (b.rank() > 1) shape.push_back(columns);

  Epilogue epilogue(planner, instruction, shape, {row_major(std::ssize(shape)), columns});
  if (!epilogue.is_empty()) {
    const RightOperand packed =
        packed_operand(planner, static_cast<const Weight*>(instruction.weights.get()), right, 1, 1,
                       arithmetic_of(instruction, right.type));
    Step step;
    GemmProblem tiles{1, element_count(batch) * rows, {}, packed, {{1}, {0}}};
    if (element_count(right_batch) == 1) {  // one matrix, so all the batches are just more rows
      tiles.left = rows_of(planner, step, left, left.rank() - 1, {});
    } else {
      const Tensor numbers{right.type, right_batch,
                           dense_strides(right_batch, row_major(std::ssize(right_batch)))};
      tiles = {element_count(batch), rows, rows_of(planner, step, left, 1, batch), packed,
               Axes::of(expanded(numbers, batch), 0, std::ssize(batch))};
    }
    plan_product(planner, std::move(step), std::move(tiles), epilogue);
  }
  epilogue.plan_rest();
}

const Kind kMatmul({.name = "matmul",
                    .meaning = "NumPy's matmul.",
                    .inputs = {{"left", kLeftFloats | Types{DType::U8}},
                               weight({"right", {DType::F32, DType::I8}})},
                    .outputs = {{"y", kF32 | kI32}},
                    .attributes = {precision(), flag("matrices_only")},
                    .takes_epilogue = true,
                    .check = check_product},
                   plan, prepare);

}  // namespace
}  // namespace ep
