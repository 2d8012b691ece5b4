// The order in which blocks run, and how they are shared among threads.
//
// A unit is a block of the batch and the columns, with a chunk of the blocks of rows. It takes the
// blocks of the sum in order, so that each block of b is packed once for the whole chunk. If there
// are too few units, the sum is cut into parts as well, which are added up in a fixed order.
#pragma once

#include "plan/blocking.h"

namespace dotgen {

// Where a block starts in each array, in bytes, and its shape.
struct Place {
  Index offset[kArrays];
  unsigned shape;

  Place operator+(const Place& other) const {
    Place sum{{}, shape | other.shape};
    for (int array = 0; array < kArrays; ++array)
      sum.offset[array] = offset[array] + other.offset[array];
    return sum;
  }
};

// Loops over blocks, as one index.
class Nest {
 public:
  Nest(const Blocking& blocking, std::initializer_list<Group> groups);

  Place operator[](Index index) const {
    Place place{};
    for (const Level& level : levels_) {
      const Index rest = index < level.blocks ? 0 : index / level.blocks;
      const Index position = index - rest * level.blocks;
      for (int array = 0; array < kArrays; ++array)
        place.offset[array] += position * level.step[array];
      if (position == level.blocks - 1) place.shape |= level.ragged_bit;
      index = rest;
    }
    return place;
  }

 private:
  struct Level {
    Index blocks, step[kArrays];
    unsigned ragged_bit;
  };
  SmallVector<Level, 2> levels_;
};

// A piece of a unit's rows. Each piece takes half of what is left, and the last takes the rest.
struct Share {
  Index unit, piece = 0, pieces = 1;

  Range of(Range rows) const {
    const auto left = [&](Index done) {
      return done == pieces ? 0 : (rows.end - rows.begin) >> done;
    };
    return {rows.end - left(piece), rows.end - left(piece + 1)};
  }
};

struct Schedule {
  int threads;
  Index outer_blocks, row_blocks, sum_blocks;
  Index chunks, chunk_blocks;  // of the row blocks; the second is the longest chunk
  Index parts;
  // Cores seldom run at one speed. So where there are few units, each thread's last one comes in
  // this many pieces, which a thread that finishes early can take over.
  Index tail_pieces;
  // Rounding errors grow with the number of terms added in a row. So at most `radix` blocks are
  // added to one buffer, and those sums are added to another, on up to `levels` levels.
  Index radix, levels;
  Index slot_bytes;  // the sums of one block

  Index units() const { return outer_blocks * chunks; }
  Index chunk_bytes() const { return chunk_blocks * slot_bytes; }
  Index parts_bytes() const { return parts > 1 ? parts * units() * chunk_bytes() : 0; }
  Index shares() const { return units() + (tail_pieces - 1) * threads; }
  Share share(Index index) const;
};

// The most bytes of results in a chunk, for one thread.
Index chunk_budget(const Blocking& blocking);

// May find that the result cannot be summed in place, and then says so in `blocking`.
Schedule make_schedule(Blocking& blocking);

// An upper bound on one thread's buffers.
Index thread_scratch_bytes(const Blocking& blocking, const Schedule& schedule);

// Piece `index` of 0 to `total`, cut into `pieces` nearly equal ones.
inline Range piece_of(Index total, Index pieces, Index index) {
  if (pieces == 1) return {0, total};
  if (pieces == total) return {index, index + 1};
  const Index share = total / pieces, extra = total % pieces;
  const Index begin = index * share + (index < extra ? index : extra);
  return {begin, begin + share + (index < extra)};
}

}  // namespace dotgen
