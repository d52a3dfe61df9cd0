// Copies between strided blocks.
#include "simd/targets.h"

#define HWY_TARGET_INCLUDE "simd/copy.cpp"
#include <hwy/foreach_target.h>

#include "simd/math-inl.h"

#if EP_TARGET_IS_USED
HWY_BEFORE_NAMESPACE();
namespace ep::simd::HWY_NAMESPACE {
namespace {

// Writes four rows of `to` from four columns of `from`, four by four. Returns the columns done.
HWY_INLINE int64_t transpose_four_rows(uint32_t* to, int64_t to_pitch, const uint32_t* from,
                                       int64_t from_pitch, int64_t columns) {
  const hn::Full128<uint32_t> d;
  int64_t column = 0;
  for (; column + 4 <= columns; column += 4, to += 4, from += 4 * from_pitch) {
    const auto a = hn::LoadU(d, from), b = hn::LoadU(d, from + from_pitch);
    const auto c = hn::LoadU(d, from + 2 * from_pitch), e = hn::LoadU(d, from + 3 * from_pitch);
    const auto ac0 = hn::InterleaveLower(d, a, c), ac1 = hn::InterleaveUpper(d, a, c);
    const auto be0 = hn::InterleaveLower(d, b, e), be1 = hn::InterleaveUpper(d, b, e);
    hn::StoreU(hn::InterleaveLower(d, ac0, be0), d, to);
    hn::StoreU(hn::InterleaveUpper(d, ac0, be0), d, to + to_pitch);
    hn::StoreU(hn::InterleaveLower(d, ac1, be1), d, to + 2 * to_pitch);
    hn::StoreU(hn::InterleaveUpper(d, ac1, be1), d, to + 3 * to_pitch);
  }
  return column;
}

// For count >= chunk. Convolutions copy many short rows, for which a call to memcpy costs too much.
template <int chunk>
HWY_INLINE void copy_chunks(void* to, const void* from, int64_t count) {
  const hn::FixedTag<uint8_t, chunk> d;
  auto* target = static_cast<uint8_t*>(to);
  const auto* source = static_cast<const uint8_t*>(from);
  for (int64_t i = 0; i < count - chunk; i += chunk)
    hn::StoreU(hn::LoadU(d, source + i), d, target + i);
  hn::StoreU(hn::LoadU(d, source + count - chunk), d, target + count - chunk);
}

template <class T>
HWY_INLINE void copy_row(T* to, int64_t to_stride, const T* from, int64_t from_stride,
                         int64_t count) {
  const int64_t bytes = count * int64_t{sizeof(T)};
  if (to_stride == 1 && from_stride == 1 && bytes >= 8) {
    if (bytes >= 32) return copy_chunks<32>(to, from, bytes);
    bytes >= 16 ? copy_chunks<16>(to, from, bytes) : copy_chunks<8>(to, from, bytes);
  } else if (to_stride == 1 && from_stride == 0 && count >= 8) {
    const T value = *from;
    for (int64_t i = 0; i < count; ++i) to[i] = value;
  } else {
    for (int64_t i = 0; i < count; ++i) to[i * to_stride] = from[i * from_stride];
  }
}

template <class T>
void copy(Strided<std::byte> to, Strided<const std::byte> from, int64_t rows, int64_t columns) {
  if (columns < 4 && rows > columns) {  // long inner loops, whichever way they run
    std::swap(rows, columns);
    std::swap(to.row_stride, to.column_stride);
    std::swap(from.row_stride, from.column_stride);
  }
  T* target = reinterpret_cast<T*>(to.data);
  const T* source = reinterpret_cast<const T*>(from.data);
  int64_t row = 0;
  if constexpr (sizeof(T) == 4) {
    if (to.column_stride == 1 && from.row_stride == 1 && std::abs(from.column_stride) > 1) {
      for (; row + 4 <= rows; row += 4) {
        const int64_t done = transpose_four_rows(target + row * to.row_stride, to.row_stride,
                                                 source + row, from.column_stride, columns);
        for (int64_t r = row; r < row + 4 && done < columns; ++r) {
          copy_row(target + r * to.row_stride + done, 1, source + r + done * from.column_stride,
                   from.column_stride, columns - done);
        }
      }
    }
  }
  for (; row < rows; ++row) {
    copy_row(target + row * to.row_stride, to.column_stride, source + row * from.row_stride,
             from.column_stride, columns);
  }
}

}  // namespace
}  // namespace ep::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace ep::simd {

void copy_block(Strided<std::byte> to, Strided<const std::byte> from, int64_t rows, int64_t columns,
                int64_t element_bytes) {
  if (rows == 0 || columns == 0) return;
  with_word(element_bytes, [&]<class T>(T) { EP_DISPATCH(copy<T>)(to, from, rows, columns); });
}

}  // namespace ep::simd
#endif
