#include "plan/executable.h"

#include <algorithm>
#include <bit>
#include <chrono>
#include <cstring>
#include <numeric>

#include "plan/placement.h"
#include "plan/schedule.h"

namespace ep {
namespace {

// The budget for plans grows with the Program, so that it holds about a hundred of any model.
constexpr int64_t kBudgetPerInstruction = 128 << 10;
constexpr int64_t kLeastBudget = 4 << 20;
constexpr int64_t kMostBudget = 64 << 20;
// A prologue's plan is seldom wanted again before many others have come and gone.
constexpr int64_t kPrologueBudget = 256 << 10;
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
      stages_(ProgramStages::of(program_)),
      whole_plans_(plan_budget(program_)),
      prologue_plans_(kPrologueBudget),
      main_plans_(plan_budget(program_)),
      measurements_(settings.measure ? program_.instructions.size() : 0) {}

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
    if (plan_.guard_bytes && step > 0) check_guards(plan_, step - 1, bases_[kArenaBase].data);
    if (plan_.guard_bytes && step < std::ssize(plan_.steps))
      write_guards(plan_, step, bases_[kArenaBase].data);
    start_ = Clock::now();
  }

  Executable& owner_;
  const Plan& plan_;
  const Base* bases_;
  const bool is_watched_;
  const ThreadPool serial_;
  mutable Clock::time_point start_;
};

class Executable::Run {
 public:
  Run(Executable& owner, Arguments& arguments, Workspace& workspace, const ThreadPool& pool)
      : owner_(owner),
        program_(owner.program_),
        arguments_(arguments),
        workspace_(workspace),
        pool_(pool),
        first_output_(kFirstInputBase + static_cast<int>(program_.inputs.size())) {}

  void run() {
    const ProgramStages& stages = owner_.stages_;
    read_inputs(stages.prologue ? stages.prologue->handovers.size() : 0);
    if (stages.prologue) run_stage(*stages.prologue, owner_.prologue_plans_);
    if (!stages.main || !run_stage(*stages.main, owner_.main_plans_)) {
      workspace_.staged_outputs.clear();
      run_stage(stages.whole, owner_.whole_plans_);
    }
    for (const auto& [block, target] : workspace_.staged_outputs)
      std::memcpy(target, block.data(), block.bytes());
  }

 private:
  void read_inputs(size_t handed) {
    const size_t bases = first_output_ + program_.output_count + handed;
    workspace_.bases.assign(bases, {});
    workspace_.shapes.resize(bases), workspace_.bytes.resize(first_output_);
    if (workspace_.handed.size() < handed) workspace_.handed.resize(handed);
    for (int index = 0, base = kFirstInputBase; base < first_output_; ++index, ++base) {
      const auto [data, shape] = arguments_.input(index);
      workspace_.bases[base].data = static_cast<std::byte*>(const_cast<void*>(data));
      workspace_.shapes[base] = shape;
      workspace_.bytes[base] =
          std::reduce(shape.begin(), shape.end(), size_of(program_.types[program_.inputs[index]]),
                      std::multiplies<uint64_t>());
    }
  }

  // False if it needs the sizes that the stage leaves open.
  bool run_stage(const Stage& stage, PlanCache& cache) {
    const Planner::Subject subject{program_, stage, owner_.settings_};
    key_on_inputs(stage);
    const Plan* plan =
        &plan_for(stage, cache, 0, [&] { return Planner::start(subject, workspace_.shapes); });
    for (int cuts = 1; !plan->needs_sizes; ++cuts) {
      run_checks(*plan);
      for (const Tensor& output : plan->outputs) bind(*plan, output, output.shape);
      workspace_.reserve(plan->arena_bytes, plan->inherited_bytes);
      workspace_.bases[kArenaBase].data = workspace_.arena.data();
      Steps(owner_, *plan, workspace_).run_all(pool_);
      if (!plan->cut) return true;
      key_on_awaited(*plan);
      plan = &plan_for(stage, cache, cuts,
                       [&] { return Planner::resume(subject, *plan, workspace_.key.data() + 1); });
    }
    return false;
  }

