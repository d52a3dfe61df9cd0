// Chooses the layout of a product's right-hand matrices, and puts them into it.
#pragma once

#include "kernels/tuning.h"
#include "program/program.h"
#include "simd/simd.h"

namespace ep {

enum class Precision { F32, BF16, EmulatedBF16 };

inline Attribute precision_attribute() {
  return choice("precision", {"f32", "bf16", "emulated_bf16"});
}
// What the instruction's attribute comes to on this processor.
Precision precision_of(const Instruction& instruction, const Tuning& tuning);

// The one place that picks a layout for a product. uint8 is held as int8, less 128.
WeightView product_view(const Matrices& source, Precision precision, const Tuning& tuning);

constexpr DType kNarrowTypes[] = {DType::F16, DType::BF16};
// Whether a matmul's constant would be held in 16 bits, if they lost nothing.
bool can_narrow(const WeightLayout& layout, const Tuning& tuning);
// The first of those types that holds all of a constant of f32 exactly.
std::optional<DType> narrow_type(const Constant& constant);

// Packs one panel of the whole stack, from the tensor whose first element is at `data`.
void pack_panel(const WeightView& view, const std::byte* data, int64_t panel,
                const PanelTarget& target);
// The same from a constant, which may be in parts.
void pack_panel(const WeightView& view, const Constant& constant, int64_t panel,
                const PanelTarget& target);
// Packs a plain matrix of floats, which may be smaller than the layout's. Panels that it does not
// reach are left alone.
void pack_block(const WeightLayout& layout, simd::Strided<const std::byte> source, int64_t depth,
                int64_t columns, std::byte* out);

// Undoes pack_panel for a whole stack, as far as its layout has kept the values.
void unpack(const Weight& weight, const Matrices& target, std::byte* data);

// Copies a column or a row of a packed matrix of f32 or int8 to `out`, as it was in `type`.
// `spare` has room for the line as it is held.
void unpack_line(const Weight& weight, bool is_column, int64_t index, DType type, std::byte* out,
                 std::byte* spare);

}  // namespace ep
