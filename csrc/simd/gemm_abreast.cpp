#include "simd/gemm_abreast.h"

#include "simd/targets.h"

#define HWY_TARGET_INCLUDE "simd/gemm_abreast.cpp"
#include <hwy/foreach_target.h>

#include "simd/math-inl.h"

#if EP_TARGET_IS_USED
HWY_BEFORE_NAMESPACE();
namespace ep::simd::HWY_NAMESPACE {
namespace {

template <int rows, int columns>
HWY_INLINE void multiply_block(const AbreastProducts& p, int64_t row, int64_t column) {
  for (int64_t lane = 0; lane < p.width; lane += kLanes) {
    const float* left = p.left.data + row * p.left.outer_step + lane;
    const float* right = p.right.data + column * p.right.outer_step + lane;
    V sums[rows * columns];
    EP_UNROLL for (V& sum : sums) sum = zero();
    for (int64_t k = 0; k < p.depth; ++k, left += p.left.depth_step, right += p.right.depth_step) {
      EP_UNROLL for (int i = 0; i < rows * columns; ++i) {
        sums[i] = hn::MulAdd(hn::LoadU(D(), left + i / columns * p.left.outer_step),
                             hn::LoadU(D(), right + i % columns * p.right.outer_step), sums[i]);
      }
    }
    EP_UNROLL for (int i = 0; i < rows * columns; ++i) {
      const V result = p.gives_integers ? hn::BitCast(D(), hn::ConvertInRangeTo(DI(), sums[i]))
                                        : sums[i] * all(p.scale);
      const int64_t element = (row + i / columns) * p.columns + column + i % columns;
      hn::StoreU(result, D(), p.out + element * p.width + lane);
    }
  }
}

template <int rows>
HWY_INLINE void multiply_rows(const AbreastProducts& p, int64_t row) {
  int64_t column = 0;
  for (; column + 4 <= p.columns; column += 4) multiply_block<rows, 4>(p, row, column);
  for (; column + 2 <= p.columns; column += 2) multiply_block<rows, 2>(p, row, column);
  if (column < p.columns) multiply_block<rows, 1>(p, row, column);
}

void multiply_abreast(const AbreastProducts p) {
  int64_t row = 0;
  for (; row + 2 <= p.rows; row += 2) multiply_rows<2>(p, row);
  if (row < p.rows) multiply_rows<1>(p, row);
}

}  // namespace
}  // namespace ep::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace ep::simd {

void multiply_abreast(const AbreastProducts& products) { EP_DISPATCH(multiply_abreast)(products); }

}  // namespace ep::simd
#endif
