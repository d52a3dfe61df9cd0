// Ranges, running softmax and normalisation, along rows or down columns.
#include "simd/targets.h"

#define HWY_TARGET_INCLUDE "simd/rows.cpp"
#include <hwy/foreach_target.h>

#include "simd/fold-inl.h"

#if EP_TARGET_IS_USED
HWY_BEFORE_NAMESPACE();
namespace ep::simd::HWY_NAMESPACE {
namespace {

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

HWY_INLINE void normalise_row(const float* x, float* y, int64_t count, Moments moments) {
  const V mean = all(moments.mean), scale = all(moments.scale);
  for_vectors(0, count, [&](int64_t i, auto lanes) EP_LAMBDA {
    fetch_ahead(y + i);
    lanes.store((lanes.load(x + i) - mean) * scale, y + i);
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

void accumulate(float* y, const float* x, int64_t rows, int64_t count, const float* keeps,
                const float* scales) {
  for (int64_t r = 0; r < rows; ++r, x += count, y += count) {
    const V keep = all(keeps ? keeps[r] : 0), scale = all(scales[r]);
    for_vectors(0, count, [&](int64_t i, auto lanes) EP_LAMBDA {
      const V term = lanes.load(x + i);
      lanes.store((keeps ? hn::MulAdd(lanes.load(y + i), keep, term) : term) * scale, y + i);
    });
  }
}

void add_scaled(float* y, const float* x, int64_t count, float scale) {
  for_vectors(0, count, [&](int64_t i, auto lanes) EP_LAMBDA {
    lanes.store(hn::MulAdd(lanes.load(x + i), all(scale), lanes.load(y + i)), y + i);
  });
}

// Turns the pairs from `i` on, with vectors of this size and then with ever narrower ones.
template <bool interleaved, size_t lanes = kLanes>
HWY_INLINE void rotate_pairs(const float* x, float* y, const float* cos, const float* sin,
                             int64_t pairs, int64_t i) {
  const hn::CappedTag<float, lanes> d;
  for (; i + int64_t{lanes} <= pairs; i += lanes) {
    const auto c = hn::LoadU(d, cos + i), s = hn::LoadU(d, sin + i);
    if constexpr (interleaved) {
      hn::Vec<decltype(d)> real, imaginary;
      hn::LoadInterleaved2(d, x + 2 * i, real, imaginary);
      hn::StoreInterleaved2(real * c - imaginary * s, real * s + imaginary * c, d, y + 2 * i);
    } else {
      const auto real = hn::LoadU(d, x + i), imaginary = hn::LoadU(d, x + pairs + i);
      hn::StoreU(real * c - imaginary * s, d, y + i);
      hn::StoreU(real * s + imaginary * c, d, y + pairs + i);
    }
  }
  if constexpr (lanes > 1) {
    if (i < pairs) rotate_pairs<interleaved, lanes == 4 ? 1 : lanes / 2>(x, y, cos, sin, pairs, i);
  }
}

template <bool interleaved>
bool rotate_rows(const RotationTables& tables, const RotatedRows& rows) {
  const int64_t pairs = tables.pairs, size = tables.size;
  const auto &outer = rows.outer, &middle = rows.middle, &inner = rows.inner;
  int64_t i = 0, j = 0, k = 0;
  if (rows.first > 0)
    i = rows.first / inner.size / middle.size, j = rows.first / inner.size % middle.size,
    k = rows.first % inner.size;
  for (int64_t row = rows.first; row < rows.end; ++row) {
    const auto along = [&](int64_t RotatedRows::Axis::* step) EP_LAMBDA {
      return i * outer.*step + j * middle.*step + k * inner.*step;
    };
    const int64_t position =
        rows.positions[along(&RotatedRows::Axis::list_pitch)] + along(&RotatedRows::Axis::advance);
    if (position < 0 || position >= tables.positions) return false;
    const float* x = rows.x + along(&RotatedRows::Axis::pitch);
    float* y = rows.y + row * size;
    rotate_pairs<interleaved>(x, y, tables.cos + position * pairs, tables.sin + position * pairs,
                              pairs, 0);
    if (2 * pairs < size) std::copy(x + 2 * pairs, x + size, y + 2 * pairs);
    if (++k < inner.size) continue;
    k = 0;
    if (++j == middle.size) j = 0, ++i;
  }
  return true;
}

// Whether the rounding of a plain sum would show beside the spread, as it does for equal values.
// The mean is then taken again, of the distances from the first element, which are small or zero.
HWY_INLINE bool needs_finer_mean(float mean, float variance) {
  constexpr float kMostDeviations = 64;
  return !(mean * mean <= kMostDeviations * kMostDeviations * variance && variance < kInfinity);
}

// Two passes, since the mean of the squares less the square of the mean cancels badly. Each takes
// all the rows, so that none waits for its own sums.
void row_moments(const float* x, int64_t rows, int64_t count, bool centre, float epsilon,
                 float* means, float* scales) {
  const float size = static_cast<float>(count);
  const auto mean_about = [&](const float* row, float origin) EP_LAMBDA {
    const auto distance = [&](int64_t i, auto lanes)
                              EP_LAMBDA { return lanes.load(row + i) - all(origin); };
    return origin + Sum::row(count, distance) / size;
  };
  const auto variance_about = [&](const float* row, float mean) EP_LAMBDA {
    const auto square = [&](int64_t i, auto lanes) EP_LAMBDA {
      const V deviation = lanes.load(row + i) - all(mean);
      return deviation * deviation;
    };
    return Sum::row(count, square) / size;
  };
  for (int64_t r = 0; r < rows; ++r) means[r] = centre ? mean_about(x + r * count, 0) : 0;
  for (int64_t r = 0; r < rows; ++r) scales[r] = variance_about(x + r * count, means[r]);
  for (int64_t r = 0; centre && r < rows; ++r, x += count) {
    if (!needs_finer_mean(means[r], scales[r])) continue;
    means[r] = mean_about(x, x[0]);
    scales[r] = variance_about(x, means[r]);
  }
  for_vectors(0, rows, [&](int64_t r, auto lanes) EP_LAMBDA {
    lanes.store(all(1.0f) / hn::Sqrt(lanes.load(scales + r) + all(epsilon)), scales + r);
  });
}

void normalise_rows(const float* x, int64_t pitch, int64_t rows, int64_t columns,
                    const float* means, const float* scales, float* y, int64_t y_pitch) {
  for (int64_t r = 0; r < rows; ++r)
    normalise_row(x + r * pitch, y + r * y_pitch, columns, {means[r], scales[r]});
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
  Sum::columns(centre ? rows : 0, columns, means,
               [&](int64_t row, int64_t i, auto lanes)
                   EP_LAMBDA { return lanes.load(x + row * pitch + i); });
  for (int64_t i = 0; i < columns; ++i) means[i] /= size;
  sum_squares();
  bool is_coarse[kMostLaneColumns], has_coarse = false;
  for (int64_t i = 0; i < columns; ++i)
    has_coarse |= is_coarse[i] = needs_finer_mean(means[i], scales[i] / size);
  if (centre && has_coarse) {
    for (int64_t i = 0; i < columns; ++i) means[i] = is_coarse[i] ? x[i] : means[i];
    Sum::columns(rows, columns, scales, [&](int64_t row, int64_t i, auto lanes) EP_LAMBDA {
      return lanes.load(x + row * pitch + i) - lanes.load(means + i);
    });
    // The other columns keep their means, so that none depends on its neighbours.
    for (int64_t i = 0; i < columns; ++i) means[i] += is_coarse[i] ? scales[i] / size : 0;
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

void widen_range(const float* x, int64_t count, float& low, float& high) {
  EP_DISPATCH(widen_range)(x, count, low, high);
}

void softmax_block(float* scores, int64_t pitch, int64_t rows, int64_t count,
                   RunningSoftmax* states, float* keeps) {
  EP_DISPATCH(softmax_block)(scores, pitch, rows, count, states, keeps);
}

void accumulate(float* y, const float* x, int64_t rows, int64_t count, const float* keeps,
                const float* scales) {
  EP_DISPATCH(accumulate)(y, x, rows, count, keeps, scales);
}

void add_scaled(float* y, const float* x, int64_t count, float scale) {
  EP_DISPATCH(add_scaled)(y, x, count, scale);
}

bool rotate_rows(const RotationTables& tables, const RotatedRows& rows) {
  return (tables.interleaved ? EP_DISPATCH(rotate_rows<true>) : EP_DISPATCH(rotate_rows<false>))(
      tables, rows);
}

void row_moments(const float* x, int64_t rows, int64_t count, bool centre, float epsilon,
                 float* means, float* scales) {
  EP_DISPATCH(row_moments)(x, rows, count, centre, epsilon, means, scales);
}

void normalise_rows(const float* x, int64_t pitch, int64_t rows, int64_t columns,
                    const float* means, const float* scales, float* y, int64_t y_pitch) {
  EP_DISPATCH(normalise_rows)(x, pitch, rows, columns, means, scales, y, y_pitch);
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
