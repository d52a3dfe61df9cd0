// Products of uint8 by int8.
#include "simd/targets.h"

#define HWY_TARGET_INCLUDE "simd/gemm_bytes.cpp"
#include <hwy/foreach_target.h>

#include "simd/rescale-inl.h"

#if EP_TARGET_IS_USED
HWY_BEFORE_NAMESPACE();
namespace ep::simd::HWY_NAMESPACE {
namespace {

using Unsigned = hn::Repartition<uint8_t, D>;
using Signed = hn::Repartition<int8_t, D>;
using Words = hn::Repartition<int16_t, D>;

constexpr int64_t kPanel = kMostVectors * kLanes;
// Enough to repay setting the rescaling up, and few enough for the first-level cache.
constexpr int64_t kRescaledRows = 24;

// Highway has this instruction only in targets that ask for much more of the processor.
struct VnniDot {
  static constexpr int kTemporaries = 0;
  static HWY_INLINE VI add(VI sum, VI x, VI w) {
#if HWY_TARGET == HWY_AVX3
    asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(x.raw), "v"(w.raw));
#else
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum.raw) : "x"(x.raw), "x"(w.raw));
#endif
    return sum;
  }
};

struct SaturatingDot {
  static constexpr int kTemporaries = 2;
  static HWY_INLINE VI add(VI sum, VI x, VI w) {
    const auto pairs =
        hn::SatWidenMulPairwiseAdd(Words(), hn::BitCast(Unsigned(), x), hn::BitCast(Signed(), w));
    return sum + hn::WidenMulPairwiseAdd(DI(), pairs, hn::Set(Words(), 1));
  }
};

// Neither a byte's top bit nor its other seven can saturate alone.
struct SplitDot {
  static constexpr int kTemporaries = 3;
  static HWY_INLINE VI add(VI sum, VI x, VI w) {
    const VI low = x & hn::Set(DI(), 0x7F7F7F7F);
    return SaturatingDot::add(SaturatingDot::add(sum, low, w), x ^ low, w);
  }
};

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

void multiply_bytes(const Product& product, ByteProducts how, const Rescale& rescale) {
  static constexpr std::array kTables{block_table<Block<VnniDot>>(),
                                      block_table<Block<SaturatingDot>>(),
                                      block_table<Block<SplitDot>>()};
  const int64_t size = size_of(rescale.type);
  const std::byte* panel = product.right;
  HWY_ALIGN int32_t sums[(kRescaledRows + kMostRows) * kPanel];
  for (int64_t column = 0; column < product.columns;
       column += product.block, panel += product.panel_pitch) {
    const int64_t columns = std::min(product.block, product.columns - column);
    const int vectors = static_cast<int>((columns + kLanes - 1) / kLanes);
    const auto& blocks = kTables[static_cast<int>(how)][vectors - 1];
    const PanelRescale results(rescale, column, columns, /*is_offset=*/true);
    Pass pass{product.left,
              product.left_pitch,
              panel,
              product.step_pitch,
              product.words,
              columns,
              panel_after(product, panel, column),
              0,
              product.pieces};
    int64_t stored = 0;
    for_blocks(product, vectors, pass, [&](int64_t row, int rows) EP_LAMBDA {
      blocks[rows - 1](pass, results.offsets(), sums + (row - stored) * kPanel);
      if (row + rows - stored < kRescaledRows && row + rows < product.rows) return;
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
  const hn::Repartition<uint64_t, D> wide;
  for (int64_t row = 0; row < rows; ++row, x += pitch) {
    auto sum = hn::Zero(wide);
    int64_t k = 0;
    for (; k + kVectorBytes <= depth; k += kVectorBytes)
      sum = sum + hn::SumsOf8(hn::LoadU(Unsigned(), x + k));
    sum = sum + hn::SumsOf8(hn::LoadN(Unsigned(), x + k, depth - k));
    out[row] = static_cast<int32_t>(hn::ReduceSum(wide, sum) - depth * zero);
  }
}

bool interleave_bytes(const int8_t* rows, int64_t words, int64_t block, int8_t* panel,
                      int32_t* sums) {
  // 255 times a pair of the same sign fits 16 bits as long as the pair's sum is within this.
  constexpr int32_t kSafePair = 128;
  VI peak = hn::Zero(DI());
  for (int64_t column = 0; column < block; column += kLanes) {
    VI sum = hn::LoadU(DI(), sums + column);
    for (int64_t word = 0; word < words; ++word) {
      VI w[4], packed = hn::Zero(DI());
      EP_UNROLL for (int i = 0; i < 4; ++i) {
        w[i] = load_widened(Whole(), rows + (word * 4 + i) * block + column);
        packed = packed | hn::ShiftLeftSame(w[i] & hn::Set(DI(), 0xFF), 8 * i);
      }
      hn::StoreU(packed, DI(), reinterpret_cast<int32_t*>(panel) + word * block + column);
      peak = hn::Max(peak, hn::Max(hn::Abs(w[0] + w[1]), hn::Abs(w[2] + w[3])));
      sum = sum + w[0] + w[1] + w[2] + w[3];
    }
    hn::StoreU(sum, DI(), sums + column);
  }
  return hn::ReduceMax(DI(), peak) > kSafePair;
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

bool interleave_bytes(const int8_t* rows, int64_t words, int64_t block, int8_t* panel,
                      int32_t* sums) {
  return EP_DISPATCH(interleave_bytes)(rows, words, block, panel, sums);
}

}  // namespace ep::simd
#endif
