// Products of tiny matrices, with one product in each lane of a vector.
#pragma once

#include "simd/simd.h"

namespace ep::simd {

// Each element of a matrix is a row of `width` floats, a multiple of 16: one for each product.
struct AbreastProducts {
  struct Matrices {
    const float* data;
    int64_t outer_step, depth_step;  // to the next row of the left or column of the right
  };

  int64_t rows, depth, columns, width;
  Matrices left, right;
  float* out;  // [rows, columns, width]
  float scale;
  bool gives_integers;  // int32, in place of floats
};
void multiply_abreast(const AbreastProducts& products);

}  // namespace ep::simd
