// Windows that slide over channels-last images, with a vector of channels in each register.
#include "simd/targets.h"

#define HWY_TARGET_INCLUDE "simd/windows.cpp"
#include <hwy/foreach_target.h>

#include "simd/math-inl.h"

#if EP_TARGET_IS_USED
HWY_BEFORE_NAMESPACE();
namespace ep::simd::HWY_NAMESPACE {
namespace {

// Folds the taps of `count` vectors together, so that none waits for its own last result. They lie
// `from_step` and `to_step` apart. All are read before any is stored.
template <int count, class T, class Lanes, class Fold>
HWY_INLINE void fold_vectors(const PixelRun& run, const T* from, int64_t from_step, T* to,
                             int64_t to_step, Lanes lanes, T start, Fold fold) {
  const hn::ScalableTag<T> d;
  hn::Vec<decltype(d)> results[count];
  for (auto& result : results) result = hn::Set(d, start);
  for (int64_t tap = 0; tap < run.taps; ++tap) {
    const T* x = from + run.tap_offsets[tap];
    for (int i = 0; i < count; ++i)
      results[i] = fold(lanes.load(d, x + i * from_step), tap, results[i]);
  }
  for (int i = 0; i < count; ++i) lanes.store(d, results[i], to + i * to_step);
}

// The result may take the place of the source, if no tap looks back.
template <class T, class Fold>
HWY_INLINE void fold_taps(const PixelRun run, T start, Fold fold) {
  constexpr int64_t kCount = hn::MaxLanes(hn::ScalableTag<T>());
  const int64_t wide = run.channels / (4 * kCount) * (4 * kCount);
  const auto fold_rest = [&]<int pixels>(const T* from, T* to) EP_LAMBDA {
    const auto fold_at = [&](int64_t c, auto lanes) EP_LAMBDA {
      fold_vectors<pixels>(run, from + c, run.source_step, to + c, run.out_step, lanes, start,
                           fold);
    };
    int64_t c = wide;
    for (; c + kCount <= run.channels; c += kCount) fold_at(c, Whole());
    if (c < run.channels) fold_at(c, Partial{static_cast<size_t>(run.channels - c)});
  };
  const T* from = static_cast<const T*>(run.source);
  T* to = static_cast<T*>(run.out);
  for (int64_t pixel = 0; pixel < run.pixels; ++pixel) {
    const T* x = from + pixel * run.source_step;
    T* y = to + pixel * run.out_step;
    for (int64_t c = 0; c < wide; c += 4 * kCount) {
      fold_vectors<4>(run, x + c, kCount, y + c, kCount, Whole(), start, fold);
    }
    if (pixel % 4 == 3) {
      fold_rest.template operator()<4>(x - 3 * run.source_step, y - 3 * run.out_step);
    } else if (pixel >= run.pixels / 4 * 4) {
      fold_rest.template operator()<1>(x, y);
    }
  }
}

template <class T>
void max_pool(const PixelRun& run) {
  using Limits = std::numeric_limits<T>;
  const T start = Limits::has_infinity && run.taps > 0 ? T(-Limits::infinity()) : Limits::lowest();
  fold_taps<T>(run, start, [](auto x, int64_t, auto best) EP_LAMBDA {
    if constexpr (std::is_floating_point_v<T>) {
      return max_or_nan(x, best);
    } else {
      return hn::Max(x, best);
    }
  });
}

void weigh_taps(const PixelRun& run, const float* weights) {
  fold_taps<float>(run, 0, [=](V x, int64_t tap, V sum) EP_LAMBDA {
    return hn::MulAdd(x, all(weights[tap]), sum);
  });
}

}  // namespace
}  // namespace ep::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace ep::simd {

void max_pool(const PixelRun& run, DType type) {
  if (type == DType::U8) return EP_DISPATCH(max_pool<uint8_t>)(run);
  if (type == DType::I8) return EP_DISPATCH(max_pool<int8_t>)(run);
  EP_DISPATCH(max_pool<float>)(run);
}

void weigh_taps(const PixelRun& run, const float* weights) {
  EP_DISPATCH(weigh_taps)(run, weights);
}

}  // namespace ep::simd
#endif
