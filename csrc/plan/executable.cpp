#include "plan/executable.h"

#include <algorithm>
#include <chrono>
#include <cstring>

#include "plan/placement.h"
#include "program/verify.h"

namespace ep {
namespace {

// A plan is charged roughly its size in bytes. The budget grows with the Program, so that it holds
// a few hundred plans of any model, and all the plans of one run however often it is cut.
constexpr int64_t kStepBytes = 1024;
constexpr int64_t kBudgetPerInstruction = 128 << 10;
constexpr int64_t kLeastBudget = 1 << 20;
constexpr int64_t kMostBudget = 128 << 20;
// No op takes a shape, a list of axes or a list of sizes anywhere near this long.
constexpr int64_t kMostAwaitedElements = 1 << 20;

int64_t plan_budget(const Program& program) {
  return std::clamp(std::ssize(program.instructions) * kBudgetPerInstruction, kLeastBudget,
                    kMostBudget);
}

}  // namespace

Executable::Executable(Program program, const PlanSettings& settings, bool measure)
    : program_(std::move(program)),
      settings_(settings),
      plans_(plan_budget(program_)),
      measurements_(measure ? program_.instructions.size() : 0) {
  verify(program_);
  program_.load();
}

void Executable::run(Arguments& arguments, Workspace& workspace, ThreadPool pool) {
  pool.threads = settings_.threads;
  const DenormalScope denormals(pool.flush_denormals);
  std::shared_ptr<const Plan> plan = first_plan(arguments, workspace);
  while (plan->cut) {
    run_steps(*plan, workspace, pool);
    plan = next_plan(*plan, workspace);
  }
  bind_outputs(*plan, arguments, workspace);
  run_steps(*plan, workspace, pool);
  for (int index = 0; index < std::ssize(workspace.staged_outputs); ++index) {
    const Block& staged = workspace.staged_outputs[index];
    if (!staged.data()) continue;
    std::memcpy(arguments.output(index, plan->outputs[index]), staged.data(), staged.bytes());
  }
  if (!measurements_.empty()) ++runs_;
}

std::shared_ptr<const Plan> Executable::first_plan(Arguments& arguments, Workspace& workspace) {
  const int inputs = static_cast<int>(program_.inputs.size());
  CacheKey& key = workspace.key;
  key.assign(1, 0);
  workspace.bases.assign(kFirstInputBase + inputs + program_.output_count, nullptr);
  for (int index = 0; index < inputs; ++index) {
    const auto [data, shape] = arguments.input(index);
    workspace.bases[kFirstInputBase + index] = static_cast<std::byte*>(const_cast<void*>(data));
    key.push_back(std::ssize(shape));
    for (const int64_t size : shape) key.push_back(size);
  }
  if (auto plan = plans_.find(key)) return plan;
  std::vector<Dims> shapes;
  for (int index = 0; index < inputs; ++index) {
    const auto shape = arguments.input(index).shape;
    shapes.emplace_back(shape.begin(), shape.end());
  }
  return remember(key, Planner::start(program_, settings_, shapes));
}

std::shared_ptr<const Plan> Executable::next_plan(const Plan& previous, Workspace& workspace) {
  CacheKey& key = workspace.key;
  key.assign(1, previous.serial);
  const ThreadPool serial;
  const Task reader{0, nullptr, previous.buffers.data(), workspace.bases.data(), serial};
  for (const int value : previous.cut->awaited) {
    const Tensor& tensor =
        std::ranges::find(previous.cut->values, value, &std::pair<int, Tensor>::first)->second;
    const int64_t size = size_of(tensor.type), count = tensor.count(), start = std::ssize(key);
    require(count <= kMostAwaitedElements, program_.instructions[previous.cut->position].node,
            ": an operand of shape ", tensor.shape, " is too long to describe a shape");
    key.resize(start + ceil_div(count * size, sizeof(int64_t)));
    const std::byte* data = reader.data({tensor.buffer, tensor.offset * size});
    for (int64_t i = 0; i < count; ++i) {
      std::memcpy(reinterpret_cast<std::byte*>(key.data() + start) + i * size,
                  data + offset_of(i, tensor.shape, tensor.strides) * size, size);
    }
  }
  if (auto plan = plans_.find(key)) return plan;
  return remember(key, Planner::resume(program_, settings_, previous, key.data() + 1));
}

std::shared_ptr<const Plan> Executable::remember(const CacheKey& key,
                                                 std::shared_ptr<const Plan> plan) {
  int64_t cost = (std::ssize(plan->steps) + 1) * kStepBytes + std::ssize(key) * sizeof(int64_t);
  for (const Buffer& buffer : plan->buffers) {
    cost += sizeof(Buffer) + (buffer.storage ? buffer.bytes : 0);
  }
  if (plan->cut) cost += std::ssize(plan->cut->values) * 2 * sizeof(Tensor);
  plans_.insert(key, plan, cost);
  return plan;
}

void Executable::bind_outputs(const Plan& plan, Arguments& arguments, Workspace& workspace) const {
  const int inputs = static_cast<int>(program_.inputs.size());
  for (int index = 0; index < program_.output_count; ++index) {
    const Tensor& tensor = plan.outputs[index];
    auto* data = static_cast<std::byte*>(arguments.output(index, tensor));
    const int64_t bytes = plan.buffers[tensor.buffer].bytes;
    // IOBinding lets an output share memory with an input that we have yet to read.
    for (const auto& [base, size] : plan.inputs_in_use) {
      const std::byte* start = workspace.bases[base];
      if (bytes == 0 || data >= start + size || start >= data + bytes) continue;
      workspace.staged_outputs.resize(program_.output_count);
      data = (workspace.staged_outputs[index] = Block(bytes)).data();
      break;
    }
    workspace.bases[kFirstInputBase + inputs + index] = data;
  }
}

void Executable::run_steps(const Plan& plan, Workspace& workspace, const ThreadPool& pool) {
  using Clock = std::chrono::steady_clock;
  workspace.reserve(plan.arena_bytes, plan.inherited_bytes);
  std::byte* arena = workspace.bases[kArenaBase] = workspace.arena.data();
  for (int index = 0; index < std::ssize(plan.steps); ++index) {
    const Step& step = plan.steps[index];
    if (plan.guard_bytes) write_guards(plan, index, arena);
    const auto start = measurements_.empty() ? Clock::time_point() : Clock::now();
    run_step(step, plan.buffers.data(), workspace.bases.data(), pool);
    if (!measurements_.empty()) {
      Measurement& measurement = measurements_[step.position];
      measurement.nanoseconds += std::chrono::nanoseconds(Clock::now() - start).count();
      measurement.flops += static_cast<int64_t>(step.flops);
      if (step.kernel) measurement.kernel = step.kernel;
    }
    if (plan.guard_bytes) check_guards(plan, index, arena);
  }
}

}  // namespace ep
