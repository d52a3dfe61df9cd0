// The runtime's copy of a Program: instructions over numbered values, generic in shape.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "program/signature.h"
#include "program/weights.h"

namespace ep {

class Planner;
struct Tuning;

constexpr int kAbsent = -1;  // stands for an optional input that was left out

// A kind of instruction. Each file in kernels/ defines its own, which makes it known by name.
struct Kind : Signature {
  // Works out the results' shapes and layouts, and emits the steps that compute them.
  using Plan = void (*)(Planner&, const Instruction&);
  // How to pack the input of Role::Weight, if it is a constant. None if its shape is invalid, which
  // planning then reports.
  using Prepare = std::optional<WeightView> (*)(const Instruction&, const Tensor&, const Tuning&);

  Kind(Signature signature, Plan plan, Prepare prepare = nullptr);

  // Null if there is none of that name.
  static const Kind* named(std::string_view name);
  static std::vector<const Kind*> all();

  Plan plan;
  Prepare prepare;
};

struct Instruction {
  const Kind* kind = nullptr;
  std::vector<int> inputs;
  std::vector<int> outputs;
  std::map<std::string, AttributeValue, std::less<>> attributes;
  std::string node;  // how an error names the ONNX node
  int line = 0;      // of the Program's description

  // Elementwise instructions on the first output, of which only the last result is kept. They may
  // always run apart.
  std::vector<Instruction> epilogue;
  // What a fused instruction means. It runs in the instruction's place where the fusion does not
  // fit the shapes. On its way into a file, any other kind that does not last has one too.
  std::vector<Instruction> body;

  // The constant of Role::Weight or Role::Table, packed. The kernel then reads only its shape.
  std::shared_ptr<const Weight> weight;
  std::optional<Matrices>
      arrangement;             // where its elements lie in the constant, unless it is coded
  bool picks_columns = false;  // the rows of the table are the columns of `weight`

  bool is(std::string_view name) const { return kind->name == name; }
  bool has_input(size_t index) const { return index < inputs.size() && inputs[index] != kAbsent; }

  // An attribute, or its default. One that the signature does not declare is a fault.
  int64_t integer(std::string_view name) const;
  float real(std::string_view name) const;
  std::string_view word(std::string_view name) const;
  Dims integers(std::string_view name, const Dims& otherwise = {}) const;
};

// Calls `visitor` with the instruction, and then with each of its body and of its epilogue, at any
// depth.
template <class Self, class Visitor>
void for_each_member(Self& instruction, const Visitor& visitor) {
  visitor(instruction);
  for (auto& member : instruction.body) for_each_member(member, visitor);
  for (auto& member : instruction.epilogue) for_each_member(member, visitor);
}

struct Constant {
  Tensor tensor;  // its buffer is unused
  // Borrowed until the Program is loaded. Then it is `plain`'s, or null if only packed forms are
  // read.
  const std::byte* data = nullptr;
  std::shared_ptr<const Mapping> mapping;  // of the file that `data` is in, if any
  std::shared_ptr<const Weight> plain;
  // Until then, a matrix of f32 that only products read may have these in place of `data`. They lie
  // side by side, and a copy that joined them would add to the peak of memory.
  std::vector<Constant> parts = {};

  // The same for two that have the very same elements, and null for one that has none.
  const void* origin() const { return parts.empty() ? data : static_cast<const void*>(this); }
  bool is_row_major() const { return parts.empty() && is_dense(tensor, row_major(tensor.rank())); }
};

struct Program {
  std::vector<DType> types;  // of each value
  std::vector<int> inputs;
  std::vector<Instruction> instructions;
  std::unordered_map<int, Constant> constants;
  int output_count = 0;
};

template <class Visitor>
void for_each_instruction(Program& program, const Visitor& visitor) {
  for (Instruction& instruction : program.instructions) for_each_member(instruction, visitor);
}

}  // namespace ep
