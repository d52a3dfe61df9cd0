// Filters that slide along rows of floats, with a vector of places in each register.
#pragma once

#include "simd/simd.h"

namespace ep::simd {

constexpr int64_t kFilterPlaces = 16;

struct FilterTap {
  int64_t offset, index;  // in a row of the source, and among a filter's weights
};

// out[o][i] = the sum over inputs c and taps t of weights[c][o][t.index] * source[c][i + t.offset]
struct RowFilter {
  const float* source;
  int64_t source_pitch, inputs;
  const FilterTap* taps;
  int64_t tap_count;
  const float* weights;
  int64_t weights_of_filter, outputs;
  float* out;
  int64_t out_pitch;
  int64_t places;  // a multiple of kFilterPlaces
};
void filter_rows(const RowFilter& filter);

}  // namespace ep::simd
