// Tiles on the dot-product instructions that some AVX-512 processors add. They are spelt in
// assembly so that the file needs no flag that would let the compiler use them anywhere else.
#if defined(__x86_64__)
#if !defined(__clang__)
// Otherwise GCC 12 keeps two copies of each sum that an `asm` updates, which halves the speed.
#pragma GCC optimize("no-tree-ter")
#endif
#include "simd/products.h"

namespace dotgen {
namespace {

struct VnniPairs : Plain<uint32_t> {
  using Plain::Plain;
  static DOTGEN_INLINE void multiply_add(V& sum, V a, V b) {
    asm("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  }
};

// The instruction reads a as unsigned and b as signed, which makes no difference modulo 256.
struct Quads : Plain<uint32_t> {
  using Plain::Plain;
  static DOTGEN_INLINE void multiply_add(V& sum, V a, V b) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  }
};

struct BFloat16Pairs : Plain<float> {
  using Plain::Plain;
  static DOTGEN_INLINE V broadcast(const char* from) { return V(Plain<uint32_t>::broadcast(from)); }
  static DOTGEN_INLINE void multiply_add(V& sum, V a, V b) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  }
};

struct GradualBFloat16Pairs : BFloat16Pairs {
  using BFloat16Pairs::BFloat16Pairs;
  static DOTGEN_INLINE void multiply_add(V& sum, V a, V b) {
    using Word = BitsOf<V>;
    sum += V(Word(a) & 0xffff0000) * V(Word(b) & 0xffff0000);
    sum += V(Word(a) << 16) * V(Word(b) << 16);
  }
};

}  // namespace

Kernel avx512::find_vnni_kernel(Form, Arithmetic arithmetic, int rows, int cols) {
  return arithmetic == Arithmetic::kQuads ? find_shape<Quads, Form::kTile, true>(rows, cols)
                                          : find_shape<VnniPairs, Form::kTile, true>(rows, cols);
}

// A block picks between the two when it runs, so they must have the same shapes.
Kernel avx512::find_bfloat16_kernel(Form, Arithmetic arithmetic, int rows, int cols) {
  return arithmetic == Arithmetic::kBFloat16
             ? find_shape<BFloat16Pairs, Form::kTile, true>(rows, cols)
             : find_shape<GradualBFloat16Pairs, Form::kTile, true>(rows, cols);
}

}  // namespace dotgen
#endif
