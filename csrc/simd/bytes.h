// Elementwise loops over 8-bit tensors whose parameters are the same for every element.
#pragma once

#include <array>

#include "simd/simd.h"

namespace ep::simd {

// A scale and a zero point.
struct Grid {
  float scale;
  int32_t zero;
};

// What such a loop finds as the last input of its Tile.
union Parameters {
  Grid grid;                       // quantize_uniform and dequantize_uniform
  std::array<float, 4> reals;      // add_quantized and mul_quantized: as their attributes
  std::array<uint8_t, 256> table;  // look_up
};
constexpr int kParameters = kMaxOperands - 1;

// As find_op, for the loops that take Parameters, and for quantize_by_rows.
TileOp find_byte_op(std::string_view name, DType in, DType out);

// The range of a tensor, which always takes in 0.
struct Range {
  float low = 0, high = 0;

  void include(Range other);
  void include(const float* x, int64_t count) { widen_range(x, count, low, high); }
  // The uint8 grid that spans it.
  Grid grid() const;
};
void quantize_row(const float* x, int64_t count, Grid grid, uint8_t* out);

}  // namespace ep::simd
