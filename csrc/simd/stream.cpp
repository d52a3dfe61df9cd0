// A matrix product for few rows, whose weights come from memory.
#include "simd/targets.h"

#define HWY_TARGET_INCLUDE "simd/stream.cpp"
#include <hwy/foreach_target.h>

#include "simd/math-inl.h"

#if EP_TARGET_IS_USED
HWY_BEFORE_NAMESPACE();
namespace ep::simd::HWY_NAMESPACE {
namespace {

// The sums of a block fill three quarters of the registers.
constexpr int kVectors = 4;
constexpr int kRows = kLanes == 16 ? 6 : 3;
constexpr int kSteps = 8;
constexpr int64_t kPanel = kVectors * kLanes;
// Two such stretches of a panel, the one in use and the one on its way, stay in the second-level
// cache.
constexpr int64_t kMostDepth = 1024;

struct Pass {
  const float* left;
  int64_t left_pitch;
  const float* right;
  int64_t depth;
  float* out;
  int64_t out_pitch;
  const float* start;  // what the sums start from: a bias, zeros, or the sums so far
  int64_t start_pitch;
  float low, high;
  uintptr_t ahead;  // what to prefetch, a little at each step
  int64_t ahead_step;
};

template <int rows>
HWY_INLINE void add_products(V (&sums)[rows][kVectors], const float* left, int64_t pitch,
                             const float* right) {
  V x[rows];
  EP_UNROLL for (int r = 0; r < rows; ++r) x[r] = all(left[r * pitch]);
  EP_UNROLL for (int v = 0; v < kVectors; ++v) {
    // The empty statements hold the compiler to this order, in which nothing is loaded twice or
    // spilt.
    V w = hn::LoadU(D(), right + v * kLanes);
    asm volatile("" : "+v"(w.raw));
    EP_UNROLL for (int r = 0; r < rows; ++r) {
      sums[r][v] = hn::MulAdd(x[r], w, sums[r][v]);
      asm volatile("" : "+v"(sums[r][v].raw));
    }
  }
}

// Not inlined, since the loops need every register.
template <int rows>
HWY_NOINLINE void multiply(const Pass& pass) {
  V sums[rows][kVectors];
  EP_UNROLL for (int r = 0; r < rows; ++r) {
    EP_UNROLL for (int v = 0; v < kVectors; ++v) {
      sums[r][v] = hn::LoadU(D(), pass.start + r * pass.start_pitch + v * kLanes);
    }
  }
  const int64_t pitch = pass.left_pitch, ahead_step = pass.ahead_step;
  const float *left = pass.left, *right = pass.right, *const end = left + pass.depth;
  uintptr_t ahead = pass.ahead;
  // Unrolled where one prefetch is enough for all the steps.
  const float* const unrolled_end =
      left + (ahead_step * kSteps <= kCacheLine ? pass.depth / kSteps * kSteps : 0);
  for (; left != unrolled_end;
       left += kSteps, right += kSteps * kPanel, ahead += kSteps * ahead_step) {
    __builtin_prefetch(reinterpret_cast<const void*>(ahead), 0, 2);
    EP_UNROLL for (int i = 0; i < kSteps; ++i)
        add_products(sums, left + i, pitch, right + i * kPanel);
  }
  for (; left != end; ++left, right += kPanel, ahead += ahead_step) {
    __builtin_prefetch(reinterpret_cast<const void*>(ahead), 0, 2);
    add_products(sums, left, pitch, right);
  }
  const V low = all(pass.low), high = all(pass.high);
  float* const out = pass.out;
  const int64_t out_pitch = pass.out_pitch;
  EP_UNROLL for (int r = 0; r < rows; ++r) {
    EP_UNROLL for (int v = 0; v < kVectors; ++v) {
      hn::StoreU(clamp(sums[r][v], low, high), D(), out + r * out_pitch + v * kLanes);
    }
  }
}

template <int most = kRows>
HWY_INLINE void multiply_rows(int64_t rows, const Pass& pass) {
  if constexpr (most > 1) {
    if (rows < most) return multiply_rows<most - 1>(rows, pass);
  }
  multiply<most>(pass);
}

// The last panel of a matrix may be narrower than the registers.
void multiply_narrow(int64_t rows, int64_t columns, Pass pass) {
  float whole[kRows * kPanel] = {};
  float* const out = std::exchange(pass.out, whole);
  const int64_t out_pitch = std::exchange(pass.out_pitch, kPanel);
  for (int64_t r = 0; r < rows; ++r)
    std::copy_n(pass.start + r * pass.start_pitch, columns, whole + r * kPanel);
  pass.start = whole, pass.start_pitch = kPanel;
  multiply_rows(rows, pass);
  for (int64_t r = 0; r < rows; ++r) std::copy_n(whole + r * kPanel, columns, out + r * out_pitch);
}

void stream_product(const StreamedProduct& p, const BiasClip& finish) {
  static constexpr float kZeros[kPanel] = {};
  const int64_t stretch = round_up(ceil_div(p.depth, ceil_div(p.depth, kMostDepth)), kSteps);
  const int64_t passes = ceil_div(p.rows, kRows);
  // The next stretch of weights is fetched evenly over all the passes through this one.
  const int64_t ahead_step = std::min(ceil_div(kPanel * sizeof(float), passes), kCacheLine);
  for (int64_t column = 0; column < p.columns; column += kPanel) {
    const float* panel = p.right + column / kPanel * p.panel_pitch;
    const float* next = p.next && column + kPanel >= p.columns ? p.next : panel + p.panel_pitch;
    const float* bias = finish.bias ? finish.bias + column : kZeros;
    for (int64_t k = 0; k < p.depth; k += stretch) {
      const int64_t depth = std::min(stretch, p.depth - k);
      const bool is_last = k + depth == p.depth;
      Pass pass{nullptr,
                p.left_pitch,
                panel + k * kPanel,
                depth,
                nullptr,
                p.out_pitch,
                bias,
                k ? p.out_pitch : 0,
                is_last ? finish.low : -kInfinity,
                is_last ? finish.high : kInfinity,
                reinterpret_cast<uintptr_t>(is_last ? next : panel + (k + depth) * kPanel),
                ahead_step};
      for (int64_t row = 0, rows; row < p.rows; row += rows, pass.ahead += depth * ahead_step) {
        pass.left = p.left + row * p.left_pitch + k;
        pass.out = p.out + row * p.out_pitch + column;
        if (k > 0) pass.start = pass.out;
        // A pass with one row takes as long as one with two.
        rows = p.rows - row == kRows + 1 ? kRows - 1 : std::min<int64_t>(kRows, p.rows - row);
        p.columns - column >= kPanel ? multiply_rows(rows, pass)
                                     : multiply_narrow(rows, p.columns - column, pass);
      }
    }
  }
}

}  // namespace
}  // namespace ep::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace ep::simd {

int64_t streamed_panel() { return EP_DISPATCH(kPanel); }

void stream_product(const StreamedProduct& product, const BiasClip& finish) {
  EP_DISPATCH(stream_product)(product, finish);
}

}  // namespace ep::simd
#endif
