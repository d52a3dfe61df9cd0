// Resizing along one axis.
#include "simd/resample.h"

#include "simd/targets.h"

#define HWY_TARGET_INCLUDE "simd/resample.cpp"
#include <hwy/foreach_target.h>

#include "simd/copy-inl.h"

#if EP_TARGET_IS_USED
HWY_BEFORE_NAMESPACE();
namespace ep::simd::HWY_NAMESPACE {
namespace {

// Places count in 64 bits, so the floats that go with them fill half a vector.
using Indices = hn::ScalableTag<int64_t>;
using Doubles = hn::ScalableTag<double>;
using Floats = hn::Rebind<float, Indices>;
using F = hn::Vec<Floats>;

HWY_INLINE F each(float x) { return hn::Set(Floats(), x); }

// In f32 and in this order, as on the CPU provider, since the last bit can decide a neighbour.
HWY_INLINE F positions(const Sampling& s, int64_t first) {
  const Doubles d;
  const F x = hn::DemoteTo(Floats(), hn::Iota(d, 0) + hn::Set(d, static_cast<double>(first)));
  const auto from = static_cast<float>(s.from), to = static_cast<float>(s.to);
  using enum Sampling::Coordinates;
  if (s.to == 1 && (s.coordinates == AlignCorners || s.coordinates == PyTorch)) return each(0);
  if (s.coordinates == Asymmetric) return x / each(s.scale);
  if (s.coordinates == AlignCorners) return x * each(from - 1) / each(to - 1);
  if (s.coordinates == TensorFlow) return (x + each(0.5f)) / each(s.scale);
  if (s.coordinates == Symmetric) {
    const auto offset = hn::Set(d, from / 2 * (1 - to / (s.scale * from))), half = hn::Set(d, 0.5);
    return hn::DemoteTo(Floats(),
                        offset + (hn::PromoteTo(d, x) + half) / hn::Set(d, s.scale) - half);
  }
  return (x + each(0.5f)) / each(s.scale) - each(0.5f);
}

HWY_INLINE F nearest(const Sampling& s, F position) {
  // The division that gives a position can miss a tie. The CPU provider forgives this much.
  constexpr float kTieTolerance = 1e-6f;
  const F centre = hn::Max(position, each(0)), below = hn::Floor(centre);
  const F past_half = centre - below - each(0.5f);
  using enum Sampling::Rounding;
  if (s.rounding == Floor) return below;
  if (s.rounding == Ceil) return hn::Ceil(centre);
  const auto rounds_up = s.rounding == PreferFloor ? past_half > each(kTieTolerance)
                                                   : past_half >= each(-kTieTolerance);
  return below + hn::IfThenElseZero(rounds_up, each(1));
}

HWY_INLINE F cubic_weight(F x, float a) {
  return hn::IfThenElse(x <= each(1), (each(a + 2) * x - each(a + 3)) * x * x + each(1),
                        ((each(a) * x - each(5 * a)) * x + each(8 * a)) * x - each(4 * a));
}

void sample(const Sampling s, int64_t first, int64_t places, Samples& samples) {
  const Indices d;
  samples.places = places;
  for (int64_t i = 0; i < round_up(places, kLanes); i += hn::Lanes(d)) {
    // Returns which of them lie inside the input.
    const auto set_sources = [&](int tap, F whole, int64_t shift) EP_LAMBDA {
      const auto wanted = hn::ConvertTo(d, hn::PromoteTo(Doubles(), whole)) + hn::Set(d, shift);
      const auto sources = hn::Clamp(wanted, hn::Zero(d), hn::Set(d, s.from - 1));
      hn::StoreU(sources, d, samples.sources[tap] + i);
      return sources == wanted;
    };
    const F position = positions(s, first + i);
    if (s.taps == 1) {
      set_sources(0, nearest(s, position), 0);
    } else if (s.taps == 2) {
      const F centre = hn::Clamp(position, each(0), each(static_cast<float>(s.from - 1)));
      const F below = hn::Floor(centre);
      set_sources(0, below, 0), set_sources(1, below, 1);
      hn::StoreU(each(1) - (centre - below), Floats(), samples.weights[0] + i);
      hn::StoreU(centre - below, Floats(), samples.weights[1] + i);
    } else {
      const F below = hn::Floor(position);
      F weights[4], total = each(0);
      for (int tap = 0; tap < 4; ++tap) {
        const auto inside =
            hn::DemoteMaskTo(hn::RebindToSigned<Floats>(), d, set_sources(tap, below, tap - 1));
        const F weight =
            cubic_weight(hn::Abs(position - below - each(tap - 1)), s.cubic_coefficient);
        weights[tap] = s.excludes_outside
                           ? hn::IfThenElseZero(hn::RebindMask(Floats(), inside), weight)
                           : weight;
        total = total + weights[tap];
      }
      for (int tap = 0; tap < 4; ++tap) {
        hn::StoreU(s.excludes_outside ? weights[tap] / total : weights[tap], Floats(),
                   samples.weights[tap] + i);
      }
    }
  }
}

template <int taps, class Tap>
HWY_INLINE V weighted_sum(const V* weights, Tap tap) {
  if constexpr (taps == 1) return tap(0);
  V sum = tap(0) * weights[0];
  for (int t = 1; t < taps; ++t) sum = hn::MulAdd(tap(t), weights[t], sum);
  return sum;
}

// A vector of places, whose sources mostly lie within two vectors of the input.
template <int taps>
void resample_innermost(const Sampling s, const Samples& samples, const Resampled block) {
  for_vectors(0, samples.places, [&](int64_t i, auto lanes) EP_LAMBDA {
    const int64_t base = samples.sources[0][i];
    const int64_t span =
        samples.sources[taps - 1][std::min(i + kLanes, samples.places) - 1] - base + 1;
    VI offsets[taps];
    V weights[taps];
    for (int t = 0; t < taps; ++t) {
      const auto low_words = [&](int64_t at) EP_LAMBDA {
        return hn::BitCast(DI(), hn::LoadU(Indices(), samples.sources[t] + at));
      };
      const VI sources = hn::ConcatEven(DI(), low_words(i + kLanes / 2), low_words(i));
      offsets[t] = hn::Min(sources - hn::Set(DI(), base), hn::Set(DI(), span - 1));
      weights[t] = taps > 1 ? hn::LoadU(D(), samples.weights[t] + i) : zero();
    }
    const float* x = reinterpret_cast<const float*>(block.in) + base;
    float* y = reinterpret_cast<float*>(block.out) + i;
    const auto for_lanes = [&](auto reader) EP_LAMBDA {
      for (int64_t lane = 0; lane < block.lanes; ++lane) {
        lanes.store(weighted_sum<taps>(weights, reader(x + lane * s.from)), y + lane * s.to);
      }
    };
    if (span <= kLanes) {
      for_lanes([&](const float* from) EP_LAMBDA {
        return [&, all = hn::LoadN(D(), from, span)](int t) EP_LAMBDA {
          return hn::TableLookupLanes(all, hn::IndicesFromVec(D(), offsets[t]));
        };
      });
    } else if (span <= 2 * kLanes) {
      for_lanes([&](const float* from) EP_LAMBDA {
        return [&, low = hn::LoadU(D(), from),
                high = hn::LoadN(D(), from + kLanes, span - kLanes)](int t) EP_LAMBDA {
          return hn::TwoTablesLookupLanes(D(), low, high, hn::IndicesFromVec(D(), offsets[t]));
        };
      });
    } else {
      for_lanes([&](const float* from) EP_LAMBDA {
        return [&, from](int t) EP_LAMBDA { return hn::GatherIndex(D(), from, offsets[t]); };
      });
    }
  });
}

template <int taps>
void interpolate_rows(const Sampling s, const Samples& samples, const Resampled block) {
  const int64_t inner = block.inner, places = samples.places;
  for (int64_t lane = 0; lane < block.lanes; ++lane) {
    const float* x = reinterpret_cast<const float*>(block.in) + lane * s.from * inner;
    float* y = reinterpret_cast<float*>(block.out) + lane * s.to * inner;
    for (int64_t place = 0; place < places; ++place, y += inner) {
      const float* rows[taps];
      V weights[taps];
      for (int t = 0; t < taps; ++t) {
        rows[t] = x + samples.sources[t][place] * inner;
        weights[t] = all(samples.weights[t][place]);
      }
      for_vectors(0, inner, [&](int64_t i, auto lanes) EP_LAMBDA {
        const auto tap = [&](int t) EP_LAMBDA { return lanes.load(rows[t] + i); };
        lanes.store(weighted_sum<taps>(weights, tap), y + i);
      });
    }
  }
}

// Sixteen places at a time. Returns how many it has done, until some lie too far apart.
int64_t pick_bytes(const Sampling s, const Samples& samples, const Resampled block) {
  const hn::Full128<uint8_t> d;
  constexpr int64_t kCount = hn::MaxLanes(d);
  for (int64_t i = 0; i < samples.places; i += kCount) {
    const int64_t count = std::min(kCount, samples.places - i), *sources = samples.sources[0] + i;
    const int64_t span = sources[count - 1] - sources[0] + 1;
    if (span > kCount) return i;
    uint8_t offsets[kCount] = {};
    for (int64_t j = 0; j < count; ++j) offsets[j] = static_cast<uint8_t>(sources[j] - sources[0]);
    const auto order = hn::LoadU(d, offsets);
    const auto* x = reinterpret_cast<const uint8_t*>(block.in) + sources[0];
    auto* y = reinterpret_cast<uint8_t*>(block.out) + i;
    for (int64_t lane = 0; lane < block.lanes; ++lane, x += s.from, y += s.to)
      hn::StoreN(hn::TableLookupBytes(hn::LoadN(d, x, span), order), d, y, count);
  }
  return samples.places;
}

void pick_rows(const Sampling s, const Samples& samples, const Resampled block) {
  const int64_t places = samples.places;
  const auto pick = [&](int64_t bytes, int64_t first, auto copy) EP_LAMBDA {
    for (int64_t lane = 0; lane < block.lanes; ++lane) {
      const std::byte* x = block.in + lane * s.from * bytes;
      std::byte* y = block.out + lane * s.to * bytes;
#pragma GCC unroll 4
      for (int64_t i = first; i < places; ++i)
        copy(y + i * bytes, x + samples.sources[0][i] * bytes);
    }
  };
  const int64_t bytes = block.inner * block.element_bytes;
  if (bytes == 1)
    return pick(1, pick_bytes(s, samples, block),
                [](std::byte* to, const std::byte* from) EP_LAMBDA { *to = *from; });
  with_row_copier(bytes, [&](auto copy) EP_LAMBDA {
    pick(bytes, 0, [&](std::byte* to, const std::byte* from) EP_LAMBDA {
      for (int64_t at = 0; at < bytes; at += kCacheLine) fetch_ahead(to + at);
      copy(to, from);
    });
  });
}

void resample(const Sampling& s, const Samples& samples, const Resampled& block) {
  if (block.inner == 1 && block.element_bytes == 4 && s.from <= INT32_MAX) {
    if (s.taps == 1) return resample_innermost<1>(s, samples, block);
    return s.taps == 2 ? resample_innermost<2>(s, samples, block)
                       : resample_innermost<4>(s, samples, block);
  }
  if (s.taps == 1) return pick_rows(s, samples, block);
  s.taps == 2 ? interpolate_rows<2>(s, samples, block) : interpolate_rows<4>(s, samples, block);
}

// Stores are quickest in the order in which they lie, so a row is made twice, and not copied.
template <class T>
void double_rows(const std::byte* in, std::byte* out, int64_t rows, int64_t width) {
  with_widest<T, kLeastDoubledBytes>(width, [&](auto d) EP_LAMBDA {
    for (int64_t row = 0; row < 2 * rows; ++row) {
      const T* x = reinterpret_cast<const T*>(in) + row / 2 * width;
      T* y = reinterpret_cast<T*>(out) + row * 2 * width;
      cover(width, hn::Lanes(d), [&](int64_t i) EP_LAMBDA {
        const auto v = hn::LoadU(d, x + i);
        fetch_ahead(y + 2 * i), fetch_ahead(y + 2 * i + hn::Lanes(d));
        hn::StoreInterleaved2(v, v, d, y + 2 * i);
      });
    }
  });
}

}  // namespace
}  // namespace ep::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace ep::simd {

void sample(const Sampling& sampling, int64_t first, int64_t places, Samples& samples) {
  EP_DISPATCH(sample)(sampling, first, places, samples);
}

void resample(const Sampling& sampling, const Samples& samples, const Resampled& block) {
  EP_DISPATCH(resample)(sampling, samples, block);
}

void double_rows(const std::byte* in, std::byte* out, int64_t rows, int64_t width,
                 int64_t element_bytes) {
  with_word(element_bytes, [&]<class T>(T) { EP_DISPATCH(double_rows<T>)(in, out, rows, width); });
}

}  // namespace ep::simd
#endif
