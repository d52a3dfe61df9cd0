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
  int64_t most_bytes = INT64_MAX;  // that packing may take
};

// Verifies the Programs, and packs or copies their constants, after which the memory that those
// came in may go. The partitions of a graph come together, so that they can share a table.
// False if there was nothing to do, as with a file whose weights suit this processor.
bool pack(std::vector<Program>& programs, const LoadOptions& options);

// Of Programs that have been packed.
std::vector<std::shared_ptr<Executable>> make_executables(std::vector<Program> programs,
                                                          const LoadOptions& options);

// Copies the constants that are not in row-major order, and packs nothing.
void make_dense(Program& program);

}  // namespace ep
