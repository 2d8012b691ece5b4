#if defined(__x86_64__)
#include "simd/halves.h"

namespace dotgen::avx512 {

const Products halves{kVectorBytes, find_half_kernel, find_half_outer};

}  // namespace dotgen::avx512
#endif
