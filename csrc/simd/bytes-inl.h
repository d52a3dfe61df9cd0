// Rounds floats to bytes, for the current Highway target.
#if defined(EP_SIMD_BYTES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef EP_SIMD_BYTES_INL_H
#undef EP_SIMD_BYTES_INL_H
#else
#define EP_SIMD_BYTES_INL_H
#endif

#include "simd/math-inl.h"

#if EP_TARGET_IS_USED
HWY_BEFORE_NAMESPACE();
namespace ep::simd::HWY_NAMESPACE {

// Steps from a zero point that are past the range of any byte.
constexpr float kFarSteps = 512;

// Rounds to nearest even. It stops at kFarSteps, and NaN counts as very negative.
HWY_INLINE VI rounded(V x) {
  return hn::NearestIntInRange(DI(), hn::Min(hn::Max(x, all(-kFarSteps)), all(kFarSteps)));
}

// Stores compute(index, lanes) with saturation. Four vectors at a time narrow to one.
template <class T, class Compute>
HWY_INLINE void store_bytes(T* out, int64_t count, Compute compute) {
  const hn::Repartition<int16_t, D> words;
  const hn::Repartition<T, D> bytes;
  // Each narrowing keeps to its 128-bit blocks, and one permutation puts both right.
  constexpr int32_t kBlocks = kLanes / 4;
  const VI lane = hn::Iota(DI(), 0);
  const auto order = hn::IndicesFromVec(DI(), hn::ShiftLeft<2>(lane & hn::Set(DI(), kBlocks - 1)) +
                                                  hn::ShiftRight<kBlocks / 2>(lane));
  int64_t i = 0;
  for (; i + 4 * kLanes <= count; i += 4 * kLanes) {
    const auto pair = [&](int64_t at) EP_LAMBDA {
      return hn::ReorderDemote2To(words, compute(at, Whole()), compute(at + kLanes, Whole()));
    };
    const VI mixed = hn::BitCast(DI(), hn::ReorderDemote2To(bytes, pair(i), pair(i + 2 * kLanes)));
    hn::StoreU(hn::BitCast(bytes, hn::TableLookupLanes(mixed, order)), bytes, out + i);
  }
  for_vectors(i, count, [&](int64_t at, auto lanes) EP_LAMBDA {
    const hn::Rebind<T, D> few;
    lanes.store(few, hn::DemoteTo(few, compute(at, lanes)), out + at);
  });
}

}  // namespace ep::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif
#endif
