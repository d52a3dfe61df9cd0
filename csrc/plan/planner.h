// Walks a Program for one set of input shapes. Kernels use it to get their operands, to allocate
// their results and to emit their steps.
#pragma once

#include <span>
#include <unordered_map>
#include <unordered_set>

#include "plan/plan.h"
#include "plan/stages.h"

namespace ep {

// The threads that a step may use.
struct Parallelism {
  int threads = 1;
  // A trip to the thread pool takes about as long as this many simple operations on one element.
  double task_cost = 1;

  // How many tasks work of `cost`, in such operations, is worth splitting into.
  int64_t tasks_for(double cost) const;
};

struct PlanSettings {
  Parallelism parallelism;
  std::shared_ptr<const Tuning> tuning;
  int64_t cache_bytes = 0;  // of one core's second level
  bool winograd = true;
  bool measure = false;
  // For the benchmark: steps are planned for all the threads, and run on the calling one.
  bool runs_serially = false;
};

// For tests: how many the process has planned.
extern std::atomic<int64_t> planned_instructions;

class Planner {
 public:
  // What is planned.
  struct Subject {
    const Program& program;
    const Stage& stage;
    const PlanSettings& settings;
  };

  // The first plan of a stage, given the shape at each base.
  static std::shared_ptr<Plan> start(const Subject& subject,
                                     std::span<const std::span<const int64_t>> shapes);
  // The plan after `previous`, given the contents of the values that its cut awaits, each padded
  // to whole words.
  static std::shared_ptr<Plan> resume(const Subject& subject, const Plan& previous,
                                      const int64_t* contents);

  const PlanSettings& settings() const { return settings_; }
  const Tuning& tuning() const { return *settings_.tuning; }
  int threads() const { return settings_.parallelism.threads; }
  DType type_of(int value) const { return program_.types[value]; }

  // Values. References stay valid.
  const Tensor& get(int value);
  const Tensor& input(const Instruction& instruction, size_t index) {
    return get(instruction.inputs.at(index));
  }
  bool has(int value) const { return values_.contains(value); }
  void set(int value, Tensor tensor);
  void plan_all(std::span<const Instruction> instructions);

  // Contents that are known while planning, which those of Role::Shape always are.
  bool is_known(const Tensor& tensor) const;
  bool is_aligned(const Tensor& tensor) const {
    return plan_->buffers[tensor.buffer].offset % size_of(tensor.type) == 0;
  }
  Dims integers(const Tensor& tensor) const;
  std::vector<float> reals(const Tensor& tensor) const;
  Tensor known(DType type, const Dims& shape, const void* contents);
  // The bytes of one of the Program's packed constants.
  Tensor bytes_of(const Weight& weight);

  // A dense tensor in a new buffer.
  Tensor allocate(DType type, const Dims& shape, const Order& order);
  // Sets `value` to a new tensor. It is dense, unless a later concat has asked for it to be written
  // in place: then only its innermost axis is sure to be as `order` says.
  const Tensor& allocate_result(int value, const Dims& shape, const Order& order);
  // Asks for `value` to be written into `whole` at `start` along `axis`. If it can be, the plan is
  // made again.
  void ask_in_place(int value, int whole, int64_t axis, int64_t start);

  // Lengths. A tensor that grows is dense and row-major, and has a size of 1 along that axis.
  bool grows(const Tensor& tensor) const { return plan_->buffers[tensor.buffer].growing_axis; }
  Length length(const Tensor& tensor, int64_t axis) const;
  // An operand of Role::Length, dense, where both a check and a step can read it.
  Tensor lengths(const Instruction& instruction, size_t index);
  // Has `check` run before any step. The instruction's results that grow are given `shapes`, with
  // the size that it returns.
  void settle(std::function<int64_t(const Task&)> check, const std::vector<Dims>& shapes = {});
  // Gives up a plan that leaves sizes open, for one that has them all. False if this one has.
  bool ask_for_sizes() { return plan_->needs_sizes = stage_.modes[position_] == Stage::Mode::Open; }

