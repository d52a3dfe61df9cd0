// Products of floats so shallow that they mostly store. One operand stays in registers, and the
// results are written about in the order in which they lie.
#include "simd/gemm.h"
#include "simd/targets.h"

#define HWY_TARGET_INCLUDE "simd/gemm_shallow.cpp"
#include <hwy/foreach_target.h>

#include "simd/gemm-inl.h"

#if EP_TARGET_IS_USED
HWY_BEFORE_NAMESPACE();
namespace ep::simd::HWY_NAMESPACE {
namespace {

// So much of the right matrix stays in the first-level cache while the rows go by.
constexpr int64_t kChunkBytes = 16384;
// So much of a narrow result stays there while its vectors are made one after another.
constexpr int64_t kNarrow = 256, kLeastRowsDown = 8, kBlockResults = kLeastRowsDown * kNarrow;

template <int depth>
struct Shallow {
  const Product p;
  const BiasClip finish;

  HWY_INLINE void load_left(int64_t row, V (&x)[depth]) const {
    EP_UNROLL for (int k = 0; k < depth; ++k) {
      x[k] = hn::BitCast(D(), broadcast_word(p.left + row * p.left_pitch + k * kWord));
    }
  }

  template <class Lanes>
  HWY_INLINE void load_right(const std::byte* top, Lanes lanes, V (&w)[depth]) const {
    EP_UNROLL for (int k = 0; k < depth; ++k) {
      w[k] = lanes.load(reinterpret_cast<const float*>(top + k * p.step_pitch));
    }
  }

  template <class Lanes>
  HWY_INLINE V bias_at(int64_t column, Lanes lanes) const {
    return finish.bias ? lanes.load(finish.bias + column) : zero();
  }

  template <class Lanes>
  HWY_INLINE void put(int64_t row, int64_t column, Lanes lanes, V sum, const V (&x)[depth],
                      const V (&w)[depth]) const {
    EP_UNROLL for (int k = 0; k < depth; ++k) sum = hn::MulAdd(x[k], w[k], sum);
    if (finish.addend) sum = sum + lanes.load(finish.addend + row * finish.addend_pitch + column);
    float* y = reinterpret_cast<float*>(p.out + row * p.out_pitch) + column;
    __builtin_prefetch(y + kBlockResults, 1, 3);
    store_results(lanes, clamp(sum, all(finish.low), all(finish.high)), y);
  }

  // For narrow results, whose rows are too short to repay loading the left operand for each.
  HWY_INLINE void go_down(int64_t first, int64_t end) const {
    const std::byte* panel = p.right;
    for (int64_t left = 0; left < p.columns; left += p.block, panel += p.panel_pitch) {
      for_vectors(0, std::min(p.block, p.columns - left), [&](int64_t i, auto lanes) EP_LAMBDA {
        V x[depth], w[depth];
        load_right(panel + i * kWord, lanes, w);
        const V bias = bias_at(left + i, lanes);
        for (int64_t row = first; row < end; ++row)
          load_left(row, x), put(row, left + i, lanes, bias, x, w);
      });
    }
  }

  // `panel` is that of column `first`.
  template <int rows>
  HWY_INLINE void go_across(int64_t row, const std::byte* panel, int64_t first, int64_t end) const {
    V x[rows][depth], w[depth];
    EP_UNROLL for (int r = 0; r < rows; ++r) load_left(row + r, x[r]);
    for (int64_t left = first; left < end; left += p.block, panel += p.panel_pitch) {
      for_vectors(0, std::min(p.block, end - left), [&](int64_t i, auto lanes) EP_LAMBDA {
        load_right(panel + i * kWord, lanes, w);
        const V bias = bias_at(left + i, lanes);
        EP_UNROLL for (int r = 0; r < rows; ++r) put(row + r, left + i, lanes, bias, x[r], w);
      });
    }
  }

  static void run(const Product& product, const BiasClip& finish) {
    const Shallow own{product, finish};  // a copy, which the stores cannot alias
    const Product& p = own.p;
    if (p.columns <= kLanes) return own.go_down(0, p.rows);
    if (p.columns <= kNarrow && p.rows >= kLeastRowsDown) {
      const int64_t height = kBlockResults / p.columns;
      for (int64_t row = 0; row < p.rows; row += height)
        own.go_down(row, std::min(p.rows, row + height));
      return;
    }
    const int64_t panels = kChunkBytes / (depth * kMostVectors * kVectorBytes);
    const std::byte* panel = p.right;
    for (int64_t first = 0, end; first < p.columns; first = end, panel += panels * p.panel_pitch) {
      end = std::min(p.columns, first + panels * p.block);
      int64_t row = 0;
      for (; row + 2 <= p.rows; row += 2) own.template go_across<2>(row, panel, first, end);
      if (row < p.rows) own.template go_across<1>(row, panel, first, end);
    }
  }
};

void multiply_shallow(const Product& product, const BiasClip& finish) {
  static constexpr auto kByDepth = []<int... i>(std::integer_sequence<int, i...>) {
    return std::array{&Shallow<i + 1>::run...};
  }(std::make_integer_sequence<int, kMostShallowDepth>());
  kByDepth[product.words - 1](product, finish);
}

}  // namespace
}  // namespace ep::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace ep::simd {

void multiply_shallow(const Product& product, const BiasClip& finish) {
  EP_DISPATCH(multiply_shallow)(product, finish);
}

}  // namespace ep::simd
#endif
