// Loops over a Tile, for the current Highway target.
#if defined(EP_SIMD_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef EP_SIMD_TILE_INL_H
#undef EP_SIMD_TILE_INL_H
#else
#define EP_SIMD_TILE_INL_H
#endif

#include "simd/math-inl.h"

#if EP_TARGET_IS_USED
HWY_BEFORE_NAMESPACE();
namespace ep::simd::HWY_NAMESPACE {

template <class T>
HWY_INLINE const T* row_of(const Tile& tile, size_t operand, int64_t row) {
  return reinterpret_cast<const T*>(tile.in[operand] + row * tile.in_pitch[operand]);
}

// A load waits for a recent store that it overlaps, even in lanes that are masked off. So short
// rows that are changed in place are taken this many apart.
HWY_INLINE int64_t rows_apart(const Tile& tile) {
  const int64_t pitch = tile.out_pitch;
  return pitch % HWY_MAX_BYTES != 0 && 0 < pitch && pitch < 4 * HWY_MAX_BYTES
             ? 2 + HWY_MAX_BYTES / pitch
             : 1;
}

// Calls body(columns, out, in...) for each row, or once if the rows follow on without a gap.
template <class Out, class... In, class Body>
HWY_INLINE void for_rows(const Tile& given, Body body) {
  const Tile tile = given;  // a copy, which the stores below cannot alias
  [&]<size_t... i>(std::index_sequence<i...>) EP_LAMBDA {
    const bool flat = tile.out_pitch == tile.columns * int64_t{sizeof(Out)} &&
                      ((tile.in_pitch[i] == tile.columns * int64_t{sizeof(In)}) && ...);
    const int64_t rows = flat ? 1 : tile.rows, columns = tile.columns * (flat ? tile.rows : 1);
    const int64_t step = rows > 1 && ((tile.in[i] == tile.out) || ...) ? rows_apart(tile) : 1;
    for (int64_t first = 0; first < step; ++first) {
      for (int64_t row = first; row < rows; row += step) {
        body(columns, reinterpret_cast<Out*>(tile.out + row * tile.out_pitch),
             row_of<In>(tile, i, row)...);
      }
    }
  }(std::index_sequence_for<In...>());
}

// Applies a function of scalars, and leaves vectorising it to the compiler.
template <class Out, class... In, class Function>
HWY_INLINE void map_scalars(const Tile& tile, Function function) {
  for_rows<Out, In...>(tile, [&](int64_t count, Out* out, const In*... in) EP_LAMBDA {
#pragma GCC ivdep
    for (int64_t i = 0; i < count; ++i) out[i] = static_cast<Out>(function(in[i]...));
  });
}

}  // namespace ep::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif
#endif
