// Carries a cache of keys and values over to its next state, with some new rows at its end.
#pragma once

#include "kernels/sequence/head_rows.h"
#include "kernels/sequence/rotation.h"

namespace ep {

struct KeysAndValues {
  Tensor k, v;  // [batch, heads, rows, size]
};

struct Append {
  // For one of the batch: the past's rows [from, from + kept) go first, and the new rows follow.
  struct Move {
    int64_t from, kept;
  };
  // Turns the new keys, and the queries along with them.
  struct Turn {
    Rotation rotation;
    std::function<int64_t(const Task&, int64_t batch, int64_t row)> position;
    Tensor q, turned_q;
  };

  std::optional<KeysAndValues> past, added;
  KeysAndValues present;  // whose other rows are zeroed, unless it is the past's own memory
  std::function<Move(const Task&, int64_t batch)> move;
  bool shifts = false;  // `from` may be above 0
  std::optional<Turn> turn = {};
};

// `step` has declared what the functions and the rotation read.
void plan_append(Planner& planner, Step step, Append append);

}  // namespace ep
