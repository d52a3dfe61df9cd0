// Elementwise loops whose operands are rows, or one number for each row.
#include "simd/row_numbers.h"

#include <cstring>

#include "simd/bytes.h"
#include "simd/targets.h"

#define HWY_TARGET_INCLUDE "simd/row_numbers.cpp"
#include <hwy/foreach_target.h>

#include "simd/bytes-inl.h"
#include "simd/tile-inl.h"

#if EP_TARGET_IS_USED
HWY_BEFORE_NAMESPACE();
namespace ep::simd::HWY_NAMESPACE {
namespace {

using Flags = hn::ScalableTag<uint8_t>;
using VF = hn::Vec<Flags>;

template <class T, bool is_number>
struct Operand {
  using Tag = hn::ScalableTag<T>;

  const T* row;
  hn::Vec<Tag> number;

  HWY_INLINE explicit Operand(const T* first)
      : row(first), number(hn::Set(Tag(), is_number ? *first : T())) {}

  template <class Lanes>
  HWY_INLINE hn::Vec<Tag> at(int64_t i, Lanes lanes) const {
    if constexpr (is_number) return number;
    return fetch_ahead(row + i), lanes.load(Tag(), row + i);
  }
};

// As for_rows, with an Operand for each input.
template <unsigned numbers, class Out, class... In, class Body>
HWY_INLINE void for_operands(const Tile& given, Body body) {
  const Tile tile = given;  // a copy, which the stores below cannot alias
  [&]<size_t... i>(std::index_sequence<i...>) EP_LAMBDA {
    const auto pitch_of = [&](size_t size) { return tile.columns * static_cast<int64_t>(size); };
    const bool flat = tile.out_pitch == pitch_of(sizeof(Out)) &&
                      ((tile.in_pitch[i] == pitch_of(numbers >> i & 1 ? 0 : sizeof(In))) && ...);
    const int64_t rows = flat ? 1 : tile.rows, columns = tile.columns * (flat ? tile.rows : 1);
    for (int64_t row = 0; row < rows; ++row) {
      body(columns, reinterpret_cast<Out*>(tile.out + row * tile.out_pitch),
           Operand<In, (numbers >> i & 1) != 0>(row_of<In>(tile, i, row))...);
    }
  }(std::index_sequence_for<In...>());
}

template <class Function, class T, class... In>
HWY_INLINE void apply_to_row(int64_t count, T* out, In... in) {
  const hn::ScalableTag<T> d;
  constexpr int64_t kCount = hn::MaxLanes(d);
  const auto put = [&](int64_t i, auto lanes) EP_LAMBDA {
    fetch_ahead(out + i);
    lanes.store(d, Function::of(in.at(i, lanes)...), out + i);
  };
  int64_t i = 0;
  for (; i + kCount <= count; i += kCount) put(i, Whole());
  if (i < count) put(i, Partial{static_cast<size_t>(count - i)});
}

template <class Function, unsigned numbers, class T, class... Others>
void apply(const Tile& tile) {
  for_operands<numbers, T, T, Others...>(tile, [](int64_t count, T* out, auto... in) EP_LAMBDA {
    apply_to_row<Function>(count, out, in...);
  });
}

// Where the one flag of a long row is the `decisive` one, the other operand need not be read.
template <class Function, unsigned numbers, bool decisive>
void apply_or_fill(const Tile& tile) {
  constexpr int64_t kLongRow = 512;
  const auto row = [](int64_t count, uint8_t* out, auto a, auto b) EP_LAMBDA {
    const bool flag = hn::GetLane(numbers & 1 ? a.number : b.number) != 0;
    if (count < kLongRow || flag != decisive) return apply_to_row<Function>(count, out, a, b);
    std::memset(out, decisive, count);
  };
  for_operands<numbers, uint8_t, uint8_t, uint8_t>(tile, row);
}

// The compiler's own loop would take a row of fewer than a vector of bytes one element at a time.
template <class Function, unsigned numbers>
void compare(const Tile& tile) {
  for_operands<numbers, uint8_t, float, float>(
      tile, [](int64_t count, uint8_t* out, auto a, auto b) EP_LAMBDA {
        store_bytes(out, count, [&](int64_t i, auto lanes) EP_LAMBDA {
          const auto holds = Function::of(a.at(i, lanes), b.at(i, lanes));
          return hn::IfThenElseZero(hn::RebindMask(DI(), holds), hn::Set(DI(), 1));
        });
      });
}

// For any elements of four bytes.
template <unsigned numbers>
void where(const Tile& tile) {
  const auto row = [](int64_t count, float* out, auto picks, auto a, auto b) EP_LAMBDA {
    for_vectors(0, count, [&](int64_t i, auto lanes) EP_LAMBDA {
      const VI pick = numbers & 1 ? hn::Set(DI(), hn::GetLane(picks.number))
                                  : load_widened(lanes, picks.row + i);
      fetch_ahead(out + i);
      lanes.store(hn::IfThenElse(hn::RebindMask(D(), pick != hn::Zero(DI())), a.at(i, lanes),
                                 b.at(i, lanes)),
                  out + i);
    });
  };
  for_operands<numbers, float, uint8_t, float, float>(tile, row);
}

template <class T>
void dequantize(const Tile& tile) {
  const auto row = [](int64_t count, float* out, auto x, auto scale, auto zero) EP_LAMBDA {
    for_vectors(0, count, [&](int64_t i, auto lanes) EP_LAMBDA {
      fetch_ahead(out + i);
      lanes.store(hn::ConvertTo(D(), load_widened(lanes, x.row + i) - zero.number) * scale.number,
                  out + i);
    });
  };
  for_operands<0b110, float, T, float, int32_t>(tile, row);
}

// Any byte but 0 is true.
HWY_INLINE VF as_flag(VF x) { return hn::Min(x, hn::Set(Flags(), 1)); }

// clang-format off
struct Add { static HWY_INLINE V of(V a, V b) { return a + b; } };
struct Sub { static HWY_INLINE V of(V a, V b) { return a - b; } };
struct Mul { static HWY_INLINE V of(V a, V b) { return a * b; } };
struct Div { static HWY_INLINE V of(V a, V b) { return a / b; } };
struct Max { static HWY_INLINE V of(V a, V b) { return max_or_nan(a, b); } };
struct Min { static HWY_INLINE V of(V a, V b) { return min_or_nan(a, b); } };
struct MulAdd { static HWY_INLINE V of(V a, V b, V c) { return a * b + c; } };
struct And { static HWY_INLINE VF of(VF a, VF b) { return as_flag(hn::Min(a, b)); } };
struct Or { static HWY_INLINE VF of(VF a, VF b) { return as_flag(a | b); } };
struct Xor { static HWY_INLINE VF of(VF a, VF b) { return as_flag(a) ^ as_flag(b); } };
struct Same { static HWY_INLINE VF of(VF a, VF b) { return Xor::of(a, b) ^ hn::Set(Flags(), 1); } };
struct Equal { static HWY_INLINE auto of(V a, V b) { return a == b; } };
struct Less { static HWY_INLINE auto of(V a, V b) { return a < b; } };
struct LessEqual { static HWY_INLINE auto of(V a, V b) { return a <= b; } };
// clang-format on

template <class Function, class T = float>
TileOp binary(unsigned numbers) {
  if constexpr (sizeof(T) == 1) {
    if (numbers == 0b00) return apply<Function, 0b00, T, T>;
  }
  if (numbers == 0b01) return apply<Function, 0b01, T, T>;
  return numbers == 0b10 ? apply<Function, 0b10, T, T> : nullptr;
}

template <class Function, bool decisive>
TileOp connective(unsigned numbers) {
  constexpr TileOp kLoops[] = {apply<Function, 0b00, uint8_t, uint8_t>,
                               apply_or_fill<Function, 0b01, decisive>,
                               apply_or_fill<Function, 0b10, decisive>, nullptr};
  return kLoops[numbers];
}

template <class Function>
TileOp comparison(unsigned numbers) {
  constexpr TileOp kLoops[] = {compare<Function, 0b00>, compare<Function, 0b01>,
                               compare<Function, 0b10>, nullptr};
  return kLoops[numbers];
}

TileOp find_where(unsigned numbers) {
  constexpr TileOp kLoops[] = {where<0b000>, where<0b001>, where<0b010>, where<0b011>,
                               where<0b100>, where<0b101>, where<0b110>, nullptr};
  return kLoops[numbers];
}

TileOp find_logic(std::string_view name, unsigned numbers) {
  if (name == "and") return connective<And, false>(numbers);
  if (name == "or") return connective<Or, true>(numbers);
  if (name == "equal") return binary<Same, uint8_t>(numbers);
  return name == "xor" ? binary<Xor, uint8_t>(numbers) : nullptr;
}

TileOp find_arithmetic(std::string_view name, unsigned numbers) {
  if (name == "add") return binary<Add>(numbers);
  if (name == "sub") return binary<Sub>(numbers);
  if (name == "mul") return binary<Mul>(numbers);
  if (name == "div") return binary<Div>(numbers);
  if (name == "max") return binary<Max>(numbers);
  if (name == "min") return binary<Min>(numbers);
  if (name == "equal") return comparison<Equal>(numbers);
  if (name == "less") return comparison<Less>(numbers);
  if (name == "less_equal") return comparison<LessEqual>(numbers);
  if (name != "mul_add") return nullptr;
  if (numbers == 0b000) return apply<MulAdd, 0b000, float, float, float>;
  if (numbers == 0b010) return apply<MulAdd, 0b010, float, float, float>;
  if (numbers == 0b100) return apply<MulAdd, 0b100, float, float, float>;
  return numbers == 0b110 ? apply<MulAdd, 0b110, float, float, float> : nullptr;
}

}  // namespace
}  // namespace ep::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace ep::simd {

TileOp find_op_on_numbers(std::string_view name, DType in, DType out, unsigned numbers,
                          int64_t columns) {
  // A shorter row does not repay finding the reciprocal of its scale.
  constexpr int64_t kLeastQuantizedRow = 64;
  if (name == "quantize" && numbers == 0b110 && columns >= kLeastQuantizedRow)
    return find_byte_op("quantize_by_rows", in, out);
  if (name == "dequantize" && numbers == 0b110) {
    return in == DType::U8   ? EP_DISPATCH(dequantize<uint8_t>)
           : in == DType::I8 ? EP_DISPATCH(dequantize<int8_t>)
                             : EP_DISPATCH(dequantize<int32_t>);
  }
  if (name == "where" && size_of(out) == sizeof(float)) return EP_DISPATCH(find_where)(numbers);
  if (in == DType::Bool) return EP_DISPATCH(find_logic)(name, numbers);
  return in == DType::F32 ? EP_DISPATCH(find_arithmetic)(name, numbers) : nullptr;
}

}  // namespace ep::simd
#endif
