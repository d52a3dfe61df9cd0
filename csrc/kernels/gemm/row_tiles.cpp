#include "kernels/gemm/row_tiles.h"

#include <algorithm>

#include "kernels/gemm/tiling.h"

namespace ep {

RowTiles::RowTiles(TileShape shape, int64_t rows, bool streams) : shape_(shape), streams_(streams) {
  if (streams) return;
  const auto with_rows = [&](int64_t height) {
    shape.rows = height;
    return height > 0 ? OneDnnTile::get(shape) : nullptr;
  };
  const int64_t height = shape.rows;
  whole_rows_ = height % kRowGranule == 0 || height < 2 * kRowGranule ? height : 0;
  const int64_t rest = whole_rows_ ? rows % height : rows;
  body_rows_ = rest / kRowGranule * kRowGranule;
  whole_ = with_rows(whole_rows_);
  body_ = with_rows(body_rows_);
  tail_ = with_rows(rest - body_rows_);
}

void RowTiles::run(int64_t rows, const std::byte* left, const std::byte* right, const float* bias,
                   float* out, std::byte* scratchpad) const {
  const auto streamed = [&]<class Left, class Right, class Out>(simd::Streamed<Left, Right, Out>) {
    const int64_t panel_pitch =
        WeightLayout{shape_.format, shape_.depth, 0}.panel_bytes() / sizeof(Right);
    return simd::Streamed<Left, Right, Out>{rows,
                                            shape_.depth,
                                            shape_.columns,
                                            reinterpret_cast<const Left*>(left),
                                            shape_.left_pitch,
                                            reinterpret_cast<const Right*>(right),
                                            panel_pitch,
                                            reinterpret_cast<Out*>(out),
                                            shape_.out_pitch};
  };
  if (streams_ && shape_.format.arithmetic == Arithmetic::Int8) {
    return simd::stream_product(streamed(simd::StreamedInt8Product{}));
  }
  if (streams_)
    return simd::stream_product(streamed(simd::StreamedProduct{}), {bias, shape_.low, shape_.high});
  if (rows == whole_rows_) return whole_->run(left, right, bias, out, scratchpad);
  if (body_) body_->run(left, right, bias, out, scratchpad);
  if (tail_) {
    tail_->run(left + body_rows_ * shape_.left_pitch * size_of(shape_.format.left_type()), right,
               bias, out + body_rows_ * shape_.out_pitch, scratchpad);
  }
}

int64_t RowTiles::scratchpad_bytes() const {
  int64_t bytes = 0;
  for (const auto& product : {whole_, body_, tail_}) {
    if (product) bytes = std::max(bytes, product->scratchpad_bytes());
  }
  return bytes;
}

const char* RowTiles::kernel() const {
  return streams_ ? kStreamedKernel : (whole_ ? whole_ : tail_)->kernel();
}

}  // namespace ep
