// Goes through the slabs of a LaneBlock, for the current Highway target.
#if defined(EP_SIMD_SLABS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef EP_SIMD_SLABS_INL_H
#undef EP_SIMD_SLABS_INL_H
#else
#define EP_SIMD_SLABS_INL_H
#endif

#include "simd/lanes.h"
#include "simd/math-inl.h"

#if EP_TARGET_IS_USED
HWY_BEFORE_NAMESPACE();
namespace ep::simd::HWY_NAMESPACE {

// Calls body(slab) for each, where a lane gives so many results.
template <class In, class Out, class Body>
HWY_INLINE void for_slabs(const LaneBlock& block, int64_t results, Body body) {
  LaneBlock slab{block.in, block.out, block.lanes, block.length, block.pitch};
  for (int64_t left = block.slabs; left > 0; --left) {
    body(slab);
    slab.in = static_cast<const In*>(slab.in) + slab.length * slab.pitch;
    slab.out = static_cast<Out*>(slab.out) + results * slab.pitch;
  }
}

}  // namespace ep::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif
#endif
