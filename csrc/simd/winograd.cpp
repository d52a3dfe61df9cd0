// Winograd's transforms at the points 0, 1, -1 and, for F(4, 3), 2 and -2.
#include "simd/targets.h"

#define HWY_TARGET_INCLUDE "simd/winograd.cpp"
#include <hwy/foreach_target.h>

#include "simd/math-inl.h"

#if EP_TARGET_IS_USED
HWY_BEFORE_NAMESPACE();
namespace ep::simd::HWY_NAMESPACE {
namespace {

// Each transform is separable: one of these down the columns, then along the rows.
template <int m>
HWY_INLINE void to_points(const V* d, V* out) {
  if constexpr (m == 2) {
    out[0] = d[0] - d[2];
    out[1] = d[1] + d[2];
    out[2] = d[2] - d[1];
    out[3] = d[1] - d[3];
  } else {
    const V two = all(2), four = all(4);
    const V even1 = hn::NegMulAdd(four, d[2], d[4]), odd1 = hn::NegMulAdd(four, d[1], d[3]);
    const V even2 = d[4] - d[2], odd2 = d[3] - d[1];
    out[0] = hn::MulAdd(four, d[0] - d[2], even2);
    out[1] = even1 + odd1;
    out[2] = even1 - odd1;
    out[3] = hn::MulAdd(two, odd2, even2);
    out[4] = hn::NegMulAdd(two, odd2, even2);
    out[5] = hn::NegMulAdd(four, odd2, d[5] - d[3]);
  }
}

template <int m>
HWY_INLINE void to_pixels(const V* p, V* out) {
  const V sum1 = p[1] + p[2], difference1 = p[1] - p[2];
  if constexpr (m == 2) {
    out[0] = p[0] + sum1;
    out[1] = difference1 - p[3];
  } else {
    const V sum2 = p[3] + p[4], difference2 = p[3] - p[4];
    out[0] = p[0] + sum1 + sum2;
    out[1] = hn::MulAdd(all(2), difference2, difference1);
    out[2] = hn::MulAdd(all(4), sum2, sum1);
    out[3] = hn::MulAdd(all(8), difference2, difference1) + p[5];
  }
}

// A filter of three taps at one point.
template <int m>
HWY_INLINE V filter_at(int point, V a, V b, V c) {
  if (point == 0) return m == 2 ? a : a * all(1 / 4.0f);
  if (point == m + 1) return c;
  if (point <= 2) return (point == 1 ? a + c + b : a + c - b) * all(m == 2 ? 0.5f : -1 / 6.0f);
  const V even = hn::MulAdd(a, all(1 / 24.0f), c * all(1 / 6.0f));
  return hn::MulAdd(b, all(point == 3 ? 1 / 12.0f : -1 / 12.0f), even);
}

// A whole cache line at a time, since the nine taps often compete for one set of the cache.
template <int m, int y = 0>
void filters(int row, const float* taps, int64_t tap_pitch, int64_t count, float* points,
             int64_t point_pitch) {
  if constexpr (y < m + 1) {
    if (row != y) return filters<m, y + 1>(row, taps, tap_pitch, count, points, point_pitch);
  }
  constexpr int kVectors = kCacheLine / sizeof(V);
  for (int64_t i = 0; i < count; i += kVectors * kLanes) {
    V columns[kVectors][3];
    EP_UNROLL for (int x = 0; x < 3; ++x) {
      EP_UNROLL for (int v = 0; v < kVectors; ++v) {
        const auto tap = [&](int down) EP_LAMBDA {
          return hn::LoadU(D(), taps + (3 * down + x) * tap_pitch + i + v * kLanes);
        };
        columns[v][x] = filter_at<m>(y, tap(0), tap(1), tap(2));
      }
    }
    EP_UNROLL for (int x = 0; x < m + 2; ++x) {
      EP_UNROLL for (int v = 0; v < kVectors; ++v) {
        hn::StoreU(filter_at<m>(x, columns[v][0], columns[v][1], columns[v][2]), D(),
                   points + x * point_pitch + i + v * kLanes);
      }
    }
  }
}

// A tile's rounding follows its magnitude. With a window's sum of squares at least this share of
// the tile's, it stays within the bound that docs/reliability.md gives.
constexpr float kLeastShare = 1.0f / 256;

HWY_INLINE float energy(const float* pixel, int64_t channels) {
  V sum = zero();
  for_vectors(0, channels, [&](int64_t c, auto lanes) EP_LAMBDA {
    const V x = lanes.load(pixel + c);
    sum = hn::MulAdd(x, x, sum);
  });
  return hn::ReduceSum(D(), sum);
}

template <int m>
bool is_even(const float* const* pixels, int64_t channels, int rows, int columns, float total) {
  constexpr int n = m + 2;
  if (!(total < kInfinity)) return false;
  const float least = total * kLeastShare;
  // Each window has one of the four pixels in the tile's middle, and they mostly settle it.
  const int top = m / 2, bottom = top + (rows == m), left = m / 2, right = left + (columns == m);
  const auto is_clear = [&](int y, int x)
                            EP_LAMBDA { return energy(pixels[y * n + x], channels) >= least; };
  if (is_clear(top, left) & is_clear(top, right) & is_clear(bottom, left) &
          is_clear(bottom, right) &&
      std::max(rows, columns) == m)
    return true;

  float energies[n * n];
  for (int i = 0; i < n * n; ++i) energies[i] = energy(pixels[i], channels);
  // A window's weight for its largest pixel may be 0, so that one does not count.
  *std::max_element(energies, energies + n * n) = 0;
  for (int y = 0; y < rows; ++y) {
    for (int x = 0; x < columns; ++x) {
      float window = 0;
      for (int tap = 0; tap < 9; ++tap) window += energies[(y + tap / 3) * n + x + tap % 3];
      if (window < least) return false;
    }
  }
  return true;
}

template <int m>
bool input(const float* const* pixels, int64_t channels, int rows, int columns, float* points,
           int64_t point_pitch) {
  constexpr int n = m + 2;
  V squares[2] = {zero(), zero()};
  for_vectors(0, channels, [&](int64_t c, auto lanes) EP_LAMBDA {
    V half[n][n], line[n], result[n];
    for (int x = 0; x < n; ++x) {
      for (int y = 0; y < n; ++y) {
        line[y] = lanes.load(pixels[y * n + x] + c);
        squares[y % 2] = hn::MulAdd(line[y], line[y], squares[y % 2]);
      }
      to_points<m>(line, result);
      for (int y = 0; y < n; ++y) half[y][x] = result[y];
    }
    float* point = points + c;
    for (int y = 0; y < n; ++y) {
      to_points<m>(half[y], result);
      for (int x = 0; x < n; ++x, point += point_pitch) lanes.store(result[x], point);
    }
  });
  return is_even<m>(pixels, channels, rows, columns, hn::ReduceSum(D(), squares[0] + squares[1]));
}

template <int m>
bool output(const float* points, int64_t point_pitch, int64_t channels, const BiasClip& finish,
            float* const* pixels) {
  constexpr int n = m + 2;
  const V low = all(finish.low), high = all(finish.high);
  V total = zero();
  for_vectors(0, channels, [&](int64_t c, auto lanes) EP_LAMBDA {
    V half[m][n], line[n], result[m];
    const float* point = points + c;
    for (int y = 0; y < n; ++y) {
      for (int x = 0; x < n; ++x, point += point_pitch) line[x] = lanes.load(point);
      to_pixels<m>(line, result);
      for (int x = 0; x < m; ++x) half[x][y] = result[x];
    }
    const V bias = finish.bias ? lanes.load(finish.bias + c) : zero();
    for (int x = 0; x < m; ++x) {
      to_pixels<m>(half[x], result);
      // Between them, the corners depend on every point.
      if (x == 0 || x == m - 1) total = total + (result[0] + result[m - 1]);
      for (int y = 0; y < m; ++y) {
        if (float* pixel = pixels[y * m + x]) {
          lanes.store(clamp(result[y] + bias, low, high), pixel + c);
        }
      }
    }
  });
  return hn::AllTrue(D(), hn::IsFinite(total));
}

}  // namespace
}  // namespace ep::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace ep::simd {

bool winograd_input(int m, const float* const* pixels, int64_t channels, int rows, int columns,
                    float* points, int64_t point_pitch) {
  return (m == 2 ? EP_DISPATCH(input<2>) : EP_DISPATCH(input<4>))(pixels, channels, rows, columns,
                                                                  points, point_pitch);
}

void winograd_filters(int m, int y, const float* taps, int64_t tap_pitch, int64_t count,
                      float* points, int64_t point_pitch) {
  (m == 2 ? EP_DISPATCH(filters<2>) : EP_DISPATCH(filters<4>))(y, taps, tap_pitch, count, points,
                                                               point_pitch);
}

bool winograd_output(int m, const float* points, int64_t point_pitch, int64_t channels,
                     const BiasClip& finish, float* const* pixels) {
  return (m == 2 ? EP_DISPATCH(output<2>) : EP_DISPATCH(output<4>))(points, point_pitch, channels,
                                                                    finish, pixels);
}

}  // namespace ep::simd
#endif
