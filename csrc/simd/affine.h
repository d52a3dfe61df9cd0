// Arithmetic on floats that spares a chain a pass: an operand may be one number for each row, and a
// product may be added to at once.
#pragma once

#include "simd/simd.h"

namespace ep::simd {

// `name` is add, sub, mul, div, max, min, or mul_add, which rounds its product as mul does. Bit i
// of `one_for_each_row` marks operand i. Null if there is no such loop.
TileOp find_affine_op(std::string_view name, unsigned one_for_each_row);

}  // namespace ep::simd
