// Our own matrix products, of any size, with nothing to compile or to prepare.
#pragma once

#include <algorithm>
#include <span>

#include "simd/simd.h"

namespace ep::simd {

// Rows that what follows a product reads or writes, with an element for each of its results.
struct Upcoming {
  const std::byte* data;
  int64_t pitch, element_bytes;
};

// out = left x right. A word is four bytes of depth: a float, two of bf16 or four of int8. The
// right matrix is in panels of `block` columns, and each step down a panel is one word for each
// column. Pitches count bytes.
struct Product {
  int64_t rows, words, columns;
  const std::byte* left;
  int64_t left_pitch;
  const std::byte* right;
  int64_t block, step_pitch, panel_pitch;
  std::byte* out;
  int64_t out_pitch;
  // What follows the last panel, if the panels come from memory. While a kernel works on one, it
  // then fetches the next, which oneDNN's kernels do not.
  const std::byte* next = nullptr;
  // Where each row is in pieces of `words`, as a window of an image is: `left` is then a table of
  // [pieces][rows] pointers, and `left_pitch` the bytes from one piece's pointers to the next.
  int64_t pieces = 0;
  const uint8_t* risks = nullptr;  // of int8 panels, from the first on: see WeightLayout
  // For so few rows that they wait for memory, which gives a core a third more if it reads several
  // places at once. Floats are then summed in another order.
  bool in_streams = false;
  const std::byte* padding = nullptr;       // a piece that adds nothing to any sum
  std::span<const Upcoming> upcoming = {};  // a product of bytes fetches them as it goes
  bool is_padded = false;                   // the last panel is as wide as the others
  // Columns of floats fit one vector, and the depth is at most kMostThinDepth. Such a
  // product sums in another order, so the whole problem decides, and not the size of a tile.
  bool is_thin = false;
};

constexpr int kMostThinDepth = 256;

// Past eight rows, their addresses no longer fit the registers.
constexpr int kMostRows = 8;
// The rows of a block of so many vectors, whose sums fill up to three quarters of the registers.
constexpr int64_t block_rows(int64_t vectors, int64_t lanes) {
  return std::min<int64_t>(kMostRows, (lanes == 16 ? 24 : 12) / vectors);
}

// Up to this depth, the right matrix may stay in registers.
constexpr int kMostShallowDepth = 12;
// Chooses among the loops of gemm_loops.h. It alone takes a bias for each row.
void multiply_floats(const Product& product, const BiasClip& finish);
void multiply_bf16(const Product& product, const BiasClip& finish);
// Floats by panels of F16 or BF16, which hold one element for each column at each step.
void multiply_narrow(const Product& product, DType type, const BiasClip& finish);
// For floats with a block of 1, so that each result is the dot product of two contiguous rows.
void multiply_by_dots(const Product& product);

// One number for all columns, or one for each.
template <class T>
struct PerColumn {
  const T* data = nullptr;
  bool varies = false;
};

// From the sums of uint8 by int8 to the results: zero points, scales, bias, clip and rounding.
struct Rescale {
  const int32_t* column_sums = nullptr;  // of the right matrix
  int32_t left_zero = 0;
  const int32_t* row_sums = nullptr;  // of the left less its zero; null if the right's zero is 0
  PerColumn<int32_t> right_zeros;

  DType type = DType::I32;  // of the results; integers of 32 bits take none of the following
  float left_scale = 1;
  PerColumn<float> right_scale;
  BiasClip finish;
  float step = 1;  // 8-bit results are round(y / step) + zero
  int32_t zero = 0;
};

enum class ByteProducts {
  Vnni,
  Saturating,  // two products are summed in 16 bits, as on the CPU provider without VNNI
  Mended,      // exact without VNNI: the words that may have saturated are summed again
};
void multiply_bytes(const Product& product, ByteProducts how, const Rescale& rescale);
// The same for 1 to so many words, with rows that are not in pieces and results of 32 bits.
constexpr int most_shallow_words(ByteProducts how) { return how == ByteProducts::Vnni ? 8 : 4; }
void multiply_shallow_bytes(const Product& product, ByteProducts how, const Rescale& rescale);
// For sums that another kernel has made. `sums_pitch` counts elements, and `out_pitch` bytes.
void rescale_sums(const int32_t* sums, int64_t sums_pitch, int64_t rows, int64_t columns,
                  const Rescale& rescale, std::byte* out, int64_t out_pitch);
// out[i] = the sum of row i, less `depth` times `zero`
void sum_rows(const uint8_t* x, int64_t pitch, int64_t rows, int64_t depth, int32_t zero,
              int32_t* out);

// Rows of bytes with contiguous columns. Unsigned ones are held less 128.
struct ByteRows {
  const std::byte* data;
  int64_t pitch, rows, columns;
  bool is_unsigned;
};
// Interleaves them into `words` steps of a panel, padded with zeros. Unless `sums` is null, it
// adds each column's sum to that, and `risks` gets a byte for each word.
void interleave_bytes(const ByteRows& source, int64_t words, int64_t block, std::byte* panel,
                      int32_t* sums, uint8_t* risks);

// out = (left - left_zero) x right, where `right` has a row or more. `out_pitch` counts elements.
constexpr int64_t kMostPlainRows = 8;
struct PlainByteProduct {
  int64_t rows;
  const std::byte* left;
  int64_t left_pitch;
  int32_t left_zero;
  ByteRows right;
  int32_t* out;
  int64_t out_pitch;
  int32_t row_terms[kMostPlainRows] = {};  // added to each result of a row
};
void multiply_plain_bytes(const PlainByteProduct& product, ByteProducts how);

}  // namespace ep::simd
