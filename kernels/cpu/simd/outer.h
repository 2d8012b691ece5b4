// The kernel of long rows with nothing to sum: each row of c is b times one element of a.
#pragma once

#include "simd/arithmetic.h"

namespace dotgen {
namespace {

// Takes the blocks of a tile, in which b is contiguous if it has one term. A tile would spend
// longer on setting up each sum than on the sum.
template <class A>
DOTGEN_KERNEL void outer(const Product& product, const Patch& patch, const Pointers& at) {
  using V = typename A::V;
  constexpr Index kStep = 4 * kVectorBytes, kStretch = 8 * kStep;
  const A arithmetic(product);
  const View a = product.a, b = product.b;
  const Range rows = patch.rows;
  const Index bytes = patch.cols.end * A::kSize, stepped = bytes / kStep * kStep;
  const bool bypasses = can_bypass(4) && at.bypasses;
  Lookahead& ahead = *at.ahead;

  for (Index batch = patch.batch.begin; batch < patch.batch.end; ++batch) {
    const char* const a_item = at.a + a.batch[batch];
    const char* const from = at.b + b.batch[batch];
    char* const c_item = at.c + product.c_batch[batch];
    for (Index row = rows.begin; row < rows.end; ++row) {
      const auto factor = A::broadcast(a_item + a.free[row]);
      char* const to = c_item + product.c_rows[row];
      const auto product_at = [&](Index offset) {
        typename A::Sum sum;
        A::clear(sum);
        A::multiply_add(sum, factor, load<V>(from + offset));
        return arithmetic.total(sum);
      };
      Index col = 0;
      while (col < stepped) {
        const Index end = col + kStretch < stepped ? col + kStretch : stepped;
        advance(ahead, cycles_for((end - col) / kVectorBytes));
        if (bypasses) {
          for (; col < end; col += kStep) {
            DOTGEN_UNROLL for (Index i = 0; i < kStep; i += kVectorBytes)
                store_past_cache(to + col + i, product_at(col + i));
          }
        }
        for (; col < end; col += kStep) {
          DOTGEN_UNROLL for (Index i = 0; i < kStep; i += kVectorBytes)
              store(to + col + i, product_at(col + i));
        }
      }
      for (; col + kVectorBytes <= bytes; col += kVectorBytes) store(to + col, product_at(col));
      if (col == bytes) continue;
      // A last vector that overlaps the one before is quicker than a partial store.
      if (col) {
        store(to + bytes - kVectorBytes, product_at(bytes - kVectorBytes));
      } else {
        store_first(to, product_at(0), bytes);
      }
    }
  }
}

}  // namespace
}  // namespace dotgen
