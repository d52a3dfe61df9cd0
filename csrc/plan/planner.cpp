#include "plan/planner.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <ranges>

#include "plan/bands.h"
#include "plan/placement.h"

namespace ep {
namespace {

// An instruction whose inputs are all known runs while planning if it needs no more than this. That
// covers shape arithmetic, and leaves large masks out of the cached plans.
constexpr int64_t kKnownBytes = 8 << 10;
// More tasks than threads, so that threads that run at different speeds finish together.
constexpr int64_t kTasksPerThread = 4;
// So many workers can join a step, one after another, in the time of a trip to the pool.
constexpr double kJoinsPerTrip = 32;
// Below this, copying a part of a concat is cheaper than planning twice.
constexpr int64_t kInPlaceBytes = 16 << 10;

// Every empty tensor is located here, so that a step that runs while planning can be given one.
constexpr int kEmptyBuffer = 0;

template <class T>
T load(const std::byte* data, int64_t offset) {
  T value;
  std::memcpy(&value, data + offset * static_cast<int64_t>(sizeof(T)), sizeof(T));
  return value;
}

std::vector<int> results_of(const Instruction& instruction) {
  std::vector<int> results = instruction.outputs;
  if (!instruction.epilogue.empty()) results[0] = instruction.epilogue.back().outputs[0];
  return results;
}

}  // namespace

std::atomic<int64_t> planned_instructions = 0;

Planner::Planner(const Subject& subject)
    : program_(subject.program),
      stage_(subject.stage),
      settings_(subject.settings),
      plan_(std::make_shared<Plan>()) {
  static std::atomic<int64_t> serials = 0;
  plan_->serial = ++serials;
  add_buffer({0, kFixedBase});
  plan_->guard_bytes = use_guard_bytes ? kCacheLine : 0;
}

std::shared_ptr<Plan> Planner::start(const Subject& subject,
                                     std::span<const std::span<const int64_t>> shapes) {
  return make(subject, 0, [&](Planner& planner) {
    for (const Stage::Input& input : subject.stage.inputs) {
      Dims shape(shapes[input.base].begin(), shapes[input.base].end());
      const int axis = input.growing_axis_of(shape.size());
      if (axis) shape.end()[axis] = 1;
      Tensor tensor{planner.type_of(input.value), shape,
                    dense_strides(shape, row_major(std::ssize(shape)))};
      tensor.buffer =
          planner.add_buffer({.bytes = tensor.bytes(), .base = input.base, .growing_axis = axis});
      planner.set(input.value, std::move(tensor));
    }
  });
}

std::shared_ptr<Plan> Planner::resume(const Subject& subject, const Plan& previous,
                                      const int64_t* contents) {
  return make(subject, previous.cut->position, [&](Planner& planner) {
    planner.plan_->guard_bytes = previous.guard_bytes;
    std::unordered_map<int, int> renumbered;
    for (auto [value, tensor] : previous.cut->values) {
      const auto [entry, is_new] = renumbered.try_emplace(tensor.buffer);
      if (is_new) {
        entry->second = planner.add_buffer(previous.buffers[tensor.buffer]);
        planner.plan_->buffers.back().inherited = true;
      }
      tensor.buffer = entry->second;
      planner.set(value, std::move(tensor));
    }
    const int64_t* next = contents;
    for (const int value : previous.cut->awaited) {
      Tensor& tensor = planner.values_.at(value);
      tensor = planner.known(tensor.type, tensor.shape, next);
      next += ceil_div(tensor.bytes(), sizeof(int64_t));
    }
  });
}

std::shared_ptr<Plan> Planner::make(const Subject& subject, int position,
                                    const std::function<void(Planner&)>& seed) {
  const auto attempt = [&](const Homes& homes) {
    Planner planner(subject);
    seed(planner);
    planner.reserve_homes(homes);
    planner.walk(position);
    return std::pair(std::move(planner.plan_), std::move(planner.wishes_));
  };
  auto [plan, wishes] = attempt({});
  if (!wishes.empty() && !plan->needs_sizes) plan = attempt(wishes).first;
  drop_dead_steps(*plan);
  join_layers(*plan, subject.settings);
  place_buffers(*plan);
  return plan;
}

// From the last concat to the first, so that one that is part of another has its place already.
void Planner::reserve_homes(const Homes& homes) {
  for (const auto& [value, home] : homes | std::views::reverse) {
    if (!places_.contains(home.whole)) {
      places_[home.whole] = allocate(type_of(home.whole), home.whole_shape, home.whole_order);
    }
    places_[value] = sliced(places_[home.whole], home.axis, home.start, home.length);
  }
}

void Planner::walk(int position) {
  for (position_ = position; position_ < std::ssize(program_.instructions); ++position_) {
    if (stage_.modes[position_] == Stage::Mode::Skipped) continue;
    if (cut_before(position_)) return;
    planned_instructions.fetch_add(1, std::memory_order_relaxed);
    const size_t steps = plan_->steps.size(), buffers = plan_->buffers.size();
    const Instruction& instruction = program_.instructions[position_];
    try {
      plan_one(instruction);
    } catch (const Error& error) {  // which is better worded with the true sizes
      if (error.cause != Cause::InvalidInput || !ask_for_sizes()) throw;
    }
    if (plan_->needs_sizes) return;
    if (plan_->steps.size() > steps) run_now_if_known(steps, buffers);
    if (settings_.measure)
      plan_->shapes[position_] = {shapes_of(instruction.inputs),
                                  shapes_of(results_of(instruction))};
  }
  --position_;
  plan_all(stage_.handovers);
}

std::vector<Dims> Planner::shapes_of(const std::vector<int>& values) {
  std::vector<Dims> shapes;
  for (const int value : values) {
    if (!has(value) && !program_.constants.contains(value)) continue;
    const Tensor& tensor = get(value);
    Dims& shape = shapes.emplace_back(tensor.shape);
    const int axis = plan_->buffers[tensor.buffer].growing_axis;
    if (axis && -axis <= tensor.rank()) shape.end()[axis] = -1;
  }
  return shapes;
}

bool Planner::cut_before(int position) {
  const Instruction& instruction = program_.instructions[position];
  Cut cut;
  for (size_t i = 0; i < instruction.inputs.size(); ++i) {
    const Role role = instruction.kind->input(i)->role;
    const bool is_awaited = role == Role::Shape ||
                            (role == Role::Length && stage_.modes[position] == Stage::Mode::Exact);
    if (is_awaited && instruction.has_input(i) && !is_known(input(instruction, i))) {
      cut.awaited.push_back(instruction.inputs[i]);
    }
  }
  if (cut.awaited.empty()) return false;
  cut.position = position;
  for (const auto& [value, tensor] : values_) {
    if (stage_.last_use[value] >= position && !program_.constants.contains(value)) {
      cut.values.emplace_back(value, tensor);
    }
  }
  plan_->cut = std::move(cut);
  return true;
}

void Planner::plan_all(std::span<const Instruction> instructions) {
  for (const Instruction& instruction : instructions) plan_one(instruction);
}

void Planner::plan_one(const Instruction& instruction) {
  const Instruction* outer = std::exchange(instruction_, &instruction);
  try {
    instruction.kind->plan(*this, instruction);
  } catch (...) {
    std::string shapes;
    for (const int value : instruction.inputs) {
      if (value == kAbsent) continue;
      shapes += shapes.empty() ? "; its operands are " : ", ";
      shapes += text(get(value).shape);
    }
    blame(instruction.node, shapes);
  }
  instruction_ = outer;
}

void Planner::run_now_if_known(size_t first_step, size_t first_buffer) {
  std::vector<Buffer>& buffers = plan_->buffers;
  const auto steps = std::span(plan_->steps).subspan(first_step);
  const auto is_new = [&](size_t i) { return i >= first_buffer && buffers[i].base == kArenaBase; };
  for (const Step& step : steps) {
    for (const int buffer : step.reads) {
      if (!is_new(buffer) && buffers[buffer].base != kFixedBase) return;
    }
    for (const int buffer : step.writes) {
      if (!is_new(buffer) || buffers[buffer].bytes > kKnownBytes) return;
    }
  }
  for (size_t i = first_buffer; i < buffers.size(); ++i) {
    if (!is_new(i)) continue;
    buffers[i].storage = std::make_shared<Block>(buffers[i].bytes);
    buffers[i].base = kFixedBase;
    buffers[i].offset = reinterpret_cast<intptr_t>(buffers[i].storage->data());
  }
  const Base no_base;
  for (const Step& step : steps) {
    for (int64_t task = 0; task < step.tasks; ++task)
      run_task(step, task, 0, buffers.data(), &no_base, ThreadPool());
    if (step.scratch_buffer >= 0) buffers[step.scratch_buffer].storage.reset();
  }
  plan_->steps.resize(first_step);
}

const Tensor& Planner::get(int value) {
  if (const auto found = values_.find(value); found != values_.end()) return found->second;
  const auto found = program_.constants.find(value);
  ensure(found != program_.constants.end(), "value ", value, " is read before it is defined");
  const Constant& constant = found->second;
  Tensor tensor = constant.tensor;
  tensor.buffer = add_buffer(
      {constant.data ? tensor.bytes() : 0, kFixedBase, reinterpret_cast<intptr_t>(constant.data)});
  return values_[value] = std::move(tensor);
}

void Planner::set(int value, Tensor tensor) {
  ensure(tensor.type == type_of(value), "value ", value, " has the wrong type");
  (void)tensor.bytes();  // refuses an impossible shape, even for a view
  values_[value] = std::move(tensor);
}

bool Planner::is_known(const Tensor& tensor) const {
  return plan_->buffers[tensor.buffer].base == kFixedBase || tensor.count() == 0;
}

const std::byte* Planner::contents(const Tensor& tensor) const {
  ensure(is_known(tensor), "the contents of a tensor are not known yet");
  const Ref ref = locate(tensor);
  return reinterpret_cast<const std::byte*>(plan_->buffers[ref.buffer].offset + ref.offset);
}

Dims Planner::integers(const Tensor& tensor) const {
  ensure(kIntegers.contains(tensor.type), "expected integers");
  const std::byte* data = contents(tensor);
  require_memory(checked_multiply(tensor.count(), sizeof(int64_t)));
  Dims result(tensor.count());
  with_arithmetic_type(tensor.type, [&]<class T>(T) {
    for (int64_t i = 0; i < std::ssize(result); ++i) {
      result[i] = static_cast<int64_t>(load<T>(data, offset_of(i, tensor.shape, tensor.strides)));
    }
  });
  return result;
}

std::vector<float> Planner::reals(const Tensor& tensor) const {
  ensure(tensor.type == DType::F32, "expected floats");
  const std::byte* data = contents(tensor);
  require_memory(tensor.bytes());
  std::vector<float> result(tensor.count());
  for (int64_t i = 0; i < std::ssize(result); ++i) {
    result[i] = load<float>(data, offset_of(i, tensor.shape, tensor.strides));
  }
  return result;
}

Tensor Planner::known(DType type, const Dims& shape, const void* contents) {
  Tensor tensor{type, shape, dense_strides(shape, row_major(std::ssize(shape)))};
  auto storage = std::make_shared<Block>(tensor.bytes());
  if (storage->bytes() > 0) std::memcpy(storage->data(), contents, storage->bytes());
  tensor.buffer = add_buffer(
      {storage->bytes(), kFixedBase, reinterpret_cast<intptr_t>(storage->data()), storage});
  return tensor;
}

Tensor Planner::bytes_of(const Weight& weight) {
  Tensor tensor{DType::U8, {weight.layout.bytes()}, {1}};
  tensor.buffer = add_buffer({tensor.bytes(), kFixedBase, reinterpret_cast<intptr_t>(weight.data)});
  return tensor;
}

int Planner::add_buffer(Buffer buffer) {
  plan_->buffers.push_back(std::move(buffer));
  return static_cast<int>(plan_->buffers.size()) - 1;
}

Tensor Planner::allocate(DType type, const Dims& shape, const Order& order) {
  Tensor tensor{type, shape, {}};
  const int64_t bytes = tensor.bytes();
  require_memory(bytes);
  tensor.strides = dense_strides(shape, order);
  tensor.buffer = add_buffer({bytes, bytes > 0 ? kArenaBase : kFixedBase});
  return tensor;
}

const Tensor& Planner::allocate_result(int value, const Dims& shape, const Order& order) {
  const auto place = places_.find(value);
  set(value, place != places_.end() ? place->second : allocate(type_of(value), shape, order));
  movable_.insert(value);
  return get(value);
}

void Planner::ask_in_place(int value, int whole, int64_t axis, int64_t start) {
  const Tensor &piece = get(value), &target = get(whole);
  const Order order = memory_order(target);
  if (piece.bytes() >= kInPlaceBytes && !is_known(piece) && is_dense(piece, order) &&
      piece.shape[order.back()] > 1 && movable_.erase(value)) {
    wishes_.emplace_back(value, Home{whole, target.shape, order, axis, start, piece.shape[axis]});
  }
}

Length Planner::length(const Tensor& tensor, int64_t axis) const {
  const Buffer& buffer = plan_->buffers[tensor.buffer];
  return buffer.growing_axis == axis - tensor.rank() ? Length{0, buffer.base}
                                                     : Length{tensor.shape[axis]};
}

Tensor Planner::lengths(const Instruction& instruction, size_t index) {
  const Tensor& tensor = input(instruction, index);
  return is_known(tensor) ? known(DType::I64, tensor.shape, integers(tensor).data()) : tensor;
}

void Planner::settle(std::function<int64_t(const Task&)> body, const std::vector<Dims>& shapes) {
  const bool is_open = stage_.modes[position_] == Stage::Mode::Open;
  const Base no_base;
  const int64_t size =
      is_open ? 1 : body({0, nullptr, plan_->buffers.data(), &no_base, ThreadPool()});
  Check check{std::move(body), {}, instruction_};
  for (size_t i = 0; i < instruction_->outputs.size(); ++i) {
    const int value = instruction_->outputs[i], axis = instruction_->kind->output(i)->axis;
    if (!axis) continue;
    Dims shape = shapes.at(check.results.size());
    shape.end()[axis] = size;
    set(value,
        check.results.emplace_back(allocate(type_of(value), shape, row_major(std::ssize(shape)))));
    if (!is_open) continue;
    Buffer& buffer = plan_->buffers[get(value).buffer];
    buffer.base = output_base(stage_.output_index[value]), buffer.growing_axis = axis;
  }
  if (is_open) plan_->checks.push_back(std::move(check));
}

const Tensor* Planner::source_of(const Tensor& tensor) const {
  const auto found = sources_.find(tensor.buffer);
  return found == sources_.end() ? nullptr : &found->second;
}

bool Planner::fills_buffer(const Tensor& tensor, const Order& order) const {
  return is_dense(tensor, order) && tensor.bytes() == plan_->buffers[tensor.buffer].bytes;
}

bool Planner::leads_to(std::initializer_list<std::string_view> kinds) const {
  std::vector<bool> depends(program_.types.size());
  bool is_found = false;
  const auto follow = [&](const Instruction& one) {
    const auto is_dependent = [&](int value) { return value != kAbsent && depends[value]; };
    if (&one != instruction_ && std::ranges::none_of(one.inputs, is_dependent)) return;
    is_found |= &one != instruction_ && std::ranges::count(kinds, one.kind->name);
    for (const int value : one.outputs) depends[value] = true;
  };
  for (size_t at = position_; at < program_.instructions.size() && !is_found; ++at)
    for_each_member(program_.instructions[at], follow);
  return is_found;
}

bool Planner::adopt_as_output(const Tensor& tensor, int index) {
  Buffer& buffer = plan_->buffers[tensor.buffer];
  if (buffer.growing_axis) return true;  // its check has bound it
  if (buffer.base != kArenaBase || buffer.inherited || buffer.bytes != tensor.bytes() ||
      !is_dense(tensor, row_major(tensor.rank()))) {
    return false;
  }
  buffer.base = output_base(index);
  plan_->outputs.push_back(tensor);
  return true;
}

Tensor Planner::allocate_output(const Tensor& like, int index) {
  const Tensor tensor = allocate(like.type, like.shape, row_major(like.rank()));
  plan_->buffers[tensor.buffer].base = kArenaBase;
  adopt_as_output(tensor, index);
  return tensor;
}

Ref Planner::locate(const Tensor& tensor) const {
  const int64_t size = size_of(tensor.type);
  if (tensor.count() == 0) return {kEmptyBuffer, 0};
  int64_t lowest = tensor.offset, highest = tensor.offset;
  for (int64_t axis = 0; axis < tensor.rank(); ++axis) {
    const int64_t reach = checked_multiply(tensor.shape[axis] - 1, tensor.strides[axis]);
    (reach < 0 ? lowest : highest) += reach;
  }
  ensure(lowest >= 0 && (highest + 1) * size <= plan_->buffers[tensor.buffer].bytes, "instruction ",
         instruction_->kind->name, " has a view of shape ", tensor.shape, " and strides ",
         tensor.strides, " that leaves its buffer");
  return {tensor.buffer, tensor.offset * size};
}

Ref Planner::read(Step& step, const Tensor& tensor) const {
  if (tensor.count() > 0) step.reads.push_back(tensor.buffer);
  return locate(tensor);
}

Ref Planner::write(Step& step, const Tensor& tensor) const {
  if (tensor.count() == 0) return locate(tensor);
  const Buffer& buffer = plan_->buffers[tensor.buffer];
  ensure(!buffer.inherited && (buffer.base == kArenaBase || buffer.base >= output_base(0)),
         "instruction ", instruction_->kind->name, " writes to an input or a constant");
  step.writes.push_back(tensor.buffer);
  return locate(tensor);
}

void Planner::allow_alias(Step& step, const Tensor& from, const Tensor& to) const {
  const Order order = row_major(from.rank());
  if (fills_buffer(from, order) && fills_buffer(to, order))
    step.aliases.emplace_back(from.buffer, to.buffer);
}

void Planner::emit(Step step, int64_t tasks, std::function<void(const Task&)> body) {
  if (tasks == 0 || step.writes.empty()) return;
  step.tasks = tasks;
  step.body = std::move(body);
  step.instruction = instruction_;
  step.position = position_;
  if (step.scratch_bytes > 0) {
    const int64_t bytes = checked_multiply(step.scratch_bytes, std::min<int64_t>(tasks, threads()));
    require_memory(bytes);
    step.scratch_buffer = add_buffer({bytes});
  }
  plan_->steps.push_back(std::move(step));
}

int64_t Parallelism::tasks_for(double cost) const {
  const double most = threads == 1 ? 1.0 : static_cast<double>(threads * kTasksPerThread);
  const double trips = cost / task_cost;
  // A step that is worth splitting at all takes trips / n + n / kJoinsPerTrip on n threads.
  const double quickest =
      trips < 2 ? 1 : std::min<double>(std::sqrt(kJoinsPerTrip * trips), threads);
  const auto tasks = static_cast<int64_t>(std::clamp(trips, quickest, most));
  return tasks > threads ? tasks / threads * threads : tasks;
}

}  // namespace ep
