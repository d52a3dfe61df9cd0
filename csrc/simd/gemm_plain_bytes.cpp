// Products of a few rows by bytes that are not packed. Four rows of those become words in
// registers.
#include "simd/targets.h"

#define HWY_TARGET_INCLUDE "simd/gemm_plain_bytes.cpp"
#include <hwy/foreach_target.h>

#include "simd/byte_dots-inl.h"

#if EP_TARGET_IS_USED
HWY_BEFORE_NAMESPACE();
namespace ep::simd::HWY_NAMESPACE {
namespace {

constexpr int64_t kStrip = kVectorBytes;  // columns
// A patch of the matrix and the sums of all its rows stay in the first-level cache. The processor
// would not follow more of the matrix's rows at once.
constexpr int64_t kPatchDepth = 16, kHeldSums = 4096;
constexpr int kRowsAtATime = kRegisters / 8;

// Block b of vector v has the four columns from 16 * b + 4 * v on.
using StripWords = VI[kWord];

template <class Dot>
struct PlainBytes {
  const PlainByteProduct p;

  // With `is_last`, the matrix ends within these four rows.
  template <bool is_last, class Lanes>
  HWY_INLINE void load_words(int64_t k, int64_t column, Lanes lanes, StripWords& w) const {
    const Unsigned d;
    const auto flip = hn::Set(d, p.right.is_unsigned ? 128 : 0);
    const auto* top = reinterpret_cast<const uint8_t*>(p.right.data) + k * p.right.pitch + column;
    const auto row = [&](int i) EP_LAMBDA {
      if (is_last && k + i >= p.right.rows) return hn::Zero(d);
      __builtin_prefetch(top + (i + kPatchDepth) * p.right.pitch, 0, 2);
      return lanes.load(d, top + i * p.right.pitch) ^ flip;
    };
    const auto a = row(0), b = row(1), c = row(2), e = row(3);
    const auto spread = [](auto first, auto second, VI* to) EP_LAMBDA {
      const auto x = hn::BitCast(Words(), first), y = hn::BitCast(Words(), second);
      to[0] = hn::BitCast(DI(), hn::InterleaveLower(Words(), x, y));
      to[1] = hn::BitCast(DI(), hn::InterleaveUpper(Words(), x, y));
    };
    spread(hn::InterleaveLower(d, a, b), hn::InterleaveLower(d, c, e), w);
    spread(hn::InterleaveUpper(d, a, b), hn::InterleaveUpper(d, c, e), w + 2);
  }

  // Adds a strip of the patch that starts at depth `top` to so many rows of sums.
  template <int rows, class Lanes>
  HWY_INLINE void add_strip(const std::byte* const* left, int64_t top, int64_t column, Lanes lanes,
                            StripWords* held) const {
    StripWords sums[rows], w;
    EP_UNROLL for (int n = 0; n < rows * 4; ++n) sums[n / 4][n % 4] =
        top ? held[n / 4][n % 4] : hn::Zero(DI());
    const auto add = [&](int64_t k) EP_LAMBDA {
      EP_UNROLL for (int r = 0; r < rows; ++r) {
        const VI x = broadcast_word(left[r] + (k - top));
        EP_UNROLL for (int v = 0; v < 4; ++v) sums[r][v] = Dot::add(sums[r][v], x, w[v]);
      }
    };
    const int64_t bottom = std::min(p.right.rows, top + kPatchDepth);
    int64_t k = top;
    for (; k + kWord <= bottom; k += kWord) load_words<false>(k, column, lanes, w), add(k);
    if (k < bottom) load_words<true>(k, column, lanes, w), add(k);
    EP_UNROLL for (int n = 0; n < rows * 4; ++n) held[n / 4][n % 4] = sums[n / 4][n % 4];
  }

