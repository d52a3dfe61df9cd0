// Nothing but fused multiply-adds on the widest vectors. Compiled on the machine that it measures.

#ifdef __AVX512F__
constexpr int kLanes = 16;
#else
constexpr int kLanes = 8;
#endif

// Enough independent sums to hide the latency of two units, and few enough for 16 registers.
constexpr int kSums = 12;

using Vector = float __attribute__((vector_size(kLanes * sizeof(float))));

// Returns the number of floating-point operations done.
extern "C" double multiply_add(long rounds) {
  volatile float unknown = 0.5f;  // keeps the compiler from working out the result
  const Vector factor = Vector{} + unknown;
  Vector sums[kSums];
  for (Vector& sum : sums) sum = Vector{} + unknown;
  for (long round = 0; round < rounds; ++round) {
#pragma GCC unroll 12
    for (Vector& sum : sums) sum = sum * factor + factor;
  }
  for (const Vector& sum : sums) {
    for (int lane = 0; lane < kLanes; ++lane) unknown = sum[lane];
  }
  return 2.0 * kLanes * kSums * static_cast<double>(rounds);
}
