#if defined(__x86_64__)
#include "simd/moves.h"

namespace dotgen::avx2 {

const Moves moves = kMoves;

}  // namespace dotgen::avx2
#endif
