// Sums of unsigned bytes by signed ones, for the current Highway target.
#if defined(EP_SIMD_BYTE_DOTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef EP_SIMD_BYTE_DOTS_INL_H
#undef EP_SIMD_BYTE_DOTS_INL_H
#else
#define EP_SIMD_BYTE_DOTS_INL_H
#endif

#include "simd/gemm-inl.h"

#if EP_TARGET_IS_USED
HWY_BEFORE_NAMESPACE();
namespace ep::simd::HWY_NAMESPACE {

using Unsigned = hn::Repartition<uint8_t, D>;
using Signed = hn::Repartition<int8_t, D>;
using Words = hn::Repartition<int16_t, D>;

// Highway has this instruction only in targets that ask for much more of the processor.
struct VnniDot {
  static constexpr int kTemporaries = 0;
  static HWY_INLINE VI add(VI sum, VI x, VI w) {
#if HWY_TARGET == HWY_AVX3
    asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(x.raw), "v"(w.raw));
#else
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum.raw) : "x"(x.raw), "x"(w.raw));
#endif
    return sum;
  }
};

HWY_INLINE hn::Vec<Words> pairs(VI x, VI w) {
  return hn::SatWidenMulPairwiseAdd(Words(), hn::BitCast(Unsigned(), x), hn::BitCast(Signed(), w));
}

HWY_INLINE VI widened(hn::Vec<Words> sums) {
  return hn::WidenMulPairwiseAdd(DI(), sums, hn::Set(Words(), 1));
}

struct SaturatingDot {
  static constexpr int kTemporaries = 2;
  static HWY_INLINE VI add(VI sum, VI x, VI w) { return add_into(sum, widened(pairs(x, w))); }
};

// Neither a byte's top bit nor its other seven can saturate alone.
struct SplitDot {
  static constexpr int kTemporaries = 3;
  static HWY_INLINE VI add(VI sum, VI x, VI w) {
    const VI low = x & hn::Set(DI(), 0x7F7F7F7F);
    return SaturatingDot::add(SaturatingDot::add(sum, low, w), x ^ low, w);
  }
};

}  // namespace ep::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif
#endif
