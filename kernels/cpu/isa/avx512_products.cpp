#if defined(__x86_64__)
#include "simd/products.h"

const dotgen::Products dotgen::avx512::products{kVectorBytes, find_kernel<>};
#endif
