#if defined(__x86_64__)
#include "simd/semiring_products.h"

namespace dotgen::avx2 {

const SemiringKernels* const semirings = kSemirings;

}  // namespace dotgen::avx2
#endif
