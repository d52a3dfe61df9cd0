// Filters that slide along rows of floats or bytes.
#include "simd/filter.h"

#include "simd/targets.h"

#define HWY_TARGET_INCLUDE "simd/filter.cpp"
#include <hwy/foreach_target.h>

#include "simd/copy-inl.h"

#if EP_TARGET_IS_USED
HWY_BEFORE_NAMESPACE();
namespace ep::simd::HWY_NAMESPACE {
namespace {

// `lanes` says which of each vector exist. Vectors that would pass `span` places move back to its
// end.
template <class T, int outputs, int vectors, class Lanes>
HWY_INLINE void filter_block(const RowFilter& f, int64_t place, Lanes lanes,
                             int64_t span = vectors * kLanes) {
  const auto start = [&](int v) EP_LAMBDA {
    return 2 * v < vectors ? v * kLanes : std::min<int64_t>(v * kLanes, span - kLanes);
  };
  const auto load = [&](const T* x) EP_LAMBDA {
    if constexpr (std::is_same_v<T, float>) {
      return lanes.load(x);
    } else {
      return hn::ConvertTo(D(),
                           load_widened(lanes, x) - hn::Set(DI(), *static_cast<const T*>(f.zero)));
    }
  };
  const auto finished = [&](V sum) EP_LAMBDA {
    if constexpr (std::is_same_v<T, float>) return clamp(sum, all(f.low), all(f.high));
    return hn::BitCast(D(), hn::ConvertInRangeTo(DI(), sum));
  };
  V sums[outputs][vectors];
  for (int o = 0; o < outputs; ++o) {
    for (V& sum : sums[o]) sum = f.bias ? all(f.bias[o * f.bias_step]) : zero();
  }
  const auto add = [&](int64_t input, FilterTap tap) EP_LAMBDA {
    const T* x = static_cast<const T*>(f.source) + input * f.source_pitch + tap.offset + place;
    const float* w = f.weights + input * f.input_step + tap.index;
    V row[vectors];
    for (int v = 0; v < vectors; ++v) row[v] = load(x + start(v));
    for (int o = 0; o < outputs; ++o) {
      const V weight = all(w[o * f.output_step]);
      for (int v = 0; v < vectors; ++v) sums[o][v] = hn::MulAdd(row[v], weight, sums[o][v]);
    }
  };
  if (f.tap_count == 1) {
    for (int64_t input = 0; input < f.inputs; ++input) {
      const T* x =
          static_cast<const T*>(f.source) + input * f.source_pitch + f.taps[0].offset + place;
      for (int v = 0; v < vectors; ++v) fetch_ahead(x + start(v));
      add(input, f.taps[0]);
    }
  } else {
    for (int64_t input = 0; input < f.inputs; ++input) {
      for (int64_t tap = 0; tap < f.tap_count; ++tap) add(input, f.taps[tap]);
    }
  }
  for (int o = 0; o < outputs; ++o) {
    float* y = f.out + o * f.out_pitch + place;
    for (int v = 0; v < vectors; ++v)
      fetch_ahead(y + start(v)), lanes.store(finished(sums[o][v]), y + start(v));
  }
}

template <class T, int outputs>
HWY_INLINE void filter_places(const RowFilter& f) {
  constexpr int kVectors =
      outputs > 2 ? kLanes / 4 : 4;  // whose sums fill up to half the registers
  if (f.places >= kVectors * kLanes) {
    return cover(f.places, kVectors * kLanes, [&](int64_t place) EP_LAMBDA {
      filter_block<T, outputs, kVectors>(f, place, Whole());
    });
  }
  if (2 * f.places > kVectors * kLanes)
    return filter_block<T, outputs, kVectors>(f, 0, Whole(), f.places);
  if (f.places > kLanes) return filter_block<T, outputs, 2>(f, 0, Whole(), f.places);
  filter_block<T, outputs, 1>(f, 0, Partial{static_cast<size_t>(f.places)});
}

template <class T, int outputs>
void filter_lines(RowFilter f) {
  for (int64_t line = 0; line < f.lines; ++line) {
    filter_places<T, outputs>(f);
    f.source = static_cast<const T*>(f.source) + f.source_line, f.out += f.out_line;
  }
}

template <class T>
void filter_outputs(const RowFilter& f) {
  if (f.outputs == 1) return filter_lines<T, 1>(f);
  if (f.outputs == 2) return filter_lines<T, 2>(f);
  f.outputs == 3 ? filter_lines<T, 3>(f) : filter_lines<T, kFilterOutputs>(f);
}

void filter_rows(const RowFilter& f) {
  if (f.type == DType::F32) return filter_outputs<float>(f);
  f.type == DType::U8 ? filter_outputs<uint8_t>(f) : filter_outputs<int8_t>(f);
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
