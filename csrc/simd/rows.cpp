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

void widen_range(const float* x, int64_t count, float& low, float& high) {
  V lows[4], highs[4];
  for (int j = 0; j < 4; ++j) lows[j] = all(low), highs[j] = all(high);
  const auto include = [&](int j, V v) EP_LAMBDA {
    lows[j] = hn::Min(v, lows[j]), highs[j] = hn::Max(v, highs[j]);
  };
  int64_t i = 0;
  for (; i + 4 * kLanes <= count; i += 4 * kLanes) {
    EP_UNROLL
    for (int j = 0; j < 4; ++j) include(j, hn::LoadU(D(), x + i + j * kLanes));
  }
  for_vectors(i, count, [&](int64_t at, auto lanes) EP_LAMBDA {
    include(0, lanes.only(lanes.load(x + at), hn::NaN(D())));
  });
  low = hn::ReduceMin(D(), hn::Min(hn::Min(lows[0], lows[1]), hn::Min(lows[2], lows[3])));
  high = hn::ReduceMax(D(), hn::Max(hn::Max(highs[0], highs[1]), hn::Max(highs[2], highs[3])));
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

// Whether the rounding of a plain sum would show beside the spread, as it does for equal values.
// The mean is then taken again, of the distances from the first element, which are small or zero.
HWY_INLINE bool needs_finer_mean(float mean, float variance) {
  constexpr float kMostDeviations = 64;
  return !(mean * mean <= kMostDeviations * kMostDeviations * variance && variance < kInfinity);
}

// Two passes, since the mean of the squares less the square of the mean cancels badly.
Moments row_moments(const float* x, int64_t count, bool centre, float epsilon) {
  const float size = static_cast<float>(count);
  const auto variance_about = [&](float mean) EP_LAMBDA {
    const auto square = [&](int64_t i, auto lanes) EP_LAMBDA {
      const V deviation = lanes.load(x + i) - all(mean);
      return deviation * deviation;
    };
    return Sum::row(count, square) / size;
  };
  float mean = centre ? HWY_NAMESPACE::reduce_row(Reduction::Sum, x, count) / size : 0;
  float variance = variance_about(mean);
  if (centre && needs_finer_mean(mean, variance)) {
    const auto distance = [&](int64_t i, auto lanes)
                              EP_LAMBDA { return lanes.load(x + i) - all(x[0]); };
    mean = x[0] + Sum::row(count, distance) / size;
    variance = variance_about(mean);
  }
  return {mean, 1 / std::sqrt(variance + epsilon)};
}

void column_moments(const float* x, int64_t pitch, int64_t rows, int64_t columns, bool centre,
                    float epsilon, float* means, float* scales) {
  const float size = static_cast<float>(rows);
  const auto sum_squares = [&]() EP_LAMBDA {
    Sum::columns(rows, columns, scales, [&](int64_t row, int64_t i, auto lanes) EP_LAMBDA {
      const V deviation = lanes.load(x + row * pitch + i) - lanes.load(means + i);
      return deviation * deviation;
    });
  };
  HWY_NAMESPACE::reduce_columns(Reduction::Sum, x, pitch, centre ? rows : 0, columns, means);
  for (int64_t i = 0; i < columns; ++i) means[i] /= size;
  sum_squares();
  const auto is_coarse = [&](int64_t i)
                             EP_LAMBDA { return needs_finer_mean(means[i], scales[i] / size); };
  bool has_coarse = false;
  for (int64_t i = 0; i < columns; ++i) has_coarse |= is_coarse(i);
  if (centre && has_coarse) {
    // The other columns start from their means, since their first element may be an outlier.
    for (int64_t i = 0; i < columns; ++i) means[i] = is_coarse(i) ? x[i] : means[i];
    Sum::columns(rows, columns, scales, [&](int64_t row, int64_t i, auto lanes) EP_LAMBDA {
      return lanes.load(x + row * pitch + i) - lanes.load(means + i);
    });
    for (int64_t i = 0; i < columns; ++i) means[i] += scales[i] / size;
    sum_squares();
  }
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

void widen_range(const float* x, int64_t count, float& low, float& high) {
  EP_DISPATCH(widen_range)(x, count, low, high);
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
