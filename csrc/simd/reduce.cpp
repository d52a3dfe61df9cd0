// Reductions of floats and of integers.
#include <numeric>

#include "simd/lanes.h"

#include "simd/targets.h"

#define HWY_TARGET_INCLUDE "simd/reduce.cpp"
#include <hwy/foreach_target.h>

#include "simd/copy-inl.h"
#include "simd/fold-inl.h"
#include "simd/slabs-inl.h"

#if EP_TARGET_IS_USED
HWY_BEFORE_NAMESPACE();
namespace ep::simd::HWY_NAMESPACE {
namespace {

// Columns of so few rows are folded in registers, from top to bottom.
constexpr int64_t kShortColumn = 32;

// Folds term(x) over each lane.
template <Reduction reduction, class Term>
HWY_INLINE void fold_floats(const LaneBlock block, Term term) {
  using F = Fold<reduction>;
  const auto terms_of = [&](const void* x) EP_LAMBDA {
    return [=](int64_t i, auto lanes)
               EP_LAMBDA { return term(lanes.load(static_cast<const float*>(x) + i)); };
  };
  const auto fold_slabs = [&](auto body) EP_LAMBDA {
    for_slabs<float, float>(block, 1, [&](const LaneBlock& slab) EP_LAMBDA {
      body(terms_of(slab.in), static_cast<float*>(slab.out));
    });
  };
  if (block.pitch == 0) {
    return F::rows(block.lanes, block.length, static_cast<float*>(block.out), terms_of(block.in));
  }
  const bool is_short = block.length <= kShortColumn;
  if (block.has_rows_narrower_than(is_short ? kLanes / 2 : kLanes + 1)) {
    const Partial lanes{static_cast<size_t>(block.lanes)};
    return fold_slabs([&](auto at, float* y) EP_LAMBDA {
      lanes.store(F::narrow_columns(block.length, block.lanes, at), y);
    });
  }
  if (is_short && block.pitch <= kMostLaneColumns) {
    return fold_slabs([&](auto at, float* y) EP_LAMBDA {
      for_vectors(0, block.lanes, [&](int64_t i, auto lanes) EP_LAMBDA {
        V total = all(F::kIdentity);
        for (int64_t row = 0; row < block.length; ++row)
          total = F::combine(total, at(row * block.pitch + i, lanes));
        lanes.store(total, y + i);
      });
    });
  }
  fold_slabs([&](auto at, float* y) EP_LAMBDA {
    F::columns(block.length, block.lanes, y, [&](int64_t row, int64_t i, auto lanes) EP_LAMBDA {
      return at(row * block.pitch + i, lanes);
    });
  });
}

constexpr int64_t kMostUnjoinedRows = 64;

// Narrow rows that follow one another are taken several at once, as one row of so many columns.
HWY_INLINE int64_t joined_width(const LaneBlock& block) {
  constexpr int64_t kWide = 64;
  const bool joins = block.has_rows_narrower_than(kWide / 2) && block.length > kMostUnjoinedRows;
  return joins ? kWide / block.lanes * block.lanes : block.lanes;
}

// Calls add(column, term) for every element, where the columns go up to `width`.
template <class T, class Add>
HWY_INLINE void for_terms(const LaneBlock block, int64_t width, Add add) {
  const int64_t height = width / block.lanes;
  for (int64_t row = 0; row < block.length; row += height) {
    const T* x = static_cast<const T*>(block.in) + row * block.pitch;
    const int64_t count = std::min(height, block.length - row) * block.lanes;
    for (int64_t i = 0; i < count; ++i) add(i, x[i]);
  }
}

// Products of floats near 1 round the same way again and again, so the error would pile up.
void multiply_in_doubles(const LaneBlock block) {
  const float* x = static_cast<const float*>(block.in);
  float* y = static_cast<float*>(block.out);
  if (block.pitch == 0) {
    for (int64_t lane = 0; lane < block.lanes; ++lane, x += block.length) {
      VD lower = hn::Set(Doubles(), 1), upper = lower;
      for_vectors(0, block.length, [&](int64_t i, auto lanes) EP_LAMBDA {
        const V terms = lanes.only(lanes.load(x + i), all(1.0f));
        lower = lower * hn::PromoteLowerTo(Doubles(), terms);
        upper = upper * hn::PromoteUpperTo(Doubles(), terms);
      });
      double parts[kLanes / 2];
      hn::StoreU(lower * upper, Doubles(), parts);
      y[lane] = static_cast<float>(std::reduce(parts, parts + kLanes / 2, 1.0, std::multiplies()));
    }
    return;
  }
  double products[kMostLaneColumns];
  const int64_t width = joined_width(block);
  std::fill_n(products, width, 1.0);
  for_terms<float>(block, width, [&](int64_t i, float term) EP_LAMBDA { products[i] *= term; });
  for (int64_t i = width - 1; i >= block.lanes; --i) products[i - block.lanes] *= products[i];
  std::copy_n(products, block.lanes, y);
}

void reduce_floats(const LaneBlock& block, const Reducer& reducer) {
  using enum Reduction;
  const auto plain = [](V x) EP_LAMBDA { return x; };
  switch (reducer.reduction) {
    case Product:
      return for_slabs<float, float>(block, 1, multiply_in_doubles);
    case Max:
      return fold_floats<Max>(block, plain);
    case Min:
      return fold_floats<Min>(block, plain);
    case AbsSum:
      return fold_floats<Sum>(block, [](V x) EP_LAMBDA { return hn::Abs(x); });
    case SquareSum:
      return fold_floats<Sum>(block, [](V x) EP_LAMBDA { return x * x; });
    case Sum:
      fold_floats<Sum>(block, plain);
  }
  if (reducer.divisor == 1) return;
  float* y = static_cast<float*>(block.out);
  for_vectors(0, block.slabs * block.lanes, [&](int64_t i, auto lanes) EP_LAMBDA {
    lanes.store(lanes.load(y + i) / all(static_cast<float>(reducer.divisor)), y + i);
  });
}

// The loops over integers mostly leave vectorising to the compiler.

__extension__ using Wide = __int128;

template <class Out, class T>
HWY_INLINE Out saturated(T value) {
  using Limits = std::numeric_limits<Out>;
  return static_cast<Out>(std::clamp<T>(value, Limits::lowest(), Limits::max()));
}

template <class T, class Out, bool largest>
HWY_INLINE void extreme_integers(const LaneBlock block) {
  constexpr T identity = largest ? std::numeric_limits<T>::lowest() : std::numeric_limits<T>::max();
  const auto combine = [](T a, T b) EP_LAMBDA { return (largest ? a > b : a < b) ? a : b; };
  const T* x = static_cast<const T*>(block.in);
  Out* y = static_cast<Out*>(block.out);
  if (block.pitch == 0) {
    for (int64_t lane = 0; lane < block.lanes; ++lane, x += block.length) {
      T result = identity;
      for (int64_t i = 0; i < block.length; ++i) result = combine(result, x[i]);
      y[lane] = result;
    }
    return;
  }
  if constexpr (std::is_same_v<T, Out>) {
    if (block.length <= kMostUnjoinedRows) {
      return with_widest<T>(block.lanes, [&](auto d) EP_LAMBDA {
        cover(block.lanes, hn::MaxLanes(d), [&](int64_t i) EP_LAMBDA {
          auto best = hn::Set(d, identity);
          for (int64_t row = 0; row < block.length; ++row) {
            const auto next = hn::LoadU(d, x + row * block.pitch + i);
            best = largest ? hn::Max(best, next) : hn::Min(best, next);
          }
          hn::StoreU(best, d, y + i);
        });
      });
    }
  }
  T results[kMostLaneColumns];
  const int64_t width = joined_width(block);
  std::fill_n(results, width, identity);
  for_terms<T>(block, width,
               [&](int64_t i, T term) EP_LAMBDA { results[i] = combine(results[i], term); });
  for (int64_t i = width - 1; i >= block.lanes; --i) {
    results[i - block.lanes] = combine(results[i - block.lanes], results[i]);
  }
  std::copy_n(results, block.lanes, y);
}

// The halves of a 64-bit number are summed apart, so that 2^31 terms cannot overflow.
template <class T, class Out>
void sum_integers(const LaneBlock block, int64_t divisor) {
  const auto add = [](int64_t& high, int64_t& low, int64_t term) EP_LAMBDA {
    if constexpr (sizeof(T) == 8) high += term >> 32, term &= UINT32_MAX;
    low += term;
  };
  const auto whole = [](int64_t high, int64_t low) EP_LAMBDA { return (Wide{high} << 32) + low; };
  const auto finish = [&](auto sum)
                          EP_LAMBDA { return saturated<Out>(divisor > 1 ? sum / divisor : sum); };
  const T* x = static_cast<const T*>(block.in);
  Out* y = static_cast<Out*>(block.out);
  if (block.pitch == 0) {
    for (int64_t lane = 0; lane < block.lanes; ++lane, x += block.length) {
      Wide sum = 0;
      for (int64_t begin = 0; begin < block.length; begin += INT32_MAX) {
        const int64_t end = std::min(block.length, begin + INT32_MAX);
        int64_t high = 0, low = 0;
        for (int64_t i = begin; i < end; ++i) add(high, low, x[i]);
        sum += whole(high, low);
      }
      y[lane] = finish(sum);
    }
    return;
  }
  int64_t highs[kMostLaneColumns], lows[kMostLaneColumns];
  const int64_t width = joined_width(block);
  std::fill_n(highs, width, 0), std::fill_n(lows, width, 0);
  for_terms<T>(block, width, [&](int64_t i, T term) EP_LAMBDA { add(highs[i], lows[i], term); });
  for (int64_t i = width - 1; i >= block.lanes; --i) {
    highs[i - block.lanes] += highs[i], lows[i - block.lanes] += lows[i];
  }
  for (int64_t i = 0; i < block.lanes; ++i) {
    y[i] = sizeof(T) == 8 ? finish(whole(highs[i], lows[i])) : finish(lows[i]);
  }
}

// Only a zero makes a product smaller, so past the type's range its sign is all that counts.
template <class T, class Out>
void multiply_integers(const LaneBlock block) {
  constexpr Wide kBeyond = Wide{std::numeric_limits<Out>::max()} + 1;
  for (int64_t lane = 0; lane < block.lanes; ++lane) {
    const T* x = static_cast<const T*>(block.in) + lane * (block.pitch ? 1 : block.length);
    Wide product = 1;
    for (int64_t i = 0; i < block.length; ++i) {
      product = std::clamp<Wide>(product * x[block.pitch ? i * block.pitch : i], -kBeyond, kBeyond);
    }
    static_cast<Out*>(block.out)[lane] = saturated<Out>(product);
  }
}

template <class T, class Out>
HWY_INLINE void reduce_slab(const LaneBlock& block, const Reducer& reducer) {
  if (reducer.reduction == Reduction::Max) {
    extreme_integers<T, Out, true>(block);
  } else if (reducer.reduction == Reduction::Min) {
    extreme_integers<T, Out, false>(block);
  } else if (reducer.reduction == Reduction::Product) {
    multiply_integers<T, Out>(block);
  } else {
    sum_integers<T, Out>(block, reducer.divisor);
  }
  if (reducer.in != DType::Bool) return;
  Out* y = static_cast<Out*>(block.out);
  for (int64_t i = 0, count = block.lanes; i < count; ++i) y[i] = y[i] != 0;
}

template <class T, class Out>
void reduce_integers(const LaneBlock& block, const Reducer& reducer) {
  for_slabs<T, Out>(block, 1,
                    [&](const LaneBlock& slab) EP_LAMBDA { reduce_slab<T, Out>(slab, reducer); });
}

template <class T>
void reduce(const LaneBlock& block, const Reducer& reducer) {
  if constexpr (std::is_floating_point_v<T>) {
    reduce_floats(block, reducer);
  } else {
    if (reducer.in == reducer.out) return reduce_integers<T, T>(block, reducer);
    if constexpr (sizeof(T) == 1) reduce_integers<T, int32_t>(block, reducer);
  }
}

}  // namespace
}  // namespace ep::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace ep::simd {

void reduce(const LaneBlock& block, const Reducer& reducer) {
  with_arithmetic_type(reducer.in, [&]<class T>(T) { EP_DISPATCH(reduce<T>)(block, reducer); });
}

}  // namespace ep::simd
#endif
