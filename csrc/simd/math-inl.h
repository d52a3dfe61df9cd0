// Vector types and float functions for the current Highway target. NaN and infinities go through
// them as through the C library's.
#if defined(EP_SIMD_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef EP_SIMD_MATH_INL_H
#undef EP_SIMD_MATH_INL_H
#else
#define EP_SIMD_MATH_INL_H
#endif

#include <hwy/highway.h>

#if EP_TARGET_IS_USED
HWY_BEFORE_NAMESPACE();
namespace ep::simd::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using D = hn::ScalableTag<float>;
using DI = hn::RebindToSigned<D>;
using V = hn::Vec<D>;
using VI = hn::Vec<DI>;
using Doubles = hn::Repartition<double, D>;
using VD = hn::Vec<Doubles>;
constexpr int64_t kLanes = hn::MaxLanes(D());

HWY_INLINE V all(float x) { return hn::Set(D(), x); }
HWY_INLINE V zero() { return hn::Zero(D()); }

// A whole vector, or the first `count` lanes of one. Loops are written once for both.
struct Whole {
  template <class Tag>
  HWY_INLINE auto load(Tag tag, const hn::TFromD<Tag>* from) const {
    return hn::LoadU(tag, from);
  }
  template <class Tag>
  HWY_INLINE void store(Tag tag, hn::Vec<Tag> v, hn::TFromD<Tag>* to) const {
    hn::StoreU(v, tag, to);
  }
  HWY_INLINE V load(const float* from) const { return load(D(), from); }
  HWY_INLINE void store(V v, float* to) const { store(D(), v, to); }
  HWY_INLINE V only(V v, V) const { return v; }
};

struct Partial {
  size_t count;
  template <class Tag>
  HWY_INLINE auto load(Tag tag, const hn::TFromD<Tag>* from) const {
    return hn::LoadN(tag, from, count);
  }
  template <class Tag>
  HWY_INLINE void store(Tag tag, hn::Vec<Tag> v, hn::TFromD<Tag>* to) const {
    hn::StoreN(v, tag, to, count);
  }
  HWY_INLINE V load(const float* from) const { return load(D(), from); }
  HWY_INLINE void store(V v, float* to) const { store(D(), v, to); }
  // `v` in the lanes that exist, and `rest` in the others.
  HWY_INLINE V only(V v, V rest) const { return hn::IfThenElse(hn::FirstN(D(), count), v, rest); }
};

#define EP_UNROLL _Pragma("GCC unroll 16")
#define EP_LAMBDA HWY_ATTR __attribute__((always_inline))

// Calls body(index, lanes) for each vector of [begin, end).
template <class Body>
HWY_INLINE void for_vectors(int64_t begin, int64_t end, Body body) {
  int64_t i = begin;
  for (; i + kLanes <= end; i += kLanes) body(i, Whole());
  if (i < end) body(i, Partial{static_cast<size_t>(end - i)});
}

// For a loop that streams through memory. Intel's servers fetch too little ahead of their own
// accord, above all for stores.
HWY_INLINE void fetch_ahead(const void* address) {
  constexpr int64_t kDistance = 1024;
  __builtin_prefetch(static_cast<const std::byte*>(address) + kDistance, 0, 3);
}

template <class T, class Lanes>
HWY_INLINE VI load_widened(Lanes lanes, const T* from) {
  if constexpr (sizeof(T) == 4) {
    return lanes.load(DI(), from);
  } else {
    return hn::PromoteTo(DI(), lanes.load(hn::Rebind<T, D>(), from));
  }
}

// x86's min and max return their second operand if either is NaN.
HWY_INLINE V clamp(V x, V low, V high) { return hn::Min(high, hn::Max(low, x)); }
HWY_INLINE V max_or_nan(V a, V b) { return hn::IfThenElse(hn::IsNaN(a), a, hn::Max(a, b)); }
HWY_INLINE V min_or_nan(V a, V b) { return hn::IfThenElse(hn::IsNaN(a), a, hn::Min(a, b)); }

// Coefficients go from the highest power down. Ours are minimax fits of the relative error.
template <class... Floats>
HWY_INLINE V polynomial(V x, float first, Floats... rest) {
  V sum = all(first);
  ((sum = hn::MulAdd(sum, x, all(rest))), ...);
  return sum;
}

// exp(x) = mantissa * 2^exponent
HWY_INLINE V exp_parts(V x, VI& exponent) {
  const V shifter = all(0x1.8p23f);  // adding it rounds to an integer, held in the low bits
  const V shifted = hn::MulAdd(x, all(1.44269504f), shifter);
  const V n = shifted - shifter;
  exponent = hn::BitCast(DI(), shifted) - hn::BitCast(DI(), shifter);
  const V r = hn::NegMulAdd(n, all(-2.12194440e-4f), hn::NegMulAdd(n, all(0.693359375f), x));
  return polynomial(r, 8.290314642e-3f, 4.189793026e-2f, 1.666763620e-1f, 4.999914952e-1f,
                    9.999997072e-1f, 1.0f);
}

HWY_INLINE V power_of_two(VI exponent) {
  return hn::BitCast(D(), hn::ShiftLeft<23>(exponent + hn::Set(DI(), 127)));
}

HWY_INLINE V exp(V x) {
  VI exponent;
  const V mantissa = exp_parts(clamp(x, all(-104.0f), all(89.0f)), exponent);
  // AVX-512 scales in one instruction.
  if constexpr (kLanes == 16) return hn::MulByFloorPow2(mantissa, hn::ConvertTo(D(), exponent));
  const VI half = hn::ShiftRight<1>(exponent);
  return mantissa * power_of_two(half) * power_of_two(exponent - half);
}

// For x <= 0, and quicker. Below `lowest` it gives zero; by default, where a denormal would be.
HWY_INLINE V exp_of_negative(V x, float lowest = -87.0f) {
  const V floor = all(lowest);
  VI exponent;
  const V mantissa = exp_parts(hn::Max(floor, x), exponent);
  return hn::IfThenZeroElse(x < floor, mantissa * power_of_two(exponent));
}

HWY_INLINE V erf(V x) {
  const V limit = all(3.92f), square = x * x;
  const V p = polynomial(square, 2.050084277e-6f, 2.848838340e-4f, 3.765654285e-3f, 5.274884030e-2f,
                         1.904073060e-1f, 1.128379107f);
  const V q = polynomial(square, 3.809174450e-5f, 1.162545057e-3f, 1.496929117e-2f, 1.141094640e-1f,
                         5.020768046e-1f, 1.0f);
  return hn::IfThenElse(hn::Abs(x) > limit, hn::CopySign(all(1.0f), x), x * p / q);
}

HWY_INLINE V tanh(V unbounded) {
  const V x = clamp(unbounded, all(-9.0f), all(9.0f)), square = x * x;
  const V p =
      polynomial(square, 1.335465072e-8f, 2.060907354e-5f, 3.495587502e-3f, 1.338102520e-1f, 1.0f);
  const V q =
      polynomial(square, 7.776553730e-7f, 3.285633866e-4f, 2.587698027e-2f, 4.671434164e-1f, 1.0f);
  return hn::IfThenElse(hn::Abs(x) == all(9.0f), hn::CopySign(all(1.0f), x),
                        clamp(x * p / q, all(-1.0f), all(1.0f)));
}

HWY_INLINE V sigmoid(V x) {
  const V e = exp_of_negative(hn::Neg(hn::Abs(x)));
  return hn::IfThenElse(x < zero(), e, all(1.0f)) / (e + all(1.0f));
}

}  // namespace ep::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif
#endif
