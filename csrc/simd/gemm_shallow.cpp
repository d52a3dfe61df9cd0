// Products of floats so shallow that they mostly store. A strip of the right matrix stays in
// registers, and the results are written about in the order in which they lie.
#include "simd/gemm_loops.h"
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
// More rows at once would scatter the stores, unless a row is one panel. Fewer would not repay
// loading the right matrix.
constexpr int64_t kRows = 8, kRowsOfOnePanel = 32;
constexpr int64_t kResultsAhead = 2048, kPanelsAhead = 4;

// A plain product has a bias for each column, and nothing else to apply.
template <int depth, bool is_plain>
struct Shallow {
  // Each takes a register for every step, one for its bias and one for its sum.
  static constexpr int kFitting = (kRegisters - 3) / (depth + 2);
  static constexpr int kVectors = kFitting >= 4 ? 4 : kFitting >= 2 ? 2 : 1;

  // Some rows of the columns from `column` on, whose right matrix starts at `top`.
  struct Strip {
    int64_t first, end, column;
    const std::byte* top;
  };

  const Product p;
  const BiasClip finish;

  // `last` says which lanes of the last vector exist.
  template <int vectors, class Last>
  HWY_INLINE void make(const Strip strip, Last last) const {
    const auto for_each = [&](auto body) EP_LAMBDA {
      EP_UNROLL for (int v = 0; v + 1 < vectors; ++v) body(v, Whole());
      body(vectors - 1, last);
    };
    V w[vectors][depth], bias[vectors], sums[vectors];
    for_each([&](int v, auto lanes) EP_LAMBDA {
      EP_UNROLL for (int k = 0; k < depth; ++k) {
        w[v][k] =
            lanes.load(reinterpret_cast<const float*>(strip.top + k * p.step_pitch) + v * kLanes);
      }
      bias[v] = finish.bias ? lanes.load(finish.bias + strip.column + v * kLanes) : zero();
    });
    const V low = all(finish.low), high = all(finish.high);
    for (int64_t row = strip.first; row < strip.end; ++row) {
      EP_UNROLL for (int k = 0; k < depth; ++k) {
        const V x = hn::BitCast(D(), broadcast_word(p.left + row * p.left_pitch + k * kWord));
        EP_UNROLL for (int v = 0; v < vectors; ++v) sums[v] =
            hn::MulAdd(x, w[v][k], k ? sums[v] : bias[v]);
      }
      if (!is_plain && finish.row_bias) {
        EP_UNROLL for (V& sum : sums) sum = sum + all(finish.row_bias[row]);
      } else if (!is_plain && finish.addend) {
        const float* addend = finish.addend + row * finish.addend_pitch + strip.column;
        for_each([&](int v, auto lanes)
                     EP_LAMBDA { sums[v] = sums[v] + lanes.load(addend + v * kLanes); });
      }
      float* y = reinterpret_cast<float*>(p.out + row * p.out_pitch) + strip.column;
      for_each([&](int v, auto lanes) EP_LAMBDA {
        __builtin_prefetch(y + v * kLanes + kResultsAhead, 1, 3);
        store_results(lanes, is_plain ? sums[v] : clamp(sums[v], low, high), y + v * kLanes);
      });
    }
  }

  template <int vectors = kVectors>
  HWY_INLINE void make_narrow(const Strip strip, int64_t width) const {
    constexpr int64_t kBefore = (vectors - 1) * kLanes;
    if constexpr (vectors > 1) {
      if (width <= kBefore) return make_narrow<vectors - 1>(strip, width);
    }
    if (width == vectors * kLanes) return make<vectors>(strip, Whole());
    make<vectors>(strip, Partial{static_cast<size_t>(width - kBefore)});
  }

  HWY_INLINE void make_panel(Strip strip) const {
    const int64_t end = std::min(p.columns, strip.column + p.block);
    for (int64_t at = 0; strip.first == 0 && at < p.block * kWord; at += kCacheLine) {
      const std::byte* later = strip.top + kPanelsAhead * p.panel_pitch + at;
      EP_UNROLL for (int k = 0; k < depth; ++k) __builtin_prefetch(later + k * p.step_pitch, 0, 3);
    }
    for (; strip.column + kVectors * kLanes <= end; strip.column += kVectors * kLanes) {
      make<kVectors>(strip, Whole());
      strip.top += kVectors * kVectorBytes;
    }
    if (strip.column < end) make_narrow(strip, end - strip.column);
  }

  static void run(const Product& product, const BiasClip& finish) {
    const Shallow own{product, finish};  // a copy, which the stores cannot alias
    const Product& p = own.p;
    constexpr int64_t kPanels = kChunkBytes / (depth * kMostVectors * kVectorBytes);
    const int64_t height = p.columns <= p.block ? kRowsOfOnePanel : kRows;
    const std::byte* chunk = p.right;
    for (int64_t left = 0; left < p.columns;
         left += kPanels * p.block, chunk += kPanels * p.panel_pitch) {
      const int64_t right = std::min(p.columns, left + kPanels * p.block);
      for (int64_t row = 0; row < p.rows; row += height) {
        Strip strip{row, std::min(p.rows, row + height), left, chunk};
        for (; strip.column < right; strip.column += p.block, strip.top += p.panel_pitch)
          own.make_panel(strip);
      }
    }
  }
};

void multiply_shallow(const Product& product, const BiasClip& finish) {
  static constexpr auto kByDepth = []<int... i>(std::integer_sequence<int, i...>) {
    return std::array{std::array{&Shallow<i + 1, false>::run, &Shallow<i + 1, true>::run}...};
  }(std::make_integer_sequence<int, kMostShallowDepth>());
  const bool is_plain =
      !finish.addend && !finish.row_bias && finish.low == -kInfinity && finish.high == kInfinity;
  kByDepth[product.words - 1][is_plain](product, finish);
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
