// The kernels that multiply vectors of a by vectors of b, lane by lane, in R x C sums at once.
#pragma once

#include "simd/arithmetic.h"

namespace dotgen {
namespace {

// The sums of R rows and C columns, and where those lie.
template <class A, int R, int C>
struct Grid {
  using V = typename A::V;
  using Sums = typename A::Sum[R][C];

  const char *rows[R], *cols[C];

  DOTGEN_INLINE Grid(const char* a, const Index* a_free, const char* b, const Index* b_free) {
    DOTGEN_UNROLL for (int r = 0; r < R; ++r) rows[r] = a + a_free[r];
    DOTGEN_UNROLL for (int c = 0; c < C; ++c) cols[c] = b + b_free[c];
  }

  static DOTGEN_INLINE void clear(Sums& sums) {
    DOTGEN_UNROLL for (int i = 0; i < R * C; ++i) A::clear(sums[i / C][i % C]);
  }

  // Clearing both factors beyond `bytes` keeps whatever lies there out of the sums.
  template <bool Partial = false>
  DOTGEN_INLINE void multiply_add(Sums& sums, Index a_at, Index b_at, Index bytes = 0) const {
    V b[C];
    DOTGEN_UNROLL for (int c = 0; c < C; ++c) {
      b[c] = A::load_b(cols[c] + b_at);
      if constexpr (Partial) b[c] = padded<A>(b[c], bytes);
    }
    DOTGEN_UNROLL for (int r = 0; r < R; ++r) {
      V a = A::load_a(rows[r] + a_at);
      if constexpr (Partial) a = first_bytes(a, bytes);
      const auto factor = A::spread(a);
      DOTGEN_UNROLL for (int c = 0; c < C; ++c) A::multiply_add(sums[r][c], factor, b[c]);
    }
  }
};

// Computes U vectors of the batch from byte `lane` on, of which the last has `last_bytes`.
template <class A, int R, int C, int U>
DOTGEN_INLINE void lanes_at(const A& arithmetic, const Product& product, Range runs,
                            const Grid<A, R, C>& grid, char* const (&c)[R * C], bool accumulate,
                            bool bypasses, Index lane, Index last_bytes) {
  typename Grid<A, R, C>::Sums sums[U];
  DOTGEN_UNROLL for (int u = 0; u < U; ++u) grid.clear(sums[u]);
  Index run = runs.begin;
  do {
    Index a_at = product.a.runs[run] + lane, b_at = product.b.runs[run] + lane;
    Index left = product.run_length;
    do {
      DOTGEN_UNROLL for (int u = 0; u < U; ++u) {
        grid.multiply_add(sums[u], a_at + u * kVectorBytes, b_at + u * kVectorBytes);
      }
      a_at += product.a.k_step, b_at += product.b.k_step;
      keep_in_register(a_at), keep_in_register(b_at);
    } while (--left);
  } while (++run < runs.end);

  if (can_bypass(U) && bypasses && last_bytes >= kVectorBytes) {
    DOTGEN_UNROLL for (int i = 0; i < R * C; ++i) {
      DOTGEN_UNROLL for (int u = 0; u < U; ++u) {
        store_past_cache(c[i] + lane + u * kVectorBytes, arithmetic.total(sums[u][i / C][i % C]));
      }
    }
  } else if (last_bytes >= kVectorBytes) {
    DOTGEN_UNROLL for (int i = 0; i < R * C; ++i) {
      DOTGEN_UNROLL for (int u = 0; u < U; ++u) {
        store_result<A>(c[i] + lane + u * kVectorBytes, arithmetic.total(sums[u][i / C][i % C]),
                        accumulate);
      }
    }
  } else if constexpr (U == 1) {
    typename A::V totals[R * C];
    DOTGEN_UNROLL for (int i = 0; i < R * C; ++i) {
      totals[i] = arithmetic.total(sums[0][i / C][i % C]);
    }
    DOTGEN_ROLLED for (int i = 0; i < R * C; ++i) {
      store_result<A>(c[i] + lane, totals[i], accumulate, last_bytes);
    }
  }
}

template <class A, int R, int C>
void lanes(const Product& shared, const Patch& patch, const Pointers& at) {
  const Product product = shared;  // a copy that stores cannot alias
  const A arithmetic(product);
  const Range runs = patch.runs;
  const Index end = patch.batch.end * A::kSize;
  Lookahead& ahead = *at.ahead;
  const Index vector_cycles =
      cycles_for((R * C + 2) * (product.run_length * (runs.end - runs.begin) + 2));
  const bool accumulate = at.accumulate, bypasses = at.bypasses;
  for (Index row = patch.rows.begin; row < patch.rows.end; row += R) {
    for (Index col = patch.cols.begin; col < patch.cols.end; col += C) {
      const Grid<A, R, C> grid(at.a, product.a.free + row, at.b, product.b.free + col);
      char* c[R * C];
      DOTGEN_UNROLL for (int i = 0; i < R * C; ++i) {
        c[i] = at.c + product.c_rows[row + i / C] + product.c_cols[col + i % C];
      }
      Index lane = patch.batch.begin * A::kSize;
      if constexpr (R * C == 1 && !kIsLong<A>) {
        for (; lane + kLoneVectors * kVectorBytes <= end; lane += kLoneVectors * kVectorBytes) {
          advance(ahead, kLoneVectors * vector_cycles);
          lanes_at<A, R, C, kLoneVectors>(arithmetic, product, runs, grid, c, accumulate, bypasses,
                                          lane, kVectorBytes);
        }
      }
      for (; lane < end; lane += kVectorBytes) {
        advance(ahead, vector_cycles);
        lanes_at<A, R, C, 1>(arithmetic, product, runs, grid, c, accumulate, bypasses, lane,
                             end - lane);
      }
    }
  }
}

template <int Lanes>
struct Rotate {
  static constexpr unsigned source(int lane, int lanes) { return (lane + Lanes) % lanes; }
};

// Returns 16 bytes whose first element is the sum of the elements in the first `Bytes` of `value`.
template <class A, int Bytes, class V>
DOTGEN_INLINE auto fold(V value) {
  if constexpr (Bytes > 16) {
    return fold<A, Bytes / 2>(A::add(half_of<0>(value), half_of<1>(value)));
  } else if constexpr (Bytes > A::kSize) {
    using Pattern = Rotate<Bytes / 2 / sizeof(LaneOf<V>)>;
    return fold<A, Bytes / 2>(A::add(value, shuffle<Pattern>(value, value)));
  } else {
    return value;
  }
}

template <class A, int R, int C>
void dot(const Product& shared, const Patch& patch, const Pointers& at) {
  // Independent sums hide the latency of a multiply-add.
  constexpr int U = R * C * A::kSumRegisters <= 2 ? 4 / (R * C * A::kSumRegisters) : 1;
  const Product product = shared;  // a copy that stores cannot alias
  const A arithmetic(product);
  const View &a = product.a, &b = product.b;
  const Range runs = patch.runs;
  Lookahead& ahead = *at.ahead;
  const Index vectors = product.run_length * A::kSize / kVectorBytes;
  const Index last_bytes = product.run_length * A::kSize % kVectorBytes;
  const bool accumulate = at.accumulate;

  for (Index row = patch.rows.begin; row < patch.rows.end; row += R) {
    for (Index col = patch.cols.begin; col < patch.cols.end; col += C) {
      const Grid<A, R, C> grid(at.a, a.free + row, at.b, b.free + col);
      for (Index batch = patch.batch.begin; batch < patch.batch.end; ++batch) {
        typename Grid<A, R, C>::Sums sums[U];
        DOTGEN_UNROLL for (int u = 0; u < U; ++u) grid.clear(sums[u]);
        for (Index run = runs.begin; run < runs.end; ++run) {
          Index a_at = a.batch[batch] + a.runs[run], b_at = b.batch[batch] + b.runs[run];
          Index left = vectors;
          advance(ahead, cycles_for((R * C + 2) * (vectors + 1)));
          for (; U > 1 && left >= U; left -= U) {
            DOTGEN_UNROLL for (int u = 0; u < U; ++u, a_at += a.k_step, b_at += A::kOperandBytes) {
              grid.multiply_add(sums[u], a_at, b_at);
            }
          }
          for (; left > 0; --left, a_at += a.k_step, b_at += A::kOperandBytes) {
            keep_in_register(a_at), keep_in_register(b_at);
            grid.multiply_add(sums[0], a_at, b_at);
          }
          if (last_bytes) grid.template multiply_add<true>(sums[0], a_at, b_at, last_bytes);
        }

        typename A::V totals[R * C];
        DOTGEN_UNROLL for (int i = 0; i < R * C; ++i) {
          auto total = arithmetic.total(sums[0][i / C][i % C]);
          DOTGEN_UNROLL for (int u = 1; u < U; ++u) {
            total = A::add(total, arithmetic.total(sums[u][i / C][i % C]));
          }
          totals[i] = total;
        }
        DOTGEN_ROLLED for (int r = 0; r < R; ++r) {
          char* const c_row = at.c + product.c_batch[batch] + product.c_rows[row + r];
          DOTGEN_UNROLL for (int c = 0; c < C; ++c) {
            using Element = Vector<LaneOf<typename A::V>, A::kSize>;
            const auto folded = fold<A, kVectorBytes>(totals[r * C + c]);
            const Element sum = load<Element>(&folded);
            char* const to = c_row + product.c_cols[col + c];
            store(to, accumulate ? A::add(load<Element>(to), sum) : sum);
          }
        }
      }
    }
  }
}

}  // namespace
}  // namespace dotgen
