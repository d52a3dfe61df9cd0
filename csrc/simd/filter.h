// Filters that slide along rows of floats or bytes, with a vector of places in each register.
#pragma once

#include "simd/simd.h"

namespace ep::simd {

constexpr int64_t kFilterOutputs = 4;

struct FilterTap {
  int64_t offset, index;  // in a row of the source, and among the weights
};

// out[o][i] = the sum over inputs c and taps t of
// weights[c * input_step + o * output_step + t.index] * source[c][i + t.offset],
// plus bias[o * bias_step], and then clamped. Bytes are taken less their zero point, and give
// int32, which is exact while every partial sum fits a float.
struct RowFilter {
  DType type;
  const void *source, *zero;
  int64_t source_pitch, inputs;
  const FilterTap* taps;
  int64_t tap_count;
  const float* weights;
  int64_t input_step, output_step;
  int64_t outputs;  // up to kFilterOutputs
  float* out;
  int64_t out_pitch, places;
  const float* bias;  // or null
  int64_t bias_step;
  float low, high;
  int64_t lines, source_line, out_line;  // it is done so many times, each that much further on
};
void filter_rows(const RowFilter& filter);

}  // namespace ep::simd
