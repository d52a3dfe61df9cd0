// What a kind of instruction takes and gives. Each kernel declares its own, `verify` holds every
// Program to them, and docs/instructions.md is generated from them.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/tensor.h"

namespace ep {

struct Instruction;
struct Program;

class Types {
 public:
  constexpr Types(std::initializer_list<DType> types) {
    for (const DType type : types) bits_ |= 1u << static_cast<int>(type);
  }

  constexpr bool contains(DType type) const {
    return size_of(type) > 0 && (bits_ >> static_cast<int>(type) & 1);
  }
  constexpr Types operator|(Types other) const { return other.bits_ |= bits_, other; }
  constexpr bool operator==(const Types&) const = default;

 private:
  uint32_t bits_ = 0;
};

constexpr Types kLikeFirst{};  // whichever type the instruction's first input has
constexpr Types kF32{DType::F32}, kI32{DType::I32}, kI64{DType::I64}, kBool{DType::Bool};
constexpr Types kBytes{DType::U8, DType::I8};
constexpr Types kWideIntegers = kI32 | kI64;
constexpr Types kIntegers = kBytes | kWideIntegers;
constexpr Types kNumbers = kF32 | kIntegers;
constexpr Types kAnyType = kNumbers | kBool |
                           Types{DType::U16, DType::I16, DType::U32, DType::U64} |
                           Types{DType::F16, DType::BF16, DType::F64};

// "f32, u8 or i8"
std::string text(Types types);

enum class Count { One, Optional, Many };  // only the last operand may be Many: one or more

enum class Role {
  Data,
  Shape,   // planning reads its contents, and so waits for the run if they are not known
  Weight,  // a constant is packed when the Program is loaded
  Table,   // only the rows that are picked are read, so a constant may stay on disk or be packed
  // Where it can be, its `axis` is left out of the plan's key, and steps read its size as they run.
  Growing,
  Length,  // its contents are checked before any step runs, and size the results that grow
};

struct Operand {
  const char* name;
  Types types;
  Count count = Count::One;
  Role role = Role::Data;
  int axis = 0;  // the one that grows, counted from the end
};

inline Operand optional(Operand operand) { return operand.count = Count::Optional, operand; }
inline Operand many(Operand operand) { return operand.count = Count::Many, operand; }
inline Operand weight(Operand operand) { return operand.role = Role::Weight, operand; }
inline Operand table(Operand operand) { return operand.role = Role::Table, operand; }
inline Operand planned(Operand operand) { return operand.role = Role::Shape, operand; }
inline Operand length(Operand operand) { return operand.role = Role::Length, operand; }
inline Operand growing(Operand operand, int axis) {
  return operand.role = Role::Growing, operand.axis = axis, operand;
}

using AttributeValue = std::variant<int64_t, double, std::string, Dims>;

struct Attribute {
  enum Type { Integer, Real, Word, Integers };  // in the order of AttributeValue

  const char* name;
  Type type;
  bool required = true;
  std::optional<AttributeValue> otherwise = {};  // none for a list whose default follows the rank
  std::vector<std::string> words = {};           // all that a Word may be
};

// "an integer"
const char* text(Attribute::Type type);

inline Attribute integer(const char* name) { return {name, Attribute::Integer}; }
inline Attribute integer(const char* name, int64_t otherwise) {
  return {name, Attribute::Integer, false, otherwise};
}
inline Attribute flag(const char* name) { return integer(name, 0); }
inline Attribute real(const char* name) { return {name, Attribute::Real}; }
inline Attribute real(const char* name, double otherwise) {
  return {name, Attribute::Real, false, otherwise};
}
inline Attribute word(const char* name, std::vector<std::string> words) {
  return {name, Attribute::Word, true, {}, std::move(words)};
}
// A word that is the first of these unless it is given.
inline Attribute choice(const char* name, std::vector<std::string> words) {
  return {name, Attribute::Word, false, words.front(), words};
}
inline Attribute list(const char* name) { return {name, Attribute::Integers, false}; }

template <class T>
std::vector<T> operator+(std::vector<T> first, const std::vector<T>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}
using Attributes = std::vector<Attribute>;

enum class Form {
  Plain,
  Elementwise,  // it may be part of an epilogue or a chain
  Fused,        // it has a body of other instructions, which is its meaning
};

struct Signature {
  const char* name;
  const char* meaning;
  std::vector<Operand> inputs = {};
  std::vector<Operand> outputs = {};
  Attributes attributes = {};
  Form form = Form::Plain;
  bool takes_epilogue = false;
  // Throws if the instruction breaks a rule that the fields above cannot state.
  void (*check)(const Program&, const Instruction&) = nullptr;
  // Whether every later release must know it, with this meaning: see docs/file-format.md. Any other
  // kind is stored with a body. No fused kind lasts.
  bool lasting = true;

  // The operand that input `index` is, or null if there is none.
  const Operand* input(size_t index) const { return operand_at(inputs, index); }
  const Operand* output(size_t index) const { return operand_at(outputs, index); }
  const Attribute* attribute(std::string_view attribute_name) const;

 private:
  static const Operand* operand_at(const std::vector<Operand>& operands, size_t index);
};

}  // namespace ep
