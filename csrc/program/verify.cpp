#include "program/verify.h"

#include <algorithm>

namespace ep {
namespace {

void verify_attributes(const Instruction& instruction) {
  for (const auto& [name, value] : instruction.attributes) {
    const Attribute* declared = instruction.kind->attribute(name);
    expect(declared, "it has no attribute '", name, "'");
    expect(value.index() == declared->type, "attribute '", name, "' must be ",
           text(declared->type));
    if (const auto* word = std::get_if<std::string>(&value)) {
      expect(std::ranges::count(declared->words, *word), "attribute '", name, "' cannot be '",
             *word, "'");
    }
  }
  for (const Attribute& declared : instruction.kind->attributes) {
    expect(!declared.required || instruction.attributes.contains(declared.name), "attribute '",
           declared.name, "' is missing");
  }
}

// A body that is only for a file is verified by whoever runs it.
bool may_have_its_body(const Instruction& one) { return one.body.empty() || !one.kind->lasting; }

class Verifier {
 public:
  explicit Verifier(const Program& program)
      : program_(program), defined_(program.types.size()), given_(program.output_count) {}

  void verify_all() {
    for (const auto& [value, constant] : program_.constants) {
      define(value);
      expect(constant.tensor.type == program_.types[value], "a constant has the wrong type");
    }
    for (const int value : program_.inputs) define(value);
    for (const Instruction& instruction : program_.instructions) verify_outermost(instruction);
    const auto missing = std::ranges::find(given_, false);
    expect(missing == given_.end(), "output ", missing - given_.begin(), " is never given");
  }

 private:
  DType type_of(int value) const {
    expect(0 <= value && value < std::ssize(program_.types), "there is no value ", value);
    return program_.types[value];
  }

  void define(int value) {
    expect(kAnyType.contains(type_of(value)), "value ", value, " has an unknown type");
    expect(!defined_[value], "a value is defined a second time");
    defined_[value] = true;
  }

  void forget(const std::vector<int>& values) {
    for (const int value : values) defined_[value] = false;
  }

  template <class Check>
  void naming(const Instruction& instruction, Check check) try {
    check();
  } catch (const Error& error) {
    if (error.located) throw;
    throw Error(
        Cause::Fault,
        instruction.node + ": invalid instruction " + instruction.kind->name + ": " + error.what(),
        true);
  }

  void verify_operands(const Instruction& instruction, bool are_inputs) const {
    const Kind& kind = *instruction.kind;
    const char* side = are_inputs ? "input" : "output";
    const auto& declared = are_inputs ? kind.inputs : kind.outputs;
    const auto& values = are_inputs ? instruction.inputs : instruction.outputs;
    for (size_t i = 0; i < std::max(values.size(), declared.size()); ++i) {
      const Operand* operand = are_inputs ? kind.input(i) : kind.output(i);
      expect(operand, "it has ", values.size(), " ", side, "s, but takes ", declared.size());
      if (i >= values.size() || (are_inputs && values[i] == kAbsent)) {
        expect(operand->count == Count::Optional, side, " '", operand->name, "' is missing");
        continue;
      }
      const DType type = type_of(values[i]);
      const Types allowed =
          operand->types == kLikeFirst ? Types{type_of(instruction.inputs[0])} : operand->types;
      if (!allowed.contains(type)) {
        fail(Cause::Fault, side, " '", operand->name, "' is ", name_of(type), ", but must be ",
             text(allowed));
      }
      expect(!are_inputs || defined_[values[i]], "input '", operand->name, "' is undefined");
    }
  }

  void verify_signature(const Instruction& instruction) const {
    verify_operands(instruction, true);
    verify_operands(instruction, false);
    verify_attributes(instruction);
  }

  void verify_members(const std::vector<Instruction>& members) {
    const auto is_awaited = [](const Operand& one) {
      return one.role == Role::Shape || one.role == Role::Length;
    };
    for (const Instruction& member : members) {
      naming(member, [&] {
        verify_signature(member);
        expect(member.kind->form != Form::Fused && may_have_its_body(member) &&
                   member.epilogue.empty() && !member.outputs.empty() &&
                   std::ranges::none_of(member.kind->inputs, is_awaited),
               "it cannot be part of another");
        if (member.kind->check) member.kind->check(program_, member);
        for (const int value : member.outputs) define(value);
      });
    }
  }

  void verify_body(const Instruction& instruction) {
    const bool is_fused = instruction.kind->form == Form::Fused;
    expect(may_have_its_body(instruction), "it takes no body");
    if (!is_fused) return;
    expect(!instruction.body.empty(), "it needs a body");
    const auto is_defined = [&](int value) -> bool { return defined_[value]; };
    expect(std::ranges::none_of(instruction.outputs, is_defined),
           "a value is defined a second time");
    verify_members(instruction.body);
    expect(instruction.body.back().outputs[0] == instruction.outputs[0] &&
               std::ranges::all_of(instruction.outputs, is_defined),
           "its body makes another value");
    for (const Instruction& member : instruction.body) forget(member.outputs);
  }

  void verify_epilogue(const Instruction& instruction) {
    if (instruction.epilogue.empty()) return;
    expect(instruction.kind->takes_epilogue, "it takes no epilogue");
    for (const Instruction& member : instruction.epilogue) {
      expect(member.kind->form == Form::Elementwise, member.kind->name,
             " cannot be in an epilogue");
    }
    verify_members(instruction.epilogue);
    for (const Instruction& member : instruction.epilogue) {
      if (&member != &instruction.epilogue.back()) forget(member.outputs);
    }
    forget(instruction.outputs);
  }

  void verify_outermost(const Instruction& instruction) {
    naming(instruction, [&] {
      verify_signature(instruction);
      verify_body(instruction);
      if (instruction.kind->check) instruction.kind->check(program_, instruction);
      for (const int value : instruction.outputs) define(value);
      verify_epilogue(instruction);
      if (!instruction.is("output")) return;
      const int64_t index = instruction.integer("index");
      expect(0 <= index && index < program_.output_count && !given_[index], "index ", index,
             " is out of range or repeats");
      given_[index] = true;
    });
  }

  const Program& program_;
  std::vector<bool> defined_, given_;
};

}  // namespace

void verify(const Program& program) { Verifier(program).verify_all(); }

}  // namespace ep
