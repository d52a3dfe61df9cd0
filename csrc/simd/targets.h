// Include before Highway. A file in this folder compiles its loops once for each target.
#pragma once

#define HWY_DISABLED_TARGETS (~(HWY_AVX2 | HWY_AVX3 | HWY_SSE2 | HWY_EMU128 | HWY_SCALAR))
#define HWY_DISABLE_PCLMUL_AES
#define HWY_HEADER_ONLY

#include <algorithm>
#include <cmath>
#include <cstring>
#include <type_traits>
#include <utility>

#include "base/error.h"
#include "base/processor.h"
#include "simd/simd.h"

// Highway also passes over each file for its baseline target, for which we want no code.
#define EP_TARGET_IS_USED (HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3)

#define EP_DISPATCH(function) (use_avx512() ? N_AVX3::function : N_AVX2::function)

namespace ep::simd {

inline bool use_avx512() {
  static const bool use = processor().avx512;
  return use;
}

}  // namespace ep::simd
