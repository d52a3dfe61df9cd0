// Element types.
#pragma once

#include <cstdint>

namespace ep {

// Numbered as in ONNX's TensorProto.
enum class DType : int {
  F32 = 1,
  U8 = 2,
  I8 = 3,
  U16 = 4,
  I16 = 5,
  I32 = 6,
  I64 = 7,
  Bool = 9,
  F16 = 10,
  F64 = 11,
  U32 = 12,
  U64 = 13,
  BF16 = 16,
};

constexpr DType kAllTypes[] = {DType::F32, DType::F16, DType::BF16, DType::F64, DType::U8,
                               DType::I8,  DType::U16, DType::I16,  DType::U32, DType::I32,
                               DType::U64, DType::I64, DType::Bool};

constexpr const char* name_of(DType type) {
  constexpr const char* kNames[] = {"f32", "f16", "bf16", "f64", "u8",  "i8",  "u16",
                                    "i16", "u32", "i32",  "u64", "i64", "bool"};
  for (int i = 0; const DType known : kAllTypes) {
    if (known == type) return kNames[i];
    ++i;
  }
  return "an unknown type";
}

// In bytes; 0 for a type that we do not hold.
constexpr int64_t size_of(DType type) {
  using enum DType;
  switch (type) {
    case U8:
    case I8:
    case Bool:
      return 1;
    case U16:
    case I16:
    case F16:
    case BF16:
      return 2;
    case F32:
    case I32:
    case U32:
      return 4;
    case I64:
    case U64:
    case F64:
      return 8;
  }
  return 0;
}

// Calls `visit` with a zero of the C++ type, for the types that we compute on. Bool is a byte.
template <class Visitor>
auto with_arithmetic_type(DType type, Visitor visit) {
  using enum DType;
  switch (type) {
    case U8:
    case Bool:
      return visit(uint8_t{});
    case I8:
      return visit(int8_t{});
    case I32:
      return visit(int32_t{});
    case I64:
      return visit(int64_t{});
    default:
      return visit(float{});
  }
}

// Calls `visit` with a zero of the unsigned type of that size, for code that only moves elements.
template <class Visitor>
auto with_word(int64_t size, Visitor visit) {
  switch (size) {
    case 1:
      return visit(uint8_t{});
    case 2:
      return visit(uint16_t{});
    case 4:
      return visit(uint32_t{});
    default:
      return visit(uint64_t{});
  }
}

constexpr int64_t ceil_div(int64_t a, int64_t b) { return a / b + (a % b > 0); }
constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

constexpr int64_t kCacheLine = 64;

}  // namespace ep
