#include "plan/stages.h"

#include <algorithm>
#include <ranges>

#include "plan/plan.h"

namespace ep {
namespace {

using Mode = Stage::Mode;
using Flags = std::vector<bool>;

bool has_role(const Instruction& instruction, Role role) {
  return std::ranges::count(instruction.kind->inputs, role, &Operand::role) > 0;
}

bool takes_lengths(const Instruction& instruction) {
  return has_role(instruction, Role::Growing) || has_role(instruction, Role::Length);
}

// Calls visit(value, operand) for each input. The operand is null for those of its members, unless
// the instruction takes lengths: its members then run only with exact sizes, and are left out.
template <class Visitor>
void for_each_read(const Instruction& instruction, Visitor visit) {
  for_each_member(instruction, [&](const Instruction& member) {
    const bool is_own = &member == &instruction;
    for (size_t i = 0; i < member.inputs.size() && (is_own || !takes_lengths(instruction)); ++i) {
      if (member.has_input(i)) visit(member.inputs[i], is_own ? member.kind->input(i) : nullptr);
    }
  });
}

bool reads_any(const Instruction& instruction, const Flags& values) {
  bool found = false;
  for_each_read(instruction, [&](int value, const Operand*) { found |= values[value]; });
  return found;
}

void mark_reads(const Instruction& instruction, Flags& values) {
  for_each_read(instruction, [&](int value, const Operand*) { values[value] = true; });
}

const std::vector<int>& results_of(const Instruction& instruction) {
  return instruction.epilogue.empty() ? instruction.outputs : instruction.epilogue.back().outputs;
}

void mark_results(const Instruction& instruction, Flags& values) {
  for (const int value : results_of(instruction)) values[value] = true;
}

bool makes_any(const Instruction& instruction, const Flags& values) {
  return std::ranges::any_of(results_of(instruction),
                             [&](int value) -> bool { return values[value]; });
}

// Fills in what follows from the modes and the handovers.
Stage completed(Stage stage, const Program& program, const std::vector<Stage::Input>& offered) {
  const int count = static_cast<int>(program.instructions.size());
  stage.last_use.assign(program.types.size(), -1);
  stage.output_index.assign(program.types.size(), -1);
  for (int at = 0; at < count; ++at) {
    const Instruction& instruction = program.instructions[at];
    if (stage.modes[at] == Mode::Skipped) continue;
    for_each_member(instruction, [&](const Instruction& member) {
      for (const int value : member.inputs) {
        if (value != kAbsent) stage.last_use[value] = at;
      }
    });
    if (instruction.is("output"))
      stage.output_index[instruction.inputs[0]] = instruction.integer("index");
  }
  for (const Instruction& handover : stage.handovers) stage.last_use[handover.inputs[0]] = count;
  std::ranges::copy_if(offered, std::back_inserter(stage.inputs),
                       [&](const Stage::Input& input) { return stage.last_use[input.value] >= 0; });
  return stage;
}

class Splitter {
 public:
  explicit Splitter(const Program& program)
      : program_(program),
        instructions_(program.instructions),
        count_(std::ssize(instructions_)),
        modes_(count_, Mode::Exact),
        is_heavy_(program.types.size()) {}

  void split(ProgramStages& stages, std::vector<Stage::Input> inputs) {
    find_heavy_values();
    if (!open_what_can_be()) return;
    const Flags varies = varying_values();
    Flags needed = flags();
    Stage main{modes_}, prologue{std::vector(count_, Mode::Skipped)};
    for (int at = count_; at-- > 0;) {
      const Instruction& instruction = instructions_[at];
      const bool is_needed = instruction.outputs.empty() || makes_any(instruction, needed);
      if (is_needed && !makes_any(instruction, varies)) {
        mark_reads(instruction, needed);
        continue;
      }
      main.modes[at] = Mode::Skipped;
      for (const int value : results_of(instruction)) {
        if (needed[value])
          prologue.handovers.push_back(handover(instruction, value, prologue.handovers.size()));
      }
    }
    include_ancestors(prologue);
    if (!prologue.handovers.empty()) stages.prologue = completed(prologue, program_, inputs);
    int base = kFirstInputBase + std::ssize(program_.inputs) + program_.output_count;
    for (const Instruction& one : prologue.handovers) inputs.push_back({one.inputs[0], base++});
    find_growing_axes(main, inputs);
    stages.main = completed(main, program_, inputs);
  }

 private:
  Flags flags() const { return Flags(program_.types.size()); }

  // Those that come of a weight or of a cache, which no prologue could make in passing.
  void find_heavy_values() {
    for (const Instruction& instruction : instructions_) {
      if (instruction.weight && has_role(instruction, Role::Weight))
        mark_results(instruction, is_heavy_);
      if (takes_lengths(instruction) || reads_any(instruction, is_heavy_))
        mark_results(instruction, is_heavy_);
    }
  }

