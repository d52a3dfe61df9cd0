// Products by weights that are held as codes of a few bits.
#pragma once

#include "base/coding.h"
#include "simd/gemm.h"

namespace ep::simd {

// A rounded row is its groups in order: a byte for each element, in the order in which the kernel
// meets the codes, and then this.
struct RoundedGroup {
  float scale;
  // Minus the sum of the bytes: times the zero if the weights share one, and else a float's bits.
  int32_t offset;
};

inline int64_t rounded_row_bytes(int64_t depth, const Coding& coding) {
  return ceil_div(depth, coding.group) * (coding.group + int64_t{sizeof(RoundedGroup)});
}
// Rounds each group to 127 steps of its largest magnitude.
void round_row(const float* x, int64_t depth, const Coding& coding, std::byte* out);

// In both of these, `words` is the depth.
void multiply_rounded_rows(const Product& product, const Coding& coding, bool vnni,
                           const BiasClip& finish);
// One row of floats, which is padded with zeros to whole groups.
void multiply_row_by_codes(const Product& product, const Coding& coding, const BiasClip& finish);

// The rows [top, top + count) of a panel as floats. `top` is a multiple of 16, and `out` has room
// for rows up to the next one.
void widen_codes(const std::byte* panel, const Coding& coding, int64_t top, int64_t count,
                 float* out, int64_t pitch);

}  // namespace ep::simd
