#include "base/processor.h"

#include <oneapi/dnnl/dnnl.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <set>

namespace ep {
namespace {

Processor detect() {
  const dnnl_cpu_isa_t isa = dnnl_get_effective_cpu_isa();
  const auto has = [&](dnnl_cpu_isa_t wanted) { return (isa & wanted) == wanted; };
  const std::pair<dnnl_cpu_isa_t, const char*> names[] = {
      {dnnl_cpu_isa_avx512_core_amx, "avx512_core_amx"},
      {dnnl_cpu_isa_avx512_core_bf16, "avx512_core_bf16"},
      {dnnl_cpu_isa_avx512_core_vnni, "avx512_core_vnni"},
      {dnnl_cpu_isa_avx512_core, "avx512_core"},
      {dnnl_cpu_isa_avx2_vnni, "avx2_vnni"},
      {dnnl_cpu_isa_avx2, "avx2"},
  };
  const auto best = std::ranges::find_if(names, [&](const auto& name) { return has(name.first); });
  const bool avx512 = has(dnnl_cpu_isa_avx512_core);
  return {
      .supported = best != std::end(names) && __builtin_cpu_supports("fma") &&
                   __builtin_cpu_supports("f16c") && __builtin_cpu_supports("bmi2"),
      .avx512 = avx512,
      .vnni = has(avx512 ? dnnl_cpu_isa_avx512_core_vnni : dnnl_cpu_isa_avx2_vnni),
      .bf16 = has(dnnl_cpu_isa_avx512_core_bf16),
      .amx = has(dnnl_cpu_isa_avx512_core_amx),
      .l1_bytes = std::max(0L, sysconf(_SC_LEVEL1_DCACHE_SIZE)),
      .l2_bytes = std::max(0L, sysconf(_SC_LEVEL2_CACHE_SIZE)),
      .instruction_set = best != std::end(names) ? best->second : "older than avx2",
      .amd = __builtin_cpu_is("amd") != 0,
  };
}

}  // namespace

const Processor& processor() {
  static const Processor* found = new Processor(detect());  // outlives every session
  return *found;
}

int physical_cores() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return 1;
  std::set<std::string> cores;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &allowed)) continue;
    std::string siblings = std::to_string(cpu);
    std::ifstream("/sys/devices/system/cpu/cpu" + siblings + "/topology/thread_siblings_list") >>
        siblings;
    cores.insert(siblings);
  }
  return static_cast<int>(cores.size());
}

std::string onednn_version() {
  const dnnl_version_t& version = *dnnl_version();
  return std::to_string(version.major) + "." + std::to_string(version.minor) + "." +
         std::to_string(version.patch);
}

}  // namespace ep
