// Takes a tile of sums from registers to the result. They pass through shared memory, laid out in
// the result's order, so the stores coalesce whichever thread computed them.
#pragma once

#include "epilogue.cuh"
#include "tiled/layout.cuh"

// In a table of the result's offsets: a row past the edge.
constexpr Index kNoRow = Index{1} << (INDEX_BITS - 1);

// Rows are numbered for loading: `lead` steps along the operand's fastest mode, and then the modes
// in the result's order. This renumbers them with the result's fastest mode first.
template <class Side>
constexpr u32 stored_at(u32 row) {
  return row % Side::lead * (Side::rows / Side::lead) + row / Side::lead;
}

// For one side of the tile, in shared memory: the offsets of its rows in each array.
struct RowTables {
  u32 operand, out, addend;
};

template <class Config, class Math>
struct Results {
  using Partial = typename Math::Partial;
  using Out = typename Config::Out;
  using Addend = typename Config::Addend;
  static constexpr bool along_m = Config::along_m;
  using Along = Either<along_m, typename Config::M, typename Config::N>;
  using Across = Either<along_m, typename Config::N, typename Config::M>;
  static constexpr int width = Config::out_width;

  // A narrow result with a simple epilogue is finished first, so that less goes through the tile.
  static constexpr bool early = Config::finishes_early;
  using Staged = Either<early, Out, Partial>;

  static constexpr u32 at(u32 line, u32 position) {
    return line * Config::out_pitch + position * sizeof(Staged);
  }

  static DEVICE Out finished(const Arguments& arguments, Partial sum, Index addend) {
    return finish<Config>(arguments, convert<typename Config::Sum>(sum),
                          load_element<Addend, kAddend>(arguments, addend));
  }

  template <class Positions, class Lines>
  static DEVICE void stage(const Arguments& arguments, const Math& math, const Positions& positions,
                           const Lines& lines, u32 tile) {
    constexpr int run = Along::lead > 1 ? 1 : lesser<int>(Positions::run, 16 / sizeof(Staged));
#pragma unroll
    for (int y = 0; y < Lines::count; ++y) {
#pragma unroll
      for (int x = 0; x < Positions::count; x += run) {
        Vector<Staged, run> sums;
#pragma unroll
        for (int i = 0; i < run; ++i) {
          const Partial sum = along_m ? math.sum(x + i, y) : math.sum(y, x + i);
          if constexpr (early) {
            sums.items[i] = finished(arguments, sum, 0);
          } else {
            sums.items[i] = sum;
          }
        }
        store_shared(tile + at(stored_at<Across>(lines.row(y)), stored_at<Along>(positions.row(x))),
                     sums);
      }
    }
  }

  static DEVICE void store(const Arguments& arguments, u32 tile, const RowTables& along,
                           const RowTables& across) {
    using Threads = Sweep<Along::rows / width, Across::rows, Config::threads>;
    const Threads sweep{};
#pragma unroll 1
    for (int column = 0; column < Threads::columns; ++column) {
      const u32 position = (sweep.chunk + column * Threads::across) * width;
      const Index out = table_entry(along.out, position);
      if (out == kNoRow) continue;
      Index addends[width] = {};
      if constexpr (is_present<Addend>) {
#pragma unroll
        for (int i = 0; i < width; ++i) addends[i] = table_entry(along.addend, position + i);
      }
#pragma unroll(Config::activation == kNoActivation ? 4 : 1)
      for (int round = 0; round < Threads::rounds; ++round) {
        if (!sweep.covers(round)) continue;
        const u32 line = sweep.line + round * Threads::down;
        const Index start = table_entry(across.out, line);
        const auto sums = load_shared<Vector<Staged, width>>(tile + at(line, position));
        if (start == kNoRow) continue;
        const Index addend = is_present<Addend> ? table_entry(across.addend, line) : 0;
        Vector<Out, width> run;
#pragma unroll
        for (int i = 0; i < width; ++i) {
          if constexpr (early) {
            run.items[i] = sums.items[i];
          } else {
            run.items[i] = finished(arguments, sums.items[i], addend + addends[i]);
          }
        }
        store_run<Out>(arguments, start + out, run);
      }
    }
  }

  static DEVICE void write(const Arguments& arguments, const Math& math, u32 tile,
                           const RowTables& m, const RowTables& n) {
    if constexpr (along_m) {
      stage(arguments, math, math.rows, math.columns, tile);
    } else {
      stage(arguments, math, math.columns, math.rows, tile);
    }
    barrier();
    store(arguments, tile, along_m ? m : n, along_m ? n : m);
  }
};
