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

template <class T>
void fill_runs(const Copy& shared, const char* source, char* target, Lookahead& ahead) {
  const Copy copy = shared;  // stores cannot alias this one
  const Index bytes = copy.piece_bytes;
  for (Index o = 0; o < copy.outer.size; ++o) {
    for (Index c = 0; c < copy.cross.size; ++c) {
      for (Index i = 0; i < copy.inner.size; ++i) {
        const Offsets outer = copy.outer.at[o], cross = copy.cross.at[c], inner = copy.inner.at[i];
        const auto value =
            splat<Vector<T>>(load<T>(source + outer.source + cross.source + inner.source));
        char* const to = target + outer.target + cross.target + inner.target;
        advance(ahead, 4 + bytes / 32);
        Index at = 0;
        for (; at + kVectorBytes <= bytes; at += kVectorBytes) store(to + at, value);
        if (at < bytes) store_first(to + at, value, bytes - at);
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

// Interleaves the low or high halves of each 16 bytes, which hold `Count` elements.
template <int Count, int Half>
struct Interleave {
  static constexpr unsigned char source(int lane, int lanes) {
    return lane / Count * Count + lane % Count / 2 + Half * Count / 2 + lane % 2 * lanes;
  }
};

// Transposes `Bytes / Size` rows. Each vector is loaded as 16 bytes from each of `Bytes / 16` rows,
// which leaves only the cheap shuffles that stay within 16 bytes.
template <int Size, int Bytes>
DOTGEN_INLINE void transpose_rows(const Offsets* inner, OffsetTable cross, const char* source,
                                  char* target) {
  constexpr int kCount = 16 / Size, kRows = Bytes / Size;
  using V = Vector<std::conditional_t<Size == 4, float, Unsigned<Size>>, Bytes>;
  const char* rows[kRows];
  DOTGEN_UNROLL for (int r = 0; r < kRows; ++r) rows[r] = source + inner[r].source;
  target += inner->target;

  const Index last = cross.size - kCount;
  for (Index i = 0;; i += kCount) {
    if (i > last) i = last;
    V v[kCount];
    DOTGEN_UNROLL for (int r = 0; r < kCount; ++r) {
#if defined(__AVX2__)
      if constexpr (Bytes == 32) {
        const __m256 low = _mm256_castps128_ps256(load<__m128>(rows[r] + i * Size));
        v[r] = V(_mm256_insertf128_ps(low, load<__m128>(rows[kCount + r] + i * Size), 1));
        continue;
      }
#endif
      v[r] = load<V>(rows[r] + i * Size);
    }
    if constexpr (kCount > 1) {
      DOTGEN_UNROLL for (int round = 1; round < kCount; round *= 2) {
        V next[kCount];
        DOTGEN_UNROLL for (int r = 0; r < kCount / 2; ++r) {
          next[2 * r] = shuffle<Interleave<kCount, 0>>(v[r], v[r + kCount / 2]);
          next[2 * r + 1] = shuffle<Interleave<kCount, 1>>(v[r], v[r + kCount / 2]);
        }
        DOTGEN_UNROLL for (int r = 0; r < kCount; ++r) v[r] = next[r];
      }
    }
    DOTGEN_UNROLL for (int r = 0; r < kCount; ++r) store(target + cross.at[i + r].target, v[r]);
    if (i == last) break;
  }
}

// Needs 16 bytes of cross entries. A last group of rows or columns overlaps the one before it.
template <int Size>
void transpose(const Copy& shared, const char* source, char* target, Lookahead& ahead) {
  constexpr int kWide = kVectorBytes > 16 ? 32 : 16;
  const Copy copy = shared;  // stores cannot alias this one
  const Offsets* const inner = copy.inner.at;
  const Index size = copy.inner.size;
  // A panel may end anywhere in the target.
  const auto is_whole = [&](Index first, Index rows) {
    return first >= 0 && first + rows <= size &&
           inner[first + rows - 1].target - inner[first].target == (rows - 1) * Size;
  };
  for (Index o = 0; o < copy.outer.size; ++o) {
    const char* const from = source + copy.outer.at[o].source;
    char* const to = target + copy.outer.at[o].target;
    for (Index i = 0; i < size;) {
      constexpr Index kNarrow = 16 / Size;
      const Index first = i + kNarrow <= size ? i : size - kNarrow;
      advance(ahead, 4 + 2 * copy.cross.size);
      if (is_whole(i, kWide / Size)) {
        transpose_rows<Size, kWide>(inner + i, copy.cross, from, to);
        i += kWide / Size;
      } else if (is_whole(first, kNarrow)) {
        transpose_rows<Size, 16>(inner + first, copy.cross, from, to);
        i = first + kNarrow;
      } else {
        for (Index j = 0; j < copy.cross.size; ++j) {
          __builtin_memcpy(to + inner[i].target + copy.cross.at[j].target,
                           from + inner[i].source + j * Size, Size);
        }
        ++i;
      }
    }
  }
}

template <class T>
constexpr Index kStretch = 256 / sizeof(T);

// Pixels and points: N interleaved channels to N planes. The compiler vectorises these loops.
template <class T, int N>
void split_channels(const Copy& copy, const char* source, char* target, Lookahead& ahead) {
  for (Index o = 0; o < copy.outer.size; ++o) {
    const char* const from = source + copy.outer.at[o].source;
    char* planes[N];
    for (int n = 0; n < N; ++n)
      planes[n] = target + copy.outer.at[o].target + copy.cross.at[n].target;
    for (Index start = 0; start < copy.inner.size; start += kStretch<T>) {
      const Index end =
          start + kStretch<T> < copy.inner.size ? start + kStretch<T> : copy.inner.size;
      advance(ahead, 16 * N);
      DOTGEN_INDEPENDENT for (Index i = start; i < end; ++i) {
        for (int n = 0; n < N; ++n) {
          store(planes[n] + i * sizeof(T), load<T>(from + (i * N + n) * sizeof(T)));
        }
      }
    }
  }
}

template <class T, int N>
void join_channels(const Copy& copy, const char* source, char* target, Lookahead& ahead) {
  for (Index o = 0; o < copy.outer.size; ++o) {
    char* const to = target + copy.outer.at[o].target;
    const char* planes[N];
    for (int n = 0; n < N; ++n)
      planes[n] = source + copy.outer.at[o].source + copy.inner.at[n].source;
    for (Index start = 0; start < copy.cross.size; start += kStretch<T>) {
      const Index end =
          start + kStretch<T> < copy.cross.size ? start + kStretch<T> : copy.cross.size;
      advance(ahead, 16 * N);
      DOTGEN_INDEPENDENT for (Index i = start; i < end; ++i) {
        for (int n = 0; n < N; ++n) {
          store(to + (i * N + n) * sizeof(T), load<T>(planes[n] + i * sizeof(T)));
        }
      }
    }
  }
}

bool has_steps(OffsetTable table, Index source, Index target) {
  for (Index i = 0; i < table.size; ++i) {
    if (table.at[i].source != i * source || table.at[i].target != i * target) return false;
  }
  return table.size >= kFewestPixels;
}

template <class T>
CopyKernel find_transpose_of(const Copy& copy) {
  constexpr Index kSize = sizeof(T);
  const Index inner = copy.inner.size, cross = copy.cross.size;
  if (cross <= 4 && has_steps(copy.inner, cross * kSize, kSize)) {
    return cross == 2   ? split_channels<T, 2>
           : cross == 3 ? split_channels<T, 3>
                        : split_channels<T, 4>;
  }
  if (inner <= 4 && has_steps(copy.cross, kSize, inner * kSize)) {
    return inner == 2   ? join_channels<T, 2>
           : inner == 3 ? join_channels<T, 3>
                        : join_channels<T, 4>;
  }
  return inner * kSize >= 16 && cross * kSize >= 16 ? transpose<kSize> : copy_runs<kSize>;
}

CopyKernel find_transpose(const Copy& copy) {
  if (copy.inner.size < 2 || copy.cross.size < 2) return find_runs(copy.piece_bytes);
  switch (copy.piece_bytes) {
    case 1:
      return find_transpose_of<uint8_t>(copy);
    case 2:
      return find_transpose_of<uint16_t>(copy);
    case 4:
      return find_transpose_of<uint32_t>(copy);
    case 8:
      return find_transpose_of<uint64_t>(copy);
    default:
      return find_runs(copy.piece_bytes);
  }
}

}  // namespace
}  // namespace dotgen
