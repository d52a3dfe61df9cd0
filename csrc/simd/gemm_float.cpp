// Products of floats, and of bf16.
#include "simd/gemm_loops.h"
#include "simd/targets.h"

#define HWY_TARGET_INCLUDE "simd/gemm_float.cpp"
#include <hwy/foreach_target.h>

#include "simd/gemm-inl.h"

#if EP_TARGET_IS_USED
HWY_BEFORE_NAMESPACE();
namespace ep::simd::HWY_NAMESPACE {
namespace {

// Two such stretches of a panel, the one in use and the one on its way, stay in the second-level
// cache.
constexpr int64_t kMostWords = 1024;
// Rows of a wide matrix that is read in place: as many streams as the prefetcher follows.
constexpr int64_t kMostScatteredWords = 16;

struct FloatDot {
  static constexpr int kTemporaries = 0;
  static HWY_INLINE VI add(VI sum, VI x, VI w) { return multiply_into(sum, x, w); }
#if HWY_TARGET == HWY_AVX3
  static HWY_INLINE VI add_from_memory(VI sum, const std::byte* x, VI w) {
    asm("vfmadd231ps %2%{1to16%}, %1, %0"
        : "+v"(sum.raw)
        : "v"(w.raw), "m"(*reinterpret_cast<const float*>(x)));
    return sum;
  }
#endif
};

template <DType type>
struct NarrowDot : FloatDot {
  static constexpr DType kNarrow = type;
};

#if HWY_TARGET == HWY_AVX3
// Highway has this instruction only in targets that ask for much more of the processor.
struct Bf16Dot {
  static constexpr int kTemporaries = 0;
  static HWY_INLINE VI add(VI sum, VI x, VI w) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(x.raw), "v"(w.raw));
    return sum;
  }
};
#endif

struct Target {
  std::byte* out;
  int64_t out_pitch;
  BiasClip finish;  // its addend may also be the sums of the stretches before
  const VI* bias;
};

// The sums have started from the bias. The empty statement sends them to memory one by one, or some
// would be spilt.
template <int rows, int vectors, class Last>
HWY_INLINE void store_block(VI (&sums)[rows][vectors], const Target& given, Last last) {
  const Target target = given;  // a copy, which the stores cannot alias
  const BiasClip& finish = target.finish;
  const auto store_each = [&](auto result) EP_LAMBDA {
    EP_UNROLL for (int r = 0; r < rows; ++r) {
      const auto store_one = [&](int v, auto lanes) EP_LAMBDA {
        asm volatile("" : "+v"(sums[r][v].raw)::"memory");
        const V y = result(hn::BitCast(D(), sums[r][v]), r, v * kLanes, lanes);
        store_results(lanes, y,
                      reinterpret_cast<float*>(target.out + r * target.out_pitch) + v * kLanes);
      };
      EP_UNROLL for (int v = 0; v + 1 < vectors; ++v) store_one(v, Whole());
      store_one(vectors - 1, last);
    }
  };
  const auto clipped = [&](V y) EP_LAMBDA { return clamp(y, all(finish.low), all(finish.high)); };
  if (finish.addend) {
    store_each([&](V sum, int row, int64_t column, auto lanes) EP_LAMBDA {
      return clipped(sum + lanes.load(finish.addend + row * finish.addend_pitch + column));
    });
  } else if (finish.row_bias) {
    store_each([&](V sum, int row, int64_t, auto)
                   EP_LAMBDA { return clipped(sum + all(finish.row_bias[row])); });
  } else if (finish.low != -kInfinity || finish.high != kInfinity) {
    store_each([&](V sum, int, int64_t, auto) EP_LAMBDA { return clipped(sum); });
  } else {
    store_each([&](V sum, int, int64_t, auto) EP_LAMBDA { return sum; });
  }
}

// Where the columns end. A processor does not fetch ahead for masked loads, so those are only for a
// matrix that has no padding.
enum class Edge { WithVector, InPadding, InVector };

template <class Dot, Edge edge>
struct Block {
  template <int rows, int vectors>
  static HWY_NOINLINE void run(const Pass& pass, const Target& target) {
    // The results' lines arrive while the sums are taken.
    const auto* addend = reinterpret_cast<const std::byte*>(target.finish.addend);
    for (int r = 0; r < rows; ++r) {
      for (int64_t i = 0; i < vectors * kVectorBytes; i += kCacheLine) {
        __builtin_prefetch(target.out + r * target.out_pitch + i, 1, 3);
        if (addend) __builtin_prefetch(addend + r * target.finish.addend_pitch * kWord + i, 0, 3);
      }
    }
    const auto last = [&] {
      if constexpr (edge != Edge::WithVector)
        return Partial{static_cast<size_t>(pass.columns - (vectors - 1) * kLanes)};
      else
        return Whole();
    }();
    VI sums[rows][vectors];
    if constexpr (edge == Edge::InVector)
      sum_block<Dot>(sums, target.bias, pass, last);
    else
      sum_block<Dot>(sums, target.bias, pass, Whole());
    store_block(sums, target, last);
  }
};

// A part of the depth: some words, or if the rows are in pieces, some of those.
struct Stretch {
  int64_t first, count, all;
};

