// Nothing but fused multiply-adds, or reads, on the widest vectors. Compiled on the machine that it
// measures.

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

// Reads page-aligned bytes as so many streams side by side, of which processors like 1 to 4.
extern "C" float read_memory(const char* data, long bytes, long streams) {
  constexpr long kAhead = 4096;
  const long part = bytes / streams / kAhead * kAhead;
  Vector sum = {};
  for (long at = 0; at < part; at += 2 * sizeof(Vector)) {
    for (const char* from = data + at; from < data + streams * part; from += part) {
      for (unsigned long line = 0; line < 2 * sizeof(Vector); line += 64)
        __builtin_prefetch(from + kAhead + line);
      sum += reinterpret_cast<const Vector*>(from)[0] + reinterpret_cast<const Vector*>(from)[1];
    }
  }
  float total = 0;
  for (int lane = 0; lane < kLanes; ++lane) total += sum[lane];
  return total;
}
