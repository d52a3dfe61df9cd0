// Pools of channels-last images, and convolutions in which a filter reads one channel or a few.
#pragma once

#include "simd/simd.h"

namespace ep::simd {

// The results that stay in registers together. It divides the sides of most images, and leaves AVX2
// the registers for seven taps.
constexpr int kStripBlock = 7;

// Evenly spaced pixels of one line of the image. Those in [first, end) exist; the rest are padding.
struct Strip {
  intptr_t start;  // the address that pixel 0 has, or would have
  int64_t first, end;
};

// Some results of one line. Result i reads `taps` pixels of each strip, from pixel i * stride on.
struct Strips {
  const Strip* strips;
  int64_t count;
  int taps, stride;
  int64_t pitch;  // bytes from one pixel of a strip to the next
  int64_t pixels, channels;
  const std::byte* weights;  // [count][taps][input of the group][channels] of four bytes
  std::byte* out;
  int64_t out_pitch;   // bytes
  bool skips_padding;  // since it adds nothing to any sum
};

// Whether a strip may have so many taps. With one, and a stride of 1, any window is a list of
// strips.
constexpr bool can_slide(int64_t taps, int64_t stride) {
  return (taps == 3 || taps == 5 || taps == 7) && stride <= 2;
}

// In groups of 1, 2, 4 or 8 filters, which read as many channels.
void depthwise(const Strips& strips, int64_t group, const BiasClip& finish);

// These read no weights. Each sum is multiplied by a factor, and those lie `step` apart.
void max_strips(const Strips& strips);
void average_strips(const Strips& strips, const float* factors, int64_t step);

// Gives int32 sums of (x - zero) * weight. The weights and the offsets are from widen_weights.
void depthwise_bytes(const Strips& strips, DType type, int32_t zero, const int32_t* offsets,
                     bool vnni);
// [taps][channels] less each channel's zero point, and what the image's zero point adds to each
// sum.
void widen_weights(const int8_t* weights, const int32_t* zeros, int32_t image_zero, int64_t taps,
                   int64_t channels, int32_t* wide, int32_t* offsets);

}  // namespace ep::simd
