// Quantised weights as a model holds them: each column's codes in a row of bytes, with a scale and
// a zero point for each block of them.
#pragma once

#include "kernels/gemm/packing.h"

namespace ep {

class Codes {
 public:
  // Where the instruction's operands are.
  struct Data {
    const std::byte *codes, *scales, *zeros;
  };
  enum Input { kCodes = 1, kScales, kZeros };

  static std::vector<Operand> operands(Role role);
  static Attributes attributes();
  static void check(const Program& program, const Instruction& instruction);

  // Throws unless the tensors, which are dense or matrices, have the shapes that the sizes ask for.
  Codes(const Instruction& instruction, const Tensor& codes, const Tensor& scales,
        const Tensor* zeros);

  int64_t depth() const { return depth_; }
  int64_t columns() const { return codes_.shape[0]; }
  // Given the data, its scales take the fewest bits that lose nothing.
  WeightLayout layout(const Data* data = nullptr) const;
  void pack(const Data& data, const WeightLayout& layout, int64_t panel, std::byte* out) const;
  void widen_column(const Data& data, int64_t column, float* out) const;

 private:
  int64_t block_of(int64_t group) const {
    return block_ == coding_.group ? group : group * coding_.group / block_;
  }
  float scale(const Data& data, int64_t column, int64_t group) const;
  float zero(const Data& data, int64_t column, int64_t group) const;
  void pack_words(const Data& data, int64_t left, int64_t width, int64_t group,
                  std::byte* out) const;

  int64_t block_;
  Coding coding_;
  int64_t depth_;
  uint8_t sign_bits_;              // which turn a byte of signed codes into unsigned ones, in order
  Tensor codes_, scales_, zeros_;  // each as a row for each column
};

// An instruction's codes, scales and zeros, if all are constants.
struct ConstantCodes {
  Codes codes;
  Codes::Data data;

  // None either if their shapes are invalid, which planning then reports.
  static std::optional<ConstantCodes> of(const Program& program, const Instruction& instruction);
  WeightStore::Pack packer(const WeightLayout& layout) const;
};

// As Codes::widen_column, from a packed weight.
void widen_column(const Weight& weight, int64_t column, float* out);

}  // namespace ep
