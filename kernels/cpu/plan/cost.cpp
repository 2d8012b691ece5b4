// The constants were fitted on Zen 4, to random contractions on each form of kernel.
#include "plan/cost.h"

#include <algorithm>
#include <cmath>

#include "machine.h"
#include "plan/tuning.h"

namespace dotgen {
namespace {

// Cycles for one load or one multiply-add of a whole vector.
double vector_cycles() { return machine().products->vector_bytes == 64 ? 1 : 0.5; }

double instructions_per_product(Arithmetic arithmetic) {
  switch (arithmetic) {
    case Arithmetic::kComplex64:
    case Arithmetic::kComplex128:
      return 2;
    case Arithmetic::kUInt8:
    case Arithmetic::kUInt64:
      return machine().products->vector_bytes == 64 ? 1.5 : 3;
    default:
      return 1;
  }
}

// Cycles for one step of the sum in a tile: bound by multiply-adds, loads or latency.
double step_cycles(const Blocking& b, double rows, double cols) {
  const double products = rows * cols * instructions_per_product(b.numbers.arithmetic);
  const double loads = cols + rows * (b.form == Form::kTile && is_complex(b.numbers.sums) ? 2 : 1);
  const double latency = b.form != Form::kTile && rows * cols == 1 ? 1 : 4;
  return std::max({products * vector_cycles(), loads * vector_cycles(), latency}) + 0.1 * loads;
}

struct Tiling {
  double step_cycles, tiles;  // of all the tiles in a block
};

Tiling tile_block(const Blocking& b, Index rows, Index cols, int tile_cols) {
  if (b.form == Form::kTile) cols = ceil_div(cols, b.numbers.lanes);
  Tiling tiling{0, 0};
  for (const auto& [width, count] :
       {std::pair<Index, Index>{tile_cols, cols / tile_cols}, {cols % tile_cols, 1}}) {
    if (width == 0 || count == 0) continue;
    const double row_tiles = ceil_div(rows, b.tile_rows(width));
    tiling.step_cycles += count * row_tiles * step_cycles(b, rows / row_tiles, width);
    tiling.tiles += count * row_tiles;
  }
  return tiling;
}

// Cycles for each element to move between the array and a buffer that is contiguous along `group`.
double copy_cycles(const Blocking& b, Array array, Group group) {
  const double size = size_of(b.dtype[array]), run = b.block_run(array, group);
  const double converting = array <= kB && (b.converts(array) || b.numbers.terms > 1) ? 0.15 : 0;
  if (run > 1) return converting + 2.5 / run + size / 32;
  const double cross = b.block_run(array);
  const bool transposes = size < 16 && b.count(group) * size >= 16 &&
                          (cross * size >= 16 || (cross > 1 && b.count(group) >= 32));
  return converting + (transposes ? size / 16 + 1 / cross : 1.3);
}

// Cycles to bring an array in from wherever one of its size lives, `passes` times.
double memory_cycles(const Blocking& b, Array array, double passes) {
  const double bytes = b.bytes(array), run = b.block_run(array) * size_of(b.dtype[array]);
  if (bytes <= machine().l2_bytes / 4) return 0.01 * bytes * passes;
  const double per_byte = bytes <= 8 << 20 ? 0.05 : 0.1;
  return per_byte * bytes * passes * (1 + 128 / run);
}

}  // namespace

int threads_for(double cycles) {
  // A sleeping thread takes about this long to be of any use.
  const double share = TUNE(share, 30000);
  return static_cast<int>(std::clamp<double>(cycles / share, 1, machine().threads));
}

int best_tile_cols(const Blocking& blocking, Index rows, Index cols) {
  int best = 1;
  double least = HUGE_VAL;
  for (int width = 1; width <= kMaxTileCols && blocking.tile_rows(width) > 0; ++width) {
    const double cycles = tile_block(blocking, rows, cols, width).step_cycles;
    if (cycles < least) best = width, least = cycles;
  }
  return best;
}

double estimate_cycles(const Blocking& b) {
  double count[kGroups], total[kGroups], blocks[kGroups];
  for (Group g : {kBatch, kRows, kCols, kSum}) {
    count[g] = b.count(g), total[g] = b.total[g], blocks[g] = b.blocks(g);
  }
  const double all_blocks = blocks[kBatch] * blocks[kRows] * blocks[kCols] * blocks[kSum];
  const double results = total[kBatch] * total[kRows] * total[kCols];
  const Group across = b.across();
  double cycles = 100 * all_blocks;

  if (b.form != Form::kCopy) {
    const Tiling tiling = tile_block(b, count[kRows], count[kCols], b.tile_cols);
    const double vectors = ceil_div(count[across], b.numbers.lanes);
    const double items = b.form == Form::kLanes ? vectors : count[kBatch];
    const double steps = b.form == Form::kDot ? vectors : ceil_div(count[kSum], b.numbers.terms);
    const double stores = b.form == Form::kTile ? 2 * vector_cycles() * count[kRows] * vectors
                          : b.form == Form::kDot
                              ? 5 * count[kRows] * count[kCols]
                              : 2 * vector_cycles() * count[kRows] * count[kCols];
    const double per_tile = b.form == Form::kTile ? 15 : 5;
    const double block = items * (steps * tiling.step_cycles + per_tile * tiling.tiles + stores);
    cycles +=
        block * results * total[kSum] / (count[kBatch] * count[kRows] * count[kCols] * count[kSum]);
  }

  // An operand that has just one block for each item of the batch is packed once.
  const double a_passes = blocks[kRows] * blocks[kSum] > 1 ? blocks[kCols] : 1;
  if (!b.in_place[kA]) {
    const double each = b.form != Form::kTile
                            ? copy_cycles(b, kA, across)
                            : std::min(copy_cycles(b, kA, kSum), copy_cycles(b, kA, kRows) + 0.3);
    cycles += 50 + each * total[kBatch] * total[kRows] * total[kSum] * a_passes;
  }
  if (!b.in_place[kB])
    cycles += 50 + copy_cycles(b, kB, across) * total[kBatch] * total[kCols] * total[kSum];
  if (!b.in_place[kOut])
    cycles += 50 + copy_cycles(b, kOut, b.form == Form::kLanes ? kBatch : kCols) * results;
  if (!b.is_plain) cycles += 0.3 * results;
  return cycles + memory_cycles(b, kA, a_passes) + memory_cycles(b, kB, 1) +
         memory_cycles(b, kOut, 1.5);
}

}  // namespace dotgen
