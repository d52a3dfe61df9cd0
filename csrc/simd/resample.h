// Resizing along one axis: where each place of the result reads, and the reading.
#pragma once

#include "simd/simd.h"

namespace ep::simd {

struct Sampling {
  // Both are in the order of their attribute's words.
  enum class Coordinates { HalfPixel, Symmetric, PyTorch, AlignCorners, Asymmetric, TensorFlow };
  enum class Rounding { PreferFloor, PreferCeil, Floor, Ceil, Simple };

  int64_t from, to;
  float scale;
  int64_t taps;  // 1 for the nearest, which has no weight; 2 for linear; 4 for cubic
  Coordinates coordinates;
  Rounding rounding;
  float cubic_coefficient;
  bool excludes_outside;
};

// The taps of a stretch of places. It is small enough to be worked out wherever it is needed.
struct Samples {
  static constexpr int64_t kMost = 512;

  int64_t places;
  int64_t sources[4][kMost];
  float weights[4][kMost];
};
void sample(const Sampling& sampling, int64_t first, int64_t places, Samples& samples);

// `in` is [lanes, from, inner]. `out` is [lanes, to, inner], from the stretch's first place on.
struct Resampled {
  const std::byte* in;
  std::byte* out;
  int64_t lanes, inner, element_bytes;
};
void resample(const Sampling& sampling, const Samples& samples, const Resampled& block);

// Repeats each element of dense rows once, and then each row.
constexpr int64_t kLeastDoubledBytes = 16;  // of a row
void double_rows(const std::byte* in, std::byte* out, int64_t rows, int64_t width,
                 int64_t element_bytes);

}  // namespace ep::simd
