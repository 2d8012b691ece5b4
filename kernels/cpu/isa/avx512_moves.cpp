#if defined(__x86_64__)
#include "simd/moves.h"

const dotgen::Moves dotgen::avx512::moves = kMoves;
#endif
