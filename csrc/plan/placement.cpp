#include "plan/placement.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <ranges>

namespace ep {
namespace {

constexpr std::byte kGuard{0xA5};
constexpr int kPoison = 0xFF;  // NaN in every float type, so that a read before a write shows

template <class Visitor>
void for_each_use(const Plan& plan, const Step& step, Visitor visit) {
  const auto in_arena = [&](int buffer) {
    if (buffer >= 0 && plan.buffers[buffer].base == kArenaBase) visit(buffer);
  };
  for (const int buffer : step.reads) in_arena(buffer);
  for (const int buffer : step.writes) in_arena(buffer);
  in_arena(step.scratch_buffer);
}

void find_lifetimes(Plan& plan) {
  plan.lifetimes.assign(plan.buffers.size(), {});
  const int steps = static_cast<int>(plan.steps.size());
  const auto extend = [&](int buffer, int step) {
    Plan::Lifetime& life = plan.lifetimes[buffer];
    life.first = plan.buffers[buffer].inherited ? -1 : std::min(life.first, step);
    life.last = step;
  };
  for (int step = 0; step < steps; ++step) {
    for_each_use(plan, plan.steps[step], [&](int buffer) { extend(buffer, step); });
  }
  if (!plan.cut) return;
  for (const auto& [value, tensor] : plan.cut->values) {
    if (plan.buffers[tensor.buffer].base == kArenaBase) extend(tensor.buffer, steps);
  }
}

// The stretches of the arena that are in use.
class Occupancy {
 public:
  explicit Occupancy(const Plan& plan) : plan_(plan) {}

  // The smallest gap that fits, or else the end.
  int64_t find_room(int buffer) const {
    const int64_t bytes = footprint(buffer);
    int64_t position = 0, best = -1, best_gap = INT64_MAX;
    for (const auto& [start, end] : used_) {
      if (start - position >= bytes && start - position < best_gap) {
        best = position;
        best_gap = start - position;
      }
      position = end;
    }
    return (best >= 0 ? best : position) + plan_.guard_bytes;
  }

  // Returns where the buffer ends.
  int64_t take(int buffer) {
    const int64_t start = start_of(buffer), end = checked_add(start, footprint(buffer));
    const auto after = used_.lower_bound(start);
    ensure((after == used_.end() || end <= after->first) &&
               (after == used_.begin() || std::prev(after)->second <= start),
           "two live buffers overlap");
    used_.emplace_hint(after, start, end);
    return end;
  }

  void release(int buffer) { used_.erase(start_of(buffer)); }

 private:
  int64_t start_of(int buffer) const { return plan_.buffers[buffer].offset - plan_.guard_bytes; }
  int64_t footprint(int buffer) const {
    return round_up(plan_.buffers[buffer].bytes + 1, kCacheLine) + 2 * plan_.guard_bytes;
  }

