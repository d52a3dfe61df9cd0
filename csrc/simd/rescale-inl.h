// From sums of 8-bit products to results, a panel of columns at a time.
#if defined(EP_SIMD_RESCALE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef EP_SIMD_RESCALE_INL_H
#undef EP_SIMD_RESCALE_INL_H
#else
#define EP_SIMD_RESCALE_INL_H
#endif

#include "simd/gemm-inl.h"

#if EP_TARGET_IS_USED
HWY_BEFORE_NAMESPACE();
namespace ep::simd::HWY_NAMESPACE {

// Zeros if there are none.
template <class T, class Lanes>
HWY_INLINE auto load_columns(PerColumn<T> values, int64_t column, Lanes lanes) {
  const hn::Rebind<T, D> d;
  if (values.varies) return lanes.load(d, values.data + column);
  return hn::Set(d, values.data ? *values.data : 0);
}

// What the left zero point takes from each sum.
template <class Lanes>
HWY_INLINE VI column_offsets(const Rescale& rescale, int64_t column, Lanes lanes) {
  if (!rescale.column_sums) return hn::Zero(DI());
  return lanes.load(DI(), rescale.column_sums + column) * hn::Set(DI(), -rescale.left_zero);
}

// A Rescale for up to four vectors of columns: round(clamp((sum + offset) * scale + shift)) + zero.
class PanelRescale {
 public:
  // With `is_offset`, the sums will have started from the offsets.
  HWY_INLINE PanelRescale(const Rescale& rescale, int64_t column, int64_t columns, bool is_offset)
      : rescale_(rescale), column_(column), columns_(columns), is_offset_(is_offset) {
    auto fits_int32 = hn::FirstN(D(), kLanes);  // whatever the sum
    const V step = all(rescale.step);
    for_vectors(0, columns, [&](int64_t i, auto lanes) EP_LAMBDA {
      const int64_t at = column + i, v = i / kLanes;
      offsets_[v] = column_offsets(rescale, at, lanes);
      right_zeros_[v] = load_columns(rescale.right_zeros, at, lanes);
      if (rescale.type == DType::I32) return;
      scales_[v] = load_columns(rescale.right_scale, at, lanes) * all(rescale.left_scale);
      shifts_[v] = rescale.finish.bias ? lanes.load(rescale.finish.bias + at) : zero();
      if (rescale.type == DType::F32) return;
      if (rescale.step != 1) scales_[v] = scales_[v] / step, shifts_[v] = shifts_[v] / step;
      fits_int32 = hn::And(fits_int32, hn::MulAdd(hn::Abs(scales_[v]), all(0x1p31f),
                                                  hn::Abs(shifts_[v])) < all(0x1p31f));
    });
    low_ = rescale.finish.low, high_ = rescale.finish.high;
    if (size_of(rescale.type) > 1) return;
    const auto least = static_cast<float>((rescale.type == DType::I8 ? -128 : 0) - rescale.zero);
    low_ = std::clamp(low_ / rescale.step, least, least + 255);
    high_ = std::clamp(high_ / rescale.step, least, least + 255);
    only_narrows_ = is_offset && hn::AllTrue(D(), fits_int32) && !rescale.row_sums &&
                    low_ == least && high_ == least + 255;
  }

  using Offsets = VI[kMostVectors];
  HWY_INLINE const Offsets& offsets() const { return offsets_; }

  // `sums` and `out` start at the panel's first column, and at row `row` of the product.
  HWY_INLINE void store(const int32_t* sums, int64_t sums_pitch, int64_t row, int64_t rows,
                        std::byte* out, int64_t out_pitch) const {
    const Rows given{sums, sums_pitch, row, rows, out, out_pitch};
    const auto store_with = [&](auto last) EP_LAMBDA {
      if (columns_ > 3 * kLanes) return store_vectors<4>(given, last);
      if (columns_ > 2 * kLanes) return store_vectors<3>(given, last);
      columns_ > kLanes ? store_vectors<2>(given, last) : store_vectors<1>(given, last);
    };
    columns_ % kLanes ? store_with(Partial{static_cast<size_t>(columns_ % kLanes)})
                      : store_with(Whole());
  }

 private:
  struct Rows {
    const int32_t* sums;
    int64_t sums_pitch, first, count;
    std::byte* out;
    int64_t out_pitch;
  };

