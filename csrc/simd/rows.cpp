// Reductions, softmax and normalisation along rows or down columns.
#include "simd/targets.h"

#define HWY_TARGET_INCLUDE "simd/rows.cpp"
#include <hwy/foreach_target.h>

#include "simd/math-inl.h"

#if EP_TARGET_IS_USED
HWY_BEFORE_NAMESPACE();
namespace ep::simd::HWY_NAMESPACE {
namespace {

// Long sums are taken in stretches, so that rounding errors do not pile up in one accumulator.
constexpr int64_t kStretch = 256;

template <Reduction reduction>
struct Fold {
  static constexpr float kIdentity = reduction == Reduction::Sum       ? 0.0f
                                     : reduction == Reduction::Product ? 1.0f
                                     : reduction == Reduction::Max     ? -kInfinity
                                                                       : kInfinity;
  static HWY_INLINE V combine(V a, V b) {
    if constexpr (reduction == Reduction::Sum) return a + b;
    if constexpr (reduction == Reduction::Product) return a * b;
    if constexpr (reduction == Reduction::Max) return max_or_nan(a, b);
    if constexpr (reduction == Reduction::Min) return min_or_nan(a, b);
  }

  static HWY_INLINE float across(V v) {
    if constexpr (kLanes == 16) v = combine(v, hn::ConcatLowerUpper(D(), v, v));
    v = combine(v, hn::SwapAdjacentBlocks(v));
    v = combine(v, hn::Shuffle1032(v));
    return hn::GetLane(combine(v, hn::Shuffle2301(v)));
  }

  // Folds term(index, lanes) over a row.
  template <class Term>
  static HWY_INLINE float row(int64_t count, Term term) {
    const V identity = all(kIdentity);
    V total = identity;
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
    return across(total);
  }

  // Folds term(row, column, lanes) down each column.
  template <class Term>
  static HWY_INLINE void columns(int64_t rows, int64_t count, float* out, Term term) {
    constexpr int64_t kRows = 16;  // as many streams as the prefetcher follows
    constexpr int64_t kWidth = 1024;
    float stretch[kWidth];
    std::fill_n(out, count, kIdentity);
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
          if (closes) sum = combine(sum, lanes.load(out + left + i));
          lanes.store(sum, closes ? out + left + i : stretch + i);
        });
      }
    }
  }
};

using Sum = Fold<Reduction::Sum>;

template <class Visitor>
HWY_INLINE auto with_fold(Reduction reduction, Visitor visit) {
  if (reduction == Reduction::Sum) return visit(Sum());
  if (reduction == Reduction::Product) return visit(Fold<Reduction::Product>());
  if (reduction == Reduction::Max) return visit(Fold<Reduction::Max>());
  return visit(Fold<Reduction::Min>());
}

float reduce_row(Reduction reduction, const float* x, int64_t count) {
  return with_fold(reduction, [&](auto fold) EP_LAMBDA {
    return fold.row(count, [&](int64_t i, auto lanes) EP_LAMBDA { return lanes.load(x + i); });
  });
}

void reduce_columns(Reduction reduction, const float* x, int64_t pitch, int64_t rows,
                    int64_t columns, float* out) {
  with_fold(reduction, [&](auto fold) EP_LAMBDA {
    fold.columns(rows, columns, out, [&](int64_t row, int64_t i, auto lanes) EP_LAMBDA {
      return lanes.load(x + row * pitch + i);
    });
  });
}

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

void normalise_row(const float* x, float* y, int64_t count, Moments moments) {
  const V mean = all(moments.mean), scale = all(moments.scale);
  for_vectors(0, count, [&](int64_t i, auto lanes) EP_LAMBDA {
    lanes.store((lanes.load(x + i) - mean) * scale, y + i);
  });
}

void softmax(const float* x, float* y, int64_t count, bool logarithm) {
  const float max = largest(x, count);
  const float sum = store_exponentials(x, y, count, max, [](V v) EP_LAMBDA { return exp(v); });
  if (!logarithm) return HWY_NAMESPACE::normalise_row(y, y, count, {0, 1 / sum});
  const V log_sum = all(std::log(sum));
  for_vectors(0, count, [&](int64_t i, auto lanes) EP_LAMBDA {
    lanes.store(lanes.load(x + i) - all(max) - log_sum, y + i);
  });
}

