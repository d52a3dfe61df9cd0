// Attention over keys whose number only the run may know. The heads that share K and V meet each
// block of them together, and long runs of keys are split over the threads.
#pragma once

#include "kernels/sequence/head_rows.h"

namespace ep {

struct GroupedAttention {
  // What one of the batch attends to.
  struct Span {
    int64_t keys;
    int64_t position = 0;     // of the first query among them
    int64_t bias_column = 0;  // of the first key
  };
  // Which rows come out as zeros.
  enum class Zeroes { None, Hidden, HiddenOrNan };

  Tensor q, k, v;  // of four axes. K and V may be f16 or bf16, and may have fewer heads
  float scale;
  // Without it, all the keys.
  std::function<Span(const Task&, int64_t batch)> span = {};
  bool is_causal = false;
  int64_t window = -1;  // the keys that a query sees, its own included; -1 for all
  float softcap = 0;
  std::optional<Tensor> bias = {};   // of four axes, which broadcast
  std::optional<Tensor> sinks = {};  // for each head, the score of a key that has no value
  Zeroes zeroes = Zeroes::None;
  // Applied to the scores of all the heads, as a matrix. Only where `is_one_tile`.
  std::optional<Chain> score_chain = {};

  // Whether the operands fit together, and none is empty but for its keys.
  bool fits() const;
  bool is_one_tile() const;
  // Whether a bias's other axes than the last broadcast to those of the scores.
  bool takes(const Tensor& bias) const;
};

// Into how many parts to split each of so many pieces of work, for the threads to share them
// evenly.
int64_t parts_for(const Planner& planner, int64_t pieces);

// `step` has declared what `span` and the chain read. The result is [batch, heads, queries, width],
// with the heads inside the queries.
Tensor plan_grouped_attention(Planner& planner, Step step, GroupedAttention attention);

}  // namespace ep
