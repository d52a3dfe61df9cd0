// Products whose right matrix has contiguous columns, so that vectors run along the depth.
#include "simd/targets.h"

#define HWY_TARGET_INCLUDE "simd/gemm_dots.cpp"
#include <hwy/foreach_target.h>

#include "simd/gemm-inl.h"

#if EP_TARGET_IS_USED
HWY_BEFORE_NAMESPACE();
namespace ep::simd::HWY_NAMESPACE {
namespace {

using Four = hn::Full128<float>;

// Long sums are taken in stretches, so that rounding errors do not pile up in one accumulator.
constexpr int64_t kStretch = 8192;
constexpr int64_t kFetchDistance = 4096;
constexpr int kMostFew = kRegisters / 8;

// The sum of each one's lanes.
HWY_INLINE hn::Vec<Four> sum_each(const V (&v)[4]) {
  const auto mix = [](V a, V b) EP_LAMBDA {
    return hn::InterleaveLower(D(), a, b) + hn::InterleaveUpper(D(), a, b);
  };
  const V blocks = mix(mix(v[0], v[2]), mix(v[1], v[3]));
  const auto fold = [](auto wide) EP_LAMBDA {
    const hn::Half<hn::DFromV<decltype(wide)>> half;
    return hn::LowerHalf(half, wide) + hn::UpperHalf(half, wide);
  };
#if HWY_TARGET == HWY_AVX3
  return fold(fold(blocks));
#else
  return fold(blocks);
#endif
}

// The rows of one operand, and the way from the result of one to that of the next.
struct Side {
  const std::byte* data;
  int64_t count, pitch, out_pitch;

  const float* row(int64_t index) const {
    return reinterpret_cast<const float*>(data + std::min(index, count - 1) * pitch);
  }
};

// The processor does not foresee short rows that are read four at a time.
HWY_INLINE void fetch_later_rows(const std::byte* row, int64_t bytes) {
  for (int64_t at = 0; at < bytes; at += kCacheLine)
    __builtin_prefetch(row + at + kFetchDistance, 0, 3);
}

// Rows of `few` from `i` by four of `many` from `j`.
template <int rows>
HWY_INLINE void dot_block(const Side& few, int64_t i, const Side& many, int64_t j, int64_t depth,
                          std::byte* out) {
  const float* const b[4] = {many.row(j), many.row(j + 1), many.row(j + 2), many.row(j + 3)};
  hn::Vec<Four> totals[rows];
  for (auto& total : totals) total = hn::Zero(Four());
  for (int64_t begin = 0; begin < depth; begin += kStretch) {
    V sums[rows][4];
    EP_UNROLL for (int n = 0; n < rows * 4; ++n) sums[n / 4][n % 4] = zero();
    for_vectors(begin, std::min(depth, begin + kStretch), [&](int64_t k, auto lanes) EP_LAMBDA {
      V x[rows];
      EP_UNROLL for (int r = 0; r < rows; ++r) x[r] = lanes.load(few.row(i + r) + k);
      EP_UNROLL for (int c = 0; c < 4; ++c) {
        const V w = lanes.load(b[c] + k);
        EP_UNROLL for (int r = 0; r < rows; ++r) sums[r][c] = hn::MulAdd(x[r], w, sums[r][c]);
      }
    });
    EP_UNROLL for (int r = 0; r < rows; ++r) totals[r] = totals[r] + sum_each(sums[r]);
  }
  const int64_t count = std::min<int64_t>(4, many.count - j);
  EP_UNROLL for (int r = 0; r < rows; ++r) {
    std::byte* to = out + (i + r) * few.out_pitch + j * many.out_pitch;
    if (count == 4 && many.out_pitch == kWord) {
      hn::StoreU(totals[r], Four(), reinterpret_cast<float*>(to));
      continue;
    }
    float results[4];
    hn::StoreU(totals[r], Four(), results);
    for (int64_t c = 0; c < count; ++c) std::memcpy(to + c * many.out_pitch, results + c, kWord);
  }
}

// For one row that fits so many vectors, and results side by side. Returns how many of them it
// has made.
template <int vectors>
int64_t dots_with_a_short_row(const float* one, const Side& many, int64_t depth, float* out) {
  constexpr int64_t kLast = (vectors - 1) * kLanes;
  const Partial lanes{static_cast<size_t>(depth - kLast)};
  V x[vectors];
  for (int v = 0; v + 1 < vectors; ++v) x[v] = hn::LoadU(D(), one + v * kLanes);
  x[vectors - 1] = lanes.load(one + kLast);
  const std::byte* row = many.data;
  const int64_t count = many.count & -4, pitch = many.pitch;
  for (int64_t j = 0; j < count; j += 4) {
    V products[4];
    fetch_later_rows(row, 4 * std::min(vectors * kVectorBytes, pitch));
    EP_UNROLL for (int c = 0; c < 4; ++c, row += pitch) {
      const float* w = reinterpret_cast<const float*>(row);
      products[c] = x[vectors - 1] * lanes.load(w + kLast);
      for (int v = 0; v + 1 < vectors; ++v)
        products[c] = hn::MulAdd(x[v], hn::LoadU(D(), w + v * kLanes), products[c]);
    }
    hn::StoreU(sum_each(products), Four(), out + j);
  }
  return count;
}

void multiply_by_dots(const Product& product) {
  Side few{product.left, product.rows, product.left_pitch, product.out_pitch};
  Side many{product.right, product.columns, product.panel_pitch, kWord};
  if (few.count > many.count) std::swap(few, many);
  const int64_t depth = product.words;
  std::byte* const out = product.out;
  int64_t j = 0;
  constexpr std::array kByVectors{dots_with_a_short_row<1>, dots_with_a_short_row<2>,
                                  dots_with_a_short_row<3>, dots_with_a_short_row<4>};
  const int64_t vectors = std::max<int64_t>(ceil_div(depth, kLanes), 1);
  if (vectors <= (few.count == 1 ? std::ssize(kByVectors) : 1) && many.out_pitch == kWord) {
    for (int64_t i = 0; i < few.count; ++i) {
      float* results = reinterpret_cast<float*>(out + i * few.out_pitch);
      j = kByVectors[vectors - 1](few.row(i), many, depth, results);
    }
  }
  const bool has_short_rows = !product.next && many.pitch == depth * kWord &&
                              4 * many.pitch <= kFetchDistance &&
                              many.count * many.pitch > 4 * kFetchDistance;
  for (const std::byte* ahead = product.next; j < many.count; j += 4) {
    for (int64_t at = 0; ahead && at < 4 * depth * kWord; at += kCacheLine, ahead += kCacheLine) {
      __builtin_prefetch(many.data + j * many.pitch + at + kFetchDistance, 0, 3);
      prefetch(ahead);
    }
    if (has_short_rows) fetch_later_rows(many.data + j * many.pitch, 4 * many.pitch);
    int64_t i = 0;
    for (; i + kMostFew <= few.count; i += kMostFew)
      dot_block<kMostFew>(few, i, many, j, depth, out);
    if (kMostFew > 3 && few.count - i == 3)
      dot_block<3>(few, std::exchange(i, few.count), many, j, depth, out);
    for (; i + 2 <= few.count; i += 2) dot_block<2>(few, i, many, j, depth, out);
    if (i < few.count) dot_block<1>(few, i, many, j, depth, out);
  }
}

}  // namespace
}  // namespace ep::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace ep::simd {

void multiply_by_dots(const Product& product) { EP_DISPATCH(multiply_by_dots)(product); }

}  // namespace ep::simd
#endif