// Two loops, so that one row's exponentials need not wait for its maximum.
void softmax_block(float* scores, int64_t pitch, int64_t rows, int64_t count,
                   RunningSoftmax* states, float* keeps) {
  for (int64_t r = 0; r < rows; ++r) {
    const float before = states[r].max;
    states[r].max = std::max(before, largest(scores + r * pitch, count));
    keeps[r] = before == -kInfinity ? 0 : hn::GetLane(exp_of_negative(all(before - states[r].max)));
  }
  // A weight below 1e-30 counts for nothing, and would make denormals in the product that follows.
  const auto weight = [](V score) EP_LAMBDA { return exp_of_negative(score, -69.0f); };
  for (int64_t r = 0; r < rows; ++r, scores += pitch) {
    const float shift = states[r].max == -kInfinity ? 0 : states[r].max;  // so far, all are masked
    states[r].sum =
        states[r].sum * keeps[r] + store_exponentials(scores, scores, count, shift, weight);
  }
}

void accumulate(float* y, const float* x, int64_t count, float keep, float scale) {
  for_vectors(0, count, [&](int64_t i, auto lanes) EP_LAMBDA {
    lanes.store(hn::MulAdd(lanes.load(y + i), all(keep), lanes.load(x + i)) * all(scale), y + i);
  });
}

// Two passes, since the mean of the squares less the square of the mean cancels badly.
Moments row_moments(const float* x, int64_t count, bool centre, float epsilon) {
  const float size = static_cast<float>(count);
  const float mean = centre ? HWY_NAMESPACE::reduce_row(Reduction::Sum, x, count) / size : 0;
  const float squares = Sum::row(count, [&](int64_t i, auto lanes) EP_LAMBDA {
    const V deviation = lanes.load(x + i) - all(mean);
    return deviation * deviation;
  });
  return {mean, 1 / std::sqrt(squares / size + epsilon)};
}

void column_moments(const float* x, int64_t pitch, int64_t rows, int64_t columns, bool centre,
                    float epsilon, float* means, float* scales) {
  const float size = static_cast<float>(rows);
  HWY_NAMESPACE::reduce_columns(Reduction::Sum, x, pitch, centre ? rows : 0, columns, means);
  for (int64_t i = 0; i < columns; ++i) means[i] /= size;
  Sum::columns(rows, columns, scales, [&](int64_t row, int64_t i, auto lanes) EP_LAMBDA {
    const V deviation = lanes.load(x + row * pitch + i) - lanes.load(means + i);
    return deviation * deviation;
  });
  for (int64_t i = 0; i < columns; ++i) scales[i] = 1 / std::sqrt(scales[i] / size + epsilon);
}

void normalise_columns(const float* x, int64_t pitch, int64_t rows, int64_t columns,
                       const float* means, const float* scales, float* y) {
  for (int64_t row = 0; row < rows; ++row, x += pitch, y += columns) {
    for_vectors(0, columns, [&](int64_t i, auto lanes) EP_LAMBDA {
      lanes.store((lanes.load(x + i) - lanes.load(means + i)) * lanes.load(scales + i), y + i);
    });
  }
}

}  // namespace
}  // namespace ep::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace ep::simd {

float reduce_row(Reduction reduction, const float* x, int64_t count) {
  return EP_DISPATCH(reduce_row)(reduction, x, count);
}

void reduce_columns(Reduction reduction, const float* x, int64_t pitch, int64_t rows,
                    int64_t columns, float* out) {
  EP_DISPATCH(reduce_columns)(reduction, x, pitch, rows, columns, out);
}

void softmax(const float* x, float* y, int64_t count, bool logarithm) {
  EP_DISPATCH(softmax)(x, y, count, logarithm);
}

void softmax_block(float* scores, int64_t pitch, int64_t rows, int64_t count,
                   RunningSoftmax* states, float* keeps) {
  EP_DISPATCH(softmax_block)(scores, pitch, rows, count, states, keeps);
}

void accumulate(float* y, const float* x, int64_t count, float keep, float scale) {
  EP_DISPATCH(accumulate)(y, x, count, keep, scale);
}

Moments row_moments(const float* x, int64_t count, bool centre, float epsilon) {
  return EP_DISPATCH(row_moments)(x, count, centre, epsilon);
}

void normalise_row(const float* x, float* y, int64_t count, Moments moments) {
  EP_DISPATCH(normalise_row)(x, y, count, moments);
}

void column_moments(const float* x, int64_t pitch, int64_t rows, int64_t columns, bool centre,
                    float epsilon, float* means, float* scales) {
  EP_DISPATCH(column_moments)(x, pitch, rows, columns, centre, epsilon, means, scales);
}

void normalise_columns(const float* x, int64_t pitch, int64_t rows, int64_t columns,
                       const float* means, const float* scales, float* y) {
  EP_DISPATCH(normalise_columns)(x, pitch, rows, columns, means, scales, y);
}

}  // namespace ep::simd
#endif
