// Means of 8-bit numbers on a grid, from their exact sums.
#pragma once

#include "simd/bytes.h"

namespace ep::simd {

struct Averaging {
  DType type;
  Grid grid;
  int64_t count;  // of the numbers in each mean
};

// The mean of each row, where the rows follow on without a gap.
void average_rows(const Averaging& how, const uint8_t* x, int64_t rows, float* out);
// The mean of each column.
void average_columns(const Averaging& how, const uint8_t* x, int64_t pitch, int64_t columns,
                     float* out);

}  // namespace ep::simd
