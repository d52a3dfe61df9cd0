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

// Some rows of `few` from `i` by four of `many` from `j`.
template <int rows>
struct DotBlock {
  V sums[rows][4];
  hn::Vec<Four> totals[rows];

  HWY_INLINE DotBlock() { EP_UNROLL for (int r = 0; r < rows; ++r) totals[r] = hn::Zero(Four()); }

  HWY_INLINE void begin_stretch() {
    EP_UNROLL for (int n = 0; n < rows * 4; ++n) sums[n / 4][n % 4] = zero();
  }
  HWY_INLINE void end_stretch() {
    EP_UNROLL for (int r = 0; r < rows; ++r) totals[r] = totals[r] + sum_each(sums[r]);
  }

  HWY_INLINE void add(const float* const (&a)[rows], const float* const (&b)[4], int64_t begin,
                      int64_t end) {
    for_vectors(begin, end, [&](int64_t k, auto lanes) EP_LAMBDA {
      V x[rows];
      EP_UNROLL for (int r = 0; r < rows; ++r) x[r] = lanes.load(a[r] + k);
      EP_UNROLL for (int c = 0; c < 4; ++c) {
        const V w = lanes.load(b[c] + k);
        EP_UNROLL for (int r = 0; r < rows; ++r) sums[r][c] = hn::MulAdd(x[r], w, sums[r][c]);
      }
    });
  }

  HWY_INLINE void store(const Side& few, int64_t i, const Side& many, int64_t j,
                        std::byte* out) const {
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
};

template <int rows>
HWY_INLINE void dot_block(const Side& few, int64_t i, const Side& many, int64_t j, int64_t depth,
                          std::byte* out) {
  const float *a[rows], *const b[4] = {many.row(j), many.row(j + 1), many.row(j + 2),
                                       many.row(j + 3)};
  EP_UNROLL for (int r = 0; r < rows; ++r) a[r] = few.row(i + r);
  DotBlock<rows> block;
  for (int64_t begin = 0; begin < depth; begin += kStretch) {
    block.begin_stretch();
    block.add(a, b, begin, std::min(depth, begin + kStretch));
    block.end_stretch();
  }
  block.store(few, i, many, j, out);
}

// The same for a product whose left rows, which are `many`, are in pieces.
template <int rows>
HWY_INLINE void dot_pieces(const Side& few, int64_t i, const Side& many, int64_t j,
                           const Product& p, int64_t stretch) {
  const float* a[rows];
  EP_UNROLL for (int r = 0; r < rows; ++r) a[r] = few.row(i + r);
  const int64_t last = many.count - 1 - j, words = p.words;
  const auto* padding = reinterpret_cast<const float*>(p.padding);
  const auto* table = reinterpret_cast<const float* const*>(p.left) + j;
  DotBlock<rows> block;
  for (int64_t left = p.pieces; left > 0; left -= stretch) {
    block.begin_stretch();
    for (int64_t n = std::min(left, stretch); n > 0; --n, table += p.left_pitch / sizeof *table) {
      const float* b[4];
      EP_UNROLL for (int64_t c = 0; c < 4; ++c) b[c] = table[std::min(c, last)];
      if (b[0] != padding || b[1] != padding || b[2] != padding || b[3] != padding)
        block.add(a, b, 0, words);
      EP_UNROLL for (int r = 0; r < rows; ++r) a[r] += words;
    }
    block.end_stretch();
  }
  block.store(few, i, many, j, p.out);
}

// Calls body(i, rows) for blocks of all the rows, where `rows` is a constant.
template <class Body>
HWY_INLINE void for_few(int64_t count, Body body) {
  int64_t i = 0;
  for (; i + kMostFew <= count; i += kMostFew) body(i, std::integral_constant<int, kMostFew>());
  if (kMostFew > 3 && count - i == 3) return body(i, std::integral_constant<int, 3>());
  if (kMostFew > 2 && count - i == 2) return body(i, std::integral_constant<int, 2>());
  if (i < count) body(i, std::integral_constant<int, 1>());
}

void multiply_pieces(const Product product) {
  const Side few{product.right, product.columns, product.panel_pitch, kWord};
  const Side many{nullptr, product.rows, 0, product.out_pitch};
  const int64_t stretch = ceil_div(kStretch, product.words);
  for (int64_t j = 0; j < many.count; j += 4) {
    for_few(few.count, [&](int64_t i, auto rows)
                           EP_LAMBDA { dot_pieces<rows>(few, i, many, j, product, stretch); });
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
  if (product.pieces) return multiply_pieces(product);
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
    for_few(few.count,
            [&](int64_t i, auto rows) EP_LAMBDA { dot_block<rows>(few, i, many, j, depth, out); });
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
