// Filters that slide along rows of floats.
#include "simd/filter.h"

#include "simd/targets.h"

#define HWY_TARGET_INCLUDE "simd/filter.cpp"
#include <hwy/foreach_target.h>

#include "simd/math-inl.h"

#if EP_TARGET_IS_USED
HWY_BEFORE_NAMESPACE();
namespace ep::simd::HWY_NAMESPACE {
namespace {

template <int outputs, int vectors>
HWY_INLINE void filter_block(const RowFilter& f, int64_t output, int64_t place) {
  V sums[outputs][vectors];
  for (int o = 0; o < outputs; ++o) {
    for (V& sum : sums[o]) sum = zero();
  }
  for (int64_t tap = 0; tap < f.tap_count; ++tap) {
    const float* x = f.source + f.taps[tap].offset + place;
    const float* w = f.weights + output * f.weights_of_filter + f.taps[tap].index;
    for (int64_t input = 0; input < f.inputs; ++input) {
      V row[vectors];
      for (int v = 0; v < vectors; ++v) row[v] = hn::LoadU(D(), x + v * kLanes);
      for (int o = 0; o < outputs; ++o) {
        const V weight = all(w[o * f.weights_of_filter]);
        for (int v = 0; v < vectors; ++v) sums[o][v] = hn::MulAdd(row[v], weight, sums[o][v]);
      }
      x += f.source_pitch, w += f.outputs * f.weights_of_filter;
    }
  }
  for (int o = 0; o < outputs; ++o) {
    float* y = f.out + (output + o) * f.out_pitch + place;
    for (int v = 0; v < vectors; ++v) hn::StoreU(sums[o][v], D(), y + v * kLanes);
  }
}

template <int vectors>
HWY_INLINE void filter_places(const RowFilter& f, int64_t place) {
  int64_t output = 0;
  for (; output + 4 <= f.outputs; output += 4) filter_block<4, vectors>(f, output, place);
  if (f.outputs - output == 3) filter_block<3, vectors>(f, output, place);
  if (f.outputs - output == 2) filter_block<2, vectors>(f, output, place);
  if (f.outputs - output == 1) filter_block<1, vectors>(f, output, place);
}

void filter_rows(const RowFilter f) {
  constexpr int kVectors = kLanes / 4;  // four outputs' sums then fill half the registers
  int64_t place = 0;
  for (; place + kVectors * kLanes <= f.places; place += kVectors * kLanes) {
    filter_places<kVectors>(f, place);
  }
  for (; place < f.places; place += kLanes) filter_places<1>(f, place);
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
