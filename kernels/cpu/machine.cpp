#include "machine.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <fstream>
#include <string>
#include <thread>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace dotgen {
namespace {

constexpr int kMaxThreads = 256;

int quota_cores = kMaxThreads;

int count_threads(int cores) {
  const char* text = std::getenv("OMP_NUM_THREADS");
  const long asked = text ? std::strtol(text, nullptr, 10) : 0;
  return asked > 0 ? static_cast<int>(std::min<long>(asked, kMaxThreads)) : cores;
}

int count_cores() {
  int cores = static_cast<int>(std::thread::hardware_concurrency());
#if defined(__linux__)
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) cores = CPU_COUNT(&allowed);
#endif
  return std::max(1, std::min(cores, quota_cores));
}

// glibc knows no cache of an ARM processor, but Linux lists them. Returns 0 if it does not.
long listed_cache_bytes(int level) {
  long kibibytes = 0;
  std::ifstream("/sys/devices/system/cpu/cpu0/cache/index" + std::to_string(level) + "/size") >>
      kibibytes;
  return kibibytes << 10;
}

Index l2_bytes() {
  long bytes = 0;
#if defined(_SC_LEVEL2_CACHE_SIZE)
  bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
#endif
  if (bytes <= 0) bytes = listed_cache_bytes(2);
  return bytes > 0 ? std::clamp<Index>(bytes, 256 << 10, 2 << 20) : 512 << 10;
}

// A virtual machine may report the L3 of the whole socket, of which a core reaches only a part.
Index l3_bytes() {
  long bytes = 0;
#if defined(_SC_LEVEL3_CACHE_SIZE)
  bytes = sysconf(_SC_LEVEL3_CACHE_SIZE);
#endif
  if (bytes <= 0) bytes = listed_cache_bytes(3);
  return bytes > 0 ? std::clamp<Index>(bytes, 8 << 20, 32 << 20) : 32 << 20;
}

#if defined(__x86_64__)
// Compilers of a few years ago have no `__builtin_cpu_supports` for these two.
bool has_f16c() {
  unsigned a, b, c, d;
  return __get_cpuid(1, &a, &b, &c, &d) && (c >> 29 & 1);
}

bool has_avx512_bfloat16() {
  unsigned a, b, c, d;
  return __get_cpuid_count(7, 1, &a, &b, &c, &d) && (a >> 5 & 1);
}
#endif

Machine detect() {
  const int cores = count_cores(), threads = count_threads(cores);
  Machine found{"baseline", &baseline::products,      &baseline::moves, nullptr,   nullptr,
                threads,    std::max(cores, threads), l2_bytes(),       l3_bytes()};
#if defined(__x86_64__)
  const char* text = std::getenv("DOTGEN_ISA");
  const std::string cap = text ? text : "";
  __builtin_cpu_init();
  const bool has_avx2 =
      __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && has_f16c();
  if (cap == "baseline" || !has_avx2) return found;
  found.isa = "avx2", found.products = &avx2::products, found.moves = &avx2::moves;
  found.halves = &avx2::halves, found.semirings = avx2::semirings;

  const bool has_avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                          __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  if (cap == "avx2" || !has_avx512) return found;
  found.isa = "avx512", found.products = &avx512::products, found.moves = &avx512::moves;
  found.halves = &avx512::halves, found.semirings = avx512::semirings;

  if (cap == "avx512" || !__builtin_cpu_supports("avx512vnni")) return found;
  found.isa = "avx512vnni", found.vnni = avx512::find_vnni_kernel;
  // Intel's bfloat16 dot product is slower than the two multiply-adds that it replaces.
  if (has_avx512_bfloat16() && __builtin_cpu_is("amd"))
    found.bfloat16 = avx512::find_bfloat16_kernel;
#endif
  return found;
}

}  // namespace

void limit_cores(long cores) {
  if (cores > 0) quota_cores = static_cast<int>(std::min<long>(cores, kMaxThreads));
}

const Machine& machine() {
  static const Machine found = detect();
  return found;
}

}  // namespace dotgen
