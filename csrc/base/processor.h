// What the processor offers, as oneDNN sees it, so that ONEDNN_MAX_CPU_ISA limits our kernels too.
#pragma once

#include <string>

namespace ep {

struct Processor {
  bool supported;  // has AVX2, FMA and F16C
  bool avx512;
  bool vnni;
  bool bf16;
  std::string instruction_set;
};

const Processor& processor();

// The physical cores that this thread may run on.
int physical_cores();

std::string onednn_version();

}  // namespace ep