  template <int most = kRowsAtATime, class Lanes>
  HWY_INLINE void add_rows(const std::byte* const* left, int64_t rows, int64_t top, int64_t column,
                           Lanes lanes, StripWords* held) const {
    for (; rows >= most; rows -= most, left += most, held += most)
      add_strip<most>(left, top, column, lanes, held);
    if constexpr (most > 1) add_rows<most / 2>(left, rows, top, column, lanes, held);
  }

  // Puts a strip's columns in order. The row behind the last has their plain sums.
  HWY_INLINE void store_strip(const StripWords* held, int64_t column, int64_t width) const {
    for (int64_t r = 0; r < p.rows; ++r) {
      StripWords v;
      EP_UNROLL for (int i = 0; i < 4; ++i) v[i] =
          p.left_zero ? held[r][i] - held[p.rows][i] * hn::Set(DI(), p.left_zero) : held[r][i];
      const DI d;
      EP_UNROLL for (VI& sums : v) sums = sums + hn::Set(d, p.row_terms[r]);
      const StripWords pairs{
          hn::InterleaveEvenBlocks(d, v[0], v[1]), hn::InterleaveEvenBlocks(d, v[2], v[3]),
          hn::InterleaveOddBlocks(d, v[0], v[1]), hn::InterleaveOddBlocks(d, v[2], v[3])};
      EP_UNROLL for (int i = 0; i < 4; ++i) {
        const VI first = pairs[i % 2 * 2], second = pairs[i % 2 * 2 + 1];
        const VI sums = kLanes == 8 ? pairs[i]
                        : i < 2     ? hn::ConcatLowerLower(d, second, first)
                                    : hn::ConcatUpperUpper(d, second, first);
        int32_t* out = p.out + r * p.out_pitch + column + i * kLanes;
        if (width == kStrip) {
          fetch_ahead(out), hn::StoreU(sums, d, out);
        } else if (width > i * kLanes) {
          hn::StoreN(sums, d, out, width - i * kLanes);
        }
      }
    }
  }

  static HWY_NOINLINE void run(const PlainByteProduct& product) {
    const PlainBytes own{product};  // a copy, which the stores cannot alias
    const PlainByteProduct& p = own.p;
    const int64_t rows = p.rows + (p.left_zero != 0), depth = p.right.rows;
    std::byte ones[kPatchDepth];
    std::memset(ones, 1, sizeof ones);
    StripWords held[kHeldSums / kStrip];
    const int64_t patch_width = kHeldSums / kStrip / rows * kStrip;
    for (int64_t first = 0; first < p.right.columns; first += patch_width) {
      const int64_t end = std::min(p.right.columns, first + patch_width);
      for (int64_t top = 0; top < depth; top += kPatchDepth) {
        const std::byte* left[kMostPlainRows + 1];
        for (int64_t r = 0; r < rows; ++r)
          left[r] = r < p.rows ? p.left + r * p.left_pitch + top : ones;
        StripWords* sums = held;
        for (int64_t column = first; column < end; column += kStrip, sums += rows) {
          const int64_t width = std::min(kStrip, end - column);
          width == kStrip
              ? own.add_rows(left, rows, top, column, Whole(), sums)
              : own.add_rows(left, rows, top, column, Partial{static_cast<size_t>(width)}, sums);
          if (top + kPatchDepth >= depth) own.store_strip(sums, column, width);
        }
      }
    }
  }
};

void multiply_plain_bytes(const PlainByteProduct& product, ByteProducts how) {
  if (how == ByteProducts::Vnni) return PlainBytes<VnniDot>::run(product);
  if (how == ByteProducts::Mended) return PlainBytes<SplitDot>::run(product);
  PlainBytes<SaturatingDot>::run(product);
}

}  // namespace
}  // namespace ep::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace ep::simd {

void multiply_plain_bytes(const PlainByteProduct& product, ByteProducts how) {
  EP_DISPATCH(multiply_plain_bytes)(product, how);
}

}  // namespace ep::simd
#endif
