// The streaming product for uint8 by int8 on AVX2 without VNNI. It saturates as oneDNN's does.
#include "simd/targets.h"

#define HWY_TARGET_INCLUDE "simd/stream_int8.cpp"
#include <hwy/foreach_target.h>

#include "simd/math-inl.h"

#if HWY_TARGET == HWY_AVX2
HWY_BEFORE_NAMESPACE();
namespace ep::simd::HWY_NAMESPACE {
namespace {

constexpr int kRows = 3, kPanels = kStreamedInt8Columns / kLanes;
constexpr int64_t kQuad = 4;  // a lane holds four bytes of depth
constexpr int kSteps = kStreamedInt8Depth / kQuad;

template <int rows>
HWY_NOINLINE void multiply(const StreamedInt8Product& p, const uint8_t* left, const int8_t* right,
                           int32_t* out, uintptr_t ahead, int64_t ahead_step) {
  const hn::Repartition<uint8_t, D> unsigned_bytes;
  const hn::Repartition<int8_t, D> bytes;
  const hn::Repartition<int16_t, D> words;
  const auto ones = hn::Set(words, 1);
  const int64_t pitch = p.left_pitch, panel_pitch = p.panel_pitch, out_pitch = p.out_pitch;
  VI sums[rows][kPanels];
  EP_UNROLL for (int i = 0; i < rows * kPanels; ++i) sums[i / kPanels][i % kPanels] =
      hn::Zero(DI());
  for (const uint8_t* end = left + p.depth; left != end; ahead += ahead_step) {
    __builtin_prefetch(reinterpret_cast<const void*>(ahead), 0, 2);
    EP_UNROLL for (int step = 0; step < kSteps; ++step, left += kQuad, right += kQuad * kLanes) {
      EP_UNROLL for (int r = 0; r < rows; ++r) {
        int32_t quad;
        std::memcpy(&quad, left + r * pitch, sizeof quad);
        const auto x = hn::BitCast(unsigned_bytes, hn::Set(DI(), quad));
        EP_UNROLL for (int v = 0; v < kPanels; ++v) {
          const auto pairs =
              hn::SatWidenMulPairwiseAdd(words, x, hn::LoadU(bytes, right + v * panel_pitch));
          sums[r][v] = sums[r][v] + hn::WidenMulPairwiseAdd(DI(), pairs, ones);
          // Holds the compiler to this order, in which nothing is spilt.
          asm volatile("" : "+v"(sums[r][v].raw), "+r"(right));
        }
      }
    }
  }
  EP_UNROLL for (int r = 0; r < rows; ++r) {
    EP_UNROLL for (int v = 0; v < kPanels; ++v)
        hn::StoreU(sums[r][v], DI(), out + r * out_pitch + v * kLanes);
  }
}

void stream_product(const StreamedInt8Product& p) {
  const int64_t ahead_step = std::min(
      ceil_div(kStreamedInt8Depth * kStreamedInt8Columns, ceil_div(p.rows, kRows)), kCacheLine);
  for (int64_t column = 0; column < p.columns; column += kStreamedInt8Columns) {
    const int8_t* right = p.right + column / kLanes * p.panel_pitch;
    uintptr_t ahead = reinterpret_cast<uintptr_t>(right + kPanels * p.panel_pitch);
    for (int64_t row = 0; row < p.rows;
         row += kRows, ahead += p.depth / kStreamedInt8Depth * ahead_step) {
      const int64_t rows = p.rows - row;
      (rows >= kRows ? multiply<kRows>
       : rows == 2   ? multiply<2>
                     : multiply<1>)(p, p.left + row * p.left_pitch, right,
                                  p.out + row * p.out_pitch + column, ahead, ahead_step);
    }
  }
}

}  // namespace
}  // namespace ep::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace ep::simd {

void stream_product(const StreamedInt8Product& product) { N_AVX2::stream_product(product); }

}  // namespace ep::simd
#endif
