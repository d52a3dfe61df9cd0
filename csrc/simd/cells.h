// One step of one sequence through a recurrent cell. Gates are `hidden` floats each, in ONNX's
// order.
#pragma once

#include <cstdint>

namespace ep::simd {

struct Cell {
  int64_t hidden;
  const float* x;         // the input's share of the gates
  float* gates;           // the state's share
  const float* per_unit;  // an LSTM's peepholes or a GRU's reset bias, if any
  float* h;               // the state, which is updated
  float* y;               // and its copy
};

void lstm_cell(const Cell& cell, float* c);
// A GRU that resets the product of its state.
void gru_cell(const Cell& cell);
// One that resets its state first: `reset` gets that, and `candidate` is then its product.
void reset_gru_state(const Cell& cell, float* reset);
void update_gru_state(const Cell& cell, const float* candidate);
// A plain RNN, with tanh or else Relu.
void plain_cell(const Cell& cell, bool rectifies);

}  // namespace ep::simd
