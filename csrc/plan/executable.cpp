#include "plan/executable.h"

#include <algorithm>
#include <chrono>
#include <cstring>

#include "plan/placement.h"

namespace ep {
namespace {

// The budget for plans grows with the Program, so that it holds about a hundred of any model.
constexpr int64_t kBudgetPerInstruction = 128 << 10;
constexpr int64_t kLeastBudget = 4 << 20;
constexpr int64_t kMostBudget = 64 << 20;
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
  program_.last_use.assign(program_.types.size(), -1);
  for (int index = 0; index < std::ssize(program_.instructions); ++index) {
    for_each_member(program_.instructions[index], [&](const Instruction& member) {
      for (const int value : member.inputs) {
        if (value != kAbsent) program_.last_use[value] = index;
      }
    });
  }
}

void Executable::run(Arguments& arguments, Workspace& workspace, ThreadPool pool) {
  pool.threads = settings_.parallelism.threads;
  const DenormalScope denormals(pool.flush_denormals);
  std::shared_ptr<const Plan> plan = first_plan(arguments, workspace);
  for (int cuts = 1; plan->cut; ++cuts) {
    run_steps(*plan, workspace, pool);
    plan = next_plan(*plan, workspace, cuts);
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
  const auto plan = Planner::start(program_, settings_, shapes);
  plans_.insert(key, plan, 1);
  return plan;
}

std::shared_ptr<const Plan> Executable::next_plan(const Plan& previous, Workspace& workspace,
                                                  int cuts) {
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
  const auto plan = Planner::resume(program_, settings_, previous, key.data() + 1);
  plans_.insert(key, plan, cuts + 1);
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
