// Elementwise ops that change the type: casts and quantisation.
#include "simd/targets.h"

#define HWY_TARGET_INCLUDE "simd/convert.cpp"
#include <hwy/foreach_target.h>

#include "simd/bytes-inl.h"
#include "simd/halves-inl.h"
#include "simd/tile-inl.h"

#if EP_TARGET_IS_USED
HWY_BEFORE_NAMESPACE();
namespace ep::simd::HWY_NAMESPACE {
namespace {

template <class Out, class In>
void cast(const Tile& tile) {
  // A float reaches a narrow integer through int32, as on the CPU provider.
  using Via = std::conditional_t<std::is_floating_point_v<In> && sizeof(Out) < 4, int32_t, Out>;
  map_scalars<Out, In>(tile, [](In x) EP_LAMBDA { return static_cast<Via>(x); });
}

template <class In>
void cast_to_bool(const Tile& tile) {
  map_scalars<uint8_t, In>(tile, [](In x) EP_LAMBDA { return x != 0; });
}

using Bits = hn::RebindToUnsigned<D>;

// In the upper half of each lane. Rounds to nearest, ties to even, and keeps NaN a NaN.
HWY_INLINE hn::Vec<Bits> bf16_bits(V x) {
  const Bits d;
  const auto bits = hn::BitCast(d, x), is_odd = hn::ShiftRight<16>(bits) & hn::Set(d, 1);
  return hn::IfThenElse(hn::RebindMask(d, hn::IsNaN(x)), bits | hn::Set(d, 0x400000),
                        bits + hn::Set(d, 0x7FFF) + is_odd);
}

void round_to_bf16(const Tile& tile) {
  for_rows<uint32_t, float>(tile, [](int64_t count, uint32_t* out, const float* x) EP_LAMBDA {
    for_vectors(0, count, [&](int64_t i, auto lanes) EP_LAMBDA {
      lanes.store(Bits(), bf16_bits(lanes.load(x + i)) & hn::Set(Bits(), 0xFFFF0000), out + i);
    });
  });
}

void narrow_to_bf16(const Tile& tile) {
  for_rows<uint16_t, float>(tile, [](int64_t count, uint16_t* out, const float* x) EP_LAMBDA {
    for_vectors(0, count, [&](int64_t i, auto lanes) EP_LAMBDA {
      fetch_ahead(x + i), fetch_ahead(out + i);
      const auto bits = hn::ShiftRight<16>(bf16_bits(lanes.load(x + i)));
      lanes.store(HalfBits(), hn::TruncateTo(HalfBits(), bits), out + i);
    });
  });
}

void widen_bf16(const Tile& tile) {
  map_scalars<uint32_t, uint16_t>(tile, [](uint32_t x) EP_LAMBDA { return x << 16; });
}

// Adds 128 to a byte, which takes int8 to uint8 and back in order.
void flip_sign(const Tile& tile) {
  map_scalars<uint8_t, uint8_t>(tile, [](uint8_t x) EP_LAMBDA { return x ^ 0x80; });
}

void narrow_to_f16(const Tile& tile) {
  for_rows<uint16_t, float>(tile, [](int64_t count, uint16_t* out, const float* x) EP_LAMBDA {
    for_vectors(0, count, [&](int64_t i, auto lanes) EP_LAMBDA {
      const auto halves = hn::DemoteTo(Halves(), lanes.load(x + i));
      lanes.store(HalfBits(), hn::BitCast(HalfBits(), halves), out + i);
    });
  });
}

void widen_f16(const Tile& tile) {
  for_rows<float, uint16_t>(tile, [](int64_t count, float* out, const uint16_t* x) EP_LAMBDA {
    for_vectors(0, count, [&](int64_t i, auto lanes) EP_LAMBDA {
      const auto halves = hn::BitCast(Halves(), lanes.load(HalfBits(), x + i));
      lanes.store(hn::PromoteTo(D(), halves), out + i);
    });
  });
}

bool are_exact_in(DType type, const float* x, int64_t count) {
  constexpr int64_t kStretch = 1024;
  for (int64_t begin = 0; begin < count; begin += kStretch) {
    VI lost = hn::Zero(DI());
    for_vectors(begin, std::min(count, begin + kStretch), [&](int64_t i, auto lanes) EP_LAMBDA {
      const V wide = lanes.load(x + i);
      const V kept = type == DType::F16 ? hn::PromoteTo(D(), hn::DemoteTo(Halves(), wide))
                                        : wide & hn::BitCast(D(), hn::Set(DI(), -0x10000));
      // A NaN need not keep its bits on the way to 16.
      lost = lost | hn::BitCast(DI(), (wide ^ kept) | hn::VecFromMask(D(), hn::IsNaN(wide)));
    });
    if (!hn::AllTrue(DI(), lost == hn::Zero(DI()))) return false;
  }
  return true;
}

template <class Wide>
TileOp cast_with_i64(bool to_i64) {
  return to_i64 ? cast<int64_t, Wide> : cast<Wide, int64_t>;
}

bool is_arithmetic(DType type) {
  using enum DType;
  return type == F32 || type == I32 || type == I64 || type == U8 || type == I8 || type == Bool;
}

// Other pairs of types go through f32 or int64.
TileOp find_cast(DType in, DType out) {
  using enum DType;
  if (is_arithmetic(in) && is_arithmetic(out)) {
    return with_arithmetic_type(in, [&]<class In>(In) -> TileOp {
      if (out == Bool) return cast_to_bool<In>;
      return with_arithmetic_type(out, []<class Out>(Out) -> TileOp { return cast<Out, In>; });
    });
  }
  const bool widens = is_arithmetic(out);
  const DType rare = widens ? in : out, hub = widens ? out : in;
  if (hub == F32 && rare == F16) return widens ? widen_f16 : narrow_to_f16;
  if (hub == F32 && rare == BF16) return widens ? widen_bf16 : narrow_to_bf16;
  if (hub == F32 && rare == F64) return widens ? cast<float, double> : cast<double, float>;
  if (hub == I64 && rare == I16) return cast_with_i64<int16_t>(widens);
  if (hub == I64 && rare == U16) return cast_with_i64<uint16_t>(widens);
  if (hub == I64 && rare == U32) return cast_with_i64<uint32_t>(widens);
  return nullptr;
}

// (x - zero) * scale
template <class T>
void dequantize(const Tile& tile) {
  for_rows<float, T, float, int32_t>(tile, [](int64_t count, float* out, const T* x,
                                              const float* scale, const int32_t* zero) EP_LAMBDA {
    for_vectors(0, count, [&](int64_t i, auto lanes) EP_LAMBDA {
      const VI centred = load_widened(lanes, x + i) - lanes.load(DI(), zero + i);
      lanes.store(hn::ConvertTo(D(), centred) * lanes.load(scale + i), out + i);
    });
  });
}

// round(x / scale) + zero
template <class T>
void quantize(const Tile& tile) {
  const auto row = [](int64_t count, T* out, const float* x, const float* scale,
                      const int32_t* zero) EP_LAMBDA {
    store_bytes(out, count, [&](int64_t i, auto lanes) EP_LAMBDA {
      return rounded(lanes.load(x + i) / lanes.load(scale + i)) + lanes.load(DI(), zero + i);
    });
  };
  for_rows<T, float, float, int32_t>(tile, row);
}

TileOp find(std::string_view name, DType in, DType out) {
  using enum DType;
  if (name == "cast") return find_cast(in, out);
  if (name == "round_to_bf16") return round_to_bf16;
  if (name == "quantize") return out == U8 ? quantize<uint8_t> : quantize<int8_t>;
  if (name == "flip_sign") return flip_sign;
  if (name == "dequantize") {
    return in == U8 ? dequantize<uint8_t> : in == I8 ? dequantize<int8_t> : dequantize<int32_t>;
  }
  return nullptr;
}

}  // namespace
}  // namespace ep::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace ep::simd {

bool are_exact_in(DType type, const float* x, int64_t count) {
  return EP_DISPATCH(are_exact_in)(type, x, count);
}

TileOp find_conversion(std::string_view name, DType in, DType out) {
  return EP_DISPATCH(find)(name, in, out);
}

}  // namespace ep::simd
#endif
