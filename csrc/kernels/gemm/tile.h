// The one interface for products. A kernel multiplies a cache-sized tile on one thread, and a step
// spreads tiles over the pool, so that an epilogue of any kind finds its tile still in cache.
#pragma once

#include <atomic>

#include "kernels/elementwise/epilogue.h"
#include "kernels/gemm/packing.h"
#include "simd/gemm.h"

namespace ep {

// `batches` products of [rows, depth] by [depth, columns].
struct GemmProblem {
  WeightLayout right;
  int64_t batches, rows;
  // If the right matrices are read where they lie: the bytes from one of their rows to the next,
  // or with a block of 1 from one column to the next.
  std::optional<int64_t> pitch = {};
  int64_t pieces = 0;        // if the left rows are a table of pointers: see simd::Product
  int threads = 1;           // that share its tiles
  bool is_constant = false;  // the right matrices come from memory, and not from cache
  bool stages_rows = false;  // each task first copies its rows, which tasks side by side repeat
  bool has_rounded_rows = false;  // the left rows are as simd::round_row leaves them
  bool turns_columns = false;     // each tile transposes the columns that it reads in place
  bool reads_unsigned = false;    // right matrices of bytes that lie unpacked are uint8
  bool mends_sums = false;        // int8 sums must be exact, and would saturate on this processor

  // For a right operand that a run gives: packed, unless that would cost more than it saves. With
  // `in_steps`, the rows come a few at a time.
  static GemmProblem of_computed(const WeightView& view, int64_t batches, int64_t rows,
                                 const Tuning& tuning, bool in_steps = false);

  double flops() const { return 2.0 * batches * rows * right.depth * right.columns; }
  // In simple operations on one element.
  double cost(const Tuning& tuning) const;

  bool uses_amx(const Tuning& tuning) const { return tuning.amx && right.type != DType::F32; }
  DType left_type() const { return right.is_int8() || has_rounded_rows ? DType::U8 : right.type; }
  bool has_plain_bytes() const { return pitch && right.is_int8(); }
  simd::ByteProducts byte_products(const Tuning& tuning) const {
    using enum simd::ByteProducts;
    return tuning.vnni ? Vnni : mends_sums ? Mended : Saturating;
  }
  // The op that makes a left operand of that type fit, or null if it already does.
  simd::TileOp converter(DType type) const;
  // Kernels read a row of the left operand to a multiple of this. Floats there must be 0.
  int64_t depth_multiple(const Tuning& tuning) const;

  int64_t step_pitch() const {
    return pitch && right.block > 1 ? *pitch : right.block * (right.narrow ? 2 : 4);
  }
  int64_t panel_pitch() const {
    return !pitch            ? right.panel_bytes()
           : right.block > 1 ? right.block * right.element_bytes()
                             : *pitch;
  }
};

// What all the calls to one Tile have in common. Pitches count bytes.
struct TileShape {
  int64_t rows, columns;  // of a whole tile
  int64_t left_pitch, out_pitch;
  bool bias = false;
  float low = -simd::kInfinity, high = simd::kInfinity;
};

struct TileCall {
  int64_t rows, depth, columns;  // no more than those of the shape and the problem
  const std::byte* left;
  const std::byte* right;  // the panel of the first column
  std::byte* out;
  std::byte* scratch;
  simd::Rescale results = {};          // products of floats read only its `finish`
  const uint8_t* risks = nullptr;      // of an int8 panel
  const std::byte* padding = nullptr;  // see simd::Product
  std::span<const simd::Upcoming> upcoming = {};
};

class Tile {
 public:
  virtual ~Tile() = default;
  virtual void run(const TileCall& call) const = 0;
  virtual int64_t scratch_bytes() const { return 0; }
};

struct GemmKernel {
  const char* name;
  Fuses fuses;  // how much of an epilogue it applies to sums of floats
  // Whether it can run the problem, and whether it then should.
  bool (*accepts)(const GemmProblem&, const Tuning&);
  bool (*suits)(const GemmProblem&, const Tuning&);
  // The heights of tiles should be multiples of this.
  int64_t (*row_block)(const GemmProblem&, const Tuning&);
  // Charges the step for what the tile holds, and names the step's kernel.
  std::shared_ptr<const Tile> (*make)(const GemmProblem&, const TileShape&, const Tuning&, Step&);
  bool takes_row_bias = false;
};

inline bool always(const GemmProblem&, const Tuning&) { return true; }

// The `make` of a kernel whose tiles hold nothing.
template <class Made, const GemmKernel& kernel>
std::shared_ptr<const Tile> make_tile(const GemmProblem& problem, const TileShape& shape,
                                      const Tuning& tuning, Step& step) {
  if (!step.kernel) step.kernel = kernel.name;
  return std::make_shared<Made>(problem, shape, tuning);
}

extern const GemmKernel kOneDnnKernel, kStreamedKernel, kDotsKernel, kCodedKernel, kWidenedKernel,
    kPlainBytesKernel, kTurningKernel;

// The forced kernel if it accepts the problem, or else the first that accepts and suits it.
const GemmKernel& choose_kernel(const GemmProblem& problem, const Tuning& tuning);

// For tests: a slow kernel of oneDNN's is an error, where ours would otherwise take its place.
extern std::atomic<bool> refuse_reference_kernels;

}  // namespace ep
