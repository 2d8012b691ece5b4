#include "simd/semiring_products.h"

namespace dotgen::baseline {

const SemiringKernels* const semirings = kSemirings;

}  // namespace dotgen::baseline
