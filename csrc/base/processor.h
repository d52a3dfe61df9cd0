// What the processor offers, as oneDNN sees it, so that ONEDNN_MAX_CPU_ISA limits our kernels too.
#pragma once

#include <cstdint>
#include <string>

namespace ep {

struct Processor {
  bool supported;  // has AVX2, FMA and F16C
  bool avx512;
  bool vnni;
  bool bf16;
  bool amx;
  int64_t l1_bytes, l2_bytes;  // of one core's data caches; 0 if the system does not say
  std::string instruction_set;
  bool amd = false;
};

const Processor& processor();

// The physical cores that this thread may run on.
int physical_cores();

std::string onednn_version();

}  // namespace ep
