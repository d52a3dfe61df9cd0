// The loop that all our products share: a block of rows by vectors, summed in registers.
#if defined(EP_SIMD_GEMM_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef EP_SIMD_GEMM_INL_H
#undef EP_SIMD_GEMM_INL_H
#else
#define EP_SIMD_GEMM_INL_H
#endif

#include <array>

#include "simd/gemm.h"
#include "simd/halves-inl.h"

#if EP_TARGET_IS_USED
HWY_BEFORE_NAMESPACE();
namespace ep::simd::HWY_NAMESPACE {

constexpr int kRegisters = kLanes == 16 ? 32 : 16;
constexpr int kMostVectors = 4;
constexpr int64_t kWord = 4, kVectorBytes = kLanes * kWord;
constexpr int kUnrolled = 4;  // and as many streams are read at once, where they are

constexpr int most_rows(int vectors) { return static_cast<int>(block_rows(vectors, kLanes)); }

// One block's way down one panel.
struct Pass {
  const std::byte* left;
  int64_t left_pitch;
  const std::byte* right;
  int64_t step_pitch;
  int64_t words;
  int64_t columns;
  const std::byte* ahead;  // what to prefetch, a little at each step
  int64_t ahead_step;
  int64_t pieces;
  bool in_streams;
  const std::byte* padding = nullptr;
};

HWY_INLINE VI broadcast_word(const std::byte* from) {
  float word;  // as a float, it goes from memory to all lanes in one instruction
  std::memcpy(&word, from, sizeof word);
  return hn::BitCast(DI(), all(word));
}

// Left to choose, the compiler moves sums from register to register, and then spills some.
HWY_INLINE VI multiply_into(VI sum, VI x, VI w) {
  asm("vfmadd231ps %2, %1, %0" : "+v"(sum.raw) : "v"(x.raw), "v"(w.raw));
  return sum;
}
HWY_INLINE VI add_into(VI sum, VI x) {
  asm("vpaddd %1, %0, %0" : "+v"(sum.raw) : "v"(x.raw));
  return sum;
}

HWY_INLINE void store_results(Whole lanes, V v, float* to) { lanes.store(v, to); }

// In pieces, since a masked store of AVX2 takes a dozen cycles on AMD's processors.
HWY_INLINE void store_results(Partial lanes, V v, float* to) {
  if constexpr (kLanes == 16) return lanes.store(v, to);
  const hn::Full128<float> four;
  auto rest = hn::ResizeBitCast(four, v);
  if (lanes.count & 4) {
    hn::StoreU(rest, four, to);
    rest = hn::ResizeBitCast(four, hn::UpperHalf(hn::Half<D>(), v)), to += 4;
  }
  if (lanes.count & 2) {
    hn::StoreU(hn::LowerHalf(rest), hn::Full64<float>(), to);
    rest = hn::Shuffle1032(rest), to += 2;
  }
  if (lanes.count & 1) *to = hn::GetLane(rest);
}

HWY_INLINE void prefetch(const void* address) { __builtin_prefetch(address, 0, 2); }

// Dot::add(sum, x, w) adds the products of each lane's words, in place. The empty statements hold
// the compiler to this order, in which nothing is loaded twice or spilt.
template <class Dot, int rows, int vectors, class Last>
HWY_INLINE void add_step(VI (&sums)[rows][vectors], const std::byte* const (&left)[rows],
                         int64_t at, const std::byte* right, Last last) {
  const auto load = [&](int v) EP_LAMBDA {
    if constexpr (requires { Dot::kNarrow; }) {
      return hn::BitCast(DI(), load_floats(Dot::kNarrow, right, v));
    } else {
      const auto* from = reinterpret_cast<const int32_t*>(right + v * kVectorBytes);
      return v + 1 < vectors ? hn::LoadU(DI(), from) : last.load(DI(), from);
    }
  };
  const auto add = [&](int r, int v, VI x, VI w) EP_LAMBDA {
    sums[r][v] = Dot::add(sums[r][v], x, w);
    asm volatile("" : "+v"(sums[r][v].raw));
  };
  if constexpr (vectors == 1 && requires { Dot::add_from_memory; }) {  // each word is used once
    const VI w = load(0);
    EP_UNROLL for (int r = 0; r < rows; ++r) {
      sums[r][0] = Dot::add_from_memory(sums[r][0], left[r] + at, w);
    }
  } else if constexpr (rows * vectors + vectors + 1 + Dot::kTemporaries <= kRegisters) {
    VI w[vectors];
    EP_UNROLL for (int v = 0; v < vectors; ++v) w[v] = load(v);
    EP_UNROLL for (int r = 0; r < rows; ++r) {
      const VI x = broadcast_word(left[r] + at);
      EP_UNROLL for (int v = 0; v < vectors; ++v) add(r, v, x, w[v]);
    }
  } else if constexpr (Dot::kTemporaries == 0) {
    VI x[rows];
    EP_UNROLL for (int r = 0; r < rows; ++r) x[r] = broadcast_word(left[r] + at);
    EP_UNROLL for (int v = 0; v < vectors; ++v) {
      VI w = load(v);
      asm volatile("" : "+v"(w.raw));
      EP_UNROLL for (int r = 0; r < rows; ++r) add(r, v, x[r], w);
    }
  } else {  // no register is left for the weights, so each row reads them again
    EP_UNROLL for (int r = 0; r < rows; ++r) {
      const VI x = broadcast_word(left[r] + at);
      EP_UNROLL for (int v = 0; v < vectors; ++v) add(r, v, x, load(v));
      asm volatile("" : "+r"(right));
    }
  }
}

// Adds the first `end` bytes of the rows, reading equal parts of the panel side by side.
template <class Dot, int rows, int vectors, class Last>
HWY_INLINE void add_streams(VI (&sums)[rows][vectors], const std::byte* const (&left)[rows],
                            int64_t end, const Pass& pass, Last last) {
  const int64_t part = end / kUnrolled, part_pitch = part / kWord * pass.step_pitch;
  const std::byte* right = pass.right;
  for (int64_t at = 0; at != part; at += kWord, right += pass.step_pitch) {
    EP_UNROLL for (int i = 0; i < kUnrolled; ++i) {
      add_step<Dot>(sums, left, at + i * part, right + i * part_pitch, last);
    }
  }
}

// Copies, so that a caller that is short of registers spills those, and not the sums of the loop.
template <int rows, int vectors>
HWY_INLINE void renew(VI (&sums)[rows][vectors]) {
  EP_UNROLL for (int r = 0; r < rows; ++r) {
    EP_UNROLL for (int v = 0; v < vectors; ++v) {
      VI copy;
      asm volatile("vmovaps %1, %0" : "=v"(copy.raw) : "v"(sums[r][v].raw));
      sums[r][v] = copy;
    }
  }
}

// Each row of sums starts from `start`. `last` says which lanes of the last vector may be read.
template <class Dot, int rows, int vectors, class Last>
HWY_INLINE void sum_block(VI (&sums)[rows][vectors], const VI* start, const Pass& pass, Last last) {
  EP_UNROLL for (int r = 0; r < rows; ++r) {
    EP_UNROLL for (int v = 0; v < vectors; ++v) sums[r][v] = start[v];
  }
  const int64_t step_pitch = pass.step_pitch, end = pass.words * kWord;
  const int64_t unrolled_end = end & -(kUnrolled * kWord);
  int64_t ahead_step = pass.ahead_step * kUnrolled;
  const std::byte *right = pass.right, *ahead = pass.ahead;
  int64_t piece = 0;
  do {
    const std::byte* left[rows];
    if (pass.pieces) {
      const auto* table =
          reinterpret_cast<const std::byte* const*>(pass.left + piece * pass.left_pitch);
      if (table[0] == pass.padding && std::count(table, table + rows, pass.padding) == rows) {
        right += pass.words * step_pitch;
        continue;
      }
      EP_UNROLL for (int r = 0; r < rows; ++r) left[r] = table[r];
    } else {
      EP_UNROLL for (int r = 0; r < rows; ++r) left[r] = pass.left + r * pass.left_pitch;
    }
    int64_t at = 0;
    if constexpr (vectors == kMostVectors && rows < most_rows(vectors)) {
      if (pass.in_streams) {
        add_streams<Dot>(sums, left, unrolled_end, pass, last);
        at = unrolled_end, right += at / kWord * step_pitch;
      }
    }
    for (; at != unrolled_end; at += kUnrolled * kWord, ahead += ahead_step) {
      prefetch(ahead);
      asm volatile("" : "+r"(ahead_step));  // or the loop is compiled three times
      if (ahead_step > kCacheLine) {
        prefetch(ahead + kCacheLine);
        if (ahead_step > 2 * kCacheLine)
          prefetch(ahead + 2 * kCacheLine), prefetch(ahead + 3 * kCacheLine);
      }
      EP_UNROLL for (int i = 0; i < kUnrolled; ++i, right += step_pitch) {
        add_step<Dot>(sums, left, at + i * kWord, right, last);
      }
    }
    for (; at != end; at += kWord, right += step_pitch) {
      add_step<Dot>(sums, left, at, right, last);
    }
  } while (++piece < pass.pieces);
  if constexpr (rows * vectors + rows + 1 >= kRegisters) renew(sums);
}

// Block::run<rows, vectors> for every size of block, by vectors and then by rows, from 1.
template <class Block>
constexpr auto block_table() {
  using Function = decltype(&Block::template run<1, 1>);
  std::array<std::array<Function, kMostRows>, kMostVectors> table{};
  [&]<int... i>(std::integer_sequence<int, i...>) {
    ((table[i / kMostRows][i % kMostRows] =
          &Block::template run<std::min(i % kMostRows + 1, most_rows(i / kMostRows + 1)),
                               i / kMostRows + 1>),
     ...);
  }(std::make_integer_sequence<int, kMostVectors * kMostRows>());
  return table;
}

// Takes `pass` down all the rows of a product, and calls body(row, rows) for each block. What
// `pass.ahead` points to, if anything, is fetched evenly over all of them.
template <class Body>
HWY_INLINE void for_blocks(const Product& product, int vectors, Pass& pass, Body body) {
  const int most = most_rows(vectors);
  pass.ahead_step = 0;
  if (pass.ahead) {
    const int64_t step_bytes = product.block * kWord;
    const bool has_few_blocks = product.rows <= step_bytes / kCacheLine * most;  // spares dividing
    pass.ahead_step =
        has_few_blocks ? kCacheLine
                       : std::min(ceil_div(step_bytes, ceil_div(product.rows, most)), kCacheLine);
  } else {
    pass.ahead = pass.right;
  }
  for (int64_t row = 0; row < product.rows;) {
    // A block of very few rows waits on its own sums, so the last two share theirs evenly.
    const int64_t left = product.rows - row;
    const int rows = static_cast<int>(left <= most      ? left
                                      : left < 2 * most ? (left + 1) / 2
                                                        : most);
    body(row, rows);
    row += rows;
    pass.left += rows * (pass.pieces ? int64_t{sizeof(void*)} : pass.left_pitch);
    pass.ahead += std::max<int64_t>(pass.pieces, 1) * pass.words * pass.ahead_step;
  }
}

// What to fetch while the panel at `panel`, of the columns from `column`, is in use.
HWY_INLINE const std::byte* panel_after(const Product& product, const std::byte* panel,
                                        int64_t column) {
  if (!product.next || column + product.block >= product.columns) return product.next;
  return panel + product.panel_pitch;
}

}  // namespace ep::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif
#endif
