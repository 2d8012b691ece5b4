// The kernel of large products: R rows of a, broadcast against C vectors of b.
#pragma once

#include "simd/arithmetic.h"

namespace dotgen {
namespace {

template <class A>
constexpr bool kHasShortEpilogue =
    kVectorBytes > 16 && (std::is_same_v<A, Plain<float>> || std::is_same_v<A, Plain<double>>);

// `addend` is that of the tile's item of the batch, and `col` counts bytes.
template <class A, int R, int C>
DOTGEN_INLINE void apply(const ShortEpilogue& epilogue, typename A::V (&sums)[R][C],
                         const char* addend, Index row, Index col, Index last_bytes) {
  using V = typename A::V;
  if (epilogue.rows && epilogue.repeats) {
    DOTGEN_UNROLL for (int r = 0; r < R; ++r) {
      const V bias = A::broadcast(addend + epilogue.rows[row + r]);
      DOTGEN_UNROLL for (int c = 0; c < C; ++c) sums[r][c] += bias;
    }
  } else if (R > 2 && epilogue.is_one_row && last_bytes >= kVectorBytes) {
    DOTGEN_UNROLL for (int c = 0; c < C; ++c) {
      const V bias = load<V>(addend + col + c * kVectorBytes);
      DOTGEN_UNROLL for (int r = 0; r < R; ++r) sums[r][c] += bias;
    }
  } else if (epilogue.rows) {
    if (last_bytes > kVectorBytes) last_bytes = kVectorBytes;
    DOTGEN_UNROLL for (int r = 0; r < R; ++r) {
      const char* const from = addend + epilogue.rows[row + r] + col;
      DOTGEN_UNROLL for (int c = 0; c < C - 1; ++c) sums[r][c] += load<V>(from + c * kVectorBytes);
      sums[r][C - 1] += load_first<V>(from + (C - 1) * kVectorBytes, last_bytes);
    }
  }
  if (!epilogue.rectifies) return;
  V zero{};
#if defined(__x86_64__)
  asm("" : "+v"(zero));  // against a constant, GCC compares and blends where one maximum would do
#endif
  DOTGEN_UNROLL for (int i = 0; i < R * C; ++i) sums[i / C][i % C] =
      zero > sums[i / C][i % C] ? zero : sums[i / C][i % C];
}

// The rows of a are addressed one by one, so a needs no packing, whatever its strides.
template <class A, int R, int C>
DOTGEN_KERNEL void tile(const Product& product, const Patch& patch, const Pointers& at) {
  using V = typename A::V;
  constexpr Index kWidth = C * kVectorBytes;
  const A arithmetic(product);
  const View a = product.a, b = product.b;
  const Range runs = patch.runs;
  const Index length = product.run_length;
  const Index begin = patch.cols.begin * A::kSize, end = patch.cols.end * A::kSize;
  const bool accumulate = at.accumulate;
  Lookahead& ahead = *at.ahead;
  constexpr Index kStepCycles = cycles_for(R * C * A::kSumRegisters) + 2;
  // A slow pace can afford long stretches: each asks for about 12 lines.
  Index stretch = ahead.count ? (12 << 16) / (ahead.pace * kStepCycles + 1) + 4 : length;
  // A long sum asks for its tile of c a row in each stretch: all at once would hold up b's loads.
  const Index steps = length * (runs.end - runs.begin);
  const bool is_long = steps >= 32;
  if (is_long && kWidth > 64 && stretch > steps / 8) stretch = steps < 64 ? 8 : steps / 8;

  for (Index batch = patch.batch.begin; batch < patch.batch.end; ++batch) {
    const char* const a_item = at.a + a.batch[batch];
    const char* const b_item = at.b + b.batch[batch] + patch.first_panel * b.panel_step;
    char* const c_item = at.c + product.c_batch[batch];
    for (Index row = patch.rows.begin; row < patch.rows.end; row += R) {
      const Index* const c_rows = product.c_rows + row;
      const char* a_rows[R];
      DOTGEN_UNROLL for (int r = 0; r < R; ++r) a_rows[r] = a_item + a.free[row + r];

      const char* panel = b_item;
      for (Index col = begin; col < end; col += kWidth, panel += b.panel_step) {
        typename A::Sum sums[R][C];
        DOTGEN_UNROLL for (int r = 0; r < R; ++r) {
          DOTGEN_UNROLL for (int c = 0; c < C; ++c) A::clear(sums[r][c]);
        }
        int fetched_rows = is_long && !at.bypasses ? 0 : R;

        Index run = runs.begin;
        do {
          Index a_at = a.runs[run], b_at = b.runs[run], rest = length;
          do {
            Index left = rest < stretch ? rest : stretch;
            rest -= left;
            advance(ahead, left * kStepCycles);
            while (fetched_rows < R) {
              const char* const to = c_item + c_rows[fetched_rows++] + col;
              DOTGEN_UNROLL for (int i = 0; i <= kWidth; i += 64)
                  __builtin_prefetch(to + i - (i == kWidth), 1);
              if constexpr (kWidth > 64) break;
            }
            do {
              V b_vectors[C];
              DOTGEN_UNROLL for (int c = 0; c < C; ++c) {
                b_vectors[c] = A::load_b(panel + b_at + c * A::kOperandBytes);
              }
              if constexpr (kVectorBytes == 32 && R * C >= 12)
                __builtin_prefetch(panel + b_at + 8 * kWidth);
              DOTGEN_UNROLL for (int r = 0; r < R; ++r) {
                const auto factor = A::broadcast(a_rows[r] + a_at);
                DOTGEN_UNROLL for (int c = 0; c < C; ++c) {
                  A::multiply_add(sums[r][c], factor, b_vectors[c]);
                }
              }
              a_at += a.k_step, b_at += b.k_step;
              keep_in_register(a_at);
            } while (--left);
          } while (rest);
        } while (++run < runs.end);

        char* const c_tile = c_item + col;
        const Index last_bytes = end - col - (kWidth - kVectorBytes);
        if constexpr (kHasShortEpilogue<A>) {
          const ShortEpilogue& epilogue = product.epilogue;
          apply<A>(epilogue, sums, epilogue.rows ? at.addend + epilogue.batch[batch] : nullptr, row,
                   col, last_bytes);
        }
        const bool is_whole = last_bytes >= kVectorBytes;
        if (can_bypass(C) && at.bypasses && is_whole) {
          DOTGEN_UNROLL for (int i = 0; i < R * C; ++i) {
            store_past_cache(c_tile + c_rows[i / C] + i % C * kVectorBytes,
                             arithmetic.total(sums[i / C][i % C]));
          }
          continue;
        }
        V last[R];
        DOTGEN_UNROLL for (int r = 0; r < R; ++r) last[r] = arithmetic.total(sums[r][C - 1]);
        DOTGEN_UNROLL for (int r = 0; r < R; ++r) {
          char* const to = c_tile + c_rows[r];
          DOTGEN_UNROLL for (int c = 0; c < C - 1; ++c) {
            store_result<A>(to + c * kVectorBytes, arithmetic.total(sums[r][c]), accumulate);
          }
          if (is_whole) store_result<A>(to + kWidth - kVectorBytes, last[r], accumulate);
        }
        if (is_whole) continue;
        V partial[R];  // in memory, so that one copy of the slower store serves all rows
        DOTGEN_UNROLL for (int r = 0; r < R; ++r) partial[r] = last[r];
        DOTGEN_ROLLED for (int r = 0; r < R; ++r) {
          store_result<A>(c_tile + c_rows[r] + kWidth - kVectorBytes, partial[r], accumulate,
                          last_bytes);
        }
      }
    }
  }
}

}  // namespace
}  // namespace dotgen
