#include "simd/products.h"

namespace dotgen::baseline {

const Products products{kVectorBytes, find_kernel<>};

}  // namespace dotgen::baseline
