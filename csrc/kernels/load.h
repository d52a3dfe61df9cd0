// Makes Programs ready to run on this processor.
#pragma once

#include "kernels/tuning.h"
#include "plan/executable.h"

namespace ep {

struct LoadOptions {
  Tuning tuning = Tuning::of(processor());
  int threads = 1;
  bool winograd = true;
  bool measure = false;
  bool runs_serially = false;
};

// Verifies the Programs, and packs or copies their constants, after which the memory that those
// came in may go. The partitions of a graph come together, so that they can share a table.
std::vector<std::shared_ptr<Executable>> load(std::vector<Program> programs,
                                              const LoadOptions& options);

}  // namespace ep
