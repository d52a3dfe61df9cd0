// Softmax along rows or down columns.
#include "simd/lanes.h"

#include "simd/targets.h"

#define HWY_TARGET_INCLUDE "simd/softmax.cpp"
#include <hwy/foreach_target.h>

#include <hwy/contrib/math/math-inl.h>

#include "simd/fold-inl.h"
#include "simd/slabs-inl.h"

#if EP_TARGET_IS_USED
HWY_BEFORE_NAMESPACE();
namespace ep::simd::HWY_NAMESPACE {
namespace {

// A logarithm needs only the sum, so it leaves the input alone until its last pass.
template <bool logarithm, class Lanes>
HWY_INLINE V exponential(const float* x, float* y, Lanes lanes, V max) {
  const V e = exp(lanes.load(x) - max);
  if constexpr (!logarithm) lanes.store(e, y);
  return e;
}

template <bool logarithm>
HWY_INLINE void sums_to_factors(float* sums, int64_t count) {
  for_vectors(0, count, [&](int64_t i, auto lanes) EP_LAMBDA {
    const V sum = lanes.only(lanes.load(sums + i), all(1.0f));  // NaN, or at least 1
    lanes.store(
        logarithm ? hn::IfThenElse(hn::IsNaN(sum), sum, hn::Log(D(), sum)) : all(1.0f) / sum,
        sums + i);
  });
}

template <bool logarithm, class Lanes>
HWY_INLINE void finish(const float* x, float* y, Lanes lanes, V max, V factor) {
  lanes.store(logarithm ? lanes.load(x) - max - factor : lanes.load(y) * factor, y);
}

// Each pass takes several rows, so that none waits for its own maximum or its own sum.
template <bool logarithm>
void softmax_rows(const LaneBlock block) {
  constexpr int64_t kMostRows = 64, kCachedElements = 2048;
  const int64_t length = block.length;
  const int64_t height = std::clamp<int64_t>(kCachedElements / length, 1, kMostRows);
  // The next rows arrive while the exponentials of these are taken, if the cache has room for both.
  constexpr int64_t kLongRow = 32768;
  const int64_t ahead = length < kLongRow ? height * length : kCachedElements;
  float maxima[kMostRows], sums[kMostRows];
  for (int64_t top = 0; top < block.lanes; top += height) {
    const int64_t rows = std::min(height, block.lanes - top);
    const float* x = static_cast<const float*>(block.in) + top * length;
    float* y = static_cast<float*>(block.out) + top * length;
    for (int64_t r = 0; r < rows; ++r) maxima[r] = largest(x + r * length, length);
    for (int64_t r = 0, at = 0; r < rows; ++r, at += length) {
      const V max = all(maxima[r]);
      sums[r] = Sum::row(length, [&](int64_t i, auto lanes) EP_LAMBDA {
        __builtin_prefetch(x + ahead + at + i, 0, 2);
        __builtin_prefetch(y + ahead + at + i, 1, 2);
        return exponential<logarithm>(x + at + i, y + at + i, lanes, max);
      });
    }
    sums_to_factors<logarithm>(sums, rows);
    for (int64_t r = 0, at = 0; r < rows; ++r, at += length) {
      const V max = all(maxima[r]), factor = all(sums[r]);
      for_vectors(at, at + length, [&](int64_t i, auto lanes) EP_LAMBDA {
        finish<logarithm>(x + i, y + i, lanes, max, factor);
      });
    }
  }
}

// Narrow rows that follow one another are taken several at once, as one. That fills the vectors,
// and no load waits for the partial store of the row before.
class JoinedRows {
 public:
  explicit JoinedRows(const LaneBlock& block) : lanes_(block.lanes) {
    constexpr int64_t kJoined = 8, kWide = 64;
    const bool joins =
        block.has_rows_narrower_than(kWide) && lanes_ % kLanes != 0 && block.length >= 2 * kJoined;
    const int64_t height = joins ? kJoined : 1;
    width_ = height * lanes_, pitch_ = height * block.pitch;
    rows_ = block.length / height, rest_ = block.length % height * lanes_;
  }

  int64_t width() const { return width_; }

  // Calls body(place in the block, joined column, lanes) for every vector from row `first` on.
  template <class Body>
  HWY_INLINE void for_each(int64_t first, Body body) const {
    for (int64_t row = first; row <= rows_; ++row) {
      for_vectors(0, row < rows_ ? width_ : rest_,
                  [&](int64_t i, auto lanes) EP_LAMBDA { body(row * pitch_ + i, i, lanes); });
    }
  }

  // Folds such terms down each lane. Every joined column gets its lane's result.
  template <class Folding, class Term>
  HWY_INLINE void fold(float* out, Term term) const {
    Folding::columns(rows_, width_, out, [&](int64_t row, int64_t i, auto lanes) EP_LAMBDA {
      return term(row * pitch_ + i, i, lanes);
    });
    if (width_ == lanes_) return;
    for_each(rows_, [&](int64_t at, int64_t i, auto lanes) EP_LAMBDA {
      lanes.store(Folding::combine(lanes.load(out + i), term(at, i, lanes)), out + i);
    });
    for_vectors(0, lanes_, [&](int64_t i, auto lanes) EP_LAMBDA {
      V total = lanes.load(out + i);
      for (int64_t at = i + lanes_; at < width_; at += lanes_)
        total = Folding::combine(total, lanes.load(out + at));
      for (int64_t at = i; at < width_; at += lanes_) lanes.store(total, out + at);
    });
  }

 private:
  int64_t lanes_, width_, pitch_, rows_, rest_;
};

template <bool logarithm>
void softmax_columns(const LaneBlock block) {
  const float* x = static_cast<const float*>(block.in);
  float* y = static_cast<float*>(block.out);
  const JoinedRows rows(block);
  HWY_ALIGN float maxima[kMostLaneColumns], sums[kMostLaneColumns];
  rows.fold<Fold<Reduction::Max>>(
      maxima, [&](int64_t at, int64_t, auto lanes) EP_LAMBDA { return lanes.load(x + at); });
  rows.fold<Sum>(sums, [&](int64_t at, int64_t i, auto lanes) EP_LAMBDA {
    return exponential<logarithm>(x + at, y + at, lanes, lanes.load(maxima + i));
  });
  sums_to_factors<logarithm>(sums, rows.width());
  rows.for_each(0, [&](int64_t at, int64_t i, auto lanes) EP_LAMBDA {
    finish<logarithm>(x + at, y + at, lanes, lanes.load(maxima + i), lanes.load(sums + i));
  });
}

template <bool logarithm>
void softmax(const LaneBlock& block) {
  if (block.pitch == 0) return softmax_rows<logarithm>(block);
  for_slabs<float, float>(block, block.length, softmax_columns<logarithm>);
}

}  // namespace
}  // namespace ep::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace ep::simd {

void softmax(const LaneBlock& block, bool logarithm) {
  logarithm ? EP_DISPATCH(softmax<true>)(block) : EP_DISPATCH(softmax<false>)(block);
}

}  // namespace ep::simd
#endif
