#include "program/program.h"

#include <cstring>

namespace ep {
namespace {

// Copies that are never destroyed, since a session may outlive static destructors.
auto& kinds() {
  static auto* known = new std::map<std::string_view, Kind>;
  return *known;
}

// Null for a list that was left out.
template <class T>
const T* find(const Instruction& instruction, std::string_view name) {
  const auto given = instruction.attributes.find(name);
  if (given != instruction.attributes.end()) return &std::get<T>(given->second);
  const Attribute* declared = instruction.kind->attribute(name);
  ensure(declared, "instruction ", instruction.kind->name, " declares no attribute ", name);
  return declared->otherwise ? &std::get<T>(*declared->otherwise) : nullptr;
}

void keep_dense_copy(Constant& constant) {
  Tensor& tensor = constant.tensor;
  const Order order = row_major(tensor.rank());
  const int64_t size = size_of(tensor.type), count = tensor.count();
  constant.storage = Block(tensor.bytes());
  const int64_t run = is_dense(tensor, order) ? count : 1;
  for (int64_t i = 0; i < count; i += run) {
    std::memcpy(constant.storage.data() + i * size,
                constant.data + offset_of(i, tensor.shape, tensor.strides) * size, run * size);
  }
  tensor.strides = dense_strides(tensor.shape, order);
  constant.data = constant.storage.data();
}

}  // namespace

Kind::Kind(Signature signature, Plan plan, Prepare prepare)
    : Signature(std::move(signature)), plan(plan), prepare(prepare) {
  kinds().emplace(name, *this);
}

const Kind* Kind::named(std::string_view name) {
  const auto found = kinds().find(name);
  return found == kinds().end() ? nullptr : &found->second;
}

std::vector<const Kind*> Kind::all() {
  std::vector<const Kind*> result;
  for (const auto& [name, kind] : kinds()) result.push_back(&kind);
  return result;
}

int64_t Instruction::integer(std::string_view name) const { return *find<int64_t>(*this, name); }

float Instruction::real(std::string_view name) const {
  return static_cast<float>(*find<double>(*this, name));
}

std::string_view Instruction::word(std::string_view name) const {
  return *find<std::string>(*this, name);
}

Dims Instruction::integers(std::string_view name, const Dims& otherwise) const {
  const auto* value = find<Dims>(*this, name);
  return value ? *value : otherwise;
}

void Program::load() {
  std::vector<bool> read_plain(types.size());
  last_use.assign(types.size(), -1);
  for (int index = 0; index < std::ssize(instructions); ++index) {
    for_each_member(instructions[index], [&](Instruction& instruction) {
      try {
        if (instruction.kind->prepare) instruction.kind->prepare(*this, instruction);
      } catch (...) {
        blame(instruction.node);
      }
      for (size_t i = 0; i < instruction.inputs.size(); ++i) {
        if (!instruction.has_input(i)) continue;
        last_use.at(instruction.inputs[i]) = index;
        if (i != 1 || !instruction.weights) read_plain[instruction.inputs[i]] = true;
      }
    });
  }
  for (auto& [value, constant] : constants) {
    if (read_plain[value]) {
      keep_dense_copy(constant);
    } else {
      constant.data = nullptr;
    }
  }
}

}  // namespace ep
