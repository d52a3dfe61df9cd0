// Windows over small planes of floats that have no padded copy. A vector holds places of a plane,
// and a mask leaves out those where a tap falls in the pads.
#pragma once

#include <span>

#include "simd/simd.h"

namespace ep::simd {

struct MaskedTap {
  int32_t offset;  // in a plane of the source, for the first lane
  uint32_t mask;
  int64_t index;  // among the weights
};

// The `count` results that follow those of the run before, and whose windows start within one
// vector of the source.
struct MaskedRun {
  uint8_t lanes[16];  // that hold them
  int32_t count, taps;
};

// One plane of the result.
struct MaskedPlane {
  const float* source;
  float* out;
  const float* weights = nullptr;
  float bias = 0;
};
// So many are made together, or twice as many if they read the same source.
constexpr int kMaskedPlanes = 4, kSharingPlanes = 8;

struct MaskedWindows {
  const MaskedRun* runs;
  const MaskedTap* taps;  // of all the runs, in their order
  int64_t pixels;         // of a plane of the result
  int64_t places;         // of a plane of the source
};

// Each plane sums so many of the source's, with weights of their own.
struct MaskedFilter {
  int64_t inputs, source_step, weight_step;
  float low, high;
};

// Planes that read the same source must follow one another.
using MaskedPlanes = std::span<const MaskedPlane>;
void filter_masked(const MaskedWindows& windows, MaskedPlanes planes, const MaskedFilter& filter);
void max_masked(const MaskedWindows& windows, MaskedPlanes planes);
// `factors` has one for each pixel, and a vector's room after the last.
void average_masked(const MaskedWindows& windows, MaskedPlanes planes, const float* factors);

}  // namespace ep::simd
