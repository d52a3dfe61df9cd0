// Products of floats whose columns fit one vector. Where there is room, each column takes several
// lanes, which go through the depth side by side and are added up at the end.
#include "simd/gemm_loops.h"
#include "simd/targets.h"

#define HWY_TARGET_INCLUDE "simd/gemm_thin.cpp"
#include <hwy/foreach_target.h>

#include "simd/gemm-inl.h"

#if EP_TARGET_IS_USED
HWY_BEFORE_NAMESPACE();
namespace ep::simd::HWY_NAMESPACE {
namespace {

constexpr int kRows = 8;

template <int fold>
class Thin {
 public:
  static void run(const Product& product, const BiasClip& finish) {
    const Thin own(product, finish);  // a copy, which the stores cannot alias
    int64_t row = 0;
    for (; row + kRows <= product.rows; row += kRows) own.template make<kRows>(row);
    for (; row < product.rows; ++row) own.template make<1>(row);
  }

 private:
  // The last step ends with the depth, and so may overlap the one before.
  HWY_INLINE Thin(const Product& product, const BiasClip& finish)
      : p_(product), finish_(finish), last_((product.words - 1) / fold) {
    for (int64_t step = 0; step < last_; ++step) weights_[step] = woven<fold>(step * fold);
    weights_[last_] = woven<fold>(p_.words - fold);
  }

  HWY_INLINE Partial columns() const { return {static_cast<size_t>(p_.columns)}; }

  // So many rows of the right matrix, which lie `fold / count` apart, column by column.
  template <int count>
  HWY_INLINE V woven(int64_t first) const {
    if constexpr (count == 1) {
      return columns().load(reinterpret_cast<const float*>(p_.right + first * p_.step_pitch));
    } else {
      return hn::InterleaveWholeLower(D(), woven<count / 2>(first),
                                      woven<count / 2>(first + fold / count));
    }
  }

  static HWY_INLINE V repeated(const std::byte* from) {
    if constexpr (fold == 1) return hn::BitCast(D(), broadcast_word(from));
    if constexpr (fold == 4) return hn::LoadDup128(D(), reinterpret_cast<const float*>(from));
    double pair;
    std::memcpy(&pair, from, sizeof pair);
    return hn::BitCast(D(), hn::Set(Doubles(), pair));
  }

  template <int rows>
  HWY_INLINE void make(int64_t row) const {
    const std::byte* left = p_.left + row * p_.left_pitch;
    const auto is_new = hn::RebindMask(D(), (hn::Iota(DI(), 0) & hn::Set(DI(), fold - 1)) >=
                                                hn::Set(DI(), (last_ + 1) * fold - p_.words));
    V sums[rows];
    EP_UNROLL for (int r = 0; r < rows; ++r) {
      const V x = repeated(left + r * p_.left_pitch + (p_.words - fold) * kWord);
      sums[r] = hn::IfThenElseZero(is_new, x * weights_[last_]);
    }
    for (int64_t step = 0; step < last_; ++step, left += fold * kWord) {
      EP_UNROLL for (int r = 0; r < rows; ++r) {
        sums[r] = hn::MulAdd(repeated(left + r * p_.left_pitch), weights_[step], sums[r]);
      }
    }
    const V bias = finish_.bias ? columns().load(finish_.bias) : zero();
    EP_UNROLL for (int r = 0; r < rows; ++r) {
      V y = sums[r];
      if constexpr (fold == 4) y = y + hn::Shuffle1032(y);
      if constexpr (fold > 1) y = hn::TableLookupLanes(y + hn::Shuffle2301(y), firsts());
      y = y + bias;
      if (finish_.addend) y = y + columns().load(finish_.addend + (row + r) * finish_.addend_pitch);
      y = clamp(y, all(finish_.low), all(finish_.high));
      auto* to = reinterpret_cast<float*>(p_.out + (row + r) * p_.out_pitch);
      fold == 1 && p_.columns == kLanes ? store_results(Whole(), y, to)
                                        : store_results(columns(), y, to);
    }
  }

  // The first lane of each column.
  static HWY_INLINE auto firsts() {
    return hn::IndicesFromVec(D(),
                              hn::Iota(DI(), 0) * hn::Set(DI(), fold) & hn::Set(DI(), kLanes - 1));
  }

  const Product p_;
  const BiasClip finish_;
  const int64_t last_;
  V weights_[kMostThinDepth / fold];
};

void multiply_thin(const Product& product, const BiasClip& finish) {
  if (2 * product.columns > kLanes) return Thin<1>::run(product, finish);
  4 * product.columns <= kLanes ? Thin<4>::run(product, finish) : Thin<2>::run(product, finish);
}

}  // namespace
}  // namespace ep::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace ep::simd {

void multiply_thin(const Product& product, const BiasClip& finish) {
  EP_DISPATCH(multiply_thin)(product, finish);
}

}  // namespace ep::simd
#endif
