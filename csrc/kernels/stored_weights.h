// Packed weights on their way into a file, and out of one that any processor may have written.
#pragma once

#include "kernels/tuning.h"
#include "program/program.h"

namespace ep {

// Keeps a small file from asking for much memory or time.
class Allowance {
 public:
  explicit Allowance(int64_t bytes) : most_(bytes) {}

  void take(int64_t bytes) {
    taken_ = checked_add(taken_, bytes);
    require(taken_ <= most_, "its weights would take far more memory than its size explains");
  }
  bool is_used() const { return taken_ > 0; }

 private:
  int64_t most_, taken_ = 0;
};

// Whether the instruction's weight is held in 16 bits if they lose nothing.
bool may_narrow(const Instruction& instruction, const WeightLayout& layout, const Tuning& tuning);
// A gather's table of two axes, as the matrix that its weight holds.
Matrices table_matrix(const Instruction& gather, const Tensor& table);

// Gives each instruction of a packed Program that has a weight its arrangement.
void note_arrangements(Program& program, const Tuning& tuning);

// Checks each weight that an instruction came with, and takes away those that its kernel would not
// read here. Their constants get their contents back, in the memory that is returned.
std::map<CacheKey, Block> unpack_unsuitable(std::vector<Program>& programs, const Tuning& tuning,
                                            Allowance allowance);

}  // namespace ep
