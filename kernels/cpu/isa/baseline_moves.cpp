#include "simd/moves.h"

const dotgen::Moves dotgen::baseline::moves = kMoves;