// One stretch of the panel of the columns from `column`.
template <class Dot>
HWY_INLINE void multiply_stretch(const Product& product, const BiasClip& finish,
                                 const std::byte* panel, int64_t column, Stretch stretch) {
  // Only floats are read where they lie.
  constexpr Edge kUnpadded = std::is_same_v<Dot, FloatDot> ? Edge::InVector : Edge::InPadding;
  static constexpr auto kWhole = block_table<Block<Dot, Edge::WithVector>>(),
                        kPadded = block_table<Block<Dot, Edge::InPadding>>(),
                        kRagged = block_table<Block<Dot, kUnpadded>>();
  const int64_t columns = std::min(product.block, product.columns - column);
  const int vectors = static_cast<int>((columns + kLanes - 1) / kLanes);
  const auto& blocks = (columns % kLanes == 0 ? kWhole
                        : product.is_padded   ? kPadded
                                              : kRagged)[vectors - 1];
  const int64_t count = std::min(stretch.count, stretch.all - stretch.first);
  const bool is_last = stretch.first + count == stretch.all, in_pieces = product.pieces > 0;
  const int64_t right_pitch = product.step_pitch * (in_pieces ? product.words : 1);
  const std::byte* right = panel + stretch.first * right_pitch;
  const std::byte* ahead =
      is_last || !product.next ? panel_after(product, panel, column) : right + count * right_pitch;
  Pass pass{product.left + stretch.first * (in_pieces ? product.left_pitch : kWord),
            product.left_pitch,
            right,
            product.step_pitch,
            in_pieces ? product.words : count,
            columns,
            ahead,
            0,
            in_pieces ? count : 0,
            product.in_streams,
            product.padding};
  VI bias[kMostVectors];
  for_vectors(0, columns, [&](int64_t i, auto lanes) EP_LAMBDA {
    const bool has_bias = finish.bias && stretch.first == 0;
    bias[i / kLanes] = hn::BitCast(DI(), has_bias ? lanes.load(finish.bias + column + i) : zero());
  });
  Target target{product.out + column * kWord, product.out_pitch, {}, bias};
  BiasClip& own = target.finish;
  if (is_last) own.low = finish.low, own.high = finish.high;
  if (stretch.first > 0) {
    own.addend = reinterpret_cast<float*>(target.out), own.addend_pitch = product.out_pitch / kWord;
  } else if (finish.addend) {
    own.addend = finish.addend + column, own.addend_pitch = finish.addend_pitch;
  } else {
    own.row_bias = finish.row_bias;
  }
  for_blocks(product, vectors, pass, [&](int64_t, int rows) EP_LAMBDA {
    blocks[rows - 1](pass, target);
    target.out += rows * target.out_pitch;
    if (own.addend) own.addend += rows * own.addend_pitch;
    if (own.row_bias) own.row_bias += rows;
  });
}

// For a wide matrix that is read where it lies, whose rows are far apart.
template <class Dot>
void multiply_across(const Product& product, const BiasClip& finish) {
  for (Stretch stretch{0, kMostScatteredWords, product.words}; stretch.first < stretch.all;
       stretch.first += stretch.count) {
    const std::byte* panel = product.right;
    for (int64_t column = 0; column < product.columns;
         column += product.block, panel += product.panel_pitch) {
      multiply_stretch<Dot>(product, finish, panel, column, stretch);
    }
  }
}

template <class Dot>
void multiply(const Product& product, const BiasClip& finish) {
  if (product.step_pitch > 2 * product.panel_pitch && product.columns > 2 * product.block &&
      product.words > 0 && !product.pieces) {
    return multiply_across<Dot>(product, finish);
  }
  const int64_t all = product.pieces ? product.pieces : product.words,
                words = product.words * std::max<int64_t>(product.pieces, 1);
  int64_t count = all;
  if (words > kMostWords)
    count = round_up(ceil_div(all, ceil_div(words, kMostWords)), product.pieces ? 1 : kUnrolled);
  const std::byte* panel = product.right;
  for (int64_t column = 0; column < product.columns;
       column += product.block, panel += product.panel_pitch) {
    Stretch stretch{0, count, all};
    do {
      multiply_stretch<Dot>(product, finish, panel, column, stretch);
    } while ((stretch.first += count) < all);
  }
}

void multiply_narrow(const Product& product, DType type, const BiasClip& finish) {
  type == DType::F16 ? multiply<NarrowDot<DType::F16>>(product, finish)
                     : multiply<NarrowDot<DType::BF16>>(product, finish);
}

}  // namespace
}  // namespace ep::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace ep::simd {

void multiply_in_blocks(const Product& product, const BiasClip& finish) {
  if (use_avx512()) return N_AVX3::multiply<N_AVX3::FloatDot>(product, finish);
  N_AVX2::multiply<N_AVX2::FloatDot>(product, finish);
}

void multiply_narrow(const Product& product, DType type, const BiasClip& finish) {
  EP_DISPATCH(multiply_narrow)(product, type, finish);
}

void multiply_bf16(const Product& product, const BiasClip& finish) {
  N_AVX3::multiply<N_AVX3::Bf16Dot>(product, finish);
}

}  // namespace ep::simd
#endif
