#include "program/program.h"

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

}  // namespace

Kind::Kind(Signature signature, Plan plan, Prepare prepare)
    : Signature(std::move(signature)), plan(plan), prepare(prepare) {
  lasting &= form != Form::Fused;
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

}  // namespace ep
