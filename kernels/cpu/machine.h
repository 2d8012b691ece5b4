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
  Index l2_bytes;
};

const Machine& machine();

}  // namespace dotgen
