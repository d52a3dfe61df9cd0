#include "simd/bytes.h"

#include "simd/targets.h"

#define HWY_TARGET_INCLUDE "simd/bytes.cpp"
#include <hwy/foreach_target.h>

#include "simd/bytes-inl.h"
#include "simd/tile-inl.h"

#if EP_TARGET_IS_USED
HWY_BEFORE_NAMESPACE();
namespace ep::simd::HWY_NAMESPACE {
namespace {

HWY_INLINE const Parameters& parameters_of(const Tile& tile) {
  return *reinterpret_cast<const Parameters*>(tile.in[kParameters]);
}

// Arithmetic

template <class T, class Lanes>
HWY_INLINE V load_as_floats(Lanes lanes, const T* from) {
  return hn::ConvertTo(D(), load_widened(lanes, from));
}

template <class T>
void dequantize(const Tile& tile) {
  const V scale = all(parameters_of(tile).grid.scale);
  const VI zero = hn::Set(DI(), parameters_of(tile).grid.zero);
  for_rows<float, T>(tile, [=](int64_t count, float* out, const T* x) EP_LAMBDA {
    for_vectors(0, count, [&](int64_t i, auto lanes) EP_LAMBDA {
      fetch_ahead(out + i);
      lanes.store(hn::ConvertTo(D(), load_widened(lanes, x + i) - zero) * scale, out + i);
    });
  });
}

template <class T>
HWY_INLINE void quantize_to(Grid grid, const Tile& tile) {
  const V scale = all(grid.scale);
  const VI zero = hn::Set(DI(), grid.zero);
  const auto with_steps = [&](auto steps) EP_LAMBDA {
    for_rows<T, float>(tile, [=](int64_t count, T* out, const float* x) EP_LAMBDA {
      store_bytes(out, count, [&](int64_t i, auto lanes) EP_LAMBDA {
        return fetch_ahead(x + i), steps(lanes.load(x + i)) + zero;
      });
    });
  };
  if (!(grid.scale > 0x1p-64f && grid.scale < 0x1p64f)) {
    return with_steps([=](V x) EP_LAMBDA { return rounded(x / scale); });
  }
  // Where nothing overflows, a product with the reciprocal, corrected by its exact remainder, is
  // the quotient in a fraction of a division's time.
  const V inverse = all(1 / grid.scale), high = all(kFarSteps * grid.scale), low = hn::Neg(high);
  with_steps([=](V unbounded) EP_LAMBDA {
    const V x = hn::Min(hn::Max(unbounded, low), high), guess = x * inverse;
    return hn::NearestIntInRange(DI(), hn::MulAdd(hn::NegMulAdd(guess, scale, x), inverse, guess));
  });
}

template <class T>
void quantize(const Tile& tile) {
  quantize_to<T>(parameters_of(tile).grid, tile);
}

// Its scale and its zero point are operands, with one number for each row.
template <class T>
void quantize_by_rows(const Tile& tile) {
  for (int64_t row = 0; row < tile.rows; ++row) {
    quantize_to<T>({*row_of<float>(tile, 1, row), *row_of<int32_t>(tile, 2, row)},
                   {1,
                    tile.columns,
                    tile.out + row * tile.out_pitch,
                    0,
                    {tile.in[0] + row * tile.in_pitch[0]}});
  }
}

// Rounds function(a, b) of floats. What is too low for int32 converts to its lowest value.
template <class Function>
HWY_INLINE void combine(const Tile& tile, Function function) {
  const auto row = [=](int64_t count, uint8_t* out, const uint8_t* a, const uint8_t* b) EP_LAMBDA {
    store_bytes(out, count, [&](int64_t i, auto lanes) EP_LAMBDA {
      const V y = function(load_as_floats(lanes, a + i), load_as_floats(lanes, b + i));
      return hn::NearestIntInRange(DI(), hn::Min(all(kFarSteps), y));
    });
  };
  for_rows<uint8_t, uint8_t, uint8_t>(tile, row);
}

void add_quantized(const Tile& tile) {
  const auto& reals = parameters_of(tile).reals;
  const V alpha = all(reals[0]), beta = all(reals[1]), shift = all(reals[2]);
  combine(tile,
          [=](V a, V b) EP_LAMBDA { return hn::MulAdd(b, beta, hn::MulAdd(a, alpha, shift)); });
}

void mul_quantized(const Tile& tile) {
  const auto& reals = parameters_of(tile).reals;
  const V a_zero = all(reals[0]), b_zero = all(reals[1]), scale = all(reals[2]),
          shift = all(reals[3]);
  combine(tile, [=](V a, V b)
                    EP_LAMBDA { return hn::MulAdd((a - a_zero) * (b - b_zero), scale, shift); });
}

// Tables

using Bytes = hn::Repartition<uint8_t, D>;
using VB = hn::Vec<Bytes>;
constexpr int64_t kByteLanes = 4 * kLanes;

template <class Function>
HWY_INLINE void map_bytes(const Tile& tile, Function function) {
  for_rows<uint8_t, uint8_t>(tile, [&](int64_t count, uint8_t* out, const uint8_t* x) EP_LAMBDA {
    int64_t i = 0;
    for (; i + kByteLanes <= count; i += kByteLanes) {
      hn::StoreU(function(hn::LoadU(Bytes(), x + i)), Bytes(), out + i);
    }
    const hn::Half<Bytes> half;
    if (count - i == kByteLanes / 2) {  // common, and AVX2 has no masks for bytes
      const VB y = function(hn::ZeroExtendVector(Bytes(), hn::LoadU(half, x + i)));
      hn::StoreU(hn::LowerHalf(half, y), half, out + i);
    } else if (i < count) {
      const auto rest = static_cast<size_t>(count - i);
      hn::StoreN(function(hn::LoadN(Bytes(), x + i, rest)), Bytes(), out + i, rest);
    }
  });
}

HWY_INLINE VB by_top_bit(VB x, VB set, VB clear) {
  const hn::RebindToSigned<Bytes> tag;
  return hn::BitCast(Bytes(), hn::IfNegativeThenElse(hn::BitCast(tag, x), hn::BitCast(tag, set),
                                                     hn::BitCast(tag, clear)));
}

// A shuffle picks from a row of 16 entries, and gives 0 for a negative index. So in each half of
// the table, an index that falls by 16 for each row picks from all rows up to its own, and the
// differences between those rows telescope to its entry.
void look_up_by_shuffles(const Tile& tile) {
  constexpr int kRows = 8;
  VB differences[2 * kRows];
  for (int row = 0; row < 2 * kRows; ++row) {
    const uint8_t* entries = parameters_of(tile).table.data() + 16 * row;
    differences[row] = hn::LoadDup128(Bytes(), entries);
    if (row % kRows) differences[row] = differences[row] ^ hn::LoadDup128(Bytes(), entries - 16);
  }
  map_bytes(tile, [&](VB x) EP_LAMBDA {
    VB index = x & hn::Set(Bytes(), 127), low = hn::Zero(Bytes()), high = low;
    EP_UNROLL for (int row = 0; row < kRows; ++row) {
      low = low ^ hn::TableLookupBytesOr0(differences[row], index);
      high = high ^ hn::TableLookupBytesOr0(differences[kRows + row], index);
      index = index - hn::Set(Bytes(), 16);
    }
    return by_top_bit(x, high, low);
  });
}

#if HWY_TARGET == HWY_AVX3
// VBMI picks from 128 entries at once. One instruction does not warrant a third Highway target.
HWY_INLINE VB permute(VB first, VB second, VB index) {
  asm("vpermi2b %2, %1, %0" : "+v"(index.raw) : "v"(first.raw), "v"(second.raw));
  return index;
}

void look_up_by_permutes(const Tile& tile) {
  const uint8_t* table = parameters_of(tile).table.data();
  const VB a = hn::LoadU(Bytes(), table), b = hn::LoadU(Bytes(), table + 64),
           c = hn::LoadU(Bytes(), table + 128), d = hn::LoadU(Bytes(), table + 192);
  map_bytes(tile,
            [=](VB x) EP_LAMBDA { return by_top_bit(x, permute(c, d, x), permute(a, b, x)); });
}
#endif

TileOp choose_look_up() {
#if HWY_TARGET == HWY_AVX3
  // oneDNN has no level for VBMI, so a limit that rules out VNNI rules it out too.
  if (processor().vnni && __builtin_cpu_supports("avx512vbmi")) return look_up_by_permutes;
#endif
  return look_up_by_shuffles;
}

TileOp find(std::string_view name, DType in, DType out) {
  if (name == "quantize_by_rows")
    return out == DType::U8 ? quantize_by_rows<uint8_t> : quantize_by_rows<int8_t>;
  using enum DType;
  if (name == "look_up") return choose_look_up();
  if (name == "add_quantized") return add_quantized;
  if (name == "mul_quantized") return mul_quantized;
  if (name == "quantize_uniform") return out == U8 ? quantize<uint8_t> : quantize<int8_t>;
  if (name == "dequantize_uniform") {
    return in == U8 ? dequantize<uint8_t> : in == I8 ? dequantize<int8_t> : dequantize<int32_t>;
  }
  return nullptr;
}

void quantize_to_uint8(const Tile& tile) { quantize<uint8_t>(tile); }

}  // namespace
}  // namespace ep::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace ep::simd {

TileOp find_byte_op(std::string_view name, DType in, DType out) {
  return EP_DISPATCH(find)(name, in, out);
}

void Range::include(Range other) {
  low = std::min(low, other.low), high = std::max(high, other.high);
}

Grid Range::grid() const {
  const float scale = high == low ? 1 : (high - low) / 255;
  // In this order a NaN, from an infinite range, gives 255, as on the CPU provider.
  const float zero = std::max(0.0f, std::min(255.0f, -low / scale));
  return {scale, static_cast<int32_t>(std::nearbyint(zero))};
}

void quantize_row(const float* x, int64_t count, Grid grid, uint8_t* out) {
  const Parameters parameters{.grid = grid};
  Tile tile{
      1, count, reinterpret_cast<std::byte*>(out), 0, {reinterpret_cast<const std::byte*>(x)}};
  tile.in[kParameters] = reinterpret_cast<const std::byte*>(&parameters);
  EP_DISPATCH(quantize_to_uint8)(tile);
}

}  // namespace ep::simd
#endif
