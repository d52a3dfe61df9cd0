// Filters that slide along rows of floats.
#include "simd/filter.h"

#include "simd/targets.h"

#define HWY_TARGET_INCLUDE "simd/filter.cpp"
#include <hwy/foreach_target.h>

#include "simd/copy-inl.h"

#if EP_TARGET_IS_USED
HWY_BEFORE_NAMESPACE();
namespace ep::simd::HWY_NAMESPACE {
namespace {

// `lanes` says which of each vector exist.
template <int outputs, int vectors, class Lanes>
HWY_INLINE void filter_block(const RowFilter& f, int64_t place, Lanes lanes) {
  V sums[outputs][vectors];
  for (int o = 0; o < outputs; ++o) {
    for (V& sum : sums[o]) sum = f.bias ? all(f.bias[o * f.bias_step]) : zero();
  }
  const auto add = [&](int64_t input, FilterTap tap) EP_LAMBDA {
    const float* x = f.source + input * f.source_pitch + tap.offset + place;
    const float* w = f.weights + input * f.input_step + tap.index;
    V row[vectors];
    for (int v = 0; v < vectors; ++v) row[v] = lanes.load(x + v * kLanes);
    for (int o = 0; o < outputs; ++o) {
      const V weight = all(w[o * f.output_step]);
      for (int v = 0; v < vectors; ++v) sums[o][v] = hn::MulAdd(row[v], weight, sums[o][v]);
    }
  };
  if (f.tap_count == 1) {
    for (int64_t input = 0; input < f.inputs; ++input) add(input, f.taps[0]);
  } else {
    for (int64_t input = 0; input < f.inputs; ++input) {
      for (int64_t tap = 0; tap < f.tap_count; ++tap) add(input, f.taps[tap]);
    }
  }
  for (int o = 0; o < outputs; ++o) {
    float* y = f.out + o * f.out_pitch + place;
    for (int v = 0; v < vectors; ++v)
      lanes.store(clamp(sums[o][v], all(f.low), all(f.high)), y + v * kLanes);
  }
}

template <int outputs>
void filter_places(const RowFilter f) {
  constexpr int kVectors =
      outputs > 2 ? kLanes / 4 : 4;  // whose sums fill up to half the registers
  if (f.places >= kVectors * kLanes) {
    return cover(f.places, kVectors * kLanes, [&](int64_t place) EP_LAMBDA {
      filter_block<outputs, kVectors>(f, place, Whole());
    });
  }
  if (f.places >= 2 * kLanes) {
    return cover(f.places, 2 * kLanes,
                 [&](int64_t place) EP_LAMBDA { filter_block<outputs, 2>(f, place, Whole()); });
  }
  for_vectors(0, f.places, [&](int64_t place, auto lanes) EP_LAMBDA {
    filter_block<outputs, 1>(f, place, lanes);
  });
}

void filter_rows(const RowFilter& f) {
  if (f.outputs == 1) return filter_places<1>(f);
  if (f.outputs == 2) return filter_places<2>(f);
  f.outputs == 3 ? filter_places<3>(f) : filter_places<kFilterOutputs>(f);
}

}  // namespace
}  // namespace ep::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace ep::simd {

void filter_rows(const RowFilter& filter) { EP_DISPATCH(filter_rows)(filter); }

}  // namespace ep::simd
#endif
