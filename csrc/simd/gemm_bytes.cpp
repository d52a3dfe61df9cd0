// Products of uint8 by int8.
#include "simd/targets.h"

#define HWY_TARGET_INCLUDE "simd/gemm_bytes.cpp"
#include <hwy/foreach_target.h>

#include "simd/byte_dots-inl.h"
#include "simd/copy-inl.h"
#include "simd/rescale-inl.h"

#if EP_TARGET_IS_USED
HWY_BEFORE_NAMESPACE();
namespace ep::simd::HWY_NAMESPACE {
namespace {

constexpr int64_t kPanel = kMostVectors * kLanes;
// Enough to repay setting the rescaling up, and few enough for the first-level cache.
constexpr int64_t kRescaledRows = 24;
// With fewer, finding the words that are at risk takes longer than splitting every byte.
constexpr int64_t kLeastMendedRows = 4;

template <class Dot>
struct Block {
  template <int rows, int vectors>
  static HWY_NOINLINE void run(const Pass& pass, const VI (&start)[kMostVectors], int32_t* out) {
    VI sums[rows][vectors];
    sum_block<Dot>(sums, start, pass, Whole());
    EP_UNROLL for (int r = 0; r < rows; ++r) {
      EP_UNROLL for (int v = 0; v < vectors; ++v)
          hn::Store(sums[r][v], DI(), out + (r * kMostVectors + v) * kLanes);
    }
  }
};

// The bits of a word's risks that are about one vector.
constexpr int kRiskBits = kLanes / 8;
constexpr unsigned risks_of(int vector) { return ((1u << kRiskBits) - 1) << vector * kRiskBits; }

// The largest of each byte among the rows, over `words` words from byte `at`.
HWY_INLINE VI peaks_of(const std::byte* const* starts, int64_t rows, int64_t at, int64_t words) {
  auto peaks = hn::Zero(Unsigned());
  for (int64_t r = 0; r < rows; ++r) {
    const auto* bytes = reinterpret_cast<const uint8_t*>(starts[r] + at);
    peaks = hn::Max(peaks, hn::LoadN(Unsigned(), bytes, words * kWord));
  }
  return hn::BitCast(DI(), peaks);
}

// Only weights of one sign can saturate, and their sum grows with each byte. So where the peaks
// stay clear of the limits, every row does.
HWY_INLINE bool reaches_limits(VI peaks, VI w) {
  const auto sums = pairs(peaks, w);
  return !hn::AllFalse(Words(), hn::SaturatedAbs(sums) == hn::Set(Words(), INT16_MAX));
}

// Adds what saturation took from one vector of each row's sums. It fits 16 bits.
HWY_INLINE void restore(const std::byte* const* starts, int64_t rows, int64_t at, VI w,
                        int32_t* sum) {
  const VI even = w & hn::Set(DI(), 0x00FF00FF), odd = w ^ even;
  _Pragma("GCC unroll 4") for (int64_t r = 0; r < rows; ++r, sum += kPanel) {
    const VI x = broadcast_word(starts[r] + at);
    const auto lost = pairs(x, even) + pairs(x, odd) - pairs(x, w);
    hn::Store(hn::Load(DI(), sum) + widened(lost), DI(), sum);
  }
}

// The vectors of a panel's words that are at risk, as word * kMostVectors + vector.
class Risks {
 public:
  // False if they are too many to list.
  HWY_INLINE bool find(const uint8_t* risks, int64_t words) {
    count_ = 0;
    for (int64_t word = 0; word < words; ++word) {
      if (!risks[word]) continue;
      EP_UNROLL for (int v = 0; v < kMostVectors; ++v) {
        places_[count_] = word * kMostVectors + v;
        count_ += (risks[word] & risks_of(v)) != 0;
      }
      if (count_ > kMost) return false;
    }
    return true;
  }

  // Makes the sums of `rows` rows exact, from `row` on. Returns how many vectors it summed again.
  HWY_NOINLINE int64_t mend(const Product& product, const std::byte* panel, int64_t row,
                            int64_t rows, int32_t* sums) const {
    const int64_t words = product.words, pitch = product.left_pitch;
    const std::byte* left[kRescaledRows + kMostRows];
    for (int64_t r = 0; r < rows; ++r) left[r] = product.left + (row + r) * pitch;
    const std::byte* const* starts =
        product.pieces ? reinterpret_cast<const std::byte* const*>(product.left) + row : left;
    HWY_ALIGN int32_t peaks[kLanes];
    int64_t first = 0, peaks_begin = 0, peaks_end = 0, restored = 0;
    for (int64_t i = 0; i < count_; ++i) {
      const int64_t word = places_[i] / kMostVectors, column = places_[i] % kMostVectors * kLanes;
      if (word >= peaks_end) {
        for (; word >= first + words; first += words) starts += pitch / sizeof(void*);
        peaks_begin = word;
        peaks_end = std::min(word + kLanes, first + words);
        hn::Store(peaks_of(starts, rows, (word - first) * kWord, peaks_end - word), DI(), peaks);
      }
      const VI w = hn::LoadU(
          DI(), reinterpret_cast<const int32_t*>(panel + word * product.step_pitch) + column);
      if (!reaches_limits(hn::Set(DI(), peaks[word - peaks_begin]), w)) continue;
      restore(starts, rows, (word - first) * kWord, w, sums + column);
      ++restored;
    }
    return restored;
  }

