// A vector holds channels, and a block of results along a line stays in registers.
#include "simd/depthwise.h"

#include "simd/targets.h"

#define HWY_TARGET_INCLUDE "simd/depthwise.cpp"
#include <hwy/foreach_target.h>

#include "simd/math-inl.h"

#if EP_TARGET_IS_USED
HWY_BEFORE_NAMESPACE();
namespace ep::simd::HWY_NAMESPACE {
namespace {

// It divides the sides of most images, and leaves AVX2 the registers for seven taps.
constexpr int kPixels = 7;
constexpr int64_t kWord = 4;

struct Floats {
  using Element = float;
  BiasClip finish;

  HWY_INLINE VI padding() const { return hn::Zero(DI()); }
  template <class Lanes>
  HWY_INLINE VI load(Lanes lanes, intptr_t from) const {
    return lanes.load(DI(), reinterpret_cast<const int32_t*>(from));
  }
  template <class Lanes>
  HWY_INLINE VI start(Lanes lanes, int64_t channel) const {
    return hn::BitCast(DI(), finish.bias ? lanes.load(finish.bias + channel) : zero());
  }
  static HWY_INLINE VI add(VI sum, VI x, VI w) {
    return hn::BitCast(DI(),
                       hn::MulAdd(hn::BitCast(D(), x), hn::BitCast(D(), w), hn::BitCast(D(), sum)));
  }
  HWY_INLINE VI result(VI sum) const {
    return hn::BitCast(DI(), clamp(hn::BitCast(D(), sum), all(finish.low), all(finish.high)));
  }
};

// The upper half of each weight's lane is 0, so a sum of two 16-bit products is just one.
template <class T, bool vnni>
struct Bytes {
  using Element = T;
  int32_t zero;
  const int32_t* offsets;

