// Folds floats along rows or down columns, for the current Highway target.
#if defined(EP_SIMD_FOLD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef EP_SIMD_FOLD_INL_H
#undef EP_SIMD_FOLD_INL_H
#else
#define EP_SIMD_FOLD_INL_H
#endif

#include "simd/lanes.h"
#include "simd/math-inl.h"

#if EP_TARGET_IS_USED
HWY_BEFORE_NAMESPACE();
namespace ep::simd::HWY_NAMESPACE {

// Long sums are taken in stretches, so that rounding errors do not pile up in one accumulator.
constexpr int64_t kStretch = 256;

template <Reduction reduction>
struct Fold {
  static constexpr float kIdentity = reduction == Reduction::Sum   ? 0.0f
                                     : reduction == Reduction::Max ? -kInfinity
                                                                   : kInfinity;
  static HWY_INLINE V combine(V a, V b) {
    if constexpr (reduction == Reduction::Sum) return a + b;
    // The first is the running result, which the test for NaN need not wait for.
    if constexpr (reduction == Reduction::Max) return max_or_nan(b, a);
    if constexpr (reduction == Reduction::Min) return min_or_nan(b, a);
  }

  static HWY_INLINE float across(V v) {
    if constexpr (kLanes == 16) v = combine(v, hn::ConcatLowerUpper(D(), v, v));
    v = combine(v, hn::SwapAdjacentBlocks(v));
    v = combine(v, hn::Shuffle1032(v));
    return hn::GetLane(combine(v, hn::Shuffle2301(v)));
  }

  // Folds the vectors term(index, lanes) of a row into one.
  template <class Term>
  static HWY_INLINE V vectors(int64_t count, Term term) {
    const V identity = all(kIdentity);
    V total = identity;
    if (count < 4 * kLanes) {
      for_vectors(0, count, [&](int64_t i, auto lanes) EP_LAMBDA {
        total = combine(total, lanes.only(term(i, lanes), identity));
      });
      return total;
    }
    for (int64_t i = 0; i < count;) {
      const int64_t end = std::min(count, i + 4 * kLanes * kStretch);
      V a = identity, b = identity, c = identity, d = identity;
      for (; i + 4 * kLanes <= end; i += 4 * kLanes) {
        a = combine(a, term(i, Whole()));
        b = combine(b, term(i + kLanes, Whole()));
        c = combine(c, term(i + 2 * kLanes, Whole()));
        d = combine(d, term(i + 3 * kLanes, Whole()));
      }
      for_vectors(i, end, [&](int64_t j, auto lanes) EP_LAMBDA {
        a = combine(a, lanes.only(term(j, lanes), identity));
      });
      total = combine(total, combine(combine(a, b), combine(c, d)));
      i = end;
    }
    return total;
  }

  template <class Term>
  static HWY_INLINE float row(int64_t count, Term term) {
    return across(vectors(count, term));
  }

  // Lane i of the result is across(vectors[i]), to the bit, for a quarter of the work.
  template <int64_t apart = 1>
  static HWY_INLINE V across_each(const V* vectors) {
    if constexpr (apart == kLanes) {
      return *vectors;
    } else {
      const V a = across_each<2 * apart>(vectors), b = across_each<2 * apart>(vectors + apart);
      const auto pairs = [](V v) EP_LAMBDA { return hn::BitCast(Doubles(), v); };
      if constexpr (apart == 1)
        return combine(hn::InterleaveEven(D(), a, b), hn::InterleaveOdd(D(), a, b));
      if constexpr (apart == 2)
        return combine(hn::BitCast(D(), hn::InterleaveEven(Doubles(), pairs(a), pairs(b))),
                       hn::BitCast(D(), hn::InterleaveOdd(Doubles(), pairs(a), pairs(b))));
      if constexpr (apart == 4)
        return combine(hn::InterleaveEvenBlocks(D(), a, b), hn::InterleaveOddBlocks(D(), a, b));
      return combine(hn::ConcatLowerLower(D(), b, a), hn::ConcatUpperUpper(D(), b, a));
    }
  }

