// What the process may use: instruction set, threads and cache. Read once, when the module loads.
#pragma once

#include "simd/kernels.h"

namespace dotgen {

struct Machine {
  const char* isa;  // a name that DOTGEN_ISA takes
  const Products* products;
  const Moves* moves;
  // Kernels on instructions that some AVX-512 processors add, or null.
  FindKernel vnni, bfloat16;
  int threads;
  // Steps are planned for this many threads even where OMP_NUM_THREADS asks for fewer, so that
  // their bits do not depend on it.
  int cores;
  Index l2_bytes, l3_bytes;
  const Products* halves = nullptr;  // kernels that convert halves in registers
  const SemiringKernels* semirings = baseline::semirings;

  const SemiringKernels& semiring(Arithmetic arithmetic) const {
    return semirings[int(arithmetic) - int(Arithmetic::kMaxPlusFloat32)];
  }
};

// Takes effect only before the first call of `machine`. 0 is no limit.
void limit_cores(long cores);

const Machine& machine();

}  // namespace dotgen
