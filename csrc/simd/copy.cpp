// Copies between strided blocks. Elements need not be aligned.
#include "simd/targets.h"

#define HWY_TARGET_INCLUDE "simd/copy.cpp"
#include <hwy/foreach_target.h>

#include "simd/copy-inl.h"

#if EP_TARGET_IS_USED
HWY_BEFORE_NAMESPACE();
namespace ep::simd::HWY_NAMESPACE {
namespace {

template <class T>
struct Copy {
  T* to;
  const T* from;
  int64_t rows, columns;
  int64_t to_row, to_column, from_row, from_column;  // strides
  Stack stack;  // which only for_rows, interleave and the loops for small blocks go through

  Copy turned() const {
    return {to, from, columns, rows, to_column, to_row, from_column, from_row, stack};
  }

  Copy from_row_on(int64_t first) const {
    Copy rest = *this;
    rest.to += first * to_row, rest.from += first * from_row, rest.rows -= first;
    return rest;
  }

  template <class Body>
  HWY_INLINE void for_rows(Body body) const {
    for (int64_t block = 0; block < stack.count; ++block) {
      T* const first = to + block * stack.to;
      const T* const source = from + block * stack.from;
      for (int64_t row = 0; row < rows; ++row) body(first + row * to_row, source + row * from_row);
    }
  }
};

template <class T>
void copy_rows(const Copy<T> c) {
  with_row_copier(c.columns * sizeof(T), [&](auto copier) EP_LAMBDA { c.for_rows(copier); });
}

template <class T>
void fill_rows(const Copy<T> c) {
  with_widest<T>(c.columns, [&](auto d) EP_LAMBDA {
    c.for_rows([&](T* to, const T* from) EP_LAMBDA {
      T value;
      std::memcpy(&value, from, sizeof(T));
      const auto values = hn::Set(d, value);
      cover(c.columns, hn::Lanes(d), [&](int64_t i) EP_LAMBDA { hn::StoreU(values, d, to + i); });
    });
  });
}

template <class T>
void reverse_rows(const Copy<T> c) {
  with_widest<T, 16>(c.columns, [&](auto d) EP_LAMBDA {
    constexpr int64_t kCount = hn::MaxLanes(d);
    c.for_rows([&](T* to, const T* from) EP_LAMBDA {
      cover(c.columns, kCount, [&](int64_t i) EP_LAMBDA {
        hn::StoreU(hn::Reverse(d, hn::LoadU(d, from - i - (kCount - 1))), d, to + i);
      });
    });
  });
}

template <class T>
void take_every_other(const Copy<T> c) {
  with_widest<T, 16>(c.columns - 1, [&](auto d) EP_LAMBDA {
    constexpr int64_t kCount = hn::MaxLanes(d);
    c.for_rows([&](T* to, const T* from) EP_LAMBDA {
      const int64_t last = c.columns - kCount;
      for (int64_t i = 0; i < last; i += kCount) {
        const T* pairs = from + 2 * i;
        hn::StoreU(hn::ConcatEven(d, hn::LoadU(d, pairs + kCount), hn::LoadU(d, pairs)), d, to + i);
      }
      const T* pairs = from + 2 * last - 1;  // so that nothing past the last element is read
      hn::StoreU(hn::ConcatOdd(d, hn::LoadU(d, pairs + kCount), hn::LoadU(d, pairs)), d, to + last);
    });
  });
}

// Two to four contiguous columns into dense rows.
template <class T>
void interleave(const Copy<T> c) {
  with_widest<T, 16>(c.rows, [&](auto d) EP_LAMBDA {
    for (int64_t block = 0; block < c.stack.count; ++block) {
      cover(c.rows, hn::Lanes(d), [&](int64_t row) EP_LAMBDA {
        const T* from = c.from + block * c.stack.from + row;
        const auto at = [&](int i) EP_LAMBDA { return hn::LoadU(d, from + i * c.from_column); };
        T* to = c.to + block * c.stack.to + row * c.columns;
        for (int64_t i = 0; i < c.columns; ++i) fetch_ahead(to + i * hn::Lanes(d));
        if (c.columns == 2) return hn::StoreInterleaved2(at(0), at(1), d, to);
        if (c.columns == 3) return hn::StoreInterleaved3(at(0), at(1), at(2), d, to);
        hn::StoreInterleaved4(at(0), at(1), at(2), at(3), d, to);
      });
    }
  });
}

// Dense columns into two to four contiguous rows.
template <class T, int rows>
void deinterleave(const Copy<T> c) {
  const hn::ScalableTag<T> d;
  cover(c.columns, hn::Lanes(d), [&](int64_t column) EP_LAMBDA {
    hn::Vec<decltype(d)> v[rows];
    const T* from = c.from + column * rows;
    if constexpr (rows == 2) hn::LoadInterleaved2(d, from, v[0], v[1]);
    if constexpr (rows == 3) hn::LoadInterleaved3(d, from, v[0], v[1], v[2]);
    if constexpr (rows == 4) hn::LoadInterleaved4(d, from, v[0], v[1], v[2], v[3]);
    for (int row = 0; row < rows; ++row) {
      T* to = c.to + row * c.to_row + column;
      fetch_ahead(to), fetch_ahead(from + row * hn::Lanes(d));
      hn::StoreU(v[row], d, to);
    }
  });
}

// A vector whose blocks of so many bytes lie `step` elements apart.
template <int bytes = 16, class Tag>
HWY_INLINE hn::Vec<Tag> load_blocks(Tag d, const hn::TFromD<Tag>* from, int64_t step) {
  if constexpr (d.MaxBytes() == bytes) {
    return hn::LoadU(d, from);
  } else {
    const hn::Half<Tag> half;
    return hn::Combine(d, load_blocks<bytes>(half, from + half.MaxBytes() / bytes * step, step),
                       load_blocks<bytes>(half, from, step));
  }
}

template <class Tag>
HWY_INLINE void store_blocks(Tag d, hn::Vec<Tag> v, hn::TFromD<Tag>* to, int64_t step) {
  if constexpr (d.MaxBytes() == 16) {
    hn::StoreU(v, d, to);
  } else {
    const hn::Half<Tag> half;
    store_blocks(half, hn::LowerHalf(half, v), to, step);
    store_blocks(half, hn::UpperHalf(half, v), to + half.MaxBlocks() * step, step);
  }
}

// Each block of 16 bytes transposes a square of its own, by repeated perfect shuffles.
template <class Tag, int side>
HWY_INLINE void transpose_squares(Tag d, hn::Vec<Tag> (&v)[side]) {
  EP_UNROLL
  for (int round = 1; round < side; round *= 2) {
    hn::Vec<Tag> shuffled[side];
    EP_UNROLL
    for (int i = 0; i < side / 2; ++i) {
      shuffled[2 * i] = hn::InterleaveLower(d, v[i], v[i + side / 2]);
      shuffled[2 * i + 1] = hn::InterleaveUpper(d, v[i], v[i + side / 2]);
    }
    EP_UNROLL
    for (int i = 0; i < side; ++i) v[i] = shuffled[i];
  }
}

// Gives `rows` rows of the result. With one square down them, each block of 16 bytes is loaded on
// its own; with two or four, that many at once, which whole blocks then change places for.
template <class Tag, int rows>
HWY_INLINE void load_transposed(Tag d, const hn::TFromD<Tag>* from, int64_t stride,
                                hn::Vec<Tag> (&v)[rows]) {
  constexpr int kSide = 16 / sizeof(*from), kSquares = rows / kSide;
  hn::Vec<Tag> squares[kSquares][kSide];
  EP_UNROLL
  for (int i = 0; i < rows; ++i)
    squares[i / kSide][i % kSide] = load_blocks<16 * kSquares>(d, from + i * stride, rows * stride);
  EP_UNROLL
  for (auto& square : squares) transpose_squares(d, square);
  EP_UNROLL
  for (int i = 0; i < std::min(rows, 2 * kSide); ++i) {
    if constexpr (kSquares == 1) {
      v[i] = squares[0][i];
    } else {
      const auto blocks_of = [&](int first) EP_LAMBDA {
        const auto a = squares[first][i % kSide], b = squares[first + 1][i % kSide];
        return i < kSide ? hn::InterleaveEvenBlocks(d, a, b) : hn::InterleaveOddBlocks(d, a, b);
      };
      if constexpr (kSquares == 2) {
        v[i] = blocks_of(0);
      } else {
        v[i] = hn::ConcatLowerLower(d, blocks_of(2), blocks_of(0));
        v[i + 2 * kSide] = hn::ConcatUpperUpper(d, blocks_of(2), blocks_of(0));
      }
    }
  }
}

// Both sides cross more rows than the processor follows, so each step fetches lines for a later
// one. That slows AMD's, unless the rows lie far apart. It takes so many squares down the rows.
template <int squares, class Tag, class T>
HWY_INLINE void transpose_by(Tag d, const Copy<T> c) {
  constexpr int kRows = squares * kSquareBytes / sizeof(T), kLine = kCacheLine / sizeof(T);
  constexpr int64_t kCount = hn::MaxLanes(d);
  static const int64_t least_stride = processor().amd ? 2048 / sizeof(T) : 0;
  const bool fetches = std::max(std::abs(c.to_row), std::abs(c.from_column)) >= least_stride;
  const bool has_far_sources = fetches && std::abs(c.from_column) > kLine;
  const bool is_flat = c.rows < kLine && c.columns > 8 * kLine;  // the next tile lies to the right
  for (int64_t top = 0; top < c.rows; top += kRows) {
    const int64_t row = std::min(top, c.rows - kRows);
    const int64_t ahead = is_flat ? 4 * kLine : kRows * c.to_row + kCount - 1;
    for (int64_t left = 0; left < c.columns; left += kCount) {
      const int64_t column = std::min<int64_t>(left, c.columns - kCount);
      const T* from = c.from + row + column * c.from_column;
      T* to = c.to + row * c.to_row + column;
      EP_UNROLL
      for (int i = 0; i < kRows && fetches; ++i) {
        __builtin_prefetch(to + i * c.to_row + ahead, 1, 3);
      }
      EP_UNROLL
      for (int i = 0; i < kRows && has_far_sources; ++i) {
        __builtin_prefetch(from + (top % kCount + i) * c.from_column + kLine + kRows - 1, 0, 2);
      }
      hn::Vec<Tag> v[kRows];
      load_transposed(d, from, c.from_column, v);
      EP_UNROLL
      for (int i = 0; i < kRows; ++i) hn::StoreU(v[i], d, to + i * c.to_row);
    }
  }
}

template <class T>
void transpose(const Copy<T> c) {
  if constexpr (sizeof(T) == 4) {  // narrower elements would not fit the registers
    if (c.rows >= 16 && c.columns >= kLanes) {
      // Source rows that share a few sets of the cache are gone before they could be read twice.
      constexpr int64_t kAliasedStride = 1024 / sizeof(T);
      if constexpr (kLanes == 16) {
        if (c.from_column % kAliasedStride == 0) return transpose_by<4>(hn::ScalableTag<T>(), c);
      }
      return transpose_by<2>(hn::ScalableTag<T>(), c);
    }
  }
  with_widest<T, 16>(c.columns, [&](auto d) EP_LAMBDA { transpose_by<1>(d, c); });
}

// For fewer columns than a vector has, so that vectors run along the rows.
template <class T>
void transpose_tall(const Copy<T> c) {
  constexpr int kSide = kSquareBytes / sizeof(T);
  const hn::ScalableTag<T> d;
  cover(c.rows, hn::Lanes(d), [&](int64_t row) EP_LAMBDA {
    cover(c.columns, kSide, [&](int64_t column) EP_LAMBDA {
      hn::Vec<decltype(d)> v[kSide];
      EP_UNROLL
      for (int i = 0; i < kSide; ++i)
        v[i] = hn::LoadU(d, c.from + row + (column + i) * c.from_column);
      transpose_squares(d, v);
      EP_UNROLL
      for (int i = 0; i < kSide; ++i) {
        store_blocks(d, v[i], c.to + (row + i) * c.to_row + column, kSide * c.to_row);
      }
    });
  });
}

// For small blocks, which do not repay setting a loop up. Each square goes through them all. With
// fewer rows than a square has, each load runs on past its column.
template <class T>
void transpose_stack(const Copy<T> c) {
  constexpr int kSide = kSquareBytes / sizeof(T);
  const hn::Full128<T> d;
  cover(std::max<int64_t>(c.rows, kSide), kSide, [&](int64_t row) EP_LAMBDA {
    cover(c.columns, kSide, [&](int64_t column) EP_LAMBDA {
      const T* from = c.from + row + column * c.from_column;
      T* to = c.to + row * c.to_row + column;
      for (int64_t block = 0; block < c.stack.count;
           ++block, from += c.stack.from, to += c.stack.to) {
        hn::Vec<decltype(d)> v[kSide];
        load_transposed(d, from, c.from_column, v);
        EP_UNROLL
        for (int i = 0; i < kSide; ++i) {
          if (i < c.rows) hn::StoreU(v[i], d, to + i * c.to_row);
        }
      }
    });
  });
}

template <class T>
void copy_one_by_one(const Copy<T> c) {
  c.for_rows([&](T* to, const T* from) EP_LAMBDA {
#pragma GCC unroll 4
    for (int64_t i = 0; i < c.columns; ++i) {
      std::memcpy(to + i * c.to_column, from + i * c.from_column, sizeof(T));
    }
  });
}

// Up to eight rows of bytes, from dense columns. Two columns make eight words, which are turned.
HWY_INLINE void transpose_byte_pairs(const Copy<uint8_t> c, int64_t columns) {
  HWY_ALIGN uint8_t order[16];
  for (int i = 0; i < 16; ++i) order[i] = i / 2 + i % 2 * c.rows;
  with_widest<uint8_t, 16>(columns, [&](auto d) EP_LAMBDA {
    const hn::Repartition<uint16_t, decltype(d)> words;
    const auto pairing = hn::LoadDup128(d, order);
    cover(columns, hn::Lanes(d), [&](int64_t column) EP_LAMBDA {
      hn::Vec<decltype(words)> v[8];
      EP_UNROLL
      for (int i = 0; i < 8; ++i) {
        const auto two = load_blocks(d, c.from + (column + 2 * i) * c.rows, 16 * c.rows);
        v[i] = hn::BitCast(words, hn::TableLookupBytes(two, pairing));
      }
      transpose_squares(words, v);
      EP_UNROLL
      for (int i = 0; i < 8; ++i) {
        if (i < c.rows) hn::StoreU(hn::BitCast(d, v[i]), d, c.to + i * c.to_row + column);
      }
    });
  });
}

// Fewer rows than a square has, from dense columns. Each load runs on into the next columns.
template <class T>
void transpose_few_rows(const Copy<T> c) {
  constexpr int kSide = kSquareBytes / sizeof(T);
  if constexpr (sizeof(T) == 1) {
    if (c.rows <= kSide / 2) {
      const int64_t paired = c.columns - (kSide - 1) / c.rows + 1;
      transpose_byte_pairs(c, paired);
      return copy_one_by_one(c.turned().from_row_on(paired));
    }
  }
  const int64_t whole = c.columns - kSide / c.rows;
  with_widest<T, 16>(whole, [&](auto d) EP_LAMBDA {
    cover(whole, hn::Lanes(d), [&](int64_t column) EP_LAMBDA {
      hn::Vec<decltype(d)> v[kSide];
      load_transposed(d, c.from + column * c.rows, c.rows, v);
      EP_UNROLL
      for (int i = 0; i < kSide; ++i) {
        if (i < c.rows) hn::StoreU(v[i], d, c.to + i * c.to_row + column);
      }
    });
  });
  copy_one_by_one(c.turned().from_row_on(whole));
}

// Fewer columns than a square has, into dense rows, of which a vector takes so many. Each store
// runs on into the next rows, which are written later, or into the `spare` elements after a block.
template <class T, int together>
HWY_INLINE void transpose_few_columns_by(const Copy<T> c, int64_t spare) {
  constexpr int kSide = kSquareBytes / sizeof(T), kVectors = kSide / together;
  const hn::Full128<T> d;
  HWY_ALIGN uint8_t order[16];  // closes the gap between two rows of bytes
  for (int i = 0; i < 16; ++i) order[i] = i < c.columns ? i : (i - c.columns + kVectors) % 16;
  for (int64_t block = 0; block < c.stack.count; ++block) {
    cover(std::max<int64_t>(c.rows, kSide), kSide, [&](int64_t row) EP_LAMBDA {
      const T* from = c.from + block * c.stack.from + row;
      hn::Vec<decltype(d)> v[kVectors];
      EP_UNROLL
      for (int i = 0; i < kVectors; ++i)
        v[i] = i < c.columns ? hn::LoadU(d, from + i * c.from_column) : hn::Zero(d);
      transpose_squares(d, v);
      EP_UNROLL
      for (int i = 0; i < kVectors; ++i) {
        if (i * together >= c.rows) break;
        if constexpr (together > 1) v[i] = hn::TableLookupBytes(v[i], hn::Load(d, order));
        T* to = c.to + block * c.stack.to + (row + i * together) * c.columns;
        const int64_t room = (c.rows - row - i * together) * c.columns + spare;
        room >= kSide ? hn::StoreU(v[i], d, to) : hn::StoreN(v[i], d, to, together * c.columns);
      }
    });
  }
}

template <class T>
void transpose_few_columns(const Copy<T> c, int64_t spare = 0) {
  if constexpr (sizeof(T) == 1) {
    if (c.columns <= 8) return transpose_few_columns_by<T, 2>(c, spare);
  }
  transpose_few_columns_by<T, 1>(c, spare);
}

// Transposes the blocks of a stack that are small, and returns how many. It may leave the last, so
// that the loads and the stores of the others can run on.
template <class T>
int64_t transpose_small_blocks(Copy<T> c) {
  constexpr int64_t kSide = kSquareBytes / sizeof(T),
                    kSmallBlock = 2048 / std::min<int64_t>(sizeof(T), 4);
  if (c.rows * c.columns > kSmallBlock) return 0;
  if (std::min(c.rows, c.columns) >= kSide) return transpose_stack(c), c.stack.count;
  const bool can_load = c.rows >= kSide || (c.rows > kMostInterleaved && c.stack.from >= kSide);
  const bool can_store =
      c.columns >= kSide ||
      (c.columns > kMostInterleaved && c.to_row == c.columns && c.stack.to == c.rows * c.columns);
  if (!can_load || !can_store) return 0;
  --c.stack.count;
  c.columns >= kSide ? transpose_stack(c) : transpose_few_columns(c, kSide);
  return c.stack.count;
}

template <class T>
void copy(const Strided<std::byte>& to, const Strided<const std::byte>& from, int64_t rows,
          int64_t columns, const Stack& stack) {
  constexpr int64_t kVector = HWY_MAX_BYTES / sizeof(T), kBlock = kSquareBytes / sizeof(T);
  Copy<T> c{reinterpret_cast<T*>(to.data),
            reinterpret_cast<const T*>(from.data),
            rows,
            columns,
            to.row_stride,
            to.column_stride,
            from.row_stride,
            from.column_stride,
            stack};
  if (columns == 1 || (c.to_column != 1 && c.to_row == 1 && rows > 1)) c = c.turned();
  if (c.to_column == 1) {
    if (c.from_column == 1) return copy_rows(c);
    if (c.from_row == 1 && c.columns > 1 && c.columns <= kMostInterleaved &&
        c.to_row == c.columns && c.rows >= kBlock)
      return interleave(c);
    if (c.from_row == 1 && stack.count > 1) {
      for (int64_t block = transpose_small_blocks(c); block < stack.count; ++block) {
        copy<T>({to.data + block * stack.to * int64_t{sizeof(T)}, to.row_stride, to.column_stride},
                {from.data + block * stack.from * int64_t{sizeof(T)}, from.row_stride,
                 from.column_stride},
                rows, columns, {});
      }
      return;
    }
    if (c.from_row == 1) {
      if (c.from_column == c.rows && c.columns >= kVector) {
        if (c.rows == 2) return deinterleave<T, 2>(c);
        if (c.rows == 3) return deinterleave<T, 3>(c);
        if (c.rows == 4) return deinterleave<T, 4>(c);
      }
      if (c.from_column != 0 && std::min(c.rows, c.columns) >= kBlock) {
        return c.columns < kVector && c.rows >= kVector ? transpose_tall(c) : transpose(c);
      }
      if (c.from_column == c.rows && c.rows > kMostInterleaved && c.columns >= 2 * kBlock) {
        return transpose_few_rows(c);
      }
      if (c.from_column != 0 && c.to_row == c.columns && c.columns > kMostInterleaved &&
          c.rows >= kBlock) {
        return transpose_few_columns(c);
      }
    }
    if (c.from_column == 0) return fill_rows(c);
    if (c.from_column == -1 && c.columns >= kBlock) return reverse_rows(c);
    if (c.from_column == 2 && c.columns > kBlock) return take_every_other(c);
  }
  constexpr int64_t kShortLoop = 8;
  copy_one_by_one(c.columns < kShortLoop && c.rows > c.columns ? c.turned() : c);
}

void gather_rows(std::byte* to, const std::byte* const* from, int64_t rows, int64_t bytes) {
  with_row_copier(bytes, [&](auto copier) EP_LAMBDA {
    for (int64_t row = 0; row < rows; ++row) copier(to + row * bytes, from[row]);
  });
}

}  // namespace
}  // namespace ep::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace ep::simd {

void copy_block(const Strided<std::byte>& to, const Strided<const std::byte>& from, int64_t rows,
                int64_t columns, int64_t element_bytes, const Stack& stack) {
  if (rows == 0 || columns == 0) return;
  with_word(element_bytes,
            [&]<class T>(T) { EP_DISPATCH(copy<T>)(to, from, rows, columns, stack); });
}

void gather_rows(std::byte* to, const std::byte* const* from, int64_t rows, int64_t bytes) {
  if (bytes > 0) EP_DISPATCH(gather_rows)(to, from, rows, bytes);
}

}  // namespace ep::simd
#endif
