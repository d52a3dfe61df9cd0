// All that the kernels know of the processor. None of them looks at it, so a test can ask how they
// would plan for any other.
#pragma once

#include <string>

#include "base/processor.h"

namespace ep {

struct Tuning {
  int64_t lanes;  // floats in a vector
  bool vnni, bf16, amx;
  int64_t l1, l2;  // bytes of one core's data caches

  // A trip to the thread pool takes about as long as this many simple operations on one element.
  double task_cost;
  // A product of floats does about this many in the time of one such operation.
  double flops_per_operation;
  // Rows in a whole number of oneDNN's register blocks.
  int64_t onednn_rows;
  // With fewer rows, oneDNN waits for its weights where our kernel has fetched them ahead.
  int64_t least_onednn_rows;
  // From so many rows on, widening 16-bit weights once is quicker than in each block's registers.
  int64_t least_widened_rows = 48;

  std::string forced_kernel = {};  // for tests: it runs every product that it accepts

  // The row for the processor's instruction set, with its caches.
  static Tuning of(const Processor& processor);

  int64_t widest_block() const { return 4 * lanes; }
  // AMX reads a row of bf16 to the next multiple of this, and an infinity there spoils its sums.
  int64_t bf16_depth_multiple() const { return amx ? 32 : 2; }
};

}  // namespace ep
