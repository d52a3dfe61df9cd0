// Products of bytes so shallow that they mostly rescale. Each sum goes straight to its result.
#include "simd/targets.h"

#define HWY_TARGET_INCLUDE "simd/gemm_shallow_bytes.cpp"
#include <hwy/foreach_target.h>

#include "simd/byte_dots-inl.h"
#include "simd/rescale-inl.h"

#if EP_TARGET_IS_USED
HWY_BEFORE_NAMESPACE();
namespace ep::simd::HWY_NAMESPACE {
namespace {

// So many panels stay in the first-level cache while the rows go by.
constexpr int64_t kChunkPanels = 16;

template <class Dot, DType type, int words>
struct ShallowBytes {
  // Their words stay in registers, if there are 32 of those.
  static constexpr int kRows = std::min(4, 24 / words);

  const Product p;
  const Rescale rescale;

  template <int rows, class Lanes>
  HWY_INLINE void put(int64_t row, int64_t column, Lanes lanes, const VI (&sums)[rows]) const {
    const auto out = [&](int r) EP_LAMBDA {
      float* y = reinterpret_cast<float*>(p.out + (row + r) * p.out_pitch) + column;
      return fetch_ahead(y), y;
    };
    if constexpr (type == DType::I32) {
      EP_UNROLL for (int r = 0; r < rows; ++r)
          store_results(lanes, hn::BitCast(D(), sums[r]), out(r));
    } else {
      const BiasClip& finish = rescale.finish;
      const V scale = load_columns(rescale.right_scale, column, lanes) * all(rescale.left_scale);
      const V shift = finish.bias ? lanes.load(finish.bias + column) : zero();
      EP_UNROLL for (int r = 0; r < rows; ++r) {
        V y = hn::MulAdd(hn::ConvertTo(D(), sums[r]), scale, shift);
        if (finish.addend)
          y = y + lanes.load(finish.addend + (row + r) * finish.addend_pitch + column);
        store_results(lanes, clamp(y, all(finish.low), all(finish.high)), out(r));
      }
    }
  }

  // `panel` is that of column `first`. Its padding lets whole vectors be read.
  template <int rows>
  HWY_INLINE void go_across(int64_t row, const std::byte* panel, int64_t first, int64_t end) const {
    VI left[rows][words];
    EP_UNROLL for (int r = 0; r < rows; ++r) {
      EP_UNROLL for (int k = 0; k < words; ++k) left[r][k] =
          broadcast_word(p.left + (row + r) * p.left_pitch + k * kWord);
    }
    for (int64_t start = first; start < end; start += p.block, panel += p.panel_pitch) {
      for_vectors(0, std::min(p.block, end - start), [&](int64_t i, auto lanes) EP_LAMBDA {
        VI sums[rows];
        const VI offsets = column_offsets(rescale, start + i, Whole());
        EP_UNROLL for (int r = 0; r < rows; ++r) sums[r] = offsets;
        if (rescale.row_sums) {
          const VI zeros = load_columns(rescale.right_zeros, start + i, lanes);
          EP_UNROLL for (int r = 0; r < rows; ++r) {
            sums[r] = offsets - hn::Set(DI(), rescale.row_sums[row + r]) * zeros;
          }
        }
        EP_UNROLL for (int k = 0; k < words; ++k) {
          const VI w =
              hn::LoadU(DI(), reinterpret_cast<const int32_t*>(panel + k * p.step_pitch) + i);
          EP_UNROLL for (int r = 0; r < rows; ++r) { sums[r] = Dot::add(sums[r], left[r][k], w); }
        }
        put(row, start + i, lanes, sums);
      });
    }
  }

  static HWY_NOINLINE void run(const Product& product, const Rescale& rescale) {
    const ShallowBytes own{product, rescale};  // a copy, which the stores cannot alias
    const Product& p = own.p;
    const std::byte* panel = p.right;
    for (int64_t first = 0, end; first < p.columns;
         first = end, panel += kChunkPanels * p.panel_pitch) {
      end = std::min(p.columns, first + kChunkPanels * p.block);
      int64_t row = 0;
      for (; row + kRows <= p.rows; row += kRows)
        own.template go_across<kRows>(row, panel, first, end);
      for (; row < p.rows; ++row) own.template go_across<1>(row, panel, first, end);
    }
  }
};

template <class Dot, int words>
void multiply_with(const Product& product, const Rescale& rescale) {
  if constexpr (words > 1) {
    if (product.words < words) return multiply_with<Dot, words - 1>(product, rescale);
  }
  rescale.type == DType::I32 ? ShallowBytes<Dot, DType::I32, words>::run(product, rescale)
                             : ShallowBytes<Dot, DType::F32, words>::run(product, rescale);
}

void multiply_shallow_bytes(const Product& product, ByteProducts how, const Rescale& rescale) {
  using enum ByteProducts;
  (how == Vnni ? multiply_with<VnniDot, most_shallow_words(Vnni)>
   : how == Mended
       ? multiply_with<SplitDot, most_shallow_words(Mended)>
       : multiply_with<SaturatingDot, most_shallow_words(Saturating)>)(product, rescale);
}

}  // namespace
}  // namespace ep::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace ep::simd {

void multiply_shallow_bytes(const Product& product, ByteProducts how, const Rescale& rescale) {
  EP_DISPATCH(multiply_shallow_bytes)(product, how, rescale);
}

}  // namespace ep::simd
#endif