  // An instruction is open if its lengths are light, and each result that grows is one output that
  // only open instructions read besides, as something that grows in the same way.
  bool open_what_can_be() {
    std::vector<int> outputs(program_.types.size()), axes(program_.types.size(), kUnread);
    for (int at = count_; at-- > 0;) {
      const Instruction& instruction = instructions_[at];
      if (instruction.is("output")) {
        ++outputs[instruction.inputs[0]];
        continue;
      }
      bool is_open = takes_lengths(instruction);
      for (size_t i = 0; i < instruction.outputs.size(); ++i) {
        const int value = instruction.outputs[i], axis = instruction.kind->output(i)->axis;
        is_open &=
            !axis || (outputs[value] == 1 && (axes[value] == kUnread || axes[value] == axis));
      }
      for_each_read(instruction, [&](int value, const Operand* operand) {
        is_open &= !(operand && operand->role == Role::Length && is_heavy_[value]);
      });
      if (is_open) modes_[at] = Mode::Open;
      note_axes(instruction, modes_[at], axes);
    }
    return std::ranges::count(modes_, Mode::Open) > 0;
  }

  // The axis by which all the readers of each value let it grow, or 0.
  static constexpr int kUnread = 1;
  static void note_axes(const Instruction& instruction, Mode mode, std::vector<int>& axes) {
    for_each_read(instruction, [&](int value, const Operand* operand) {
      const int axis = mode == Mode::Open ? operand->axis : 0;
      axes[value] = axes[value] == kUnread || axes[value] == axis ? axis : 0;
    });
  }

  // The main stage is planned for the shape of whatever it multiplies by a weight, and so for the
  // shapes of that value's elementwise sources. It can work from those at no further cost.
  Flags settled_values() const {
    Flags settled = flags();
    for (const Instruction& one : instructions_ | std::views::reverse) {
      const bool keeps_shape = one.kind->form == Form::Elementwise || one.is("chain") ||
                               one.is("norm") || one.is("add_norm");
      if (one.weight && has_role(one, Role::Weight)) settled[one.inputs[0]] = true;
      if (keeps_shape && makes_any(one, settled)) mark_reads(one, settled);
    }
    return settled;
  }

  // The light values that change from token to token: the lengths, and all that comes of an input
  // whose contents lead to one.
  Flags varying_values() const {
    Flags lengths = flags();
    for (int at = 0; at < count_; ++at) {
      for_each_read(instructions_[at], [&](int value, const Operand* operand) {
        const bool is_length = modes_[at] == Mode::Open && operand->role != Role::Data;
        if (is_length && !is_heavy_[value] && !program_.constants.contains(value))
          lengths[value] = true;
      });
    }
    const Flags settled = settled_values();
    Flags sources = lengths, spreads = flags(), varies = lengths;
    for (const Instruction& instruction : instructions_ | std::views::reverse) {
      if (!instruction.is("shape") && makes_any(instruction, sources))
        mark_reads(instruction, sources);
    }
    for (const int value : program_.inputs) spreads[value] = sources[value];
    for (const Instruction& instruction : instructions_) {
      if (makes_any(instruction, is_heavy_) || !reads_any(instruction, spreads)) continue;
      mark_results(instruction, varies);
      if (!makes_any(instruction, settled)) mark_results(instruction, spreads);
    }
    return varies;
  }

  Instruction handover(const Instruction& maker, int value, int64_t number) const {
    Instruction output;
    output.kind = Kind::named("output"), output.inputs = {value}, output.node = maker.node;
    output.attributes["index"] = program_.output_count + number;
    return output;
  }

  void include_ancestors(Stage& prologue) const {
    Flags needed = flags();
    for (const Instruction& one : prologue.handovers) mark_reads(one, needed);
    for (int at = count_; at-- > 0;) {
      if (!makes_any(instructions_[at], needed)) continue;
      prologue.modes[at] = Mode::Exact;
      mark_reads(instructions_[at], needed);
    }
  }

  void find_growing_axes(const Stage& main, std::vector<Stage::Input>& inputs) const {
    std::vector<int> axes(program_.types.size(), kUnread);
    for (int at = 0; at < count_; ++at) {
      if (main.modes[at] != Mode::Skipped) note_axes(instructions_[at], main.modes[at], axes);
    }
    for (Stage::Input& input : inputs) input.growing_axis = std::min(axes[input.value], 0);
  }

  const Program& program_;
  const std::vector<Instruction>& instructions_;
  const int count_;
  std::vector<Mode> modes_;
  Flags is_heavy_;
};

}  // namespace

ProgramStages ProgramStages::of(const Program& program) {
  std::vector<Stage::Input> inputs;
  for (int base = kFirstInputBase; const int value : program.inputs)
    inputs.push_back({value, base++});
  ProgramStages stages{
      completed({std::vector(program.instructions.size(), Mode::Exact)}, program, inputs)};
  if (std::ranges::any_of(program.instructions, takes_lengths))
    Splitter(program).split(stages, std::move(inputs));
  return stages;
}

}  // namespace ep
