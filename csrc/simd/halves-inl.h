// Loads floats that are held in 16 bits, for the current Highway target.
#if defined(EP_SIMD_HALVES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef EP_SIMD_HALVES_INL_H
#undef EP_SIMD_HALVES_INL_H
#else
#define EP_SIMD_HALVES_INL_H
#endif

#include "simd/math-inl.h"

#if EP_TARGET_IS_USED
HWY_BEFORE_NAMESPACE();
namespace ep::simd::HWY_NAMESPACE {

using Halves = hn::Rebind<hwy::float16_t, D>;
using HalfBits = hn::Rebind<uint16_t, D>;

// Vector `index` of an array of f32, f16 or bf16.
HWY_INLINE V load_floats(DType type, const std::byte* array, int64_t index) {
  if (type == DType::F32)
    return hn::LoadU(D(), reinterpret_cast<const float*>(array) + index * kLanes);
  const auto bits =
      hn::LoadU(HalfBits(), reinterpret_cast<const uint16_t*>(array) + index * kLanes);
  if (type == DType::F16) return hn::PromoteTo(D(), hn::BitCast(Halves(), bits));
  return hn::BitCast(D(), hn::ShiftLeft<16>(hn::PromoteTo(DI(), bits)));
}

}  // namespace ep::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif
#endif
