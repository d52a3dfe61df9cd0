// The runtime's copy of a Program: instructions over numbered values, generic in shape.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <unordered_map>
#include <variant>
#include <vector>

#include "base/memory.h"
#include "base/tensor.h"

namespace ep {

class Planner;
struct Instruction;
struct Program;

constexpr int kAbsent = -1;  // stands for an optional input that was left out

// A kind of instruction. Each file in kernels/ defines its own, which makes it known by name.
struct Kind {
  // Works out the results' shapes and layouts, and emits the steps that compute them.
  using Plan = void (*)(Planner&, const Instruction&);
  // Packs constant weights, once, when the Program is loaded.
  using Prepare = void (*)(Program&, Instruction&);

  // Bit i of `shape_inputs` is set if planning reads the contents of input i.
  Kind(const char* name, Plan plan, unsigned shape_inputs = 0, Prepare prepare = nullptr);
  static const Kind& named(const std::string& name);

  const char* name;
  Plan plan;
  unsigned shape_inputs;
  Prepare prepare;
};

struct Instruction {
  using Attribute = std::variant<int64_t, double, std::string, Dims>;

  const Kind* kind = nullptr;
  std::vector<int> inputs;
  std::vector<int> outputs;
  std::map<std::string, Attribute, std::less<>> attributes;
  std::string node;  // how an error names the ONNX node

  // Elementwise instructions on the first output, of which only the last result is kept.
  std::vector<Instruction> epilogue;
  // Elementwise instructions that the kernel applies part-way: to attention's scores.
  std::vector<Instruction> inner;
  // The plain instructions that this one stands for, for shapes that the fusion does not fit.
  std::vector<Instruction> body;

  // Set by `prepare` when it has packed input 1, which the kernel then never reads.
  std::shared_ptr<void> weights;

  bool has_input(size_t index) const { return index < inputs.size() && inputs[index] != kAbsent; }
  int64_t integer(std::string_view name, int64_t otherwise = 0) const;
  float real(std::string_view name, float otherwise = 0) const;
  std::string_view word(std::string_view name) const;
  Dims integers(std::string_view name, const Dims& otherwise = {}) const;
};

struct Constant {
  Tensor tensor;                    // its buffer is unused
  const std::byte* data = nullptr;  // null once only packed copies are needed
  Block storage;
};

struct Program {
  std::vector<DType> types;  // of each value
  std::vector<int> inputs;
  std::vector<Instruction> instructions;
  std::unordered_map<int, Constant> constants;
  int output_count = 0;

  // Packed weights by constant and layout, so that layers that share a weight share its copy.
  std::map<Dims, std::shared_ptr<void>> packed;
  // For each value, the index of the last instruction that reads it.
  std::vector<int> last_use;

  // Packs or copies every constant, after which the memory that they came in may go.
  void load();
};

}  // namespace ep