  HWY_INLINE VI padding() const { return hn::Set(DI(), zero); }
  template <class Lanes>
  HWY_INLINE VI load(Lanes lanes, intptr_t from) const {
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
  HWY_INLINE VI result(VI sum) const { return sum; }
};

// Which of a strip's `count` pixels from `first` on exist, as bits.
HWY_INLINE uint32_t existing(const Strip& strip, int64_t first, int count) {
  const auto below = [&](int64_t pixel) {
    return (1u << std::clamp<int64_t>(pixel - first, 0, count)) - 1;
  };
  return below(strip.end) & ~below(strip.first);
}

// Calls body(first, count, is_inside) for blocks of `size` results, each of which reads `span`
// pixels.
template <class Body>
HWY_INLINE void for_blocks(const Strips& strips, int size, int span, Body body) {
  int64_t low = 0, high = INT64_MAX;
  for (int64_t i = 0; i < strips.count; ++i)
    low = std::max(low, strips.strips[i].first), high = std::min(high, strips.strips[i].end);
  for (int64_t first = 0; first < strips.pixels; first += size) {
    const int64_t at = first * strips.stride,
                  count = std::min<int64_t>(size, strips.pixels - first);
    low <= at&& at + span <= high&& count == size ? body(first, size, std::true_type())
                                                  : body(first, count, std::false_type());
  }
}

template <int taps, int stride, class Kind>
HWY_NOINLINE void slide(const Strips strips, const Kind kind) {
  constexpr int kSpan = (kPixels - 1) * stride + taps;
  const int64_t pitch = strips.pitch, weight_pitch = strips.channels * kWord;
  for_blocks(strips, kPixels, kSpan, [&](int64_t first, int64_t count, auto is_inside) EP_LAMBDA {
    for_vectors(0, strips.channels, [&](int64_t channel, auto lanes) EP_LAMBDA {
      VI sums[kPixels];
      EP_UNROLL for (int p = 0; p < kPixels; ++p) sums[p] = kind.start(lanes, channel);
      const std::byte* weights = strips.weights + channel * kWord;
      for (const Strip* strip = strips.strips; strip != strips.strips + strips.count; ++strip) {
        VI w[taps];
        EP_UNROLL for (int t = 0; t < taps; ++t, weights += weight_pitch) w[t] =
            lanes.load(DI(), reinterpret_cast<const int32_t*>(weights));
        const uint32_t exists = is_inside ? ~0u : existing(*strip, first * stride, kSpan);
        intptr_t from = strip->start + first * stride * pitch +
                        channel * int64_t{sizeof(typename Kind::Element)};
        _Pragma("GCC unroll 32") for (int i = 0; i < kSpan; ++i, from += pitch) {
          VI x = __builtin_expect(exists >> i & 1, 1) ? kind.load(lanes, from) : kind.padding();
          asm(""
              : "+v"(x.raw),
                "+r"(from));  // or it would be loaded for each tap, by an address of its own
          EP_UNROLL for (int t = 0; t < taps; ++t) {
            const int p = (i - t) / stride;
            if (i >= t && (i - t) % stride == 0 && p < kPixels)
              sums[p] = Kind::add(sums[p], x, w[t]);
          }
        }
      }
      std::byte* out = strips.out + first * strips.out_pitch + channel * kWord;
      EP_UNROLL for (int p = 0; p < kPixels; ++p, out += strips.out_pitch) {
        if (p < count) lanes.store(DI(), kind.result(sums[p]), reinterpret_cast<int32_t*>(out));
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

void depthwise(const Strips& strips, const BiasClip& finish) { slide_any(strips, Floats{finish}); }

void depthwise_bytes(const Strips& strips, DType type, int32_t zero, const int32_t* offsets,
                     bool vnni) {
  if (type == DType::I8) return slide_any(strips, Bytes<int8_t, false>{zero, offsets});
  vnni ? slide_any(strips, Bytes<uint8_t, true>{zero, offsets})
       : slide_any(strips, Bytes<uint8_t, false>{zero, offsets});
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

// Vector j holds each channel's share of filter j of its group. Gives the sum of each filter, in
// its own lane, by halving the vectors and the channels that are yet to be summed.
template <int count, int distance = 1>
HWY_INLINE V sum_groups(const V* shares) {
  if constexpr (count == 1) {
    return shares[0];
  } else {
    const auto is_upper =
        hn::RebindMask(D(), hn::TestBit(hn::Iota(DI(), 0), hn::Set(DI(), distance)));
    V halved[count / 2];
    EP_UNROLL for (int j = 0; j < count / 2; ++j) {
      const V a = shares[2 * j], b = shares[2 * j + 1], other = hn::IfThenElse(is_upper, a, b);
      halved[j] =
          hn::IfThenElse(is_upper, b, a) + (distance == 1   ? hn::Shuffle2301(other)
                                            : distance == 2 ? hn::Shuffle1032(other)
                                                            : hn::SwapAdjacentBlocks(other));
    }
    return sum_groups<count / 2, 2 * distance>(halved);
  }
}

template <int group>
HWY_NOINLINE void narrow(const Strips strips, const Floats kind) {
  constexpr int kBlock = std::min<int>(kPixels, kLanes * 3 / 2 / group);
  const int64_t weight_pitch = strips.channels * kWord;
  for_blocks(strips, kBlock, kBlock, [&](int64_t first, int64_t count, auto is_inside) EP_LAMBDA {
    for_vectors(0, strips.channels, [&](int64_t channel, auto lanes) EP_LAMBDA {
      V shares[kBlock][group];
      _Pragma("GCC unroll 32") for (int i = 0; i < kBlock * group; ++i)
          shares[i / group][i % group] = zero();
      const std::byte* weights = strips.weights + channel * kWord;
      for (const Strip* strip = strips.strips; strip != strips.strips + strips.count; ++strip) {
        V x[kBlock];
        EP_UNROLL for (int p = 0; p < kBlock; ++p) {
          const bool exists = is_inside || (strip->first <= first + p && first + p < strip->end);
          x[p] = exists
                     ? hn::BitCast(D(), kind.load(lanes, strip->start + (first + p) * strips.pitch +
                                                             channel * kWord))
                     : zero();
        }
        EP_UNROLL for (int j = 0; j < group; ++j, weights += weight_pitch) {
          V w = lanes.load(reinterpret_cast<const float*>(weights));
          asm("" : "+v"(w.raw), "+r"(weights));
          EP_UNROLL for (int p = 0; p < kBlock; ++p) shares[p][j] =
              hn::MulAdd(x[p], w, shares[p][j]);
        }
      }
      EP_UNROLL for (int p = 0; p < kBlock; ++p) {
        if (p >= count) break;
        const V sum = sum_groups<group>(shares[p]) + hn::BitCast(D(), kind.start(lanes, channel));
        lanes.store(
            DI(), kind.result(hn::BitCast(DI(), sum)),
            reinterpret_cast<int32_t*>(strips.out + (first + p) * strips.out_pitch) + channel);
      }
    });
  });
}

void narrow_groups(const Strips& strips, int64_t group, const BiasClip& finish) {
  (group == 2 ? narrow<2> : group == 4 ? narrow<4> : narrow<8>)(strips, {finish});
}

}  // namespace
}  // namespace ep::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace ep::simd {

void depthwise(const Strips& strips, const BiasClip& finish) {
  EP_DISPATCH(depthwise)(strips, finish);
}

void depthwise_bytes(const Strips& strips, DType type, int32_t zero, const int32_t* offsets,
                     bool vnni) {
  EP_DISPATCH(depthwise_bytes)(strips, type, zero, offsets, vnni);
}

void widen_weights(const int8_t* weights, const int32_t* zeros, int32_t image_zero, int64_t taps,
                   int64_t channels, int32_t* wide, int32_t* offsets) {
  EP_DISPATCH(widen_weights)(weights, zeros, image_zero, taps, channels, wide, offsets);
}

void narrow_groups(const Strips& strips, int64_t group, const BiasClip& finish) {
  EP_DISPATCH(narrow_groups)(strips, group, finish);
}

}  // namespace ep::simd
#endif
