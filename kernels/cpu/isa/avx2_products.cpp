#if defined(__x86_64__)
#include "simd/products.h"

namespace dotgen::avx2 {

const Products products{kVectorBytes, find_kernel<>, find_outer};

}  // namespace dotgen::avx2
#endif
