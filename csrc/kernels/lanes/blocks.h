// Hands lanes to a loop in blocks that fill its vectors, whichever of the three sizes is long.
#pragma once

#include "kernels/lanes/lanes.h"
#include "simd/lanes.h"

namespace ep {

struct LaneLoop {
  std::function<void(const simd::LaneBlock&)> run;
  double element_cost;
  // Shorter rows are transposed in the cache, and so become columns.
  int64_t shortest_row;
  // Whether it reads a block more than once, which should then fit in the cache.
  bool rereads = false;
  // Slabs with so many columns, or so many elements, are not worth transposing for it.
  int64_t least_columns = INT64_MAX, least_slab = INT64_MAX;
};

// Whether lanes of this shape fill a vector neither as they lie nor transposed in the cache.
bool are_narrow_columns(const Lanes& x);
// Or they fill it in part, and are so long that several passes would repay a copy.
bool are_tall_columns(const Lanes& x);

// `y` has the shape and the order of `x`, or one element for each lane.
void emit_lanes(Planner& planner, Step step, const Lanes& x, const Tensor& y, LaneLoop loop);

}  // namespace ep