 private:
  static constexpr int64_t kMost = 4096;

  int64_t count_ = 0;
  int64_t places_[kMost + kMostVectors];
};

HWY_INLINE void fetch_upcoming(const Product& product, int64_t row, int rows, int64_t column,
                               int64_t columns) {
  for (const Upcoming& next : product.upcoming) {
    const std::byte* first = next.data + row * next.pitch + column * next.element_bytes;
    for (int64_t at = 0; at < columns * next.element_bytes; at += kCacheLine) {
      for (int r = 0; r < rows; ++r) prefetch(first + r * next.pitch + at);
    }
  }
}

void multiply_bytes(const Product& product, ByteProducts how, const Rescale& rescale) {
  static constexpr auto kVnni = block_table<Block<VnniDot>>(),
                        kSaturating = block_table<Block<SaturatingDot>>(),
                        kSplit = block_table<Block<SplitDot>>();
  const int64_t size = size_of(rescale.type);
  const int64_t all_words = product.words * std::max<int64_t>(product.pieces, 1);
  const std::byte* panel = product.right;
  HWY_ALIGN int32_t sums[(kRescaledRows + kMostRows) * kPanel];
  Risks risks;
  for (int64_t column = 0; column < product.columns;
       column += product.block, panel += product.panel_pitch) {
    const int64_t columns = std::min(product.block, product.columns - column);
    const int vectors = static_cast<int>((columns + kLanes - 1) / kLanes);
    bool mends =
        how == ByteProducts::Mended && product.rows >= kLeastMendedRows &&
        risks.find(product.risks + (panel - product.right) / product.step_pitch, all_words);
    const PanelRescale results(rescale, column, columns, /*is_offset=*/true);
    Pass pass{product.left,
              product.left_pitch,
              panel,
              product.step_pitch,
              product.words,
              columns,
              panel_after(product, panel, column),
              0,
              product.pieces,
              product.in_streams};
    int64_t stored = 0;
    for_blocks(product, vectors, pass, [&](int64_t row, int rows) EP_LAMBDA {
      const auto& blocks = how == ByteProducts::Vnni                  ? kVnni
                           : how == ByteProducts::Saturating || mends ? kSaturating
                                                                      : kSplit;
      fetch_upcoming(product, row, rows, column, columns);
      blocks[vectors - 1][rows - 1](pass, results.offsets(), sums + (row - stored) * kPanel);
      if (row + rows - stored < kRescaledRows && row + rows < product.rows) return;
      // Past half of the vectors, splitting every byte is quicker for the rows that are left.
      if (mends) {
        const int64_t restored = risks.mend(product, panel, stored, row + rows - stored, sums);
        mends = restored <= all_words * vectors / 2;
      }
      results.store(sums, kPanel, stored, row + rows - stored,
                    product.out + stored * product.out_pitch + column * size, product.out_pitch);
      stored = row + rows;
    });
  }
}

void rescale_sums(const int32_t* sums, int64_t sums_pitch, int64_t rows, int64_t columns,
                  const Rescale& rescale, std::byte* out, int64_t out_pitch) {
  for (int64_t column = 0; column < columns; column += kPanel) {
    PanelRescale(rescale, column, std::min(kPanel, columns - column), !rescale.column_sums)
        .store(sums + column, sums_pitch, 0, rows, out + column * size_of(rescale.type), out_pitch);
  }
}

void sum_rows(const uint8_t* x, int64_t pitch, int64_t rows, int64_t depth, int32_t zero,
              int32_t* out) {
  const auto sum_with = [&](auto d) EP_LAMBDA {
    constexpr int64_t kCount = hn::MaxLanes(d);
    const hn::Repartition<uint64_t, decltype(d)> wide;
    for (int64_t row = 0; row < rows; ++row, x += pitch) {
      auto sum = hn::Zero(wide);
      int64_t k = 0;
      for (; k + kCount < depth; k += kCount) sum = sum + hn::SumsOf8(hn::LoadU(d, x + k));
      sum = sum + hn::SumsOf8(hn::LoadN(d, x + k, depth - k));
      out[row] = static_cast<int32_t>(hn::ReduceSum(wide, sum) - depth * zero);
    }
  };
  depth <= 32 ? sum_with(hn::Full128<uint8_t>()) : sum_with(Unsigned());
}

// For a block that is a whole number of vectors of `d`.
template <class Tag>
HWY_INLINE void interleave_words(Tag d, const ByteRows source, int64_t words, int64_t block,
                                 uint8_t* out) {
  constexpr int64_t kCount = hn::MaxLanes(d);
  const auto flip = hn::Set(d, source.is_unsigned ? 128 : 0);
  for (int64_t column = 0; column < block; column += kCount) {
    const auto count = static_cast<size_t>(std::clamp<int64_t>(source.columns - column, 0, kCount));
    const auto load = [&](int64_t row) EP_LAMBDA {
      if (row >= source.rows) return hn::Zero(d);
      const auto* from =
          reinterpret_cast<const uint8_t*>(source.data) + row * source.pitch + column;
      prefetch(from + 2 * kCacheLine);  // of a later panel: the rows are too many to be foreseen
      return (count == kCount ? hn::LoadU(d, from) : hn::LoadNOr(flip, d, from, count)) ^ flip;
    };
    for (int64_t row = 0; row < 4 * words; row += 4) {
      hn::StoreInterleaved4(load(row), load(row + 1), load(row + 2), load(row + 3), d,
                            out + row * block + 4 * column);
    }
  }
}

HWY_INLINE void sum_columns(const std::byte* panel, int64_t words, int64_t block, int32_t* sums,
                            uint8_t* risks) {
  // 255 times a pair of the same sign fits 16 bits as long as the pair's sum is within this.
  constexpr int16_t kSafePair = 128;
  if (risks) std::fill_n(risks, words, 0);
  for (int64_t column = 0; column < block; column += kLanes) {
    const auto* packed = reinterpret_cast<const int32_t*>(panel) + column;
    const unsigned bits = risks_of(static_cast<int>(column / kLanes));
    VI sum = hn::LoadU(DI(), sums + column);
    for (int64_t word = 0; word < words; ++word) {
      const auto halves = pairs(hn::Set(DI(), 0x01010101), hn::LoadU(DI(), packed + word * block));
      sum = sum + widened(halves);
      if (!risks) continue;
      risks[word] |= bits * !hn::AllFalse(Words(), hn::Abs(halves) > hn::Set(Words(), kSafePair));
    }
    hn::StoreU(sum, DI(), sums + column);
  }
}

void interleave_bytes(const ByteRows& source, int64_t words, int64_t block, std::byte* panel,
                      int32_t* sums, uint8_t* risks) {
  constexpr int64_t kCachedWords = 32;  // which are summed before they leave the first-level cache
  for (int64_t top = 0; top < words; top += kCachedWords, panel += kCachedWords * block * kWord) {
    const int64_t count = std::min(kCachedWords, words - top);
    ByteRows rest = source;
    rest.data += std::min(top * kWord, source.rows) * source.pitch, rest.rows -= top * kWord;
    with_widest<uint8_t, 16>(block, [&](auto d) EP_LAMBDA {
      interleave_words(d, rest, count, block, reinterpret_cast<uint8_t*>(panel));
    });
    if (sums) sum_columns(panel, count, block, sums, risks ? risks + top : nullptr);
  }
}

}  // namespace
}  // namespace ep::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace ep::simd {

void multiply_bytes(const Product& product, ByteProducts how, const Rescale& rescale) {
  EP_DISPATCH(multiply_bytes)(product, how, rescale);
}

void rescale_sums(const int32_t* sums, int64_t sums_pitch, int64_t rows, int64_t columns,
                  const Rescale& rescale, std::byte* out, int64_t out_pitch) {
  EP_DISPATCH(rescale_sums)(sums, sums_pitch, rows, columns, rescale, out, out_pitch);
}

void sum_rows(const uint8_t* x, int64_t pitch, int64_t rows, int64_t depth, int32_t zero,
              int32_t* out) {
  EP_DISPATCH(sum_rows)(x, pitch, rows, depth, zero, out);
}

void interleave_bytes(const ByteRows& source, int64_t words, int64_t block, std::byte* panel,
                      int32_t* sums, uint8_t* risks) {
  EP_DISPATCH(interleave_bytes)(source, words, block, panel, sums, risks);
}

}  // namespace ep::simd
#endif
