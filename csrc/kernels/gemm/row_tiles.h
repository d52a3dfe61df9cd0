// Multiplies the tiles of one width that go down a product's rows.
#pragma once

#include "kernels/gemm/packing.h"

namespace ep {

constexpr const char* kStreamedKernel = "streamed";

// On oneDNN, tiles come in few heights, so that a new number of rows rarely needs a new primitive.
class RowTiles {
 public:
  RowTiles() = default;
  // For tiles of up to `shape.rows` rows that cover `rows` in all.
  RowTiles(TileShape shape, int64_t rows, bool streams);

  // `rows` is a whole tile's, or what is left for the last.
  void run(int64_t rows, const std::byte* left, const std::byte* right, const float* bias,
           float* out, std::byte* scratchpad) const;
  int64_t scratchpad_bytes() const;
  const char* kernel() const;

 private:
  TileShape shape_{};
  bool streams_ = false;
  std::shared_ptr<const OneDnnTile> whole_, body_, tail_;
  int64_t whole_rows_ = 0, body_rows_ = 0;
};

}  // namespace ep
