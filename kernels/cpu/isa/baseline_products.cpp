#include "simd/products.h"

const dotgen::Products dotgen::baseline::products{kVectorBytes, find_kernel<>};
