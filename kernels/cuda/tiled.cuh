// The tiled, pipelined batched product. A block computes one tile of the result over one split of
// k, reading both operands in place through any number of modes.
//
// Groups: batch, m, n, k, and the blocks, whose offsets are the first m, the first n, the batch
// index and the split. Values: the length of a split, and the distance between the splits' results.
// Shared memory: three tables for the rows of m and of n, two for k, and then the stages, which the
// tile of results overwrites at the end.
#pragma once

#include "tiled/loader.cuh"
#include "tiled/mma.cuh"
#include "tiled/results.cuh"
#include "tiled/semiring.cuh"
#include "tiled/simt.cuh"

template <class Side>
constexpr RowTables row_tables(u32 start) {
  constexpr u32 bytes = Side::rows * sizeof(Index);
  return {start, start + bytes, start + 2 * bytes};
}

// One block's work: a tile's first m and n, where the rows of each end, and a range of k.
struct Region {
  Index first[2], end[2], first_k, length;
};

template <class Config, class Side, int From>
DEVICE void fill_row_tables(const Arguments& arguments, const RowTables& tables,
                            const Region& region, const Place& batch) {
#pragma unroll 1
  for (u32 row = thread_index(); row < Side::rows; row += Config::threads) {
    Place place = locate(arguments, arguments.groups[1 + From], region.first[From] + row);
    place.exists = place.exists && region.first[From] + row < region.end[From];
    if (row % rows_per_entry<Side> == 0) {
      set_table_entry(tables.operand, row / rows_per_entry<Side>,
                      batch.offsets[From] + (place.exists ? place.offsets[From] : 0));
    }
    // The batch counts once, with m.
    const Index out = place.offsets[kOut] + (From == kLhs ? batch.offsets[kOut] : 0);
    set_table_entry(tables.out, stored_at<Side>(row), place.exists ? out : kNoRow);
    if constexpr (is_present<typename Config::Addend>) {
      const Index addend = place.offsets[kAddend] + (From == kLhs ? batch.offsets[kAddend] : 0);
      set_table_entry(tables.addend, stored_at<Side>(row), place.exists ? addend : 0);
    }
  }
}

// The offsets of k are a ring of two windows: the block fills one while it loads from the other.
template <class Config>
struct KTables {
  static constexpr u32 window = Config::window, bytes = 2 * window * sizeof(Index);
  static_assert(window % Config::depth == 0 && window >= Config::stages * Config::depth);
  static constexpr u32 lhs_step = ks_per_entry<typename Config::M>;
  static constexpr u32 rhs_step = ks_per_entry<typename Config::N>;
  u32 lhs;
  Index first, length;

  DEVICE u32 at(int operand, Index k) const {
    const u32 entry = static_cast<u32>(k) % (2 * window) / (operand == kLhs ? lhs_step : rhs_step);
    return lhs + operand * bytes + entry * sizeof(Index);
  }

  DEVICE void fill(const Arguments& arguments, Index start) const {
#pragma unroll 1
    for (Index k = start + thread_index(); k < lesser(start + window, length + Config::depth);
         k += Config::threads) {
      const Place place = locate(arguments, arguments.groups[3], k < length ? first + k : 0);
      if (k % lhs_step == 0) store_shared(at(kLhs, k), place.offsets[kLhs]);
      if (k % rhs_step == 0) store_shared(at(kRhs, k), place.offsets[kRhs]);
    }
  }
};

template <class Config>
using MathOf = Either<is_ring<typename Config::Sum>, RingSimt<Config>,
                      Either<Config::products == 0, Simt<Config>, Mma<Config>>>;

