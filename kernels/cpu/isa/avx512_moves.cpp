#if defined(__x86_64__)
#include "simd/moves.h"

namespace dotgen::avx512 {

const Moves moves = kMoves;

}  // namespace dotgen::avx512
#endif
