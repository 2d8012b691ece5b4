// One pass over contiguous buffers of sums.
#pragma once

#include "simd/vector.h"

namespace dotgen {
namespace {

struct Buffers {
  const char *sums, *other;
  char* target;
  Index count;
};

// Stores `update(x, y)` for each vector x of the sums, where y is the same vector of the other.
template <class T, class Update>
DOTGEN_INLINE void update_each(const Buffers at, const Update& update) {
  using V = Vector<T>;
  const Index bytes = at.count * sizeof(T);
  for (Index i = 0; i < bytes; i += kVectorBytes) {
    const bool is_whole = __builtin_expect(i + kVectorBytes <= bytes, 1);
    const V x = is_whole ? load<V>(at.sums + i) : load_first<V>(at.sums + i, bytes - i);
    const V y = is_whole ? load<V>(at.other + i) : load_first<V>(at.other + i, bytes - i);
    const V result = update(x, y);
    is_whole ? store(at.target + i, result) : store_first(at.target + i, result, bytes - i);
  }
}

}  // namespace
}  // namespace dotgen
