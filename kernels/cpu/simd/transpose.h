// Copies whose source and target are contiguous along different axes.
#pragma once

#include "simd/copy.h"

namespace dotgen {
namespace {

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
