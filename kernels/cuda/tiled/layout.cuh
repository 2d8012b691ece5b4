// Where a tile's elements lie in shared memory, and which thread moves which.
#pragma once

#include "access.cuh"

// One operand's tile: `rows` of m or n, by `depth` of k.
//
// With k fastest, a line is a row of 32, 64 or 128 bytes, and its granules are swizzled so that the
// same granule of neighbouring rows falls in different banks. Otherwise a line is one k, and the
// host pads the pitch to the same end.
template <class Side, int Depth>
struct Layout {
  using Item = typename Side::Item;
  static constexpr bool k_major = Side::k_major;
  static constexpr u32 size = sizeof(Item), pitch = Side::pitch;
  static constexpr u32 bytes = round_up((k_major ? Side::rows : Depth) * pitch, 128);
  static_assert(!k_major || (pitch == Depth * size && pitch <= 128));

  static constexpr u32 swizzle(u32 row) { return row * pitch / 128 * Side::granule & (pitch - 1); }

  // ldmatrix transposes pairs of bytes. With the lines in this order, two of its results hold four
  // consecutive k of a row.
  static constexpr u32 line(u32 k) {
    return size > 1 ? k : (k & ~14u) | (k & 2) << 2 | (k & 12) >> 1;
  }

  static constexpr u32 at(u32 row, u32 k) {
    return k_major ? row * pitch + (k * size ^ swizzle(row)) : line(k) * pitch + row * size;
  }

  // Law: moved(at(r, k), dr, dk) = at(r + dr, k + dk), if k + dk and r % 8 + dr % 8 carry no bit.
  // Constant steps then cost at most one xor, and the rest goes in the instruction.
  static constexpr u32 moved(u32 address, u32 rows, u32 ks) {
    return k_major ? (address ^ (ks * size ^ swizzle(rows))) + rows * pitch
                   : address + at(rows, ks);
  }
};

// Covers `Lines` lines of `Chunks` chunks with a block's threads, neighbours along a line. A thread
// takes chunk + column * across of line + round * down.
template <int Chunks, int Lines, int Threads, int MostAcross = Threads>
struct Sweep {
  static constexpr int across = lesser(Chunks, MostAcross);
  static constexpr int down = floor_power_of_two(Threads / across);
  static constexpr int columns = Chunks / across, rounds = ceil_div(Lines, down);
  static_assert(Chunks % across == 0);
  const u32 chunk = thread_index() % across;
  const u32 line = across == Threads ? 0 : thread_index() / across;

  DEVICE bool covers(int round) const {
    return (across * down == Threads || line < down) &&
           (Lines % down == 0 || line + round * down < Lines);
  }
};

DEVICE Index table_entry(u32 table, u32 index) {
  return load_shared<Index>(table + index * sizeof(Index));
}

DEVICE void set_table_entry(u32 table, u32 index, Index offset) {
  store_shared(table + index * sizeof(Index), offset);
}
