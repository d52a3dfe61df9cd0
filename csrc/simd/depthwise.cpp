// A vector holds channels, and a block of results along a line stays in registers.
#include "simd/depthwise.h"

#include "simd/targets.h"

#define HWY_TARGET_INCLUDE "simd/depthwise.cpp"
#include <hwy/foreach_target.h>

#include "simd/gemm-inl.h"
#include "simd/math-inl.h"

#if EP_TARGET_IS_USED
HWY_BEFORE_NAMESPACE();
namespace ep::simd::HWY_NAMESPACE {
namespace {

struct Floats {
  using Element = float;
  static constexpr int kInputs = 1;  // that each filter reads
  static constexpr bool kHasWeights = true;
  BiasClip finish;

  HWY_INLINE VI padding() const { return hn::Zero(DI()); }
  template <class Lanes>
  HWY_INLINE VI load(Lanes lanes, intptr_t from, int) const {
    return lanes.load(DI(), reinterpret_cast<const int32_t*>(from));
  }
  template <class Lanes>
  HWY_INLINE VI start(Lanes lanes, int64_t channel) const {
    return hn::BitCast(DI(), finish.bias ? lanes.load(finish.bias + channel) : zero());
  }
  static HWY_INLINE VI add(VI sum, VI x, VI w) { return multiply_into(sum, x, w); }
  HWY_INLINE VI result(VI sum, int64_t) const {
    return hn::BitCast(DI(), clamp(hn::BitCast(D(), sum), all(finish.low), all(finish.high)));
  }
};

// Each lane takes input `input` of its own group.
template <int group>
struct Groups : Floats {
  static constexpr int kInputs = group;

  template <class Lanes>
  HWY_INLINE VI load(Lanes lanes, intptr_t from, int input) const {
    if constexpr (group == kLanes)
      return hn::BitCast(DI(), all(reinterpret_cast<const float*>(from)[input]));
    const VI x = Floats::load(lanes, from, 0);
    const VI picked = (hn::Iota(DI(), 0) & hn::Set(DI(), -group)) + hn::Set(DI(), input);
    if constexpr (group > 4) return hn::TableLookupLanes(x, hn::IndicesFromVec(DI(), picked));
    const VI bytes = (picked & hn::Set(DI(), 3)) * hn::Set(DI(), 0x04040404);
    return hn::TableLookupBytes(x, bytes + hn::Set(DI(), 0x03020100));
  }
};

struct Averages : Floats {
  static constexpr bool kHasWeights = false;
  const float* factors;
  int64_t step;

  template <class Lanes>
  HWY_INLINE VI start(Lanes, int64_t) const {
    return padding();
  }
  static HWY_INLINE VI add(VI sum, VI x, VI) {
    return hn::BitCast(DI(), hn::BitCast(D(), sum) + hn::BitCast(D(), x));
  }
  HWY_INLINE VI result(VI sum, int64_t pixel) const {
    return hn::BitCast(DI(), hn::BitCast(D(), sum) * all(factors[pixel * step]));
  }
};

struct Maxima : Floats {
  static constexpr bool kHasWeights = false;

  HWY_INLINE VI padding() const { return hn::BitCast(DI(), all(-kInfinity)); }
  template <class Lanes>
  HWY_INLINE VI start(Lanes, int64_t) const {
    return padding();
  }
  static HWY_INLINE VI add(VI best, VI x, VI) {
    return hn::BitCast(DI(), max_or_nan(hn::BitCast(D(), x), hn::BitCast(D(), best)));
  }
  HWY_INLINE VI result(VI best, int64_t) const { return best; }
};

// The upper half of each weight's lane is 0, so a sum of two 16-bit products is just one.
template <class T, bool vnni>
struct Bytes {
  using Element = T;
  static constexpr int kInputs = 1;
  static constexpr bool kHasWeights = true;
  int32_t zero;
  const int32_t* offsets;

