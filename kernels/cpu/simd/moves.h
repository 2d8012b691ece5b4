// Everything but the products, for the instruction set that the file is compiled for.
#pragma once

#include "simd/convert.h"
#include "simd/copy.h"
#include "simd/epilogue.h"
#include "simd/transpose.h"

namespace dotgen {
namespace {

constexpr Moves kMoves{find_runs,    convert_runs,  find_transpose, find_fill,
                       find_convert, find_condense, find_finish,    find_conjugate};

}  // namespace
}  // namespace dotgen
