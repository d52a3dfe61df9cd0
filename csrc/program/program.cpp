#include "program/program.h"

#include <cstring>

namespace ep {
namespace {

std::map<std::string, const Kind*>& kinds() {
  static auto* known = new std::map<std::string, const Kind*>;
  return *known;
}

template <class T>
const T* find(const Instruction& instruction, std::string_view name) {
  const auto found = instruction.attributes.find(name);
  return found == instruction.attributes.end() ? nullptr : &std::get<T>(found->second);
}

void visit(Instruction& instruction, const std::function<void(Instruction&)>& visitor) {
  visitor(instruction);
  for (auto* nested : {&instruction.epilogue, &instruction.inner, &instruction.body}) {
    for (Instruction& member : *nested) visit(member, visitor);
  }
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

Kind::Kind(const char* name, Plan plan, unsigned shape_inputs, Prepare prepare)
    : name(name), plan(plan), shape_inputs(shape_inputs), prepare(prepare) {
  kinds()[name] = this;
}

const Kind& Kind::named(const std::string& name) {
  const auto found = kinds().find(name);
  ensure(found != kinds().end(), "no kind of instruction is called ", name);
  return *found->second;
}

int64_t Instruction::integer(std::string_view name, int64_t otherwise) const {
  const auto* value = find<int64_t>(*this, name);
  return value ? *value : otherwise;
}

float Instruction::real(std::string_view name, float otherwise) const {
  const auto* value = find<double>(*this, name);
  return value ? static_cast<float>(*value) : otherwise;
}

std::string_view Instruction::word(std::string_view name) const {
  const auto* value = find<std::string>(*this, name);
  return value ? *value : std::string_view();
}

Dims Instruction::integers(std::string_view name, const Dims& otherwise) const {
  const auto* value = find<Dims>(*this, name);
  return value ? *value : otherwise;
}

void Program::load() {
  std::vector<bool> read_plain(types.size());
  last_use.assign(types.size(), -1);
  for (int index = 0; index < std::ssize(instructions); ++index) {
    visit(instructions[index], [&](Instruction& instruction) {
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
