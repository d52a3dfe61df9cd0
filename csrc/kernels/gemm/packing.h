// Puts right-hand matrices into the layout that a OneDnnTile reads.
#pragma once

#include "kernels/gemm/onednn_tile.h"
#include "plan/planner.h"

namespace ep {

inline Attribute precision() { return choice("precision", {"f32", "bf16", "emulated_bf16"}); }
constexpr Types kLeftFloats{DType::F32, DType::BF16};
// A Signature's check for matmul and its kin.
void check_product(const Program& program, const Instruction& instruction);

// What an instruction's `precision` attribute and the type of its weights ask for.
Arithmetic arithmetic_of(const Instruction& instruction, DType weights);

struct WeightLayout {
  Format format;
  int64_t depth, columns;

  int64_t panels() const { return ceil_div(columns, format.block); }
  int64_t panel_bytes() const {
    return checked_multiply(round_up(depth, format.depth_multiple),
                            format.block * size_of(format.right_type()));
  }
  int64_t bytes() const { return checked_multiply(panels(), panel_bytes()); }
  // Of the panel that starts at `column`.
  int64_t offset_of_column(int64_t column) const { return column / format.block * panel_bytes(); }
  int64_t index_of(int64_t k, int64_t column) const;  // in elements
};

// A tensor read as a stack of matrices.
struct Matrices {
  DType type;
  Axes batch, depth, columns;

  static Matrices of(const Tensor& tensor, int64_t depth_axes, int64_t column_axes);
};

// Packs one panel, padding it with zeros. The source may be smaller than the packing.
void pack_panel(const WeightLayout& packing, const Matrices& source, const std::byte* matrix,
                int64_t panel, std::byte* out);
// The same for a block of a plain matrix.
void pack_block(const WeightLayout& packing, simd::Strided<const std::byte> source, DType type,
                int64_t depth, int64_t columns, std::byte* out);

// A stack of packed matrices, one after another: a constant's, or else a step's result.
struct RightOperand {
  WeightLayout packing;
  const std::byte* constant = nullptr;
  Tensor computed = {};
};

struct Weight {
  WeightLayout packing;
  Block storage;
};

// Packs a view of constant `value`, unless another instruction already has.
std::shared_ptr<Weight> pack_constant(Program& program, int value, const Tensor& view,
                                      int64_t depth_axes, int64_t column_axes,
                                      Arithmetic arithmetic);
// The instruction's packed constant if it has one; otherwise emits a step that packs `view`.
RightOperand packed_operand(Planner& planner, const Weight* constant, const Tensor& view,
                            int64_t depth_axes, int64_t column_axes, Arithmetic arithmetic);

}  // namespace ep
