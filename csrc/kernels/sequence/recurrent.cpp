// recurrent: the steps of an LSTM or a GRU. The input's share of the gates, with its bias, has been
// worked out for all steps by one matmul.
#include <cstring>

#include "kernels/gemm/operands.h"
#include "program/verify.h"

namespace ep {
namespace {

enum Input {
  kGates,    // [steps, batch, directions * gates * hidden]
  kWeights,  // [directions, gates * hidden, hidden]
  kLengths,  // [batch]
  kHidden,   // [directions, batch, hidden]
  kCell,     // the same, for an LSTM
  kPerUnit,  // [directions, 3 * hidden] peepholes, or a GRU's [directions, hidden] reset bias
};

constexpr int64_t kMostRows = 48, kRowBlock = 6;
// Weights larger than this are shared out between threads at every step.
constexpr int64_t kSharedBytes = 512 << 10;

std::optional<WeightView> view_of(const Instruction&, const Tensor& weights, const Tuning& tuning) {
  if (weights.rank() != 3) return std::nullopt;
  return product_view(Matrices::of(transposed(weights, {0, 2, 1}), 1, 1), Precision::F32, tuning);
}

// Arithmetic on rows of `hidden` floats.
struct RowMath {
  int64_t hidden;
  simd::TileOp add = find("add"), sub = find("sub"), mul = find("mul");
  simd::TileOp sigmoid = find("sigmoid"), tanh = find("tanh");

  static simd::TileOp find(const char* name) { return simd::find_op(name, DType::F32, DType::F32); }
  void operator()(simd::TileOp op, float* out, const float* a, const float* b = nullptr,
                  int64_t rows = 1) const {
    op({1,
        rows * hidden,
        reinterpret_cast<std::byte*>(out),
        0,
        {reinterpret_cast<const std::byte*>(a), reinterpret_cast<const std::byte*>(b)}});
  }
};

class Recurrence {
 public:
  Recurrence(Planner& planner, Step& step, const Instruction& instruction,
             const RightOperand& weights, const std::vector<Tensor>& results);

  int64_t tasks() const { return directions_ * ceil_div(batch_, height_); }
  void operator()(const Task& task) const;

 private:
  void multiply(const Task& task, int64_t direction, int64_t rows, const float* left,
                float* out) const;
  void lstm_cell(const float* x, float* g, const float* peepholes, float* h, float* c,
                 float* spare) const;
  void gru_cell(const float* x, float* g, const float* candidate, const float* bias,
                float* h) const;

