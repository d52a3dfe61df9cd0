// Elementwise loops that spare a chain a pass: an operand may be one number for each row, and a
// product may be added to at once.
#pragma once

#include "simd/simd.h"

namespace ep::simd {

// As find_op, where bit i of `numbers` marks operand i as one number for each row of so many
// `columns`. With no such operand, find_op knows these loops too, and among them mul_add, which
// rounds its product as mul does.
TileOp find_op_on_numbers(std::string_view name, DType in, DType out, unsigned numbers,
                          int64_t columns = 0);

}  // namespace ep::simd
