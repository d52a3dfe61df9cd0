// Arithmetic whose operands are rows, or one number for each row.
#include "simd/affine.h"

#include "simd/targets.h"

#define HWY_TARGET_INCLUDE "simd/affine.cpp"
#include <hwy/foreach_target.h>

#include "simd/tile-inl.h"

#if EP_TARGET_IS_USED
HWY_BEFORE_NAMESPACE();
namespace ep::simd::HWY_NAMESPACE {
namespace {

template <bool is_number>
struct Operand {
  const float* row;
  V number;

  HWY_INLINE explicit Operand(const float* first)
      : row(first), number(is_number ? all(*first) : zero()) {}

  template <class Lanes>
  HWY_INLINE V at(int64_t i, Lanes lanes) const {
    return is_number ? number : lanes.load(row + i);
  }
};

template <class Function, unsigned numbers, size_t... operand>
void apply(const Tile& given) {
  const Tile tile = given;  // a copy, which the stores below cannot alias
  const int64_t row_bytes = tile.columns * sizeof(float);
  const bool flat = tile.out_pitch == row_bytes &&
                    ((tile.in_pitch[operand] == (numbers >> operand & 1 ? 0 : row_bytes)) && ...);
  const int64_t rows = flat ? 1 : tile.rows, columns = tile.columns * (flat ? tile.rows : 1);
  for (int64_t row = 0; row < rows; ++row) {
    float* out = reinterpret_cast<float*>(tile.out + row * tile.out_pitch);
    const auto run = [&](auto... in) EP_LAMBDA {
      for_vectors(0, columns, [&](int64_t i, auto lanes) EP_LAMBDA {
        fetch_ahead(out + i);
        lanes.store(Function::of(in.at(i, lanes)...), out + i);
      });
    };
    run(Operand<(numbers >> operand & 1) != 0>(row_of<float>(tile, operand, row))...);
  }
}

// clang-format off
struct Add { static HWY_INLINE V of(V a, V b) { return a + b; } };
struct Sub { static HWY_INLINE V of(V a, V b) { return a - b; } };
struct Mul { static HWY_INLINE V of(V a, V b) { return a * b; } };
struct Div { static HWY_INLINE V of(V a, V b) { return a / b; } };
struct Max { static HWY_INLINE V of(V a, V b) { return max_or_nan(a, b); } };
struct Min { static HWY_INLINE V of(V a, V b) { return min_or_nan(a, b); } };
struct MulAdd { static HWY_INLINE V of(V a, V b, V c) { return a * b + c; } };
// clang-format on

template <class Function>
TileOp binary(unsigned numbers) {
  if (numbers == 0b01) return apply<Function, 0b01, 0, 1>;
  return numbers == 0b10 ? apply<Function, 0b10, 0, 1> : nullptr;
}

TileOp find_affine_op(std::string_view name, unsigned numbers) {
  if (name == "add") return binary<Add>(numbers);
  if (name == "sub") return binary<Sub>(numbers);
  if (name == "mul") return binary<Mul>(numbers);
  if (name == "div") return binary<Div>(numbers);
  if (name == "max") return binary<Max>(numbers);
  if (name == "min") return binary<Min>(numbers);
  if (name != "mul_add") return nullptr;
  if (numbers == 0b000) return apply<MulAdd, 0b000, 0, 1, 2>;
  if (numbers == 0b010) return apply<MulAdd, 0b010, 0, 1, 2>;
  if (numbers == 0b100) return apply<MulAdd, 0b100, 0, 1, 2>;
  return numbers == 0b110 ? apply<MulAdd, 0b110, 0, 1, 2> : nullptr;
}

}  // namespace
}  // namespace ep::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace ep::simd {

TileOp find_affine_op(std::string_view name, unsigned one_for_each_row) {
  return EP_DISPATCH(find_affine_op)(name, one_for_each_row);
}

}  // namespace ep::simd
#endif
