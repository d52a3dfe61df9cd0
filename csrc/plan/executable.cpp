#include "plan/executable.h"

#include <algorithm>
#include <chrono>
#include <cstring>

#include "plan/placement.h"
#include "plan/schedule.h"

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

Executable::Executable(Program program, const PlanSettings& settings)
    : program_(std::move(program)),
      settings_(settings),
      plans_(plan_budget(program_)),
      measurements_(settings.measure ? program_.instructions.size() : 0) {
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
  pool.threads = settings_.runs_serially ? 1 : settings_.parallelism.threads;
  const DenormalScope denormals(pool.flush_denormals);
  const Plan* plan = &first_plan(arguments, workspace);
  for (int cuts = 1; plan->cut; ++cuts) {
    run_steps(*plan, workspace, pool);
    plan = &next_plan(*plan, workspace, cuts);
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

template <class Make>
const Plan& Executable::plan_for(Workspace& workspace, int cuts, Make make) {
  std::vector<Workspace::RecentPlan>& recent = workspace.recent_plans[&program_];
  if (cuts < std::ssize(recent) && recent[cuts].key == workspace.key) return *recent[cuts].plan;
  std::shared_ptr<const Plan> plan = plans_.find(workspace.key);
  if (!plan) plans_.insert(workspace.key, plan = make(), cuts + 1);
  recent.resize(cuts);
  return *recent.emplace_back(workspace.key, std::move(plan)).plan;
}

const Plan& Executable::first_plan(Arguments& arguments, Workspace& workspace) {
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
  return plan_for(workspace, 0, [&] {
    std::vector<Dims> shapes;
    for (int index = 0; index < inputs; ++index) {
      const auto shape = arguments.input(index).shape;
      shapes.emplace_back(shape.begin(), shape.end());
    }
    return Planner::start(program_, settings_, shapes);
  });
}

const Plan& Executable::next_plan(const Plan& previous, Workspace& workspace, int cuts) {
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
  return plan_for(workspace, cuts,
                  [&] { return Planner::resume(program_, settings_, previous, key.data() + 1); });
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

// A plan's steps as phases. To time them or to check their guards, one more goes before each.
class Executable::Steps final : public Phases {
 public:
  Steps(Executable& owner, const Plan& plan, const Workspace& workspace)
      : owner_(owner),
        plan_(plan),
        bases_(workspace.bases.data()),
        is_watched_(plan.guard_bytes || !owner.measurements_.empty()) {}

  int64_t tasks(int phase) const override {
    return is_pause(phase) ? 1 : plan_.steps[phase >> is_watched_].tasks;
  }
  void run(int phase, int64_t task, int worker) const override {
    if (is_pause(phase)) return pause_before(phase / 2);
    run_task(plan_.steps[phase >> is_watched_], task, worker, plan_.buffers.data(), bases_,
             serial_);
  }

  void run_all(const ThreadPool& pool) const {
    const int count = static_cast<int>(plan_.steps.size());
    int next = 0;
    for (int index = 0; index < count && pool.threads > 1; ++index) {
      const Step& step = plan_.steps[index];
      if (!step.uses_pool || step.tasks > 1) continue;
      run_phases(*this, next, phase_of(index), pool);
      run_task(step, 0, 0, plan_.buffers.data(), bases_, pool);
      next = phase_of(index) + 1;
    }
    run_phases(*this, next, phase_of(count), pool);
  }

 private:
  using Clock = std::chrono::steady_clock;

  bool is_pause(int phase) const { return is_watched_ && phase % 2 == 0; }
  int phase_of(int step) const { return is_watched_ ? 2 * step + 1 : step; }

  void pause_before(int step) const {
    if (step > 0 && !owner_.measurements_.empty()) {
      owner_.record(plan_.steps[step - 1], std::chrono::nanoseconds(Clock::now() - start_).count());
    }
    if (plan_.guard_bytes && step > 0) check_guards(plan_, step - 1, bases_[kArenaBase]);
    if (plan_.guard_bytes && step < std::ssize(plan_.steps))
      write_guards(plan_, step, bases_[kArenaBase]);
    start_ = Clock::now();
  }

  Executable& owner_;
  const Plan& plan_;
  std::byte* const* bases_;
  const bool is_watched_;
  const ThreadPool serial_;
  mutable Clock::time_point start_;
};

void Executable::run_steps(const Plan& plan, Workspace& workspace, const ThreadPool& pool) {
  workspace.reserve(plan.arena_bytes, plan.inherited_bytes);
  workspace.bases[kArenaBase] = workspace.arena.data();
  Steps(*this, plan, workspace).run_all(pool);
}

void Executable::record(const Step& step, int64_t nanoseconds) {
  const int64_t threads = std::min<int64_t>(step.tasks, settings_.parallelism.threads);
  const auto add = [&](const auto& part, double share) {
    Measurement& measurement = measurements_[part.position];
    const auto own = static_cast<int64_t>(share * nanoseconds);
    measurement.nanoseconds += own;
    measurement.spread_nanoseconds += own / threads;
    measurement.flops += static_cast<int64_t>(part.flops);
    if (part.kernel) measurement.kernel = part.kernel;
  };
  if (step.layers.empty()) return add(step, 1);
  double spent[kMostBands + 1], total = 1;
  for (size_t i = 0; i < step.layers.size(); ++i)
    total += spent[i] = step.layers[i].nanoseconds->exchange(0);
  for (size_t i = 0; i < step.layers.size(); ++i) add(step.layers[i], spent[i] / total);
}

}  // namespace ep
