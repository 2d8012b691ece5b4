// Which kernels the semirings have. Those whose terms take many instructions need no large tiles.
#pragma once

#include "simd/products.h"
#include "simd/semirings.h"
#include "simd/update.h"

namespace dotgen {
namespace {

// Writes nan to the rows and columns of a tile's patch whose operands are bad. Each operand is read
// once more, where the tiles have read it once for each of the other's rows.
template <class A>
__attribute__((noinline)) void spoil(const Product& product, const Patch& patch, const Pointers& at,
                                     Index vectors) {
  using V = typename A::V;
  using T = LaneOf<V>;
  constexpr Index kLanes = kLanesOf<V>;
  const auto any_bad = [&](const View& view, const char* line, auto element) {
    decltype(A::bad(element) | A::bad(element)) bad{};
    for (Index run = patch.runs.begin; run < patch.runs.end; ++run) {
      const char* from = line + view.runs[run];
      _Pragma("GCC unroll 4") for (Index k = 0; k < product.run_length; ++k, from += view.k_step) {
        bad |= A::bad(load<decltype(element)>(from));
      }
    }
    return bad;
  };
  for (Index batch = patch.batch.begin; batch < patch.batch.end; ++batch) {
    const auto write = [&](Range rows, Range cols) {
      for (Index row = rows.begin; row < rows.end; ++row) {
        char* const to = at.c + product.c_batch[batch] + product.c_rows[row];
        for (Index col = cols.begin; col < cols.end; ++col)
          store(to + col * sizeof(T), std::numeric_limits<T>::quiet_NaN());
      }
    };
    const View &a = product.a, &b = product.b;
    for (Index row = patch.rows.begin; row < patch.rows.end; ++row) {
      if (any_bad(a, at.a + a.batch[batch] + a.free[row], T{})) write({row, row + 1}, patch.cols);
    }
    const char* panel = at.b + b.batch[batch] + patch.first_panel * b.panel_step;
    for (Index col = patch.cols.begin, vector = 0; col < patch.cols.end; col += kLanes) {
      const auto bad = any_bad(b, panel + vector * kVectorBytes, V{});
      for (Index lane = 0; lane < kLanes && col + lane < patch.cols.end; ++lane) {
        if (bad[lane]) write(patch.rows, {col + lane, col + lane + 1});
      }
      if (++vector == vectors) vector = 0, panel += b.panel_step;
    }
  }
}

template <class A, int R, int C>
void checked_tile(const Product& product, const Patch& patch, const Pointers& at) {
  tile<A, R, C>(product, patch, at);
  spoil<A>(product, patch, at, C);
}

template <class A, int... I>
Kernel find_checked_tile(int rows, int cols, std::integer_sequence<int, I...>) {
  static constexpr Kernel kTable[] = {checked_tile<A, I / 2 + 1, I % 2 + 1>...};
  return cols <= 2 && 2 * rows <= int(sizeof...(I)) ? kTable[2 * rows + cols - 3] : nullptr;
}

// The shapes of one column and up to `Rows` rows.
template <class A, int Rows, bool HasTiles = true>
Kernel find_narrow(Form form, int rows, int cols) {
  if (cols > 1 || rows > Rows) return nullptr;
  if constexpr (Rows > 1) {
    if (rows < Rows) return find_narrow<A, Rows - 1, HasTiles>(form, rows, cols);
  }
  if constexpr (HasTiles) {
    if (form == Form::kTile) return tile<A, Rows, 1>;
  }
  if constexpr (Rows <= 2) return form == Form::kLanes ? lanes<A, Rows, 1> : dot<A, Rows, 1>;
  return nullptr;
}

template <class A>
void combine(const Epilogue&, const char* sums, const char* addend, char* target, Index count) {
  using V = typename A::V;
  constexpr Index kParts = A::kSize / sizeof(LaneOf<V>);
  update_each<LaneOf<V>>({sums, addend, target, kParts * count},
                         [](V x, V y) { return A::add(x, y); });
}

template <class A, int Rows>
constexpr SemiringKernels kNarrow{[](Form form, Arithmetic, int rows, int cols) {
                                    return find_narrow<A, Rows>(form, rows, cols);
                                  },
                                  combine<A>};

// Six rows of two vectors fill 16 registers. With 32, more would save no arithmetic.
template <class T, Semiring S>
constexpr SemiringKernels kExtreme{
    [](Form form, Arithmetic, int rows, int cols) {
      using Shapes = std::make_integer_sequence<int, (kVectorBytes > 16 ? 6 : 4) * 2>;
      return form == Form::kTile ? find_checked_tile<Extreme<T, S>>(rows, cols, Shapes{})
                                 : find_narrow<CheckedExtreme<T, S>, 2, false>(form, rows, cols);
    },
    combine<Extreme<T, S>>};

// In the order of `Arithmetic`, from kMaxPlusFloat32 on.
constexpr SemiringKernels kSemirings[] = {kExtreme<float, Semiring::kMaxPlus>,
                                          kExtreme<double, Semiring::kMaxPlus>,
                                          kExtreme<float, Semiring::kMinPlus>,
                                          kExtreme<double, Semiring::kMinPlus>,
                                          kExtreme<float, Semiring::kMaxTimes>,
                                          kExtreme<double, Semiring::kMaxTimes>,
                                          kNarrow<LogSum<float>, 2>,
                                          kNarrow<LogSum<double>, 2>,
                                          kNarrow<Tagged<float>, 6>,
                                          kNarrow<Tagged<double>, 6>,
                                          kNarrow<Saturating<Semiring::kMaxPlus>, 4>,
                                          kNarrow<Saturating<Semiring::kMinPlus>, 4>,
                                          kNarrow<Saturating<Semiring::kMaxTimes>, 1>};

}  // namespace
}  // namespace dotgen
