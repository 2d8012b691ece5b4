#include "simd/products.h"

namespace dotgen::baseline {

const Products products{kVectorBytes, find_kernel<>, find_outer};

}  // namespace dotgen::baseline
