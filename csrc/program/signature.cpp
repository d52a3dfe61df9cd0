#include "program/signature.h"

#include <algorithm>

namespace ep {

std::string text(Types types) {
  if (types == kAnyType) return "any type";
  if (types == kLikeFirst) return "the first input's type";
  std::vector<const char*> names;
  for (const DType type : kAllTypes) {
    if (types.contains(type)) names.push_back(name_of(type));
  }
  std::string result = names[0];
  for (size_t i = 1; i < names.size(); ++i) {
    result += std::string(i + 1 < names.size() ? ", " : " or ") + names[i];
  }
  return result;
}

const char* text(Attribute::Type type) {
  constexpr const char* kNames[] = {"an integer", "a real number", "a word", "a list of integers"};
  return kNames[type];
}

const Attribute* Signature::attribute(std::string_view attribute_name) const {
  const auto found = std::ranges::find(attributes, attribute_name, &Attribute::name);
  return found == attributes.end() ? nullptr : &*found;
}

const Operand* Signature::operand_at(const std::vector<Operand>& operands, size_t index) {
  if (index < operands.size()) return &operands[index];
  return !operands.empty() && operands.back().count == Count::Many ? &operands.back() : nullptr;
}

}  // namespace ep
