// Copies between strided arrays and packed buffers. They know sizes, not types.
#pragma once

#include "simd/vector.h"

namespace dotgen {
namespace {

// Moves a piece in each of N rows. `Bytes` is its size, or 0 if that is not a constant.
template <int Bytes, int N>
DOTGEN_INLINE void move_pieces(char* const (&to)[N], const char* const (&from)[N], Offsets at,
                               Index bytes) {
  if constexpr (Bytes > 0) {
    DOTGEN_UNROLL for (int n = 0; n < N; ++n) {
      __builtin_memcpy(to[n] + at.target, from[n] + at.source, Bytes);
    }
  } else if (bytes < kVectorBytes) {
    DOTGEN_UNROLL for (int n = 0; n < N; ++n) {
      move_short(to[n] + at.target, from[n] + at.source, bytes);
    }
  } else {
    const Index last = bytes - kVectorBytes;
    for (Index i = 0;; i += kVectorBytes) {
      if (i > last) i = last;
      DOTGEN_UNROLL for (int n = 0; n < N; ++n) {
        store(to[n] + at.target + i, load<Vector<char>>(from[n] + at.source + i));
      }
      if (i == last) break;
    }
  }
}

template <int Bytes, int N>
DOTGEN_INLINE void copy_rows(const Copy& copy, const Offsets* cross, const char* source,
                             char* target, Lookahead& ahead) {
  const char* from[N];
  char* to[N];
  DOTGEN_UNROLL for (int n = 0; n < N; ++n) {
    from[n] = source + cross[n].source, to[n] = target + cross[n].target;
  }
  if constexpr (Bytes > 0) advance(ahead, N * copy.inner.size);
  for (Index i = 0; i < copy.inner.size; ++i) {
    const Index bytes = Bytes == 0 && copy.lengths ? copy.lengths[i] : copy.piece_bytes;
    if constexpr (Bytes == 0) advance(ahead, N * (bytes / 32 + 2));
    move_pieces<Bytes>(to, from, copy.inner.at[i], bytes);
  }
}

template <int Bytes>
void copy_runs(const Copy& shared, const char* source, char* target, Lookahead& ahead) {
  const Copy copy = shared;  // stores cannot alias this one
  for (Index o = 0; o < copy.outer.size; ++o) {
    const char* const from = source + copy.outer.at[o].source;
    char* const to = target + copy.outer.at[o].target;
    Index i = 0;
    for (; i + 4 <= copy.cross.size; i += 4)
      copy_rows<Bytes, 4>(copy, copy.cross.at + i, from, to, ahead);
    const Offsets* const rest = copy.cross.at + i;
    if (copy.cross.size - i == 3) copy_rows<Bytes, 3>(copy, rest, from, to, ahead);
    if (copy.cross.size - i == 2) copy_rows<Bytes, 2>(copy, rest, from, to, ahead);
    if (copy.cross.size - i == 1) copy_rows<Bytes, 1>(copy, rest, from, to, ahead);
  }
}

CopyKernel find_runs(Index piece_bytes) {
  switch (piece_bytes) {
    case 1:
      return copy_runs<1>;
    case 2:
      return copy_runs<2>;
    case 4:
      return copy_runs<4>;
    case 8:
      return copy_runs<8>;
    case 16:
      return copy_runs<16>;
    case 32:
      return copy_runs<32>;
    default:
      return copy_runs<0>;
  }
}

void convert_runs(const Copy& shared, const char* source, char* target, Lookahead& ahead) {
  const Copy copy = shared;  // stores cannot alias this one
  for (Index o = 0; o < copy.outer.size; ++o) {
    for (Index c = 0; c < copy.cross.size; ++c) {
      for (Index i = 0; i < copy.inner.size; ++i) {
        const Offsets outer = copy.outer.at[o], cross = copy.cross.at[c], inner = copy.inner.at[i];
        advance(ahead, 8 + copy.piece_bytes / 16);
        copy.convert(source + outer.source + cross.source + inner.source,
                     target + outer.target + cross.target + inner.target, copy.piece_elements);
      }
    }
  }
}

template <class T>
void fill_runs(const Copy& shared, const char* source, char* target, Lookahead& ahead) {
  const Copy copy = shared;  // stores cannot alias this one
  const Index bytes = copy.piece_bytes;
  const Index whole = bytes / kVectorBytes * kVectorBytes, rest = bytes - whole;
  for (Index o = 0; o < copy.outer.size; ++o) {
    for (Index i = 0; i < copy.inner.size; ++i) {
      const char* const from = source + copy.outer.at[o].source + copy.inner.at[i].source;
      char* const first = target + copy.outer.at[o].target + copy.inner.at[i].target;
      advance(ahead, copy.cross.size * (2 + bytes / 32));
      for (Index c = 0; c < copy.cross.size; ++c) {
        const auto value = splat<Vector<T>>(load<T>(from + copy.cross.at[c].source));
        char* const to = first + copy.cross.at[c].target;
        DOTGEN_ROLLED for (Index at = 0; at < whole; at += kVectorBytes) store(to + at, value);
        if (rest) store_first(to + whole, value, rest);
      }
    }
  }
}

CopyKernel find_fill(Index size) {
  return size == 1   ? fill_runs<uint8_t>
         : size == 2 ? fill_runs<uint16_t>
         : size == 4 ? fill_runs<uint32_t>
                     : fill_runs<uint64_t>;
}

}  // namespace
}  // namespace dotgen
