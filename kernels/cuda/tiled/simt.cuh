// A tile's product on the ordinary cores: each thread keeps a rectangle of sums in registers.
#pragma once

#include "tiled/layout.cuh"

// The `Count` rows of one operand that a thread multiplies. `Lanes` threads of a warp share out the
// warp's rows, in runs that one load can fetch.
template <class Side, int Depth, int Step, int Count, int Lanes, bool Conjugate>
struct SimtRows {
  using Tile = Layout<Side, Depth>;
  using Item = typename Side::Item;
  static constexpr int count = Count;
  static constexpr int run = Side::k_major ? 1 : lesser<int>(16 / sizeof(Item), Count & -Count);
  const u32 first, address;

  DEVICE SimtRows(u32 warp, u32 lane)
      : first(warp * Count * Lanes + lane * run), address(Tile::at(first, 0)) {}

  static constexpr u32 step(int i) { return i / run * run * Lanes + i % run; }
  DEVICE u32 row(int i) const { return first + step(i); }

  DEVICE void load(Item (&items)[Count][Step], u32 stage, int k) const {
    if constexpr (Side::k_major) {
#pragma unroll
      for (int i = 0; i < Count; ++i) {
        const auto ks = load_shared<Vector<Item, Step>>(stage + Tile::moved(address, step(i), k));
#pragma unroll
        for (int s = 0; s < Step; ++s) items[i][s] = conjugate_if<Conjugate>(ks.items[s]);
      }
    } else {
#pragma unroll
      for (int s = 0; s < Step; ++s) {
#pragma unroll
        for (int i = 0; i < Count; i += run) {
          const auto rows =
              load_shared<Vector<Item, run>>(stage + Tile::moved(address, step(i), k + s));
#pragma unroll
          for (int r = 0; r < run; ++r) items[i + r][s] = conjugate_if<Conjugate>(rows.items[r]);
        }
      }
    }
  }
};

template <class Config>
struct Simt {
  using Partial = typename Config::Sum;
  using M = typename Config::M;
  using N = typename Config::N;
  // The k that one 16-byte load holds.
  static constexpr int step = 16 / greater(sizeof(typename M::Item), sizeof(typename N::Item));
  static constexpr int lanes_n = N::rows < 32 ? 2 : 4, lanes_m = 32 / lanes_n;
  using Rows = SimtRows<M, Config::depth, step, M::rows / M::warps / lanes_m, lanes_m,
                        Config::conjugate_lhs>;
  using Columns = SimtRows<N, Config::depth, step, N::rows / N::warps / lanes_n, lanes_n,
                           Config::conjugate_rhs>;

  // Shared memory serves a 16-byte load in two passes, not four, if lanes that differ only in bit 0
  // or only in bit 1 read the same address. So bit 0 counts n, and bit 1 counts m.
  const u32 warp = thread_index() / 32, lane = thread_index() % 32;
  const Rows rows{warp % M::warps, lane / 2 % lanes_m};
  const Columns columns{warp / M::warps, column_lane()};
  Partial sums[Rows::count][Columns::count] = {};

  // Which of the threads that share a row of the warp's sums this is.
  DEVICE u32 column_lane() const { return lane % 2 + lane / (2 * lanes_m) * 2; }
  DEVICE Partial sum(int i, int j) const { return sums[i][j]; }

  DEVICE void multiply(u32 lhs, u32 rhs) {
#pragma unroll
    for (int k = 0; k < Config::depth; k += step) {
      typename M::Item a[Rows::count][step];
      typename N::Item b[Columns::count][step];
      rows.load(a, lhs, k);
      columns.load(b, rhs, k);
      // In this zigzag every product shares a factor with the last, which the operand cache keeps.
#pragma unroll
      for (int s = 0; s < step; ++s) {
#pragma unroll
        for (int i = 0; i < Rows::count; ++i) {
#pragma unroll
          for (int x = 0; x < Columns::count; ++x) {
            const int j = i % 2 ? Columns::count - 1 - x : x;
            accumulate(sums[i][j], a[i][s], b[j][s]);
          }
        }
      }
    }
  }
};
