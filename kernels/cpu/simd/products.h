// Which product kernels exist. Each one costs build time, so the rarer types get fewer shapes.
#pragma once

#include "simd/lanes.h"
#include "simd/outer.h"
#include "simd/tile.h"

namespace dotgen {
namespace {

template <class A, Form F, int R, int C, bool AllShapes, int MostRows>
constexpr Kernel kernel_if_built() {
  constexpr int kSpare = A::kSumRegisters + (kVectorBytes == 16 || !AllShapes);
  constexpr bool kFits = R <= MostRows && R * C * A::kSumRegisters + C + kSpare <= kRegisters;
  if constexpr (F == Form::kTile) {
    if constexpr (kFits && (AllShapes || C <= 2)) return tile<A, R, C>;
  } else if constexpr (kFits && (AllShapes ? R <= 4 : R <= 2 && C <= 2)) {
    if constexpr (F == Form::kLanes) return lanes<A, R, C>;
    if constexpr (F == Form::kDot) return dot<A, R, C>;
  }
  return nullptr;
}

template <class A, Form F, bool AllShapes, int MostRows, int... I>
Kernel find_shape(int rows, int cols, std::integer_sequence<int, I...>) {
  static constexpr Kernel kTable[] = {
      kernel_if_built<A, F, I / kMaxTileCols + 1, I % kMaxTileCols + 1, AllShapes, MostRows>()...};
  return kTable[(rows - 1) * kMaxTileCols + cols - 1];
}

template <class A, Form F, bool AllShapes = false, int MostRows = kMaxTileRows>
Kernel find_shape(int rows, int cols) {
  using Shapes = std::make_integer_sequence<int, kMaxTileRows * kMaxTileCols>;
  return find_shape<A, F, AllShapes, MostRows>(rows, cols, Shapes{});
}

template <class A, bool AllShapes = false>
Kernel find_lanewise(Form form, int rows, int cols) {
  return form == Form::kLanes ? find_shape<A, Form::kLanes, AllShapes>(rows, cols)
                              : find_shape<A, Form::kDot, AllShapes>(rows, cols);
}

template <class A, bool AllTiles = false, bool AllLanewise = AllTiles>
Kernel find_any(Form form, int rows, int cols) {
  return form == Form::kTile ? find_shape<A, Form::kTile, AllTiles>(rows, cols)
                             : find_lanewise<A, AllLanewise>(form, rows, cols);
}

// Tiles of bools and of narrow integers run on kBits, kPairs and kQuads.
template <bool Wide = (kVectorBytes > 16 || kRegisters > 16)>
Kernel find_kernel(Form form, Arithmetic arithmetic, int rows, int cols) {
  switch (arithmetic) {
    case Arithmetic::kBool:
      return find_lanewise<Bools>(form, rows, cols);
    case Arithmetic::kUInt8:
      return find_lanewise<Plain<uint8_t>>(form, rows, cols);
    case Arithmetic::kUInt16:
      return find_lanewise<Plain<uint16_t>>(form, rows, cols);
    case Arithmetic::kUInt32:
      return find_any<Plain<uint32_t>>(form, rows, cols);
    case Arithmetic::kUInt64:
      return find_any<Plain<uint64_t>>(form, rows, cols);
    case Arithmetic::kFloat32:
      return find_any<Plain<float>, Wide>(form, rows, cols);
    case Arithmetic::kFloat64:
      return find_any<Plain<double>, Wide>(form, rows, cols);
    case Arithmetic::kComplex64:
      return find_any<Complex<float>, Wide, false>(form, rows, cols);
    case Arithmetic::kComplex128:
      return find_any<Complex<double>, Wide, false>(form, rows, cols);
    case Arithmetic::kPairs:
      return find_shape<Pairs, Form::kTile>(rows, cols);
    case Arithmetic::kBits:
      return find_shape<Bits, Form::kTile>(rows, cols);
    default:
      return nullptr;
  }
}

inline Kernel find_outer(Arithmetic arithmetic) {
  switch (arithmetic) {
    case Arithmetic::kUInt32:
      return outer<Plain<uint32_t>>;
    case Arithmetic::kUInt64:
      return outer<Plain<uint64_t>>;
    case Arithmetic::kFloat32:
      return outer<Plain<float>>;
    case Arithmetic::kFloat64:
      return outer<Plain<double>>;
    case Arithmetic::kComplex64:
      return outer<Complex<float>>;
    case Arithmetic::kComplex128:
      return outer<Complex<double>>;
    default:
      return nullptr;
  }
}

}  // namespace
}  // namespace dotgen