  HWY_INLINE VI padding() const { return hn::Set(DI(), zero); }
  template <class Lanes>
  HWY_INLINE VI load(Lanes lanes, intptr_t from, int) const {
    return load_widened(lanes, reinterpret_cast<const T*>(from));
  }
  template <class Lanes>
  HWY_INLINE VI start(Lanes lanes, int64_t channel) const {
    return lanes.load(DI(), offsets + channel);
  }
  static HWY_INLINE VI add(VI sum, VI x, VI w) {
    const hn::Repartition<int16_t, D> halves;
    if constexpr (!vnni)
      return sum + hn::WidenMulPairwiseAdd(DI(), hn::BitCast(halves, x), hn::BitCast(halves, w));
#if HWY_TARGET == HWY_AVX3
    asm("vpdpwssd %2, %1, %0" : "+v"(sum.raw) : "v"(x.raw), "v"(w.raw));
#else
    asm("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sum.raw) : "x"(x.raw), "x"(w.raw));
#endif
    return sum;
  }
  HWY_INLINE VI result(VI sum, int64_t) const { return sum; }
};

// Which of a strip's `count` pixels from `first` on exist, as bits.
HWY_INLINE uint32_t existing(const Strip& strip, int64_t first, int count) {
  const auto below = [&](int64_t pixel) {
    return (1u << std::clamp<int64_t>(pixel - first, 0, count)) - 1;
  };
  return below(strip.end) & ~below(strip.first);
}

// The pixels of a strip that so many results read.
constexpr int span_of(int results, int taps, int stride) { return (results - 1) * stride + taps; }

// Calls body(first, count, size, is_inside) for blocks of results, of which the last may be short.
template <class Body>
HWY_INLINE void for_blocks(const Strips& strips, Body body) {
  constexpr std::integral_constant<int, kStripBlock> kWhole;
  constexpr std::integral_constant<int, 4> kShort;
  const int span = span_of(kWhole, strips.taps, strips.stride);
  int64_t low = 0, high = INT64_MAX;
  for (int64_t i = 0; i < strips.count; ++i)
    low = std::max(low, strips.strips[i].first), high = std::min(high, strips.strips[i].end);
  for (int64_t first = 0; first < strips.pixels; first += kWhole) {
    const int64_t at = first * strips.stride,
                  count = std::min<int64_t>(kWhole, strips.pixels - first);
    if (count == kWhole && low <= at && at + span <= high) {
      body(first, kWhole, kWhole, std::true_type());
    } else if (count > kShort) {
      body(first, count, kWhole, std::false_type());
    } else {
      body(first, count, kShort, std::false_type());
    }
  }
}

template <int taps, int stride, class Kind>
HWY_NOINLINE void slide(const Strips strips, const Kind kind) {
  const int64_t pitch = strips.pitch, word = Kind::kHasWeights ? kWord : 0,
                weight_pitch = strips.channels * word;
  for_blocks(strips, [&](int64_t first, int64_t count, auto size, auto is_inside) EP_LAMBDA {
    constexpr int kBlock = size, kSpan = span_of(kBlock, taps, stride);
    for_vectors(0, strips.channels, [&](int64_t channel, auto lanes) EP_LAMBDA {
      VI sums[kBlock];
      EP_UNROLL for (int p = 0; p < kBlock; ++p) sums[p] = kind.start(lanes, channel);
      const std::byte* weights = strips.weights + channel * word;
      for (const Strip* strip = strips.strips; strip != strips.strips + strips.count; ++strip) {
        const uint32_t exists = is_inside ? ~0u : existing(*strip, first * stride, kSpan);
        const int inputs = !exists && strips.skips_padding ? 0 : Kind::kInputs;
        _Pragma("GCC unroll 1") for (int input = 0; input < inputs; ++input) {
          VI w[taps] = {};
          EP_UNROLL for (int t = 0; t < (Kind::kHasWeights ? taps : 0); ++t) {
            const std::byte* weight = weights + (t * Kind::kInputs + input) * weight_pitch;
            w[t] = lanes.load(DI(), reinterpret_cast<const int32_t*>(weight));
          }
          intptr_t from = strip->start + first * stride * pitch +
                          channel * int64_t{sizeof(typename Kind::Element)};
          _Pragma("GCC unroll 32") for (int i = 0; i < kSpan; ++i, from += pitch) {
            VI x = __builtin_expect(exists >> i & 1, 1) ? kind.load(lanes, from, input)
                                                        : kind.padding();
            // Or it would be loaded for each tap, by an address of its own.
            asm("" : "+v"(x.raw), "+r"(from));
            EP_UNROLL for (int t = 0; t < taps; ++t) {
              const int p = (i - t) / stride;
              if (i >= t && (i - t) % stride == 0 && p < kBlock)
                sums[p] = Kind::add(sums[p], x, w[t]);
            }
          }
        }
        weights += taps * Kind::kInputs * weight_pitch;
      }
      std::byte* out = strips.out + first * strips.out_pitch + channel * kWord;
      EP_UNROLL for (int p = 0; p < kBlock; ++p, out += strips.out_pitch) {
        if (p < count)
          lanes.store(DI(), kind.result(sums[p], first + p), reinterpret_cast<int32_t*>(out));
      }
    });
  });
}

template <class Kind>
void slide_any(const Strips& strips, const Kind& kind) {
  const bool skips = strips.stride == 2;
  if (strips.taps == 3) return (skips ? slide<3, 2, Kind> : slide<3, 1, Kind>)(strips, kind);
  if (strips.taps == 5) return (skips ? slide<5, 2, Kind> : slide<5, 1, Kind>)(strips, kind);
  if (strips.taps == 7) return (skips ? slide<7, 2, Kind> : slide<7, 1, Kind>)(strips, kind);
  slide<1, 1>(strips, kind);
}

void depthwise(const Strips& strips, int64_t group, const BiasClip& finish) {
  if (group == 2) return slide_any(strips, Groups<2>{{finish}});
  if (group == 4) return slide_any(strips, Groups<4>{{finish}});
  if (group == 8) return slide_any(strips, Groups<8>{{finish}});
  slide_any(strips, Floats{finish});
}

void depthwise_bytes(const Strips& strips, DType type, int32_t zero, const int32_t* offsets,
                     bool vnni) {
  if (type == DType::I8) return slide_any(strips, Bytes<int8_t, false>{zero, offsets});
  vnni ? slide_any(strips, Bytes<uint8_t, true>{zero, offsets})
       : slide_any(strips, Bytes<uint8_t, false>{zero, offsets});
}

void max_strips(const Strips& strips) { slide_any(strips, Maxima()); }

void average_strips(const Strips& strips, const float* factors, int64_t step) {
  slide_any(strips, Averages{{}, factors, step});
}

void widen_weights(const int8_t* weights, const int32_t* zeros, int32_t image_zero, int64_t taps,
                   int64_t channels, int32_t* wide, int32_t* offsets) {
  for_vectors(0, channels, [&](int64_t channel, auto lanes) EP_LAMBDA {
    VI sum = hn::Zero(DI());
    for (int64_t at = channel; at < taps * channels; at += channels) {
      const VI weight = load_widened(lanes, weights + at) - lanes.load(DI(), zeros + channel);
      lanes.store(DI(), weight & hn::Set(DI(), 0xFFFF), wide + at);
      sum = sum + weight;
    }
    lanes.store(DI(), sum * hn::Set(DI(), -image_zero), offsets + channel);
  });
}

}  // namespace
}  // namespace ep::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace ep::simd {

void depthwise(const Strips& strips, int64_t group, const BiasClip& finish) {
  EP_DISPATCH(depthwise)(strips, group, finish);
}

void max_strips(const Strips& strips) { EP_DISPATCH(max_strips)(strips); }

void average_strips(const Strips& strips, const float* factors, int64_t step) {
  EP_DISPATCH(average_strips)(strips, factors, step);
}

void depthwise_bytes(const Strips& strips, DType type, int32_t zero, const int32_t* offsets,
                     bool vnni) {
  EP_DISPATCH(depthwise_bytes)(strips, type, zero, offsets, vnni);
}

void widen_weights(const int8_t* weights, const int32_t* zeros, int32_t image_zero, int64_t taps,
                   int64_t channels, int32_t* wide, int32_t* offsets) {
  EP_DISPATCH(widen_weights)(weights, zeros, image_zero, taps, channels, wide, offsets);
}

}  // namespace ep::simd
#endif
