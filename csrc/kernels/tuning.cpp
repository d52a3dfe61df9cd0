#include "kernels/tuning.h"

namespace ep {

Tuning Tuning::of(const Processor& processor) {
  // The caches are those of the smallest such processor.
  // clang-format off
  //                 lanes  vnni   bf16   amx    l1        l2          task   flops  oneDNN's rows
  const Tuning avx2  {8,    false, false, false, 32 << 10,  256 << 10, 24000, 12,    48, 192};
  const Tuning avx512{16,   false, false, false, 32 << 10, 1024 << 10, 24000, 24,    48, 192};
  const Tuning amx   {16,   true,  true,  true,  48 << 10, 2048 << 10, 24000, 24,    16, 320};
  // clang-format on
  Tuning tuning = processor.amx ? amx : processor.avx512 ? avx512 : avx2;
  tuning.vnni = processor.vnni;
  tuning.bf16 = processor.bf16;
  if (processor.amd) tuning.least_widened_rows = 256;  // it converts beside its multiplying units
  if (processor.l1_bytes > 0) tuning.l1 = processor.l1_bytes;
  if (processor.l2_bytes > 0) tuning.l2 = processor.l2_bytes;
  return tuning;
}

}  // namespace ep