  template <int vectors, class Last>
  HWY_NOINLINE void store_vectors(const Rows& given, Last last) const {
    const auto for_each = [&](auto body) EP_LAMBDA {
      EP_UNROLL for (int v = 0; v + 1 < vectors; ++v) body(v, Whole());
      body(vectors - 1, last);
    };
    // Copies, which the stores cannot alias.
    const Rows rows = given;
    VI offsets[vectors];
    V scales[vectors], shifts[vectors];
    for_each([&](int v, auto) EP_LAMBDA {
      offsets[v] = is_offset_ ? hn::Zero(DI()) : offsets_[v], scales[v] = scales_[v],
      shifts[v] = shifts_[v];
    });
    const V low = all(low_), high = all(high_);
    const int32_t* const row_sums = rescale_.row_sums;
    const auto for_rows = [&](auto body) EP_LAMBDA {
      for (int64_t r = 0; r < rows.count; ++r) {
        VI sums[vectors];
        for_each([&](int v, auto lanes) EP_LAMBDA {
          sums[v] = lanes.load(DI(), rows.sums + r * rows.sums_pitch + v * kLanes) + offsets[v];
        });
        if (row_sums) {
          const VI row_sum = hn::Set(DI(), row_sums[rows.first + r]);
          for_each([&](int v, auto) EP_LAMBDA { sums[v] = sums[v] - row_sum * right_zeros_[v]; });
        }
        body(sums, rows.first + r, rows.out + r * rows.out_pitch);
      }
    };
    const auto scaled = [&](VI* sums, int v) EP_LAMBDA {
      return hn::MulAdd(hn::ConvertTo(D(), sums[v]), scales[v], shifts[v]);
    };

    if (rescale_.type == DType::I32) {
      for_rows([&](VI* sums, int64_t, std::byte* out) EP_LAMBDA {
        for_each([&](int v, auto lanes) EP_LAMBDA {
          lanes.store(DI(), sums[v], reinterpret_cast<int32_t*>(out) + v * kLanes);
        });
      });
    } else if (rescale_.type == DType::F32) {
      const BiasClip finish = rescale_.finish;
      for_rows([&](VI* sums, int64_t row, std::byte* out) EP_LAMBDA {
        for_each([&](int v, auto lanes) EP_LAMBDA {
          V y = scaled(sums, v);
          if (finish.addend)
            y = y + lanes.load(finish.addend + row * finish.addend_pitch + column_ + v * kLanes);
          lanes.store(clamp(y, low, high), reinterpret_cast<float*>(out) + v * kLanes);
        });
      });
    } else {
      // Rounded as int8 or uint8 alike: taken to the range of uint8, narrowed, and taken back.
      const int32_t flip = rescale_.type == DType::I8 ? 128 : 0;
      const hn::Repartition<int16_t, D> words;
      const hn::Repartition<uint8_t, D> bytes;
      const auto zero = hn::Set(words, static_cast<int16_t>(rescale_.zero + flip));
      const auto flips = hn::Set(bytes, static_cast<uint8_t>(flip));
      const auto count = static_cast<size_t>(columns_);
      const auto store_bytes = [&](std::byte* out, auto result) EP_LAMBDA {
        VI y[4];
        EP_UNROLL for (int v = 0; v < 4; ++v) y[v] =
            v < vectors ? hn::NearestIntInRange(DI(), result(v)) : y[0];
        const auto first = hn::SaturatedAdd(hn::ReorderDemote2To(words, y[0], y[1]), zero);
        const auto second =
            vectors > 2 ? hn::SaturatedAdd(hn::ReorderDemote2To(words, y[2], y[3]), zero) : first;
        const auto narrowed = narrow_four(first, second) ^ flips;
        if constexpr (std::is_same_v<Last, Whole> && vectors != 3) {
          const hn::CappedTag<uint8_t, vectors * kLanes> part;
          hn::StoreU(hn::ResizeBitCast(part, narrowed), part, reinterpret_cast<uint8_t*>(out));
        } else {
          hn::StoreN(narrowed, bytes, reinterpret_cast<uint8_t*>(out), count);
        }
      };
      if (!only_narrows_) {
        return for_rows([&](VI* sums, int64_t, std::byte* out) EP_LAMBDA {
          store_bytes(
              out, [&](int v) EP_LAMBDA { return hn::Min(hn::Max(scaled(sums, v), low), high); });
        });
      }
      for (int64_t r = 0; r < rows.count; ++r) {
        VI sums[vectors];
        for_each([&](int v, auto lanes) EP_LAMBDA {
          sums[v] = lanes.load(DI(), rows.sums + r * rows.sums_pitch + v * kLanes);
        });
        store_bytes(rows.out + r * rows.out_pitch,
                    [&](int v) EP_LAMBDA { return scaled(sums, v); });
      }
    }
  }

  // Each narrowing keeps to its 128-bit blocks, and one permutation puts both right.
  template <class Words>
  static HWY_INLINE hn::Vec<hn::Repartition<uint8_t, D>> narrow_four(Words first, Words second) {
    const hn::Repartition<uint8_t, D> bytes;
    constexpr int32_t kBlocks = kLanes / 4;
    const VI lane = hn::Iota(DI(), 0);
    const VI order =
        hn::ShiftLeft<2>(lane & hn::Set(DI(), kBlocks - 1)) + hn::ShiftRight<kBlocks / 2>(lane);
    const VI mixed = hn::BitCast(DI(), hn::ReorderDemote2To(bytes, first, second));
    return hn::BitCast(bytes, hn::TableLookupLanes(mixed, hn::IndicesFromVec(DI(), order)));
  }

  const Rescale& rescale_;
  int64_t column_, columns_;
  bool is_offset_;
  bool only_narrows_ = false;  // the saturation of narrowing is all the clamping that is needed
  VI offsets_[kMostVectors], right_zeros_[kMostVectors];
  V scales_[kMostVectors] = {}, shifts_[kMostVectors] = {};
  float low_, high_;
};

}  // namespace ep::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif
#endif
