// How a matrix of floats is held as codes of a few bits: weight = (code - zero) * scale.
#pragma once

#include "base/types.h"

namespace ep {

// A panel of `kColumns` columns is its groups in order. A group is a scale for each column, then a
// zero for each unless they share one, then the codes as [words][columns]. A word is four bytes of
// one column's codes, which are unsigned and start at its low bits.
struct Coding {
  static constexpr int64_t kColumns = 32, kStepBytes = 4 * kColumns;
  enum class Zeros { Shared, Bytes, Floats };

  int64_t bits = 0;   // 2, 4 or 8; 0 for a matrix that is not coded
  int64_t group = 0;  // the codes down a column that share a scale, a multiple of 16
  DType scale_type = DType::F32;
  Zeros zeros = Zeros::Shared;
  int64_t shared_zero = 0;

  bool operator==(const Coding&) const = default;
  explicit operator bool() const { return bits > 0; }

  int64_t words() const { return group * bits / 32; }  // of a group
  int64_t zeros_offset() const { return kColumns * size_of(scale_type); }
  int64_t codes_offset() const {
    return zeros_offset() + kColumns * (zeros == Zeros::Floats ? 4 : zeros == Zeros::Bytes);
  }
  int64_t group_bytes() const { return codes_offset() + words() * kStepBytes; }
};

}  // namespace ep
