// Windows that slide over channels-last images, with a vector of channels in each register.
#include "simd/targets.h"

#define HWY_TARGET_INCLUDE "simd/windows.cpp"
#include <hwy/foreach_target.h>

#include "simd/math-inl.h"

#if EP_TARGET_IS_USED
HWY_BEFORE_NAMESPACE();
namespace ep::simd::HWY_NAMESPACE {
namespace {

// Sums a block of pixels by vectors in registers, so that each weight is loaded once for the block.
template <int pixels, int vectors, class Lanes>
HWY_INLINE void depthwise_block(const PixelRun& run, const float* weights, int64_t weight_pitch,
                                const BiasClip& finish, int64_t pixel, int64_t channel,
                                Lanes lanes) {
  V sums[pixels][vectors];
  for (int v = 0; v < vectors; ++v) {
    const V bias = finish.bias ? lanes.load(finish.bias + channel + v * kLanes) : zero();
    for (int p = 0; p < pixels; ++p) sums[p][v] = bias;
  }
  const float* source = static_cast<const float*>(run.source) + pixel * run.source_step + channel;
  for (int64_t tap = 0; tap < run.taps; ++tap) {
    const float* x = source + run.tap_offsets[tap];
    const float* w = weights + run.tap_indices[tap] * weight_pitch + channel;
    for (int v = 0; v < vectors; ++v) {
      const V weight = lanes.load(w + v * kLanes);
      for (int p = 0; p < pixels; ++p) {
        sums[p][v] =
            hn::MulAdd(lanes.load(x + p * run.source_step + v * kLanes), weight, sums[p][v]);
      }
    }
  }
  float* out = static_cast<float*>(run.out) + pixel * run.out_step + channel;
  const V low = all(finish.low), high = all(finish.high);
  for (int p = 0; p < pixels; ++p) {
    for (int v = 0; v < vectors; ++v) {
      lanes.store(clamp(sums[p][v], low, high), out + p * run.out_step + v * kLanes);
    }
  }
}

template <int pixels, int vectors>
HWY_INLINE void depthwise_pixels(const PixelRun& run, const float* weights, int64_t weight_pitch,
                                 const BiasClip& finish, int64_t pixel) {
  int64_t channel = 0;
  for (; channel + vectors * kLanes <= run.channels; channel += vectors * kLanes) {
    depthwise_block<pixels, vectors>(run, weights, weight_pitch, finish, pixel, channel, Whole());
  }
  for_vectors(channel, run.channels, [&](int64_t rest, auto lanes) EP_LAMBDA {
    depthwise_block<pixels, 1>(run, weights, weight_pitch, finish, pixel, rest, lanes);
  });
}

void depthwise(const PixelRun& given, const float* weights, int64_t weight_pitch,
               const BiasClip& given_finish) {
  const PixelRun run = given;  // copies, which the stores cannot alias
  const BiasClip finish = given_finish;
  int64_t pixel = 0;
  for (; pixel + 5 <= run.pixels; pixel += 5) {
    depthwise_pixels<5, 2>(run, weights, weight_pitch, finish, pixel);
  }
  for (; pixel + 2 <= run.pixels; pixel += 2) {
    depthwise_pixels<2, 4>(run, weights, weight_pitch, finish, pixel);
  }
  if (pixel < run.pixels) depthwise_pixels<1, 4>(run, weights, weight_pitch, finish, pixel);
}

template <class T, int pixels, class Lanes>
HWY_INLINE void depthwise_bytes_block(const PixelRun& run, const DepthwiseBytes& bytes,
                                      int64_t pixel, int64_t channel, Lanes lanes) {
  const hn::Repartition<int16_t, D> halves;
  const VI weight_zero = lanes.load(DI(), bytes.weight_zeros + channel);
  VI sums[pixels], weight_sum = hn::Zero(DI());
  for (VI& sum : sums) sum = hn::Zero(DI());
  const T* source = static_cast<const T*>(run.source) + pixel * run.source_step + channel;
  for (int64_t tap = 0; tap < run.taps; ++tap) {
    const VI weight =
        load_widened(lanes, bytes.weights + run.tap_indices[tap] * run.channels + channel) -
        weight_zero;
    weight_sum = weight_sum + weight;
    // With the upper half of each lane cleared, a sum of two products is just one.
    const auto lower = hn::BitCast(halves, weight & hn::Set(DI(), 0xFFFF));
    for (int p = 0; p < pixels; ++p) {
      const VI x = load_widened(lanes, source + run.tap_offsets[tap] + p * run.source_step);
      sums[p] = sums[p] + hn::WidenMulPairwiseAdd(DI(), hn::BitCast(halves, x), lower);
    }
  }
  const VI offset = weight_sum * hn::Set(DI(), bytes.zero);
  int32_t* out = static_cast<int32_t*>(run.out) + pixel * run.out_step + channel;
  for (int p = 0; p < pixels; ++p) lanes.store(DI(), sums[p] - offset, out + p * run.out_step);
}

template <class T>
void depthwise_bytes(const PixelRun& given, const DepthwiseBytes& given_bytes) {
  const PixelRun run = given;
  const DepthwiseBytes bytes = given_bytes;
  for_vectors(0, run.channels, [&](int64_t channel, auto lanes) EP_LAMBDA {
    int64_t pixel = 0;
    for (; pixel + 6 <= run.pixels; pixel += 6)
      depthwise_bytes_block<T, 6>(run, bytes, pixel, channel, lanes);
    for (; pixel < run.pixels; ++pixel)
      depthwise_bytes_block<T, 1>(run, bytes, pixel, channel, lanes);
  });
}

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

void depthwise(const PixelRun& run, const float* weights, int64_t weight_pitch,
               const BiasClip& finish) {
  EP_DISPATCH(depthwise)(run, weights, weight_pitch, finish);
}

void depthwise(const PixelRun& run, const DepthwiseBytes& bytes) {
  if (bytes.type == DType::U8) return EP_DISPATCH(depthwise_bytes<uint8_t>)(run, bytes);
  EP_DISPATCH(depthwise_bytes<int8_t>)(run, bytes);
}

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
