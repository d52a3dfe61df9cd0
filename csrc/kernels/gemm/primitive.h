// Every call into oneDNN: a matmul of one fixed size, on the calling thread.
#pragma once

#include "program/weights.h"
#include "simd/simd.h"

namespace ep {

class Primitive {
 public:
  // What one takes with its code, as measured. oneDNN does not say.
  static constexpr int64_t kBytes = 384 << 10;

  // out = clamp(left x right + bias), in f32 or int32. Pitches count elements.
  struct Shape {
    DType right_type;
    int64_t block;
    int64_t rows, depth, columns;
    int64_t left_pitch, out_pitch;
    bool bias = false;
    float low = -simd::kInfinity, high = simd::kInfinity;
  };

  // One that is alive in the process, or else a new one. Null if oneDNN has no fast kernel for it.
  static std::shared_ptr<const Primitive> get(const Shape& shape);
  static bool has_fast_int8();

  struct Parts;
  explicit Primitive(std::unique_ptr<const Parts> parts);
  ~Primitive();

  void run(const void* left, const void* right, const float* bias, void* out,
           void* scratchpad) const;
  int64_t scratchpad_bytes() const;
  const char* kernel() const;

 private:
  std::unique_ptr<const Parts> parts_;
};

}  // namespace ep
