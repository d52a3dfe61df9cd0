// Covers short rows with whole vectors, which may overlap, for the current Highway target.
#if defined(EP_SIMD_COPY_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef EP_SIMD_COPY_INL_H
#undef EP_SIMD_COPY_INL_H
#else
#define EP_SIMD_COPY_INL_H
#endif

#include "simd/math-inl.h"

#if EP_TARGET_IS_USED
HWY_BEFORE_NAMESPACE();
namespace ep::simd::HWY_NAMESPACE {

// Calls visit(tag) with the widest vector of T that `count` elements fill, or else the narrowest.
template <class T, int least_bytes = sizeof(T), int bytes = HWY_MAX_BYTES, class Visitor>
HWY_INLINE void with_widest(int64_t count, Visitor visit) {
  if constexpr (bytes > least_bytes) {
    if (count * int64_t{sizeof(T)} < bytes) {
      return with_widest<T, least_bytes, bytes / 2>(count, visit);
    }
  }
  visit(hn::FixedTag<T, bytes / sizeof(T)>());
}

// Calls body(start) for stretches that cover `count` >= `width`. The last overlaps the one before.
template <class Body>
HWY_INLINE void cover(int64_t count, int64_t width, Body body) {
  for (int64_t i = 0; i < count - width; i += width) body(i);
  body(count - width);
}

// Calls visit(copy), where copy(to, from) moves so many bytes. Short rows are many, and a call to
// memcpy for each costs too much.
template <class Visitor>
HWY_INLINE void with_row_copier(int64_t bytes, Visitor visit) {
  constexpr int64_t kWorthACall = 1024;
  if (bytes >= kWorthACall) {
    return visit([=](void* to, const void* from) EP_LAMBDA { std::memcpy(to, from, bytes); });
  }
  with_widest<uint8_t>(bytes, [&](auto d) EP_LAMBDA {
    visit([=](void* to, const void* from) EP_LAMBDA {
      const auto move = [&](int64_t i) EP_LAMBDA {
        hn::StoreU(hn::LoadU(d, static_cast<const uint8_t*>(from) + i), d,
                   static_cast<uint8_t*>(to) + i);
      };
      if (hn::MaxLanes(d) == HWY_MAX_BYTES) return cover(bytes, HWY_MAX_BYTES, move);
      move(0);
      move(bytes - hn::MaxLanes(d));
    });
  });
}

}  // namespace ep::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif
#endif
