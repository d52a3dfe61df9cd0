// recurrent: the steps of an LSTM, a GRU or a plain RNN. The input's share of the gates, with its
// bias, has been worked out for all steps by one matmul.
#include "kernels/sequence/state_product.h"
#include "program/verify.h"
#include "simd/cells.h"

namespace ep {
namespace {

enum Input {
  kGates,    // [steps that a sequence may reach, batch, directions * gates * hidden]
  kWeights,  // [directions, gates * hidden, hidden]
  kLengths,  // [batch]
  kHidden,   // [directions, batch, hidden]
  kCell,     // the same, for an LSTM
  kPerUnit,  // [directions, 3 * hidden] peepholes, or a GRU's [directions, hidden] reset bias
  kSteps,    // [1]: those of the result
  kScales,   // [directions, gates * hidden]
  kZeros,    // the same
};

enum class CellKind { Lstm, Gru, GruResettingFirst, Tanh, Relu };

constexpr int64_t kMostRows = 48, kRowBlock = 6;

CellKind cell_of(const Instruction& instruction) {
  using enum CellKind;
  const std::string_view name = instruction.word("cell");
  if (name == "gru") return instruction.integer("linear_before_reset") ? Gru : GruResettingFirst;
  return name == "lstm" ? Lstm : name == "tanh" ? Tanh : Relu;
}

int64_t gate_count(CellKind cell) {
  return cell == CellKind::Lstm ? 4 : cell == CellKind::Tanh || cell == CellKind::Relu ? 1 : 3;
}

std::optional<WeightView> view_of(const Instruction&, const Tensor& weights, const Tuning& tuning) {
  if (weights.rank() != 3) return std::nullopt;
  return product_view(Matrices::of(transposed(weights, {0, 2, 1}), 1, 1), Precision::F32, tuning);
}

class Recurrence {
 public:
  Recurrence(Planner& planner, Step& step, const Instruction& instruction,
             const RightOperand& weights, const std::vector<Tensor>& results);

  int64_t tasks() const { return directions_ * ceil_div(batch_, height_); }
  void operator()(const Task& task) const;

 private:
  // The sequences of one task, in one direction.
  struct Rows {
    int64_t direction, first, count;
    bool backwards;
    float *h, *c;
    int64_t lengths[kMostRows];

    int64_t time(int64_t row, int64_t step) const {
      return backwards ? lengths[row] - 1 - step : step;
    }
  };

  Rows start(const Task& task) const;
  float* y(const Task& task, const Rows& rows, int64_t row, int64_t time) const;
  void advance(const Task& task, const Rows& rows, int64_t step) const;
  void finish(const Task& task, const Rows& rows) const;