template <class Config, class Math, template <class, class> class Ending>
DEVICE void multiply_region(const Arguments& arguments, const Place& batch, const Region& region) {
  using M = typename Config::M;
  using N = typename Config::N;
  using Sum = typename Config::Sum;
  constexpr int depth = Config::depth, stages = Config::stages;
  constexpr RowTables m_tables = row_tables<M>(0);
  constexpr RowTables n_tables = row_tables<N>(3 * M::rows * sizeof(Index));
  constexpr u32 k_start = round_up(3 * (M::rows + N::rows) * sizeof(Index), 128);
  constexpr u32 first_stage = k_start + 2 * KTables<Config>::bytes;
  constexpr u32 rhs_start = Layout<M, depth>::bytes;
  constexpr u32 stage_bytes = rhs_start + Layout<N, depth>::bytes;
  constexpr u32 last_stage = first_stage + (stages - 1) * stage_bytes;

  const Index length = region.length;
  const KTables<Config> ks{k_start, region.first_k, length};

  fill_row_tables<Config, M, kLhs>(arguments, m_tables, region, batch);
  fill_row_tables<Config, N, kRhs>(arguments, n_tables, region, batch);
  ks.fill(arguments, 0);
  barrier();
  if constexpr (semiring_of<Sum> == kMendedLog) {
    if (!needs_mending<Config>(arguments, m_tables, n_tables, first_stage)) return;
  }

  Loader<Config, M, typename Config::Lhs, kLhs> lhs;
  Loader<Config, N, typename Config::Rhs, kRhs> rhs;
  const auto start = [&](Index k, u32 stage) {
    const int remaining = lesser<Index>(length - k, depth);
    lhs.start(arguments, stage, m_tables.operand, ks.at(kLhs, k), remaining);
    rhs.start(arguments, stage + rhs_start, n_tables.operand, ks.at(kRhs, k), remaining);
  };
  const auto complete = [&](u32 stage) {
    lhs.complete(stage);
    rhs.complete(stage + rhs_start);
  };

  // Each round commits one group of copies, even an empty one, so that a wait can count them.
#pragma unroll 1
  for (u32 ahead = 0; ahead < stages - 1; ++ahead) {
    if (ahead * depth < length) {
      start(ahead * depth, first_stage + ahead * stage_bytes);
      complete(first_stage + ahead * stage_bytes);
    }
    commit_copies();
  }

  Math math;
  u32 reading = first_stage, writing = last_stage;
#pragma unroll 1
  for (Index k = 0; k < length; k += depth) {
    // Past this barrier the stage to read is whole, and no warp still reads the stage to write.
    wait_for_copies<stages - 2>();
    barrier();
    const Index ahead = k + (stages - 1) * depth;
    if ((ahead + depth) % Config::window == 0) ks.fill(arguments, ahead + depth);
    if (ahead < length) start(ahead, writing);
    commit_copies();
    if constexpr (is_ring<Sum>) {
      math.multiply(reading, reading + rhs_start, lesser<Index>(length - k, depth));
    } else {
      math.multiply(reading, reading + rhs_start);
    }
    if (ahead < length) complete(writing);
    writing = reading;
    reading = reading == last_stage ? first_stage : reading + stage_bytes;
  }

  barrier();
  Ending<Config, Math>::write(arguments, math, first_stage, m_tables, n_tables);
}

template <class Config, template <class, class> class Ending = Results>
DEVICE void tiled(const Arguments& arguments) {
  const Place block = locate(arguments, arguments.groups[4], block_index());
  if (block.offsets[0] >= arguments.groups[1].size) return;
  Place batch = locate(arguments, arguments.groups[0], block.offsets[2]);
  batch.offsets[kOut] += block.offsets[3] * arguments.values[1];
  const Index first_k = block.offsets[3] * arguments.values[0];
  const Index length = lesser(arguments.values[0], arguments.groups[3].size - first_k);
  const Region region{{block.offsets[0], block.offsets[1]},
                      {arguments.groups[1].size, arguments.groups[2].size},
                      first_k,
                      length};
  multiply_region<Config, MathOf<Config>, Ending>(arguments, batch, region);
}