  // Notes that `copy` holds the elements of `source` in row-major order, so that a kernel that
  // can read the source's strides may spare the copy.
  void note_copy(const Tensor& copy, const Tensor& source) { sources_[copy.buffer] = source; }
  const Tensor* source_of(const Tensor& tensor) const;

  bool fills_buffer(const Tensor& tensor, const Order& order) const;

  bool is_output(int value) const { return stage_.output_index[value] >= 0; }
  // The order in which to make a value: the caller's for an output, which spares a copy.
  Order order_for(int value, Order otherwise) const {
    return is_output(value) ? row_major(std::ssize(otherwise)) : std::move(otherwise);
  }
  // Whether an instruction of one of these kinds depends on the one that is being planned.
  bool leads_to(std::initializer_list<std::string_view> kinds) const;
  // Makes `tensor` the Program's output `index`, if its buffer can be the caller's own.
  bool adopt_as_output(const Tensor& tensor, int index);
  // The caller's buffer for output `index`, to be copied into.
  Tensor allocate_output(const Tensor& like, int index);

  // Steps. Each view that a step uses is checked against its buffer's bounds.
  Ref read(Step& step, const Tensor& tensor) const;
  Ref write(Step& step, const Tensor& tensor) const;
  // Declares that the step works even if the caller has bound the two to the same memory.
  void allow_alias(Step& step, const Tensor& from, const Tensor& to) const;
  void emit(Step step, int64_t tasks, std::function<void(const Task&)> body);

  int64_t tasks_for(double cost) const { return settings_.parallelism.tasks_for(cost); }

  // Like emit, but work whose whole `cost` is small stays on the calling thread.
  template <class Body>
  void emit_small_or_shared(Step step, int64_t tasks, double cost, Body body) {
    if (tasks == 1 || tasks_for(cost) > 1) return emit(std::move(step), tasks, std::move(body));
    emit(std::move(step), 1, [tasks, body = std::move(body)](Task task) {
      for (task.index = 0; task.index < tasks; ++task.index) body(task);
    });
  }

  // Emits body(task, begin, end) over even shares of `items`.
  template <class Body>
  void emit_ranges(Step step, int64_t items, double item_cost, Body body) {
    const int64_t tasks = std::min(items, tasks_for(item_cost * static_cast<double>(items)));
    emit(std::move(step), tasks, [items, tasks, body = std::move(body)](const Task& task) {
      body(task, items * task.index / tasks, items * (task.index + 1) / tasks);
    });
  }

 private:
  // A value's place in a concat.
  struct Home {
    int whole;
    Dims whole_shape;
    Order whole_order;
    int64_t axis, start, length;
  };
  // In the order of their concats, so a nested concat's own place comes after those of its parts.
  using Homes = std::vector<std::pair<int, Home>>;

  explicit Planner(const Subject& subject);
  static std::shared_ptr<Plan> make(const Subject& subject, int position,
                                    const std::function<void(Planner&)>& seed);
  void reserve_homes(const Homes& homes);
  void walk(int position);
  std::vector<Dims> shapes_of(const std::vector<int>& values);
  bool cut_before(int position);
  void plan_one(const Instruction& instruction);
  void run_now_if_known(size_t first_step, size_t first_buffer);
  int add_buffer(Buffer buffer);
  int output_base(int index) const {
    return kFirstInputBase + static_cast<int>(program_.inputs.size()) + index;
  }
  Ref locate(const Tensor& tensor) const;
  const std::byte* contents(const Tensor& tensor) const;

  const Program& program_;
  const Stage& stage_;
  const PlanSettings& settings_;
  std::shared_ptr<Plan> plan_;
  std::unordered_map<int, Tensor> values_;
  std::unordered_map<int, Tensor> sources_;  // by buffer
  std::unordered_set<int> movable_;          // results that accept any home
  std::unordered_map<int, Tensor> places_;   // set aside for results that are yet to be planned
  Homes wishes_;
  const Instruction* instruction_ = nullptr;
  int position_ = 0;
};

}  // namespace ep