  int64_t steps_, directions_, batch_, hidden_, reachable_, width_, height_;
  CellKind cell_;
  bool reverse_;
  Ref inputs_[kZeros + 1], results_[3];
  std::optional<StateProduct> product_;
  int64_t gates_, reset_ = 0, candidates_ = 0;
};

Recurrence::Recurrence(Planner& planner, Step& step, const Instruction& instruction,
                       const RightOperand& weights, const std::vector<Tensor>& results)
    : steps_(results[0].shape[0]),
      directions_(results[0].shape[1]),
      batch_(results[0].shape[2]),
      hidden_(results[0].shape[3]),
      reachable_(planner.input(instruction, kGates).shape[0]),
      width_(weights.problem.right.columns),
      cell_(cell_of(instruction)),
      reverse_(instruction.integer("reverse")) {
  for (const Input input : {kGates, kLengths, kHidden, kCell, kPerUnit, kScales, kZeros}) {
    if (!instruction.has_input(input)) continue;
    inputs_[input] = planner.read(step, dense(planner, planner.input(instruction, input)));
  }
  for (size_t i = 0; i < results.size(); ++i) results_[i] = planner.write(step, results[i]);

  const int64_t row_tasks = std::max(ceil_div(batch_, kMostRows),
                                     std::min(planner.threads() / directions_, batch_ / kRowBlock));
  height_ = std::min(batch_, round_up(ceil_div(batch_, row_tasks), kRowBlock));
  const WeightGrid grid{inputs_[kScales], inputs_[kZeros],
                        planner.input(instruction, kWeights).type == DType::I8};
  product_.emplace(planner, step, weights, grid, height_, tasks() == 1);

  gates_ = step.reserve(height_ * width_ * sizeof(float));
  if (cell_ == CellKind::GruResettingFirst) {
    candidates_ = step.reserve(height_ * width_ * sizeof(float));
    reset_ = step.reserve(height_ * hidden_ * sizeof(float));
  }
  step.flops = 2.0 * reachable_ * directions_ * batch_ * hidden_ * width_;
}

Recurrence::Rows Recurrence::start(const Task& task) const {
  Rows rows;
  rows.direction = task.index % directions_, rows.first = task.index / directions_ * height_;
  rows.count = std::min(height_, batch_ - rows.first);
  rows.backwards = reverse_ || rows.direction == 1;
  const auto start_from = [&](Ref result, Ref initial) -> float* {
    if (!result) return nullptr;
    const int64_t offset = (rows.direction * batch_ + rows.first) * hidden_;
    float* values = task.data<float>(result) + offset;
    initial ? std::copy_n(task.data<float>(initial) + offset, rows.count * hidden_, values)
            : std::fill_n(values, rows.count * hidden_, 0.0f);
    return values;
  };
  rows.h = start_from(results_[1], inputs_[kHidden]);
  rows.c = start_from(results_[2], inputs_[kCell]);
  const int32_t* lengths = task.data<int32_t>(inputs_[kLengths]);
  for (int64_t r = 0; r < rows.count; ++r) {
    const int64_t length = rows.lengths[r] = lengths ? lengths[rows.first + r] : reachable_;
    require(0 <= length && length <= reachable_, "a sequence length of ", length,
            " is out of range for ", steps_, " steps");
  }
  return rows;
}

float* Recurrence::y(const Task& task, const Rows& rows, int64_t row, int64_t time) const {
  return task.data<float>(results_[0]) +
         ((time * directions_ + rows.direction) * batch_ + rows.first + row) * hidden_;
}

void Recurrence::advance(const Task& task, const Rows& rows, int64_t step) const {
  float* gates = task.scratch<float>(gates_);
  const float* per_unit = task.data<float>(inputs_[kPerUnit]);
  if (per_unit) per_unit += rows.direction * hidden_ * (cell_ == CellKind::Lstm ? 3 : 1);
  const auto for_cells = [&](auto body) {
    for (int64_t r = 0; r < rows.count; ++r) {
      if (step >= rows.lengths[r]) continue;
      const int64_t time = rows.time(r, step);
      const float* x = task.data<float>(inputs_[kGates]) +
                       ((time * batch_ + rows.first + r) * directions_ + rows.direction) * width_;
      body(r, simd::Cell{hidden_, x, gates + r * width_, per_unit, rows.h + r * hidden_,
                         y(task, rows, r, time)});
    }
  };
  const auto multiply = [&](const float* state, int64_t begin, int64_t end, float* out) {
    product_->multiply(task, rows.direction, rows.count, state, begin, end, out);
  };

  if (cell_ == CellKind::GruResettingFirst) {
    float *reset = task.scratch<float>(reset_), *candidates = task.scratch<float>(candidates_);
    multiply(rows.h, 0, 2 * hidden_, gates);
    std::fill_n(reset, rows.count * hidden_, 0.0f);
    for_cells(
        [&](int64_t r, const auto& cell) { simd::reset_gru_state(cell, reset + r * hidden_); });
    multiply(reset, 2 * hidden_, width_, candidates);
    return for_cells([&](int64_t r, const auto& cell) {
      simd::update_gru_state(cell, candidates + r * width_ + 2 * hidden_);
    });
  }
  // The CPU provider leaves this product out too, which shows where a weight is not finite.
  const bool is_from_nothing = step == 0 && !inputs_[kHidden] && gate_count(cell_) == 1;
  if (is_from_nothing) {
    std::fill_n(gates, rows.count * width_, 0.0f);
  } else {
    multiply(rows.h, 0, width_, gates);
  }
  for_cells([&](int64_t r, const auto& cell) {
    if (cell_ == CellKind::Lstm) return simd::lstm_cell(cell, rows.c + r * hidden_);
    cell_ == CellKind::Gru ? simd::gru_cell(cell) : simd::plain_cell(cell, cell_ == CellKind::Relu);
  });
}

// A sequence with no steps ends in zeros, as on the CPU provider.
void Recurrence::finish(const Task& task, const Rows& rows) const {
  for (int64_t r = 0; r < rows.count; ++r) {
    const int64_t length = rows.lengths[r];
    if (length > 0) {
      std::copy_n(y(task, rows, r, rows.time(r, length - 1)), hidden_, rows.h + r * hidden_);
      continue;
    }
    for (float* values : {rows.h, rows.c}) {
      if (values) std::fill_n(values + r * hidden_, hidden_, 0.0f);
    }
  }
  for (int64_t time = 0; time < steps_; ++time) {
    for (int64_t r = 0; r < rows.count; ++r) {
      if (time >= rows.lengths[r]) std::fill_n(y(task, rows, r, time), hidden_, 0.0f);
    }
  }
}

void Recurrence::operator()(const Task& task) const {
  const Rows rows = start(task);
  product_->prepare(task, rows.direction);
  const int64_t longest = *std::max_element(rows.lengths, rows.lengths + rows.count);
  for (int64_t step = 0; step < longest; ++step) {
    advance(task, rows, step);
    for (int64_t r = 0; r < rows.count; ++r) {  // an ended state must not widen the others' range
      if (step == rows.lengths[r]) std::fill_n(rows.h + r * hidden_, hidden_, 0.0f);
    }
  }
  finish(task, rows);
}

int64_t steps_of_result(Planner& planner, const Instruction& instruction, int64_t reachable) {
  if (!instruction.has_input(kSteps)) return reachable;
  const int64_t steps = planner.integers(planner.input(instruction, kSteps))[0];
  require(steps >= reachable, "the result cannot have fewer steps than the input");
  return steps;
}

void plan(Planner& planner, const Instruction& instruction) {
  const CellKind cell = cell_of(instruction);
  const int64_t directions = instruction.integer("directions"),
                hidden = instruction.integer("hidden");
  const Dims& gates = planner.input(instruction, kGates).shape;
  require(gates.size() == 3 && hidden > 0, "the input must have three axes");
  const int64_t batch = gates[1], width = checked_multiply(hidden, gate_count(cell));
  const Dims state{directions, batch, hidden};
  const Dims expected[] = {{gates[0], batch, checked_multiply(directions, width)},
                           {directions, width, hidden},
                           {batch},
                           state,
                           state,
                           {directions, cell == CellKind::Lstm ? 3 * hidden : hidden},
                           {1},
                           {directions, width},
                           {directions, width}};
  for (size_t i = 0; i < std::size(expected); ++i) {
    if (!instruction.has_input(i)) continue;
    const Dims& shape = planner.input(instruction, i).shape;
    require(shape == expected[i], "an operand has shape ", shape, " instead of ", expected[i]);
  }
  const int64_t steps = steps_of_result(planner, instruction, gates[0]);
  std::vector<Tensor> results;
  for (const int value : instruction.outputs) {
    const Dims shape = results.empty() ? joined({steps}, state) : state;
    results.push_back(planner.allocate(DType::F32, shape, row_major(std::ssize(shape))));
    planner.set(value, results.back());
  }
  if (batch == 0) return;
  const Tensor& matrices = planner.input(instruction, kWeights);
  RightOperand weights(planner, instruction.weight.get(), matrices,
                       *view_of(instruction, matrices, planner.tuning()), directions,
                       gates[0] * batch, /*in_steps=*/true);
  weights.problem.mends_sums = weights.problem.right.is_int8() && !planner.tuning().vnni &&
                               instruction.integer("exact") &&
                               (!instruction.weight || instruction.weight->may_saturate());
  Step step;
  Recurrence recurrence(planner, step, instruction, weights, results);
  const int64_t tasks = recurrence.tasks();
  const double cost = weights.problem.cost(planner.tuning());
  planner.emit_small_or_shared(std::move(step), tasks, cost, std::move(recurrence));
}

void check(const Program& program, const Instruction& instruction) {
  const bool lstm = instruction.word("cell") == "lstm";
  expect(instruction.outputs.size() == (lstm ? 3 : 2), "an LSTM alone gives its cells");
  const int64_t directions = instruction.integer("directions");
  expect(directions == 1 || directions == 2, "attribute 'directions' must be 1 or 2");
  const bool integers = kBytes.contains(program.types[instruction.inputs[kWeights]]);
  expect(instruction.has_input(kScales) == integers && (integers || !instruction.has_input(kZeros)),
         "8-bit weights need scales, and floats take no scale and no zero point");
}

const Kind kRecurrent(
    {.name = "recurrent",
     .meaning =
         "The steps of an LSTM, a GRU or a plain RNN, given the input's share of the gates, "
         "with its bias. Zeros fill y up to `steps`. With 8-bit weights, each step quantises "
         "its state as dynamic_quantize does, and `exact` is as for matmul.",
     .inputs = {{"gates", kF32},
                weight({"weights", kF32 | kBytes}),
                optional({"lengths", kI32}),
                optional({"hidden", kF32}),
                optional({"cells", kF32}),
                optional({"per_unit", kF32}),
                optional(planned({"steps", kI64})),
                optional({"scales", kF32}),
                optional({"zeros", kI32})},
     .outputs = {{"y", kF32}, {"hidden", kF32}, optional({"cells", kF32})},
     .attributes = {word("cell", {"lstm", "gru", "tanh", "relu"}), integer("hidden"),
                    integer("directions"), flag("reverse"), flag("linear_before_reset"),
                    integer("exact", 1)},
     .check = check},
    plan, view_of);

}  // namespace
}  // namespace ep