  const Plan& plan_;
  std::map<int64_t, int64_t> used_;
};

// The buffer that the step's result can overwrite, or -1.
int buffer_to_overwrite(const Plan& plan, int index, int result) {
  const Step& step = plan.steps[index];
  if (result != step.writes.front()) return -1;
  for (const int buffer : step.overwritable) {
    if (plan.buffers[buffer].base == kArenaBase && plan.lifetimes[buffer].last == index &&
        plan.buffers[buffer].bytes == plan.buffers[result].bytes &&
        std::ranges::count(step.reads, buffer) == 1) {
      return buffer;
    }
  }
  return -1;
}

// What a step changes in place into an output is made in the caller's memory to begin with.
void move_into_outputs(Plan& plan) {
  std::vector<int> writers(plan.buffers.size());
  for (const Step& step : plan.steps) {
    for (const int buffer : step.writes) ++writers[buffer];
  }
  for (int index = static_cast<int>(plan.steps.size()); index-- > 0;) {
    const int result = plan.steps[index].writes.front(), base = plan.buffers[result].base;
    if (base < kFirstInputBase || writers[result] > 1) continue;
    const int old = buffer_to_overwrite(plan, index, result);
    if (old >= 0 && !plan.buffers[old].inherited) plan.buffers[old].base = base;
  }
}

// An output may be the very memory of an input that a step allows for, unless another step or a
// later plan reads that input afterwards.
void find_aliases(Plan& plan) {
  std::vector<int> readings(plan.buffers.size());
  if (plan.cut) {
    for (const auto& [value, tensor] : plan.cut->values) ++readings[tensor.buffer];
  }
  for (const Step& step : plan.steps | std::views::reverse) {
    for (const int buffer : step.reads) ++readings[buffer];
    for (const auto& [from, to] : step.aliases) {
      if (readings[from] <= 1) plan.buffers[to].alias = plan.buffers[from].base;
    }
  }
}

void place_step(Plan& plan, int index, Occupancy& occupancy, std::vector<bool>& placed) {
  const Step& step = plan.steps[index];
  for (const int buffer : step.reads) {
    ensure(placed[buffer] || plan.buffers[buffer].base != kArenaBase,
           "a buffer is read before it is written");
  }
  int overwritten = -1;
  for_each_use(plan, step, [&](int buffer) {
    if (placed[buffer]) return;
    placed[buffer] = true;
    if (const int old = buffer_to_overwrite(plan, index, buffer); old >= 0) {
      overwritten = plan.lifetimes[buffer].takes_over = old;
      plan.buffers[buffer].offset = plan.buffers[old].offset;
      return;
    }
    plan.buffers[buffer].offset = occupancy.find_room(buffer);
    plan.arena_bytes = std::max(plan.arena_bytes, occupancy.take(buffer));
  });
  for_each_use(plan, step, [&](int buffer) {
    if (plan.lifetimes[buffer].last == index && buffer != overwritten) occupancy.release(buffer);
  });
  require_memory(plan.arena_bytes);
}

}  // namespace

std::atomic<bool> use_guard_bytes = false;

void drop_dead_steps(Plan& plan) {
  std::vector<bool> needed(plan.buffers.size());
  for (const Tensor& output : plan.outputs) needed[output.buffer] = true;
  for (const Check& check : plan.checks) {
    for (const Tensor& result : check.results) needed[result.buffer] = true;
  }
  if (plan.cut) {
    for (const auto& [value, tensor] : plan.cut->values) needed[tensor.buffer] = true;
  }
  for (auto step = plan.steps.rbegin(); step != plan.steps.rend(); ++step) {
    if (std::ranges::any_of(step->writes, [&](int buffer) -> bool { return needed[buffer]; })) {
      for (const int buffer : step->reads) needed[buffer] = true;
    } else {
      step->tasks = 0;
    }
  }
  std::erase_if(plan.steps, [](const Step& step) { return step.tasks == 0; });
}

void place_buffers(Plan& plan) {
  find_lifetimes(plan);
  move_into_outputs(plan);
  find_aliases(plan);
  Occupancy occupancy(plan);
  std::vector<bool> placed(plan.buffers.size());
  for (int buffer = 0; buffer < std::ssize(plan.buffers); ++buffer) {
    if (plan.lifetimes[buffer].first >= 0) continue;
    placed[buffer] = true;
    plan.inherited_bytes = std::max(plan.inherited_bytes, occupancy.take(buffer));
  }
  plan.arena_bytes = plan.inherited_bytes;
  for (int index = 0; index < std::ssize(plan.steps); ++index) {
    try {
      place_step(plan, index, occupancy, placed);
    } catch (...) {
      const Instruction& instruction = *plan.steps[index].instruction;
      blame(instruction.node, std::string(", in instruction ") + instruction.kind->name);
    }
  }
}

void write_guards(const Plan& plan, int step, std::byte* arena) {
  for_each_use(plan, plan.steps[step], [&](int index) {
    if (plan.lifetimes[index].first != step || plan.lifetimes[index].takes_over >= 0) return;
    const Buffer& buffer = plan.buffers[index];
    std::fill_n(arena + buffer.offset - plan.guard_bytes, buffer.bytes + 2 * plan.guard_bytes,
                kGuard);
    std::memset(arena + buffer.offset, kPoison, buffer.bytes);
  });
}

void check_guards(const Plan& plan, int step, const std::byte* arena) {
  for_each_use(plan, plan.steps[step], [&](int index) {
    const Buffer& buffer = plan.buffers[index];
    for (const int64_t start : {buffer.offset - plan.guard_bytes, buffer.offset + buffer.bytes}) {
      ensure(
          std::count(arena + start, arena + start + plan.guard_bytes, kGuard) == plan.guard_bytes,
          plan.steps[step].instruction->node, " wrote outside its buffer");
    }
  });
}

}  // namespace ep
