// Loops over lanes: the elements that a reduction, a softmax or a scan takes together.
#pragma once

#include "simd/simd.h"

namespace ep::simd {

// With a pitch of 0, the lanes are rows that follow one another. Otherwise they are the columns of
// rows that lie `pitch` elements apart, and are shorter than 2^31 if they hold integers. The result
// has the same layout, or is one element for each lane.
struct LaneBlock {
  const void* in;
  void* out;
  int64_t lanes, length, pitch;
  // Columns that fill their rows may come in several such slabs, which follow one another.
  int64_t slabs = 1;

  // Such rows follow one another, so a loop can take several of them at once, as one.
  bool has_rows_narrower_than(int64_t width) const { return pitch == lanes && lanes < width; }
};
constexpr int64_t kMostLaneColumns = 1024;

enum class Reduction { Sum, Product, Max, Min, AbsSum, SquareSum };

// Integers are exact, and saturate only if the result itself does not fit `out`. They have no
// AbsSum or SquareSum.
struct Reducer {
  Reduction reduction;
  DType in, out;
  int64_t divisor = 1;  // of a sum
};
void reduce(const LaneBlock& block, const Reducer& reducer);

// The result may take the place of the input.
void softmax(const LaneBlock& block, bool logarithm);

// Lanes must not be empty, and columns must be shorter than 2^31.
void arg_extreme(const LaneBlock& block, DType type, bool largest, bool last);
void cumsum(const LaneBlock& block, DType type, bool exclusive, bool reverse);
// Fills `out` with integers of 32 or 64 bits that go up by `step`, and wrap.
void count_up(void* out, DType type, uint64_t first, uint64_t step, int64_t count);
// out[i] = first + i * step, for i from `begin` to `end`.
void ramp(float* out, float first, float step, int64_t begin, int64_t end);

}  // namespace ep::simd
