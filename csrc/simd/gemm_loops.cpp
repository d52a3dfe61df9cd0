#include "simd/gemm_loops.h"

#include "simd/targets.h"

namespace ep::simd {

void multiply_floats(const Product& product, const BiasClip& finish) {
  // With less, adding up the lanes of a column costs more than they save.
  constexpr int64_t kLeastThinDepth = 10;
  constexpr int64_t kMostInSixteenRegisters = 9;
  const int64_t depth = product.words;
  if (product.pieces || depth == 0) return multiply_in_blocks(product, finish);
  if (product.is_thin && depth >= kLeastThinDepth && !finish.row_bias)
    return multiply_thin(product, finish);
  if (depth <= (use_avx512() ? kMostShallowDepth : kMostInSixteenRegisters))
    return multiply_shallow(product, finish);
  multiply_in_blocks(product, finish);
}

}  // namespace ep::simd
