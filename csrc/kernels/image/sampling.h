// Where a resize reads along one axis, and with what weights.
#pragma once

#include "program/program.h"

namespace ep {

struct Stretch {
  int64_t from, to;
  float scale;
};

class Sampling {
 public:
  // Those that the constructor needs.
  static Attributes attributes();
  Sampling(const Instruction& resize, const Stretch& axis);

  // How many entries of the input make one of the result. The nearest alone has no weight.
  int64_t taps() const { return taps_; }

  // Fills the taps of the result's entries [begin, end), in tables that start at entry 0.
  void fill(int64_t begin, int64_t end, int64_t* sources, float* weights) const;

 private:
  // Both are in the order of their attribute's words.
  enum class Coordinates { HalfPixel, Symmetric, PyTorch, AlignCorners, Asymmetric, TensorFlow };
  enum class Rounding { PreferFloor, PreferCeil, Floor, Ceil, Simple };

  float position(int64_t index) const;
  int64_t nearest(int64_t index) const;
  void linear(int64_t index, int64_t* sources, float* weights) const;
  void cubic(int64_t index, int64_t* sources, float* weights) const;

  Stretch axis_;
  int64_t taps_;
  Coordinates coordinates_;
  Rounding rounding_;
  float cubic_coefficient_;
  bool excludes_outside_;
};

}  // namespace ep
