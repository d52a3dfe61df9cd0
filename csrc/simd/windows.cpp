// Windows that slide over channels-last images, with a vector of channels in each register.
#include "simd/targets.h"

#define HWY_TARGET_INCLUDE "simd/windows.cpp"
#include <hwy/foreach_target.h>

#include "simd/math-inl.h"

#if EP_TARGET_IS_USED
HWY_BEFORE_NAMESPACE();
namespace ep::simd::HWY_NAMESPACE {
namespace {

// Calls body(source, out, lanes) for each vector of channels of each pixel.
template <class T, class Body>
HWY_INLINE void for_channels(const PixelRun& run, Body body) {
  constexpr int64_t kCount = hn::MaxLanes(hn::ScalableTag<T>());
  for (int64_t pixel = 0; pixel < run.pixels; ++pixel) {
    const T* source = static_cast<const T*>(run.source) + pixel * run.source_step;
    T* out = static_cast<T*>(run.out) + pixel * run.out_step;
    int64_t c = 0;
    for (; c + kCount <= run.channels; c += kCount) body(source + c, out + c, Whole());
    if (c < run.channels) body(source + c, out + c, Partial{static_cast<size_t>(run.channels - c)});
  }
}

template <class T>
void max_pool(const PixelRun& given) {
  const PixelRun run = given;
  const hn::ScalableTag<T> d;
  for_channels<T>(run, [&](const T* source, T* out, auto lanes) EP_LAMBDA {
    auto best = run.taps > 0 ? lanes.load(d, source + run.tap_offsets[0])
                             : hn::Set(d, std::numeric_limits<T>::lowest());
    for (int64_t tap = 1; tap < run.taps; ++tap) {
      const auto x = lanes.load(d, source + run.tap_offsets[tap]);
      if constexpr (std::is_floating_point_v<T>) {
        best = max_or_nan(x, best);
      } else {
        best = hn::Max(x, best);
      }
    }
    lanes.store(d, best, out);
  });
}

void weigh_taps(const PixelRun& given, const float* weights) {
  const PixelRun run = given;
  for_channels<float>(run, [&](const float* source, float* out, auto lanes) EP_LAMBDA {
    V sum = zero();
    for (int64_t tap = 0; tap < run.taps; ++tap) {
      sum = hn::MulAdd(lanes.load(source + run.tap_offsets[tap]), all(weights[tap]), sum);
    }
    lanes.store(sum, out);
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