  // Folds each of so many rows that follow one another.
  template <class Term>
  static HWY_INLINE void rows(int64_t count, int64_t length, float* out, Term term) {
    V folded[kLanes];
    std::fill_n(folded, kLanes, zero());
    for (int64_t top = 0; top < count; top += kLanes) {
      const int64_t height = std::min(kLanes, count - top);
      for (int64_t r = 0, at = top * length; r < height; ++r, at += length)
        folded[r] =
            vectors(length, [&](int64_t i, auto lanes) EP_LAMBDA { return term(at + i, lanes); });
      hn::StoreN(across_each(folded), D(), out + top, height);
    }
  }

  // Folds term(index, lanes) down rows that follow one another and fit a vector, which takes as
  // many of them as it can.
  template <class Term>
  static HWY_INLINE V narrow_columns(int64_t rows, int64_t width, Term term) {
    const int64_t height = kLanes / width, step = height * width, whole = rows / height;
    const Partial full{static_cast<size_t>(step)}, rest{static_cast<size_t>(rows % height * width)};
    const V identity = all(kIdentity);
    V total = vectors(whole * kLanes,
                      [&](int64_t i, auto) EP_LAMBDA { return term(i / kLanes * step, full); });
    total = combine(full.only(total, identity), rest.only(term(whole * step, rest), identity));
    for (int64_t shift = width; shift < step; shift *= 2) {
      const Partial lanes{static_cast<size_t>(kLanes - shift)};
      total = combine(total, lanes.only(hn::SlideDownLanes(D(), total, shift), identity));
    }
    return total;
  }

  // Folds term(row, column, lanes) down each column.
  template <class Term>
  static HWY_INLINE void columns(int64_t rows, int64_t count, float* out, Term term) {
    constexpr int64_t kRows = 16;  // as many streams as the prefetcher follows
    constexpr int64_t kWidth = 1024;
    float stretch[kWidth];
    if (rows == 0) std::fill_n(out, count, kIdentity);
    for (int64_t left = 0; left < count; left += kWidth) {
      const int64_t width = std::min(kWidth, count - left);
      for (int64_t top = 0; top < rows; top += kRows) {
        const int64_t bottom = std::min(rows, top + kRows);
        const bool opens = top % (kRows * kStretch) == 0;
        const bool closes = bottom == rows || bottom % (kRows * kStretch) == 0;
        for_vectors(0, width, [&](int64_t i, auto lanes) EP_LAMBDA {
          V sum = all(kIdentity);
          for (int64_t r = top; r < bottom; ++r) sum = combine(sum, term(r, left + i, lanes));
          if (!opens) sum = combine(sum, lanes.load(stretch + i));
          if (closes && top >= kRows * kStretch) sum = combine(sum, lanes.load(out + left + i));
          lanes.store(sum, closes ? out + left + i : stretch + i);
        });
      }
    }
  }
};

using Sum = Fold<Reduction::Sum>;

// Ignores NaN, which a softmax meets again in its sum.
HWY_INLINE float largest(const float* x, int64_t count) {
  V a = all(-kInfinity), b = a;
  int64_t i = 0;
  for (; i + 2 * kLanes <= count; i += 2 * kLanes) {
    a = hn::Max(hn::LoadU(D(), x + i), a);
    b = hn::Max(hn::LoadU(D(), x + i + kLanes), b);
  }
  for_vectors(i, count, [&](int64_t j, auto lanes) EP_LAMBDA {
    a = hn::Max(lanes.only(lanes.load(x + j), a), a);
  });
  return hn::ReduceMax(D(), hn::Max(a, b));
}

template <class Exp>
HWY_INLINE float store_exponentials(const float* x, float* y, int64_t count, float shift, Exp exp) {
  return Sum::row(count, [&](int64_t i, auto lanes) EP_LAMBDA {
    const V e = exp(lanes.load(x + i) - all(shift));
    lanes.store(e, y + i);
    return e;
  });
}

}  // namespace ep::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif
#endif
