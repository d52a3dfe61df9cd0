// What the windows of one plane load, for the kernel that takes small planes as they lie.
#pragma once

#include "kernels/image/window.h"
#include "kernels/tuning.h"
#include "simd/masked.h"

namespace ep {

constexpr char kMaskedKernel[] = "masked";

// For tests of the kernels that it would otherwise take small images from.
extern std::atomic<bool> avoids_masks;

struct MaskTable {
  std::vector<simd::MaskedRun> runs;
  std::vector<simd::MaskedTap> taps;
};

// A pool has a group for each channel.
struct MaskedLayer {
  int64_t groups, outputs;  // the outputs of all the groups
  enum Kind { Filter, Average, Maximum } kind;
  bool rival_goes_by_lines;             // as the planar kernel and a separable pool do
  std::function<bool()> skips_padding;  // so the table lacks the taps that load nothing
};

// None if another kernel would be quicker, or the table would not stay in cache.
std::optional<MaskTable> table_if_quicker(const Planner& planner, Window window, Tensor image,
                                          MaskedLayer layer);

}  // namespace ep
