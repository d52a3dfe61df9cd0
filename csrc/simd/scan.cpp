// Loops that walk each lane in order: the place of an extreme, and running sums.
#include "simd/lanes.h"

#include "simd/targets.h"

#define HWY_TARGET_INCLUDE "simd/scan.cpp"
#include <hwy/foreach_target.h>

#include "simd/slabs-inl.h"

#if EP_TARGET_IS_USED
HWY_BEFORE_NAMESPACE();
namespace ep::simd::HWY_NAMESPACE {
namespace {

// Columns keep their state in memory between so many rows, which the prefetcher can follow.
constexpr int64_t kRowsAtATime = 8;
constexpr size_t kPage = 4096;
constexpr int64_t kJoined = 32;

// Bytes are compared as 32-bit numbers, beside which an index fits.
template <class T>
using TagFor = hn::ScalableTag<std::conditional_t<sizeof(T) == 1, int32_t, T>>;

template <class T, class Lanes>
HWY_INLINE auto load(Lanes lanes, const T* from) {
  if constexpr (sizeof(T) == 1) {
    return load_widened(lanes, from);
  } else {
    return lanes.load(TagFor<T>(), from);
  }
}

template <class T, class Body>
HWY_INLINE void for_vectors_of(int64_t count, Body body) {
  constexpr int64_t kCount = hn::MaxLanes(TagFor<T>());
  int64_t i = 0;
  for (; i + kCount <= count; i += kCount) body(i, Whole());
  if (i < count) body(i, Partial{static_cast<size_t>(count - i)});
}

// Finds the extreme, and then its place. No number beats a NaN that comes first, and no later NaN
// beats anything.
template <class T, bool largest>
HWY_INLINE int64_t place_in_row(const T* x, int64_t count, bool last) {
  const TagFor<T> d;
  constexpr int64_t kCount = hn::MaxLanes(d);
  if (x[0] != x[0]) return 0;
  auto a = hn::Set(d, x[0]), b = a;
  const auto load_at = [&](int64_t i) EP_LAMBDA {
    if (i + kCount <= count) return load(Whole(), x + i);
    const size_t rest = count - i;
    return hn::IfThenElse(hn::FirstN(d, rest), load(Partial{rest}, x + i), hn::Set(d, x[0]));
  };
  const auto better = [](auto next, auto best)
                          EP_LAMBDA { return largest ? hn::Max(next, best) : hn::Min(next, best); };
  int64_t i = 0;
  for (; i + 2 * kCount <= count; i += 2 * kCount) {
    a = better(load(Whole(), x + i), a), b = better(load(Whole(), x + i + kCount), b);
  }
  for (; i < count; i += kCount) a = better(load_at(i), a);
  const auto best = largest ? hn::MaxOfLanes(d, better(a, b)) : hn::MinOfLanes(d, better(a, b));
  for (i = last ? (count - 1) / kCount * kCount : 0; 0 <= i && i < count;
       i += last ? -kCount : kCount) {
    const auto found = hn::And(load_at(i) == best, hn::FirstN(d, std::min(kCount, count - i)));
    if (hn::AllFalse(d, found)) continue;
    return i + (last ? hn::FindKnownLastTrue(d, found) : hn::FindKnownFirstTrue(d, found));
  }
  return 0;
}

template <class T, bool largest, bool last>
void places_in_columns(const LaneBlock block) {
  const TagFor<T> d;
  const hn::RebindToSigned<TagFor<T>> indices;
  const T* x = static_cast<const T*>(block.in);
  HWY_ALIGN hn::TFromD<decltype(d)> bests[kMostLaneColumns];
  HWY_ALIGN hn::TFromD<decltype(indices)> places[kMostLaneColumns];
  const int64_t height = block.pitch <= kLanes ? block.length : kRowsAtATime;
  for (int64_t top = 0; top < block.length; top += height) {
    const int64_t bottom = std::min(block.length, top + height);
    for_vectors_of<T>(block.lanes, [&](int64_t i, auto lanes) EP_LAMBDA {
      auto best = top ? hn::Load(d, bests + i) : load(lanes, x + i);
      auto place = top ? hn::Load(indices, places + i) : hn::Zero(indices);
      for (int64_t row = top; row < bottom; ++row) {
        const auto next = load(lanes, x + row * block.pitch + i);
        const auto high = largest ? next : best, low = largest ? best : next;
        const auto wins = last ? high >= low : high > low;
        best = largest ? hn::Max(next, best) : hn::Min(next, best);
        place = hn::IfThenElse(hn::RebindMask(indices, wins), hn::Set(indices, row), place);
      }
      hn::Store(best, d, bests + i), hn::Store(place, indices, places + i);
    });
  }
  std::copy_n(places, block.lanes, static_cast<int64_t*>(block.out));
}

// Narrow rows that follow one another are searched several at once, as one. Each column then picks
// among its winners and the rows that were left over, in the order in which they lie.
template <class T, bool largest, bool last>
void places_in_narrow_columns(const LaneBlock block) {
  const T* x = static_cast<const T*>(block.in);
  const int64_t columns = block.lanes, width = kJoined * columns, height = block.length / kJoined;
  int64_t winners[kMostLaneColumns];
  places_in_columns<T, largest, last>({x, winners, width, height, width});
  for (int64_t column = 0; column < columns; ++column) {
    const auto at = [&](int64_t row) { return x[row * columns + column]; };
    int64_t best = 0;
    const auto consider = [&](int64_t row) {
      const bool wins_a_tie = at(row) == at(best) && (row > best) == last;
      if (wins_a_tie || (largest ? at(row) > at(best) : at(row) < at(best))) best = row;
    };
    for (int64_t part = 0; part < kJoined; ++part) {
      consider(winners[part * columns + column] * kJoined + part);
      // A NaN that came first in its part has hidden the rest of that.
      for (int64_t row = part; at(part) != at(part) && row < block.length; row += kJoined)
        consider(row);
    }
    for (int64_t row = height * kJoined; row < block.length; ++row) consider(row);
    static_cast<int64_t*>(block.out)[column] = best;
  }
}

template <class T, bool largest, bool last>
void places_down(const LaneBlock& block) {
  const bool joins = block.has_rows_narrower_than(kLanes) && block.length >= 8 * kJoined;
  for_slabs<T, int64_t>(
      block, 1,
      joins ? places_in_narrow_columns<T, largest, last> : places_in_columns<T, largest, last>);
}

template <class T, bool largest>
void places_in_rows(const LaneBlock block, bool last) {
  for (int64_t lane = 0; lane < block.lanes; ++lane) {
    static_cast<int64_t*>(block.out)[lane] = place_in_row<T, largest>(
        static_cast<const T*>(block.in) + lane * block.length, block.length, last);
  }
}

template <class T>
void arg_extreme(const LaneBlock& block, bool largest, bool last) {
  if (block.pitch == 0) {
    return largest ? places_in_rows<T, true>(block, last) : places_in_rows<T, false>(block, last);
  }
  if (last) return largest ? places_down<T, true, true>(block) : places_down<T, false, true>(block);
  largest ? places_down<T, true, false>(block) : places_down<T, false, false>(block);
}

// Several rows at once hide the latency of an addition, and keep each sum's order.
template <class T, bool exclusive, int rows>
HWY_INLINE void sum_along_rows(const T* x, T* y, int64_t length, bool reverse) {
  T sums[rows] = {};
  const int64_t step = reverse ? -1 : 1;
#pragma GCC unroll 2
  for (int64_t i = 0, at = reverse ? length - 1 : 0; i < length; ++i, at += step) {
    for (int r = 0; r < rows; ++r) {
      const T before = std::exchange(sums[r], sums[r] + x[r * length + at]);
      y[r * length + at] = exclusive ? before : sums[r];
    }
  }
}

// The processor cannot foresee several rows in one page, least of all backwards.
template <class T>
HWY_INLINE void fetch_rows(const T* x, T* y, int64_t count) {
  for (int64_t i = 0; i < count; i += kCacheLine / sizeof(T)) {
    __builtin_prefetch(x + i, 0, 2), __builtin_prefetch(y + i, 1, 2);
  }
}

template <class T, bool exclusive>
void running_sums_of_rows(const LaneBlock block, bool reverse) {
  const T* x = static_cast<const T*>(block.in);
  T* y = static_cast<T*>(block.out);
  const int64_t length = block.length;
  int64_t lane = 0;
  for (; lane + 4 <= block.lanes; lane += 4) {
    if (length * sizeof(T) < kPage)
      fetch_rows(x + (lane + 4) * length, y + (lane + 4) * length, 4 * length);
    sum_along_rows<T, exclusive, 4>(x + lane * length, y + lane * length, length, reverse);
  }
  for (; lane < block.lanes; ++lane) {
    sum_along_rows<T, exclusive, 1>(x + lane * length, y + lane * length, length, reverse);
  }
}

template <class T, bool exclusive>
void running_sums_of_columns(const LaneBlock block, bool reverse) {
  const TagFor<T> d;
  const int64_t length = block.length, first = reverse ? (length - 1) * block.pitch : 0;
  const int64_t step = reverse ? -block.pitch : block.pitch;
  const bool is_small = length * block.pitch * sizeof(T) <= kPage / 2;
  // Wide rows go one at a time, which leaves one stream to read and one to write.
  const int64_t height = is_small || block.lanes <= kLanes ? length
                         : block.lanes < 8 * kLanes        ? kRowsAtATime / 2
                                                           : 1;
  const int64_t distance =
      ceil_div(kPage / 2 / sizeof(T), block.lanes) * (is_small ? block.pitch : step);
  HWY_ALIGN T sums[kMostLaneColumns];
  for_slabs<T, T>(block, length, [&](const LaneBlock& slab) EP_LAMBDA {
    const T* x = static_cast<const T*>(slab.in) + first;
    T* y = static_cast<T*>(slab.out) + first;
    const auto sum_down = [&](int64_t top, int64_t bottom, int64_t ahead) EP_LAMBDA {
      for_vectors_of<T>(block.lanes, [&](int64_t i, auto lanes) EP_LAMBDA {
        auto sum = top ? hn::Load(d, sums + i) : hn::Zero(d);
        for (int64_t row = top, at = top * step + i; row < bottom; ++row, at += step) {
          __builtin_prefetch(x + at + ahead, 0, 3), __builtin_prefetch(y + at + ahead, 1, 3);
          const auto before = std::exchange(sum, sum + lanes.load(d, x + at));
          lanes.store(d, exclusive ? before : sum, y + at);
        }
        if (bottom < length) hn::Store(sum, d, sums + i);
      });
    };
    if (height == length) return sum_down(0, length, distance);
    for (int64_t top = 0; top < length; top += height) {
      const bool turns_right = top + 1 == length && block.pitch > block.lanes;  // to the next block
      sum_down(top, std::min(length, top + height),
               turns_right ? block.lanes - top * step : distance);
    }
  });
}

template <class T, bool exclusive>
void running_sums(const LaneBlock& block, bool reverse) {
  block.pitch == 0 ? running_sums_of_rows<T, exclusive>(block, reverse)
                   : running_sums_of_columns<T, exclusive>(block, reverse);
}

template <class T>
void cumsum(const LaneBlock& block, bool exclusive, bool reverse) {
  exclusive ? running_sums<T, true>(block, reverse) : running_sums<T, false>(block, reverse);
}

template <class T>
void count_up(void* out, uint64_t first, uint64_t step, int64_t count) {
  const hn::ScalableTag<T> d;
  constexpr int64_t kCount = hn::MaxLanes(d);
  auto next = hn::Iota(d, 0) * hn::Set(d, static_cast<T>(step)) + hn::Set(d, static_cast<T>(first));
  for_vectors_of<T>(count, [&](int64_t i, auto lanes) EP_LAMBDA {
    fetch_ahead(static_cast<T*>(out) + i);
    lanes.store(d, next, static_cast<T*>(out) + i);
    next = next + hn::Set(d, static_cast<T>(step * kCount));
  });
}

void ramp(float* out, float first, float step, int64_t begin, int64_t end) {
  for (int64_t i = begin; i < end; ++i) out[i] = first + static_cast<float>(i) * step;
}

}  // namespace
}  // namespace ep::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace ep::simd {

void arg_extreme(const LaneBlock& block, DType type, bool largest, bool last) {
  with_arithmetic_type(type,
                       [&]<class T>(T) { EP_DISPATCH(arg_extreme<T>)(block, largest, last); });
}

// Integers wrap, which only unsigned ones do without undefined behaviour.
void cumsum(const LaneBlock& block, DType type, bool exclusive, bool reverse) {
  if (type == DType::I32) return EP_DISPATCH(cumsum<uint32_t>)(block, exclusive, reverse);
  if (type == DType::I64) return EP_DISPATCH(cumsum<uint64_t>)(block, exclusive, reverse);
  EP_DISPATCH(cumsum<float>)(block, exclusive, reverse);
}

void count_up(void* out, DType type, uint64_t first, uint64_t step, int64_t count) {
  if (type == DType::I32) return EP_DISPATCH(count_up<uint32_t>)(out, first, step, count);
  EP_DISPATCH(count_up<uint64_t>)(out, first, step, count);
}

void ramp(float* out, float first, float step, int64_t begin, int64_t end) {
  EP_DISPATCH(ramp)(out, first, step, begin, end);
}

}  // namespace ep::simd
#endif
