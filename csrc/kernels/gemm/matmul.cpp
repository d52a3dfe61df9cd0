// matmul: NumPy's matmul, with the right-hand side packed.
#include "kernels/gemm/abreast.h"
#include "kernels/gemm/gemm.h"

namespace ep {
namespace {

Tensor as_right_matrices(const Tensor& right) {
  return right.rank() == 1 ? with_axis(right, 1) : right;
}

std::optional<WeightView> view_of(const Instruction& instruction, const Tensor& right,
                                  const Tuning& tuning) {
  if (right.rank() == 0) return std::nullopt;
  return product_view(Matrices::of(as_right_matrices(right), 1, 1),
                      precision_of(instruction, tuning), tuning);
}

// A zero point or scale, which broadcasts to the right matrices but not along their depth.
Tensor by_column(Tensor values, const Dims& right) {
  while (values.rank() > std::ssize(right) && values.shape[0] == 1)
    values = without_axis(values, 0);
  Dims shape = right;
  shape.end()[-2] = 1;
  return without_axis(expanded(values, shape), std::ssize(shape) - 2);
}

// Whether the left matrices lie column by column and meet one column, which then takes their place.
bool suits_turning(const Instruction& instruction, const Tensor& left, const Tensor& right,
                   const Tuning& tuning) {
  constexpr int64_t kMostCopied = 4096;
  return left.type == DType::F32 && precision_of(instruction, tuning) == Precision::F32 &&
         right.shape.back() == 1 && left.shape.end()[-2] >= tuning.lanes && left.shape.back() > 1 &&
         left.strides.end()[-2] == 1 && left.strides.back() != 1 &&
         (!instruction.weight || right.count() <= kMostCopied);
}

void plan(Planner& planner, const Instruction& instruction) {
  const Tensor &a = planner.input(instruction, 0), &b = planner.input(instruction, 1);
  require(a.rank() > 0 && b.rank() > 0, "cannot multiply a scalar as a matrix");
  require(!instruction.integer("matrices_only") || (a.rank() == 2 && b.rank() == 2),
          "both operands must be matrices");
  Tensor left = a.rank() == 1 ? with_axis(a, 0) : a;
  Tensor right = as_right_matrices(b);
  require(left.shape.back() == right.shape.end()[-2], "cannot multiply ", a.shape, " by ", b.shape);
  const auto batch_of = [](const Tensor& matrices) {
    return part(matrices.shape, 0, matrices.rank() - 2);
  };
  const Dims batch = broadcast(batch_of(left), batch_of(right));
  Dims shape = batch;
  if (a.rank() > 1) shape.push_back(left.shape.end()[-2]);
  if (b.rank() > 1) shape.push_back(right.shape.back());

  const Weight* weight = instruction.weight.get();
  if (element_count(shape) > 0 && suits_turning(instruction, left, right, planner.tuning())) {
    if (weight) right = unpacked(planner, *weight, right.shape, Matrices::of(right, 1, 1));
    right = flipped(std::exchange(left, flipped(right)));
    weight = nullptr;
  }
  const int64_t rows = left.shape.end()[-2], columns = right.shape.back();
  const Dims right_batch = batch_of(right);
  Epilogue epilogue(planner, instruction, shape, {row_major(std::ssize(shape)), columns});
  const auto for_each_batch = [&](const Tensor& matrices) {
    return expanded(matrices,
                    joined(batch, part(matrices.shape, matrices.rank() - 2, matrices.rank())));
  };
  const auto goes_abreast = [&] {
    return element_count(right_batch) > 1 &&
           plan_abreast(planner, instruction, for_each_batch(left), for_each_batch(right),
                        epilogue);
  };
  if (!epilogue.is_empty() && !goes_abreast()) {
    // With one right matrix, all the batches are just more rows.
    const Dims batches = element_count(right_batch) == 1 ? Dims() : batch;
    const int64_t count = element_count(batches);
    const Tensor numbers{right.type, right_batch,
                         dense_strides(right_batch, row_major(std::ssize(right_batch)))};
    Step step;
    Gemm gemm{rows_of(planner, step, left, batches.empty() ? left.rank() - 1 : 1, batches),
              {planner, weight, right, *view_of(instruction, right, planner.tuning()), count,
               element_count(batch) * rows / count},
              Axes::of(expanded(numbers, batch), 0, std::ssize(batch))};
    if (kBytes.contains(left.type)) {
      gemm.integers.emplace(planner, step, instruction,
                            [&](const Tensor& values) { return by_column(values, right.shape); });
    }
    plan_gemm(planner, instruction, std::move(step), std::move(gemm), epilogue);
  }
  epilogue.plan_rest();
}

const Kind kMatmul(
    {.name = "matmul",
     .meaning =
         "NumPy's matmul. 8-bit operands less their zero points give i32, or f32 if there are "
         "scales; "
         "the right's are one number or one for each column. Unless `exact`, two products may be "
         "summed in 16 bits, as on the CPU provider without VNNI.",
     .inputs = product_inputs("left", "right"),
     .outputs = {{"y", kF32 | kI32}},
     .attributes = product_attributes() + Attributes{flag("matrices_only")},
     .takes_epilogue = true,
     .check = check_product},
    plan, view_of);

}  // namespace
}  // namespace ep
