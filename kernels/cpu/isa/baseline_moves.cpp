#include "simd/moves.h"

namespace dotgen::baseline {

const Moves moves = kMoves;

}  // namespace dotgen::baseline
