#include "simd/gemm_loops.h"

#include "simd/targets.h"

namespace ep::simd {

void multiply_floats(const Product& product, const BiasClip& finish) {
  // With less, adding up the lanes of a column costs more than they save.
  constexpr int64_t kLeastFoldedDepth = 10;
  constexpr int64_t kMostInSixteenRegisters = 9;
  const int64_t depth = product.words, half_vector = use_avx512() ? 8 : 4;
  if (product.pieces || depth == 0) return multiply_in_blocks(product, finish);
  const bool is_shallow = depth <= (use_avx512() ? kMostShallowDepth : kMostInSixteenRegisters);
  const bool folds = product.columns <= half_vector && depth >= kLeastFoldedDepth;
  if (product.is_thin && !finish.row_bias && (folds || !is_shallow))
    return multiply_thin(product, finish);
  if (is_shallow) return multiply_shallow(product, finish);
  multiply_in_blocks(product, finish);
}

}  // namespace ep::simd
