// The 3x3 filters of a convolution, transformed for Winograd's algorithm.
#pragma once

#include "plan/plan.h"
#include "simd/simd.h"

namespace ep::winograd {

constexpr int kTaps = 9;
// Floats between the points' matrices, which would otherwise compete for one set of the cache.
constexpr int64_t kStagger = 16;

struct Channels {
  int64_t first, count;
};

// The filters at each point, one matrix of [channels][block] for each panel of them.
class PointFilters {
 public:
  struct Matrix {
    const float* data;
    const float* next;  // what to fetch while it is in use
  };

  PointFilters(int m, const Weight& direct, int64_t most_channels)
      : m_(m),
        direct_(direct),
        size_(direct.layout.depth / kTaps * direct.layout.block),
        stretch_(std::min(most_channels, direct.layout.depth / kTaps)) {}
  virtual ~PointFilters() = default;

  // The channels that it gives at a time.
  int64_t stretch() const { return stretch_; }
  // To be called for a row's points in order.
  virtual Matrix at(const Task& task, int64_t panel, Channels channels, int point) const = 0;

  const float* taps(int64_t panel) const {
    return reinterpret_cast<const float*>(direct_.data + panel * direct_.layout.panel_bytes());
  }

 protected:
  int side() const { return m_ + 2; }
  int64_t block() const { return direct_.layout.block; }
  void transform_row(int64_t panel, Channels channels, int y, float* points, int64_t pitch) const {
    const DenormalScope flush(true);  // a denormal made from tiny weights would slow the products
    simd::winograd_filters(m_, y, taps(panel) + channels.first * block(), size_,
                           channels.count * block(), points, pitch);
  }

  int m_;
  const Weight& direct_;
  int64_t size_, stretch_;
};

// Transformed once, and kept for as long as a plan holds them.
class KeptFilters final : public PointFilters {
 public:
  static WeightLayout layout(int m, const WeightLayout& direct) {
    return {DType::F32, direct.all_panels() * (m + 2) * (m + 2), direct.depth / kTaps, direct.block,
            direct.block};
  }

  KeptFilters(Step& step, int m, const Weight& direct) : PointFilters(m, direct, INT64_MAX) {
    points_ = WeightStore::instance().derive(direct, layout(m, direct.layout), [&](std::byte* out) {
      for (int64_t row = 0; row < direct.layout.all_panels() * side(); ++row) {
        transform_row(row / side(), {0, stretch_}, static_cast<int>(row % side()),
                      reinterpret_cast<float*>(out) + row * side() * size_, size_);
      }
    });
    step.held.push_back({points_, points_->layout.bytes()});
  }

  Matrix at(const Task&, int64_t panel, Channels, int point) const override {
    const float* data =
        reinterpret_cast<const float*>(points_->data) + (panel * side() * side() + point) * size_;
    return {data, data + size_};
  }

 private:
  std::shared_ptr<const Weight> points_;
};

// Transformed in each task's cache, a row of points at a time.
class FreshFilters final : public PointFilters {
 public:
  FreshFilters(Step& step, int m, const Weight& direct, int64_t most_channels)
      : PointFilters(m, direct, most_channels),
        pitch_(stretch_ * block() + kStagger),
        row_(step.reserve(side() * pitch_ * sizeof(float))) {}

  Matrix at(const Task& task, int64_t panel, Channels channels, int point) const override {
    float* row = task.scratch<float>(row_);
    if (point % side() == 0) transform_row(panel, channels, point / side(), row, pitch_);
    // The last nine products fetch the nine taps that come next.
    const int tap = point - (side() * side() - kTaps);
    const int64_t done = (channels.first + channels.count) * block();
    const float* next = done < size_ ? taps(panel) + done : taps(panel + 1);
    return {row + point % side() * pitch_, tap < 0 ? nullptr : next + tap * size_};
  }

 private:
  int64_t pitch_, row_;
};

}  // namespace ep::winograd
