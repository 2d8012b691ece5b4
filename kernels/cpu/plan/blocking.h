// How a contraction is cut into blocks for one kind of kernel. Plain data, and cheap to make.
//
// A block is a box: it takes `block` steps of each loop. So all blocks share one set of offset
// tables, apart from those at the ragged end of a loop.
#pragma once

#include <cstdlib>
#include <utility>
#include <vector>

#include "simd/kernels.h"
#include "small_vector.h"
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

using Loops = SmallVector<Loop, 8>;

// The types that numbers pass through in one kind of kernel.
struct Numbers {
  Arithmetic arithmetic;
  FindKernel find;
  DType loaded;  // operands are converted to this
  DType sums;    // what a lane of the result holds
  Index terms;   // terms of the sum in one lane of an operand
  Index lanes;
  int tile_rows[kMaxTileCols + 1] = {};  // the most, for each width of tile
  Kernel outer = nullptr;                // for long rows with nothing to sum, if there is one

  DType loaded_as(Array operand) const {
    const bool widens_b_only =
        arithmetic == Arithmetic::kWidenedFloat16 || arithmetic == Arithmetic::kWidenedBFloat16;
    return operand == kA && widens_b_only ? sums : loaded;
  }
  Index lane_bytes(Array operand) const { return terms > 1 ? 4 : size_of(loaded_as(operand)); }
};

constexpr Index kLongSum = 64;
// In a row that is worth the kernel for products with nothing to sum.
constexpr Index kLeastOuterVectors = 6;

struct Blocking {
  Form form;
  bool swapped;             // a is the rhs
  bool is_serial;           // it has one thread
  bool is_plain;            // there is no epilogue
  bool has_short_epilogue;  // it has one that a tile could apply
  Numbers numbers;
  DType dtype[kArrays];
  Loops loops;           // group by group, fastest first
  Index total[kGroups];  // elements in each group
  double bytes[kArrays];
  double siblings;           // as in `Contraction`
  bool in_place[kAddend];    // kernels use the array itself, and not a packed copy
  bool is_fetched[kAddend];  // each block's cache lines are asked for while the one before it runs
  int tile_cols;             // as in `FindKernel`
  Choice choice;
  double cycles;  // an estimate, for one thread
  double cost;    // the same, and more if the blocks would leave threads idle

  // The group that lies along the lanes.
  Group across() const { return form == Form::kLanes ? kBatch : form == Form::kDot ? kSum : kCols; }
  Index count(Group group) const;   // elements of a group in one block
  Index blocks(Group group) const;  // blocks along a group

  // Bytes from an array's first element to the end of its highest.
  Index span(Array array) const;
  bool converts(Array operand) const;

  // Elements in a row, from the start of the group: in the array, and in one block of it.
  Index whole_run(Array array, Group group) const;
  Index block_run(Array array, Group group) const;
  // Elements in a row in one block of the array, through loops of any group.
  Index block_run(Array array) const;
  // A tile with a long sum has time to fetch its own part of the result.
  bool fetches_own_result() const {
    return form == Form::kTile && in_place[kOut] && count(kSum) >= kLongSum;
  }
  // Whether the blocks of a tile run on the kernel for long rows with nothing to sum.
  bool is_outer() const;
  // Whether a block of the array has one value all along the group.
  bool repeats(Array array, Group group) const;
  // Whether kernels walk a few long runs of the array in place, which the processor fetches best.
  bool is_streamed(Array array) const;
  // Roughly the cache lines that a block of the array touches.
  Index block_lines(Array array) const;
  // Kernels take a block's sum in runs, each with one stride in both operands. This is their length
  // in a block with these loops, and how many loops a run spans.
  std::pair<Index, int> run_of(const Loops& loops, Index Loop::* extent) const;
  Index run_length() const { return run_of(loops, &Loop::block).first; }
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

}  // namespace dotgen
