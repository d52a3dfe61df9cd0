// The loops for products of floats, among which multiply_floats chooses.
#pragma once

#include "simd/gemm.h"

namespace ep::simd {

void multiply_in_blocks(const Product& product, const BiasClip& finish);
// For a depth of 1 to kMostShallowDepth, with rows that are not in pieces.
void multiply_shallow(const Product& product, const BiasClip& finish);
// For a thin product of such rows, with a depth of 4 or more and no bias for each row.
void multiply_thin(const Product& product, const BiasClip& finish);

}  // namespace ep::simd
