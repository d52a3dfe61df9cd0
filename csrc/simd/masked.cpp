#include "simd/masked.h"

#include <array>

#include "simd/targets.h"

#define HWY_TARGET_INCLUDE "simd/masked.cpp"
#include <hwy/foreach_target.h>

#include "simd/math-inl.h"

#if EP_TARGET_IS_USED
HWY_BEFORE_NAMESPACE();
namespace ep::simd::HWY_NAMESPACE {
namespace {

// A copy, which the stores cannot alias. The last plane stands in for any that are missing.
template <size_t count>
HWY_INLINE std::array<MaskedPlane, count> take(MaskedPlanes& planes) {
  std::array<MaskedPlane, count> block;
  EP_UNROLL for (size_t i = 0; i < count; ++i) block[i] = planes[std::min(i, planes.size() - 1)];
  planes = planes.subspan(std::min(count, planes.size()));
  return block;
}

HWY_INLINE auto mask_of(const MaskedTap& tap) {
  return hn::LoadMaskBits(D(), reinterpret_cast<const uint8_t*>(&tap.mask));
}

// fold(taps, results) fills the results of a run, which finish(result, pixel) gets once they are
// side by side. The first `sources` planes have one of their own.
template <size_t sources, size_t count, class Fold, class Finish>
HWY_INLINE void for_runs(const MaskedWindows windows, const std::array<MaskedPlane, count>& planes,
                         Fold fold, Finish finish) {
  const MaskedTap* taps = windows.taps;
  int64_t pixel = 0;
  for (const MaskedRun* run = windows.runs; pixel < windows.pixels; pixel += run++->count) {
    // The same places of the next block.
    const int64_t ahead = taps[run->taps >> 1].offset + sources * windows.places;
    EP_UNROLL for (size_t i = 0; i < count; ++i) {
      if (i < sources) __builtin_prefetch(planes[i].source + ahead, 0, 3);
      __builtin_prefetch(planes[i].out + pixel + count * windows.pixels, 1, 3);
    }
    V results[count];
    fold(std::span(taps, run->taps), results);
    taps += run->taps;
    const auto lanes = hn::IndicesFromVec(D(), load_widened(Whole(), run->lanes));
    const auto store_all = [&](auto stored) EP_LAMBDA {
      EP_UNROLL for (size_t i = 0; i < count; ++i) {
        stored.store(finish(hn::TableLookupLanes(results[i], lanes), pixel), planes[i].out + pixel);
      }
    };
    const int64_t room = windows.pixels - pixel;  // later runs overwrite what passes this one
    room >= kLanes ? store_all(Whole()) : store_all(Partial{static_cast<size_t>(room)});
  }
}

template <size_t sources, size_t count>
HWY_NOINLINE void filter_block(const MaskedWindows& windows, MaskedPlanes& rest,
                               const MaskedFilter filter) {
  const auto planes = take<count>(rest);
  const auto sum = [&](std::span<const MaskedTap> taps, V(&sums)[count]) EP_LAMBDA {
    EP_UNROLL for (size_t i = 0; i < count; ++i) sums[i] = all(planes[i].bias);
    for (int64_t input = 0; input < filter.inputs; ++input) {
      for (const MaskedTap& tap : taps) {
        const auto mask = mask_of(tap);
        const int64_t place = input * filter.source_step + tap.offset,
                      weight = input * filter.weight_step + tap.index;
        EP_UNROLL for (size_t i = 0; i < count; ++i) {
          const V x = hn::MaskedLoad(mask, D(), planes[i % sources].source + place);
          sums[i] = hn::MulAdd(x, all(planes[i].weights[weight]), sums[i]);
        }
      }
    }
  };
  for_runs<sources>(windows, planes, sum, [&](V y, int64_t) EP_LAMBDA {
    return clamp(y, all(filter.low), all(filter.high));
  });
}

void filter_masked(const MaskedWindows& windows, MaskedPlanes planes, const MaskedFilter& filter) {
  const auto share_source = [&](size_t count) {
    return planes.size() >= count && planes[0].source == planes[count - 1].source;
  };
  while (!planes.empty()) {
    (share_source(kSharingPlanes) ? filter_block<1, kSharingPlanes>
     : share_source(kMaskedPlanes)
         ? filter_block<1, kMaskedPlanes>
         : filter_block<kMaskedPlanes, kMaskedPlanes>)(windows, planes, filter);
  }
}

template <class Combine, class Finish>
HWY_INLINE void pool(const MaskedWindows& windows, MaskedPlanes rest, float neutral,
                     Combine combine, Finish finish) {
  while (!rest.empty()) {
    const auto planes = take<kMaskedPlanes>(rest);
    const auto fold = [&](std::span<const MaskedTap> taps, V(&results)[kMaskedPlanes]) EP_LAMBDA {
      EP_UNROLL for (V& result : results) result = all(neutral);
      for (const MaskedTap& tap : taps) {
        const auto mask = mask_of(tap);
        EP_UNROLL for (int i = 0; i < kMaskedPlanes; ++i) {
          const V x = hn::MaskedLoadOr(all(neutral), mask, D(), planes[i].source + tap.offset);
          results[i] = combine(x, results[i]);
        }
      }
    };
    for_runs<kMaskedPlanes>(windows, planes, fold, finish);
  }
}

void max_masked(const MaskedWindows& windows, MaskedPlanes planes) {
  pool(
      windows, planes, -kInfinity, [](V x, V best) EP_LAMBDA { return max_or_nan(x, best); },
      [](V best, int64_t) EP_LAMBDA { return best; });
}

void average_masked(const MaskedWindows& windows, MaskedPlanes planes, const float* factors) {
  pool(
      windows, planes, 0, [](V x, V sum) EP_LAMBDA { return sum + x; },
      [=](V sum, int64_t pixel) EP_LAMBDA { return sum * hn::LoadU(D(), factors + pixel); });
}

}  // namespace
}  // namespace ep::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace ep::simd {

void filter_masked(const MaskedWindows& windows, MaskedPlanes planes, const MaskedFilter& filter) {
  EP_DISPATCH(filter_masked)(windows, planes, filter);
}

void max_masked(const MaskedWindows& windows, MaskedPlanes planes) {
  EP_DISPATCH(max_masked)(windows, planes);
}

void average_masked(const MaskedWindows& windows, MaskedPlanes planes, const float* factors) {
  EP_DISPATCH(average_masked)(windows, planes, factors);
}

}  // namespace ep::simd
#endif
