// A tile's product in a semiring, and the way round it for a sum that needs no mending.
#pragma once

#include "tiled/results.cuh"
#include "tiled/simt.cuh"

// A max or a min of floats takes two instructions for a term. Operands that are bad are noted by
// row and by column, and not term by term.
template <class Config>
struct RingSimt : Simt<Config> {
  using Base = Simt<Config>;
  using Sum = typename Config::Sum;
  using Number = typename Sum::Number;
  static constexpr bool notes_bad = is_real<Number> && is_same<Sum, Ring<Sum::kind, Number>>;
  static constexpr int step = Base::step, height = Base::Rows::count, width = Base::Columns::count;
  u32 bad_rows = 0, bad_columns = 0;

  DEVICE Sum sum(int i, int j) const {
    if constexpr (notes_bad) {
      if ((bad_rows >> i | bad_columns >> j) & 1) return {not_a_number<Number>()};
    }
    return this->sums[i][j];
  }

  template <int Count>
  static DEVICE u32 bad_among(const Number (&items)[Count][step]) {
    u32 bits = 0;
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      bool is_bad = false;
#pragma unroll
      for (int s = 0; s < step; ++s) is_bad |= Sum::is_bad(items[i][s]);
      bits |= u32{is_bad} << i;
    }
    return bits;
  }

  // The zeros past the `remaining` k are no terms here.
  DEVICE void multiply(u32 lhs, u32 rhs, int remaining) {
#pragma unroll(notes_bad ? Config::depth / step : 1)
    for (int k = 0; k < Config::depth; k += step) {
      Number a[height][step], b[width][step];
      this->rows.load(a, lhs, k);
      this->columns.load(b, rhs, k);
      if constexpr (notes_bad) bad_rows |= bad_among(a), bad_columns |= bad_among(b);
#pragma unroll
      for (int s = 0; s < step; ++s) {
        if (k + s >= remaining) return;
#pragma unroll
        for (int i = 0; i < height * width; ++i) {
          Sum& sum = this->sums[i / width][i % width];
          if constexpr (notes_bad) {
            sum.add_term_if_good(a[i / width][s], b[i % width][s]);
          } else {
            accumulate(sum, Sum::of(a[i / width][s]), Sum::of(b[i % width][s]));
          }
        }
      }
    }
  }
};

// Copies a tile's addend to the result, and tells the whole block whether it holds a nan. `spare`
// is shared memory, with a word for each warp.
template <class Config>
DEVICE bool needs_mending(const Arguments& arguments, const RowTables& m, const RowTables& n,
                          u32 spare) {
  using Out = typename Config::Out;
  constexpr u32 length = Config::along_m ? Config::M::rows : Config::N::rows;
  const RowTables &along = Config::along_m ? m : n, &across = Config::along_m ? n : m;
  u32 has_nan = 0;
#pragma unroll 4
  for (u32 i = thread_index(); i < Config::M::rows * Config::N::rows; i += Config::threads) {
    const Index line = table_entry(across.out, i / length), at = table_entry(along.out, i % length);
    if (line == kNoRow || at == kNoRow) continue;
    const Out guess = load_element<Out, kAddend>(
        arguments, table_entry(across.addend, i / length) + table_entry(along.addend, i % length));
    store_run<Out, 1>(arguments, line + at, {{guess}});
    has_nan |= guess != guess;
  }
#pragma unroll
  for (u32 bit = 1; bit < 32; bit *= 2) has_nan |= shuffle_word(has_nan, bit);
  if (thread_index() % 32 == 0) store_shared(spare + thread_index() / 8, has_nan);
  barrier();
#pragma unroll
  for (u32 warp = 0; warp < Config::threads / 32; ++warp)
    has_nan |= load_shared<u32>(spare + 4 * warp);
  barrier();
  return has_nan;
}
