#include "simd/cells.h"

#include "simd/targets.h"

#define HWY_TARGET_INCLUDE "simd/cells.cpp"
#include <hwy/foreach_target.h>

#include "simd/math-inl.h"

#if EP_TARGET_IS_USED
HWY_BEFORE_NAMESPACE();
namespace ep::simd::HWY_NAMESPACE {
namespace {

// One vector of a cell's units.
template <class Lanes>
struct Units {
  const Cell& cell;
  int64_t first;
  Lanes lanes;

  HWY_INLINE V load(const float* row, int gate = 0) const {
    return lanes.load(row + gate * cell.hidden + first);
  }
  HWY_INLINE void store(V v, float* row) const { lanes.store(v, row + first); }
  HWY_INLINE V sum(int gate) const { return load(cell.x, gate) + load(cell.gates, gate); }
  HWY_INLINE void set_state(V h) const { store(h, cell.h), store(h, cell.y); }
};

template <class Body>
HWY_INLINE void for_units(const Cell cell, Body body) {
  for_vectors(0, cell.hidden, [&](int64_t i, auto lanes) EP_LAMBDA {
    body(Units<decltype(lanes)>{cell, i, lanes});
  });
}

void lstm_cell(const Cell& cell, float* c) {
  enum { kInput, kOutput, kForget, kCandidate };
  const float* const peepholes = cell.per_unit;
  for_units(cell, [=](auto units) EP_LAMBDA {
    const auto open = [&](int gate, V memory) EP_LAMBDA {
      const V sum = units.sum(gate);
      return sigmoid(peepholes ? hn::MulAdd(units.load(peepholes, gate), memory, sum) : sum);
    };
    const V old = units.load(c);
    const V memory =
        hn::MulAdd(open(kForget, old), old, open(kInput, old) * tanh(units.sum(kCandidate)));
    units.store(memory, c);
    units.set_state(open(kOutput, memory) * tanh(memory));
  });
}

enum GruGate { kUpdate, kReset, kNew };

template <class Lanes>
HWY_INLINE void blend_in(const Units<Lanes>& units, V candidate) {
  const V next = tanh(candidate + units.load(units.cell.x, kNew));
  units.set_state(hn::MulAdd(units.load(units.cell.h) - next, sigmoid(units.sum(kUpdate)), next));
}

void gru_cell(const Cell& cell) {
  for_units(cell, [](auto units) EP_LAMBDA {
    V candidate = units.load(units.cell.gates, kNew);
    if (units.cell.per_unit) candidate = candidate + units.load(units.cell.per_unit);
    blend_in(units, candidate * sigmoid(units.sum(kReset)));
  });
}

void reset_gru_state(const Cell& cell, float* reset) {
  for_units(cell, [=](auto units) EP_LAMBDA {
    units.store(units.load(units.cell.h) * sigmoid(units.sum(kReset)), reset);
  });
}

void update_gru_state(const Cell& cell, const float* candidate) {
  for_units(cell, [=](auto units) EP_LAMBDA { blend_in(units, units.load(candidate)); });
}

void plain_cell(const Cell& cell, bool rectifies) {
  for_units(cell, [=](auto units) EP_LAMBDA {
    units.set_state(rectifies ? hn::Max(zero(), units.sum(0)) : tanh(units.sum(0)));
  });
}

}  // namespace
}  // namespace ep::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace ep::simd {

void lstm_cell(const Cell& cell, float* c) { EP_DISPATCH(lstm_cell)(cell, c); }

void gru_cell(const Cell& cell) { EP_DISPATCH(gru_cell)(cell); }

void reset_gru_state(const Cell& cell, float* reset) { EP_DISPATCH(reset_gru_state)(cell, reset); }

void update_gru_state(const Cell& cell, const float* candidate) {
  EP_DISPATCH(update_gru_state)(cell, candidate);
}

void plain_cell(const Cell& cell, bool rectifies) { EP_DISPATCH(plain_cell)(cell, rectifies); }

}  // namespace ep::simd
#endif