  // The plan for the workspace's key, which that keeps alive until the next run.
  template <class Make>
  const Plan& plan_for(const Stage& stage, PlanCache& cache, int cuts, Make make) {
    const CacheKey& key = workspace_.key;
    std::vector<Workspace::RecentPlan>& recent = workspace_.recent_plans[&stage];
    if (cuts < std::ssize(recent) && recent[cuts].key == key) return *recent[cuts].plan;
    std::shared_ptr<const Plan> plan = cache.find(key);
    if (!plan) {
      const std::shared_ptr<Plan> made = make();
      owner_.take_shapes(*made);
      cache.insert(key, plan = made, cuts + 1);
    }
    recent.resize(cuts);
    return *recent.emplace_back(key, std::move(plan)).plan;
  }

  void key_on_inputs(const Stage& stage) {
    CacheKey& key = workspace_.key;
    key.assign(1, 0);
    for (const Stage::Input& input : stage.inputs) {
      const auto shape = workspace_.shapes[input.base];
      key.push_back(std::ssize(shape));
      for (const int64_t size : shape) key.push_back(size);
      if (const int axis = input.growing_axis_of(shape.size()))
        workspace_.bases[input.base].length = std::exchange(key.end()[axis], 1);
    }
  }

  void key_on_awaited(const Plan& previous) {
    CacheKey& key = workspace_.key;
    key.assign(1, previous.serial);
    const Task reader = reader_of(previous);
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
  }

  Task reader_of(const Plan& plan) const {
    return {0, nullptr, plan.buffers.data(), workspace_.bases.data(), pool_};
  }

  void run_checks(const Plan& plan) {
    for (const Check& check : plan.checks) {
      int64_t length = 0;
      try {
        length = check.body(reader_of(plan));
      } catch (...) {
        blame(check.instruction->node);
      }
      for (const Tensor& result : check.results) {
        const Buffer& buffer = plan.buffers[result.buffer];
        workspace_.grown_shape = result.shape;
        workspace_.grown_shape.end()[buffer.growing_axis] = workspace_.bases[buffer.base].length =
            length;
        bind(plan, result, workspace_.grown_shape);
      }
    }
  }

  void bind(const Plan& plan, const Tensor& tensor, const Dims& shape) {
    const Buffer& buffer = plan.buffers[tensor.buffer];
    const int64_t bytes = checked_multiply(element_count(shape), size_of(tensor.type));
    const int index = buffer.base - first_output_;
    std::byte*& data = workspace_.bases[buffer.base].data;
    if (index >= program_.output_count) {
      Block& block = workspace_.handed[index - program_.output_count];
      if (block.bytes() < bytes)
        block = Block(static_cast<int64_t>(std::bit_ceil<uint64_t>(bytes)));
      data = block.data(), workspace_.shapes[buffer.base] = shape;
      return;
    }
    data = static_cast<std::byte*>(arguments_.output(index, tensor.type, shape));
    if (overlaps_an_input(data, bytes, buffer.alias))
      data = workspace_.staged_outputs.emplace_back(Block(bytes), data).block.data();
  }

  // IOBinding lets an output share memory with an input that we have yet to read.
  bool overlaps_an_input(const std::byte* data, int64_t bytes, int alias) const {
    for (int base = kFirstInputBase; base < first_output_ && bytes > 0; ++base) {
      const std::byte* start = workspace_.bases[base].data;
      const int64_t size = workspace_.bytes[base];
      if (data < start + size && start < data + bytes &&
          !(base == alias && start == data && size == bytes))
        return true;
    }
    return false;
  }

  Executable& owner_;
  const Program& program_;
  Arguments& arguments_;
  Workspace& workspace_;
  const ThreadPool& pool_;
  const int first_output_;
};

void Executable::run(Arguments& arguments, Workspace& workspace, ThreadPool pool) {
  pool.threads = settings_.runs_serially ? 1 : settings_.parallelism.threads;
  const DenormalScope denormals(pool.flush_denormals);
  Run(*this, arguments, workspace, pool).run();
  if (!measurements_.empty()) ++runs_;
}

std::map<int, InstructionShapes> Executable::shapes() const {
  const std::lock_guard lock(cache_mutex());
  return shapes_;
}

void Executable::take_shapes(Plan& plan) {
  if (plan.shapes.empty()) return;
  const std::lock_guard lock(cache_mutex());
  plan.shapes.merge(shapes_);
  shapes_ = std::exchange(plan.shapes, {});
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
