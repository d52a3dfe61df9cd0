#include "simd/byte_means.h"

#include "simd/targets.h"

#define HWY_TARGET_INCLUDE "simd/byte_means.cpp"
#include <hwy/foreach_target.h>

#include "simd/math-inl.h"

#if EP_TARGET_IS_USED
HWY_BEFORE_NAMESPACE();
namespace ep::simd::HWY_NAMESPACE {
namespace {

// Bytes are summed as uint8, which int8 becomes when this is added.
HWY_INLINE uint8_t flip_of(const Averaging& how) { return how.type == DType::I8 ? 128 : 0; }

HWY_INLINE float mean_of(const Averaging& how, int64_t sum) {
  const int64_t centred = sum - how.count * (int64_t{how.grid.zero} + flip_of(how));
  return static_cast<float>(centred) / static_cast<float>(how.count) * how.grid.scale;
}

void average_rows(const Averaging& how, const uint8_t* x, int64_t rows, float* out) {
  const hn::Repartition<uint8_t, D> bytes;
  const hn::Repartition<uint64_t, D> wide;
  constexpr int64_t kBytes = 4 * kLanes;
  const auto flip = hn::Set(bytes, flip_of(how));
  const int64_t rest = how.count % kBytes, whole = how.count - rest;
  const auto in_row = hn::FirstN(bytes, rest);
  const uint8_t* const end = x + rows * how.count;
  for (int64_t row = 0; row < rows; ++row, x += how.count) {
    // A whole load may run on into the next row, and is quicker where bytes have no masks.
    const auto last =
        end - x >= whole + kBytes ? hn::LoadU(bytes, x + whole) : hn::LoadN(bytes, x + whole, rest);
    auto sums = hn::SumsOf8(hn::IfThenElseZero(in_row, last ^ flip));
    for (int64_t i = 0; i < whole; i += kBytes) {
      sums = sums + hn::SumsOf8(hn::LoadU(bytes, x + i) ^ flip);
    }
    out[row] = mean_of(how, static_cast<int64_t>(hn::ReduceSum(wide, sums)));
  }
}

// For a few rows of one vector or less.
void average_small_block(const Averaging& how, const uint8_t* x, int64_t pitch, int64_t columns,
                         float* out) {
  const Partial lanes{static_cast<size_t>(columns)};
  const VI flip = hn::Set(DI(), flip_of(how));
  VI sums =
      hn::Set(DI(), static_cast<int32_t>(-how.count * (int64_t{how.grid.zero} + flip_of(how))));
  for (int64_t row = 0; row < how.count; ++row)
    sums = sums + (load_widened(lanes, x + row * pitch) ^ flip);
  lanes.store(hn::ConvertTo(D(), sums) / all(static_cast<float>(how.count)) * all(how.grid.scale),
              out);
}

void average_columns(const Averaging& how, const uint8_t* x, int64_t pitch, int64_t columns,
                     float* out) {
  constexpr int64_t kFewRows = 64;
  if (how.count <= kFewRows && columns <= kLanes)
    return average_small_block(how, x, pitch, columns, out);
  const hn::Repartition<uint16_t, D> words;
  const hn::Rebind<uint8_t, decltype(words)> bytes;
  constexpr int64_t kWords = 2 * kLanes, kRowsInAWord = 256;
  const auto flip = hn::Set(bytes, flip_of(how));
  // Narrow rows that follow one another are taken several at once, as one.
  const int64_t height = pitch == columns ? std::max<int64_t>(kWords / columns, 1) : 1;
  const int64_t rows = how.count / height, width = height * columns;
  const auto average = [&](int64_t column, auto lanes) EP_LAMBDA {
    int64_t totals[kWords] = {};
    for (int64_t first = 0; first < rows; first += kRowsInAWord) {
      auto sums = hn::Zero(words);
      for (int64_t row = first; row < std::min(rows, first + kRowsInAWord); ++row) {
        sums = sums +
               hn::PromoteTo(words, lanes.load(bytes, x + row * height * pitch + column) ^ flip);
      }
      uint16_t parts[kWords];
      hn::StoreU(sums, words, parts);
      for (int64_t i = 0; i < kWords; ++i) totals[i] += parts[i];
    }
    for (int64_t i = 0; i < (how.count - rows * height) * columns; ++i)
      totals[i] += x[rows * width + i] ^ flip_of(how);
    for (int64_t i = width - 1; i >= columns; --i) totals[i - columns] += totals[i];
    for (int64_t i = 0; i < std::min(kWords, columns - column); ++i) {
      out[column + i] = mean_of(how, totals[i]);
    }
  };
  int64_t column = 0;
  for (; column + kWords <= width; column += kWords) average(column, Whole());
  if (column < width) average(column, Partial{static_cast<size_t>(width - column)});
}

}  // namespace
}  // namespace ep::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace ep::simd {

void average_rows(const Averaging& how, const uint8_t* x, int64_t rows, float* out) {
  EP_DISPATCH(average_rows)(how, x, rows, out);
}

void average_columns(const Averaging& how, const uint8_t* x, int64_t pitch, int64_t columns,
                     float* out) {
  EP_DISPATCH(average_columns)(how, x, pitch, columns, out);
}

}  // namespace ep::simd
#endif