  int64_t steps_, directions_, batch_, hidden_, width_, height_, share_;
  bool lstm_, reverse_, resets_after_;
  RowMath math_;
  RightOperand weights_;
  Ref inputs_[kPerUnit + 1], results_[3];
  std::shared_ptr<const Tile> tile_;
  int64_t gates_, reset_, candidates_, spare_, scratchpad_, scratchpad_bytes_;
};

Recurrence::Recurrence(Planner& planner, Step& step, const Instruction& instruction,
                       const RightOperand& weights, const std::vector<Tensor>& results)
    : steps_(results[0].shape[0]),
      directions_(results[0].shape[1]),
      batch_(results[0].shape[2]),
      hidden_(results[0].shape[3]),
      width_(weights.problem.right.columns),
      lstm_(instruction.word("cell") == "lstm"),
      reverse_(instruction.integer("reverse")),
      resets_after_(instruction.integer("linear_before_reset")),
      math_{hidden_},
      weights_(weights) {
  for (const Input input : {kGates, kLengths, kHidden, kCell, kPerUnit}) {
    if (!instruction.has_input(input)) continue;
    inputs_[input] = planner.read(step, dense(planner, planner.input(instruction, input)));
  }
  weights_.declare(planner, step);
  for (size_t i = 0; i < results.size(); ++i) results_[i] = planner.write(step, results[i]);

  const int64_t row_tasks = std::max(ceil_div(batch_, kMostRows),
                                     std::min(planner.threads() / directions_, batch_ / kRowBlock));
  height_ = std::min(batch_, round_up(ceil_div(batch_, row_tasks), kRowBlock));
  const int64_t shares =
      tasks() > 1 ? 1
                  : std::clamp<int64_t>(weights.problem.right.matrix_bytes() * 2 / kSharedBytes, 1,
                                        planner.threads());
  share_ = std::min(width_, round_up(ceil_div(width_, shares), weights.problem.right.block));
  step.uses_pool = share_ < width_;
  GemmProblem problem = weights.problem;
  problem.rows = height_;
  tile_ = choose_kernel(problem, planner.tuning())
              .make(problem, {height_, share_, hidden_ * 4, width_ * 4}, planner.tuning(), step);

  gates_ = step.reserve(height_ * width_ * sizeof(float));
  candidates_ = step.reserve(height_ * width_ * sizeof(float));
  reset_ = step.reserve(height_ * hidden_ * sizeof(float));
  spare_ = step.reserve(hidden_ * sizeof(float));
  scratchpad_bytes_ = round_up(tile_->scratch_bytes(), kCacheLine);
  scratchpad_ = step.reserve(scratchpad_bytes_ * ceil_div(width_, share_));
  step.flops = 2.0 * steps_ * directions_ * batch_ * hidden_ * width_;
}

void Recurrence::multiply(const Task& task, int64_t direction, int64_t rows, const float* left,
                          float* out) const {
  task.pool.parallel(ceil_div(width_, share_), [&](int64_t i, int) {
    const int64_t column = i * share_;
    tile_->run({rows, hidden_, std::min(share_, width_ - column),
                reinterpret_cast<const std::byte*>(left), weights_.panel(task, direction, column),
                reinterpret_cast<std::byte*>(out + column),
                task.scratch(scratchpad_ + i * scratchpad_bytes_)});
  });
}

// ONNX orders the gates as input, output, forget, cell.
void Recurrence::lstm_cell(const float* x, float* g, const float* peepholes, float* h, float* c,
                           float* spare) const {
  const RowMath& m = math_;
  float *output = g + hidden_, *forget = g + 2 * hidden_, *cell = g + 3 * hidden_;
  const auto open = [&](float* gate) {
    if (peepholes) m(m.mul, spare, peepholes + (gate - g), c), m(m.add, gate, gate, spare);
    m(m.sigmoid, gate, gate);
  };
  m(m.add, g, g, x, 4);
  open(g);
  open(forget);
  m(m.tanh, cell, cell);
  m(m.mul, cell, cell, g);
  m(m.mul, c, c, forget);
  m(m.add, c, c, cell);
  open(output);
  m(m.tanh, h, c);
  m(m.mul, h, h, output);
}

// The update and reset gates at the start of `g` are already open.
void Recurrence::gru_cell(const float* x, float* g, const float* candidate, const float* bias,
                          float* h) const {
  const RowMath& m = math_;
  float* next = g + 2 * hidden_;
  if (bias) m(m.add, next, candidate, bias), candidate = next;
  if (resets_after_) m(m.mul, next, candidate, g + hidden_), candidate = next;
  m(m.add, next, candidate, x + 2 * hidden_);
  m(m.tanh, next, next);
  m(m.sub, h, h, next);
  m(m.mul, h, h, g);
  m(m.add, h, h, next);
}

void Recurrence::operator()(const Task& task) const {
  const int64_t direction = task.index % directions_, first = task.index / directions_ * height_;
  const int64_t rows = std::min(height_, batch_ - first),
                state = (direction * batch_ + first) * hidden_;
  const auto start_from = [&](Ref result, Ref initial) -> float* {
    if (!result) return nullptr;
    float* values = task.data<float>(result) + state;
    initial ? std::copy_n(task.data<float>(initial) + state, rows * hidden_, values)
            : std::fill_n(values, rows * hidden_, 0.0f);
    return values;
  };
  float *h = start_from(results_[1], inputs_[kHidden]),
        *c = start_from(results_[2], inputs_[kCell]);
  float *gates = task.scratch<float>(gates_), *reset = task.scratch<float>(reset_);
  float* candidates = lstm_ || resets_after_ ? gates : task.scratch<float>(candidates_);
  const float* per_unit = task.data<float>(inputs_[kPerUnit]);
  if (per_unit) per_unit += direction * hidden_ * (lstm_ ? 3 : 1);

  int64_t lengths[kMostRows];
  for (int64_t r = 0; r < rows; ++r) {
    lengths[r] = inputs_[kLengths] ? task.data<int32_t>(inputs_[kLengths])[first + r] : steps_;
    require(0 <= lengths[r] && lengths[r] <= steps_, "a sequence length of ", lengths[r],
            " is out of range for ", steps_, " steps");
  }
  for (int64_t step = 0; step < steps_; ++step) {
    const bool backwards = reverse_ || direction == 1;
    const auto time = [&](int64_t r) {
      return backwards && step < lengths[r] ? lengths[r] - 1 - step : step;
    };
    const auto x = [&](int64_t r) {
      return task.data<float>(inputs_[kGates]) +
             ((time(r) * batch_ + first + r) * directions_ + direction) * width_;
    };
    multiply(task, direction, rows, h, gates);
    for (int64_t r = 0; r < rows && !lstm_; ++r) {
      float* g = gates + r * width_;
      math_(math_.add, g, g, x(r), 2);
      math_(math_.sigmoid, g, g, nullptr, 2);
      if (!resets_after_) math_(math_.mul, reset + r * hidden_, g + hidden_, h + r * hidden_);
    }
    if (candidates != gates) multiply(task, direction, rows, reset, candidates);
    for (int64_t r = 0; r < rows; ++r) {
      float* y = task.data<float>(results_[0]) + time(r) * directions_ * batch_ * hidden_ + state +
                 r * hidden_;
      if (step >= lengths[r]) {
        std::fill_n(y, hidden_, 0.0f);
        continue;
      }
      float *g = gates + r * width_, *own = h + r * hidden_;
      lstm_ ? lstm_cell(x(r), g, per_unit, own, c + r * hidden_, task.scratch<float>(spare_))
            : gru_cell(x(r), g, candidates + r * width_ + 2 * hidden_, per_unit, own);
      std::copy_n(own, hidden_, y);
    }
  }
  for (int64_t r = 0; r < rows; ++r) {  // the CPU provider's answer for a sequence with no steps
    for (float* values : {h, c}) {
      if (values && lengths[r] == 0) std::fill_n(values + r * hidden_, hidden_, 0.0f);
    }
  }
}

void plan(Planner& planner, const Instruction& instruction) {
  const bool lstm = instruction.word("cell") == "lstm";
  const int64_t directions = instruction.integer("directions"),
                hidden = instruction.integer("hidden");
  const Dims& gates = planner.input(instruction, kGates).shape;
  require(gates.size() == 3 && hidden > 0, "the input must have three axes");
  const int64_t batch = gates[1], width = checked_multiply(hidden, lstm ? 4 : 3);
  const Dims state{directions, batch, hidden};
  const Dims expected[] = {{gates[0], batch, checked_multiply(directions, width)},
                           {directions, width, hidden},
                           {batch},
                           state,
                           state,
                           {directions, lstm ? 3 * hidden : hidden}};
  for (size_t i = 0; i < std::size(expected); ++i) {
    if (!instruction.has_input(i)) continue;
    const Dims& shape = planner.input(instruction, i).shape;
    require(shape == expected[i], "an operand has shape ", shape, " instead of ", expected[i]);
  }
  std::vector<Tensor> results;
  for (const int value : instruction.outputs) {
    const Dims shape = results.empty() ? joined({gates[0]}, state) : state;
    results.push_back(planner.allocate(DType::F32, shape, row_major(std::ssize(shape))));
    planner.set(value, results.back());
  }
  if (batch == 0) return;
  const Tensor& matrices = planner.input(instruction, kWeights);
  const RightOperand weights(planner, instruction.weight.get(), matrices,
                             *view_of(instruction, matrices, planner.tuning()), directions,
                             gates[0] * batch);
  Step step;
  Recurrence recurrence(planner, step, instruction, weights, results);
  const int64_t tasks = recurrence.tasks();
  const double cost = weights.problem.cost(planner.tuning());
  planner.emit_small_or_shared(std::move(step), tasks, cost, std::move(recurrence));
}

void check(const Program&, const Instruction& instruction) {
  const bool lstm = instruction.word("cell") == "lstm";
  expect(instruction.outputs.size() == (lstm ? 3 : 2),
         "an LSTM gives its cells, and a GRU does not");
  const int64_t directions = instruction.integer("directions");
  expect(directions == 1 || directions == 2, "attribute 'directions' must be 1 or 2");
}

const Kind kRecurrent(
    {.name = "recurrent",
     .meaning =
         "The steps of an LSTM or a GRU, given the input's share of the gates, with its bias.",
     .inputs = {{"gates", kF32},
                weight({"weights", kF32}),
                optional({"lengths", kI32}),
                optional({"hidden", kF32}),
                optional({"cells", kF32}),
                optional({"per_unit", kF32})},
     .outputs = {{"y", kF32}, {"hidden", kF32}, optional({"cells", kF32})},
     .attributes = {word("cell", {"lstm", "gru"}), integer("hidden"), integer("directions"),
                    flag("reverse"), flag("linear_before_reset")},
     .check = check},
    plan, view_of);

}  // namespace
}  // namespace ep
