// Our vectorised inner loops. Each is compiled for AVX2 and for AVX-512, and chosen at run time.
// They know nothing of tensors or threads.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <string_view>

#include "base/types.h"

namespace ep::simd {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr int kMaxOperands = 4;

// Elementwise

// A block of rows with contiguous columns. A pitch is the bytes from one row to the next; 0 repeats
// the row. The output may be one of the inputs.
struct Tile {
  int64_t rows, columns;
  std::byte* out;
  int64_t out_pitch;
  const std::byte* in[kMaxOperands] = {};
  int64_t in_pitch[kMaxOperands] = {};
  float alpha = 0, beta = 0;
};
using TileOp = void (*)(const Tile&);

// The op of that name from `in`, its first operand's type, to `out`; null if there is none.
TileOp find_op(std::string_view name, DType in, DType out);
// The part of find_op that changes types: cast, quantize and their kin.
TileOp find_conversion(std::string_view name, DType in, DType out);

// Whether F16 or BF16 holds every one of the floats exactly.
bool are_exact_in(DType type, const float* x, int64_t count);

// A block with any strides, which count elements.
template <class Byte>
struct Strided {
  Byte* data;
  int64_t row_stride, column_stride;
};
// So many blocks of one shape, and the elements from each to the next.
struct Stack {
  int64_t count = 1, to = 0, from = 0;
};
// A transposition takes squares of so many bytes a side. It interleaves up to so many lines
// instead, and takes more than that as a square with gaps.
constexpr int64_t kSquareBytes = 16, kMostInterleaved = 4;
void copy_block(const Strided<std::byte>& to, const Strided<const std::byte>& from, int64_t rows,
                int64_t columns, int64_t element_bytes, const Stack& stack = {});
// Copies rows of so many bytes, which lie anywhere, to follow one another.
void gather_rows(std::byte* to, const std::byte* const* from, int64_t rows, int64_t bytes);

// Rows

// Moves `low` and `high` out to take in every element that is not NaN.
void widen_range(const float* x, int64_t count, float& low, float& high);

// The state of one row of a softmax that sees its scores a block at a time.
struct RunningSoftmax {
  float max = -kInfinity;
  float sum = 0;
};
// Turns rows of scores into exp(score - max). `keeps` gets the factors that bring each row's
// earlier blocks in line.
void softmax_block(float* scores, int64_t pitch, int64_t rows, int64_t count,
                   RunningSoftmax* states, float* keeps);
// For dense rows: y = (y * keep + x) * scale, with one factor of each kind for each row. Without
// `keeps`, y is not read.
void accumulate(float* y, const float* x, int64_t rows, int64_t count, const float* keeps,
                const float* scales);

// y += x * scale
void add_scaled(float* y, const float* x, int64_t count, float scale);
// Rotary embedding turns the first `pairs` pairs of a row of `size`, which are neighbours or else
// that far apart, and copies the rest. The tables have `pairs` entries for each position.
struct RotationTables {
  const float *cos, *sin;
  int64_t positions, size, pairs;
  bool interleaved;
};
// The rows [first, end) of three axes, whose results are dense.
struct RotatedRows {
  // From one row to the next: in `x`, in the list of positions, and what the position gains.
  struct Axis {
    int64_t size = 1, pitch = 0, list_pitch = 0, advance = 0;
  };

  const float* x;
  float* y;
  const int64_t* positions;
  int64_t first = 0, end = 1;
  Axis outer = {}, middle = {}, inner = {};
};
// Returns false at a position that the tables lack.
bool rotate_rows(const RotationTables& tables, const RotatedRows& rows);

// Normalisation is (x - mean) * scale. Without `centre` the mean is 0, as in RMSNormalization.
struct Moments {
  float mean, scale;
};
void normalise_row(const float* x, float* y, int64_t count, Moments moments);
void row_moments(const float* x, int64_t rows, int64_t count, bool centre, float epsilon,
                 float* means, float* scales);
void normalise_rows(const float* x, int64_t pitch, int64_t rows, int64_t columns,
                    const float* means, const float* scales, float* y, int64_t y_pitch);
void column_moments(const float* x, int64_t pitch, int64_t rows, int64_t columns, bool centre,
                    float epsilon, float* means, float* scales);
void normalise_columns(const float* x, int64_t pitch, int64_t rows, int64_t columns,
                       const float* means, const float* scales, float* y);

// What a kernel applies to its sums before it stores them: clamp(sum + bias + addend).
struct BiasClip {
  const float* bias = nullptr;  // for each column
  float low = -kInfinity, high = kInfinity;
  const float* addend = nullptr;  // for each element; it may be the output
  int64_t addend_pitch = 0;
  const float* row_bias = nullptr;  // in place of both
};

// Windows over channels-last images

// A run of output pixels whose windows have the same taps. Offsets and steps count elements.
struct PixelRun {
  const void* source;
  int64_t source_step;
  const int64_t* tap_offsets;
  int64_t taps;
  int64_t pixels, channels;
  void* out;
  int64_t out_step;
};
void max_pool(const PixelRun& run, DType type);
// out = the sum of weights[tap] * source[tap]
void weigh_taps(const PixelRun& run, const float* weights);

// Winograd's F(m x m, 3 x 3) for one tile, with m = 2 or 4. The tile has m + 2 pixels a side on the
// way in, and each of its points is a row of channels, `point_pitch` apart.
// Returns false if the window of one of its first `rows` by `columns` results is so faint beside
// the rest of the tile that the tile's rounding would show in it.
bool winograd_input(int m, const float* const* pixels, int64_t channels, int rows, int columns,
                    float* points, int64_t point_pitch);
// Row `y` of the points of `count` filters, a multiple of 16.
void winograd_filters(int m, int y, const float* taps, int64_t tap_pitch, int64_t count,
                      float* points, int64_t point_pitch);
// Returns false if a result is not finite. A null pixel is skipped.
bool winograd_output(int m, const float* points, int64_t point_pitch, int64_t channels,
                     const BiasClip& finish, float* const* pixels);

}  // namespace ep::simd
