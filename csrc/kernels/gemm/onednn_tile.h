// Every call into oneDNN. A primitive multiplies one cache-sized tile on one thread, and kernels
// spread tiles over the pool. So a few primitives serve all shapes, and an epilogue of any kind
// finds its tile still in cache.
#pragma once

#include <memory>
#include <string>

#include "base/cache.h"
#include "base/types.h"
#include "simd/simd.h"

namespace ep {

enum class Arithmetic { F32, BF16, EmulatedBF16, Int8 };

// How the right-hand matrix is packed: as panels of `block` columns, each laid out as
// [depth / interleave][block][interleave], with the depth padded with zeros.
struct Format {
  Arithmetic arithmetic;
  int64_t block;
  int64_t interleave;
  int64_t depth_multiple;
  // Where oneDNN has only a reference int8 matmul, the tile runs as a 1x1 convolution, which takes
  // one matrix with no gaps between its rows.
  bool as_convolution;

  // The one place that picks a layout for the processor.
  static Format choose(Arithmetic arithmetic, int64_t columns);

  DType left_type() const;
  DType right_type() const;
  // The op that makes a left operand of that type fit, or null if it already does.
  simd::TileOp converter(DType type) const;
};

// out[batch][rows][columns] = clamp(left[batch][rows][depth] x right[batch] + bias)
struct TileShape {
  Format format;
  int64_t rows, depth, columns;
  int64_t left_pitch, out_pitch;  // in elements
  int64_t batch = 1;
  int64_t left_batch_pitch = 0, out_batch_pitch = 0;  // 0 if one matrix follows the last
  bool bias = false;
  float low = -simd::kInfinity, high = simd::kInfinity;
};

class OneDnnTile {
 public:
  // From a bounded cache that the whole process shares.
  static std::shared_ptr<const OneDnnTile> get(const TileShape& shape);

  explicit OneDnnTile(const TileShape& shape);
  ~OneDnnTile();

  void run(const void* left, const void* right, const float* bias, void* out,
           void* scratchpad) const;

  int64_t scratchpad_bytes() const;
  const char* kernel() const;
  // A copy of a kernel's name that lives as long as the process.
  static const char* kernel_name(const std::string& name);

 private:
  struct Primitive;
  std::unique_ptr<const Primitive> primitive_;
};

}  // namespace ep
