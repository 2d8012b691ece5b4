// How a contraction is cut into blocks for one kind of kernel. Plain data, and cheap to make.
//
// A block is a box: it takes `block` steps of each loop. So all blocks share one set of offset
// tables, apart from those at the ragged end of a loop.
#pragma once

#include <cstdlib>
#include <vector>

#include "simd/kernels.h"
#include "step.h"

namespace dotgen {

// The kernels' operands a and b are lhs and rhs, in either order. With no rhs, a is a constant 1.
enum Array { kA, kB, kOut, kAddend, kArrays };
enum Group { kBatch, kRows, kCols, kSum, kGroups };

struct Loop {
  Group group;
  Index extent, block;
  Index stride[kArrays];  // in elements
};

// The types that numbers pass through in one kind of kernel.
struct Numbers {
  Arithmetic arithmetic;
  FindKernel find;
  DType loaded;  // operands are converted to this
  DType sums;    // what a lane of the result holds
  Index terms;   // terms of the sum in one lane of an operand
  Index lanes;
};

struct Blocking {
  Form form;
  bool swapped;   // a is the rhs
  bool is_plain;  // there is no epilogue
  Numbers numbers;
  DType dtype[kArrays];
  std::vector<Loop> loops;   // group by group, fastest first
  Index total[kGroups];      // elements in each group
  bool in_place[kAddend];    // kernels use the array itself, and not a packed copy
  bool is_fetched[kAddend];  // each block's cache lines are asked for while the one before it runs
  int tile_cols;             // as in `FindKernel`
  double cycles;             // an estimate, for one thread

  // The group that lies along the lanes.
  Group across() const { return form == Form::kLanes ? kBatch : form == Form::kDot ? kSum : kCols; }
  Index count(Group group) const;   // elements of a group in one block
  Index blocks(Group group) const;  // blocks along a group
  double bytes(Array array) const;
  bool converts(Array operand) const;
  // Whether the group's part of every block is one run of the array.
  bool is_contiguous(Array array, Group group) const;
  // Elements in a row, from the start of the group: in the array, and in one block of it.
  Index whole_run(Array array, Group group) const;
  Index block_run(Array array, Group group) const;
  // Elements in a row in one block of the array, through loops of any group.
  Index block_run(Array array) const;
  // Roughly the cache lines that a block of the array touches.
  Index block_lines(Array array) const;
  // The most rows that a tile of `cols` can have.
  int tile_rows(int cols) const;
};

constexpr Index ceil_div(Index x, Index y) { return (x + y - 1) / y; }
constexpr Index round_up(Index x, Index y) { return ceil_div(x, y) * y; }

constexpr bool has_group(Array array, Group group) {
  return group != (array == kA ? kCols : array == kB ? kRows : kSum);
}

// A lane adds at most this many terms in a row, which keeps float32 within 5e-6.
constexpr Index kChain = 256;

// Describes the contraction to one form of kernel, with every block still of one element.
Blocking describe(const Contraction& contraction, Form form, bool swapped);

// Orders the loops, and chooses the blocks, the tile and what to pack.
void choose_blocks(Blocking& blocking);

}  // namespace dotgen
