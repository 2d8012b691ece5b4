// Counts what a blocking does, and weighs the counts with plan/weights.h.
#include "plan/cost.h"

#include <algorithm>
#include <cmath>

#include "machine.h"
#include "plan/schedule.h"

namespace dotgen {
namespace {

// Cycles for one load or one multiply-add of a whole vector.
double vector_cycles() { return machine().products->vector_bytes == 64 ? 1 : 0.5; }

double instructions_per_product(Arithmetic arithmetic) {
  switch (arithmetic) {
    case Arithmetic::kComplex64:
    case Arithmetic::kComplex128:
    case Arithmetic::kMaxPlusFloat32:
    case Arithmetic::kMaxPlusFloat64:
    case Arithmetic::kMinPlusFloat32:
    case Arithmetic::kMinPlusFloat64:
    case Arithmetic::kMaxTimesFloat32:
    case Arithmetic::kMaxTimesFloat64:
      return 2;
    case Arithmetic::kTaggedFloat32:
    case Arithmetic::kTaggedFloat64:
    case Arithmetic::kMaxPlusInt64:
    case Arithmetic::kMinPlusInt64:
      return 7;
    case Arithmetic::kLogFloat32:
    case Arithmetic::kLogFloat64:
    case Arithmetic::kMaxTimesInt64:
      return 24;
    case Arithmetic::kRoundedFloat16:
    case Arithmetic::kRoundedBFloat16:
      return 6;
    case Arithmetic::kUInt8:
      return 6;
    case Arithmetic::kUInt64:
      return machine().products->vector_bytes == 64 ? 1.5 : 3;
    default:
      return 1;
  }
}

// For one step of the sum, over all the tiles of a block.
struct Tiling {
  double cycles, tiles, row_loads, col_loads;
};

Tiling tile_block(const Blocking& b, Index rows, Index cols, int tile_cols) {
  if (b.form == Form::kTile) cols = ceil_div(cols, b.numbers.lanes);
  const double loads_per_row = b.form == Form::kTile && is_complex(b.numbers.sums) ? 2 : 1;
  Tiling tiling{};
  for (const auto& [width, count] :
       {std::pair<Index, Index>{tile_cols, cols / tile_cols}, {cols % tile_cols, 1}}) {
    if (width == 0 || count == 0) continue;
    const double row_tiles = ceil_div(rows, b.numbers.tile_rows[width]), height = rows / row_tiles;
    const double products = height * width * instructions_per_product(b.numbers.arithmetic);
    const double latency = b.form != Form::kTile && height * width == 1 ? 1 : 4;
    const double tiles = count * row_tiles, loads = width + height * loads_per_row;
    tiling.cycles += tiles * std::max(std::max(products, loads) * vector_cycles(), latency);
    tiling.tiles += tiles, tiling.row_loads += tiles * height, tiling.col_loads += tiles * width;
  }
  return tiling;
}

class Counter {
 public:
  explicit Counter(const Blocking& b) : b_(b), size_(size_of(b.numbers.sums)) {
    for (Group g : {kBatch, kRows, kCols, kSum}) count_[g] = b.count(g), blocks_[g] = b.blocks(g);
    const double rows = count_[kRows], cols = count_[kCols], sum = count_[kSum] / b.numbers.terms;
    const bool is_lanes = b.form == Form::kLanes;
    const double bytes[] = {rows * sum * size_, cols * sum * size_, rows * cols * size_};
    for (Array array : {kA, kB, kOut}) {
      item_bytes_[array] = bytes[array] * (is_lanes ? count_[kBatch] : 1);
      footprint_ += b.in_place[array] ? 0 : bytes[array] * count_[kBatch];
    }
    counts[kBlocks] = blocks_[kBatch] * blocks_[kRows] * blocks_[kCols] * blocks_[kSum];
    if (b.form != Form::kCopy) count_products();
    for (Array array : {kA, kB, kOut}) count_traffic(array);
  }

  Counts counts{};

 private:
  // The first loop of a group that a block steps along, in bytes.
  Index first_stride(Array array, Group group) const {
    for (const Loop& loop : b_.loops) {
      if (loop.group == group && loop.block > 1)
        return std::abs(loop.stride[array]) * size_of(b_.dtype[array]);
    }
    return 0;
  }

  bool has_pixels(Array array, Group group, Index pixel_bytes) const {
    const auto first = std::find_if(b_.loops.begin(), b_.loops.end(), [&](const Loop& loop) {
      return loop.group == group && loop.block > 1;
    });
    return first != b_.loops.end() && first->block >= kFewestPixels &&
           first_stride(array, group) == pixel_bytes;
  }

  // Whether each run along the lanes starts on a whole vector, if the array does.
  bool starts_vectors(Array array) const {
    return std::all_of(b_.loops.begin(), b_.loops.end(), [&](const Loop& loop) {
      return loop.group == b_.across() || loop.stride[array] % b_.numbers.lanes == 0;
    });
  }

  bool is_elementwise() const {
    return b_.form == Form::kLanes && b_.total[kRows] * b_.total[kCols] * b_.total[kSum] == 1;
  }

  // In an elementwise product: the elements in a row that share one value of a factor, and the
  // blocks in a row that share one packed block of it.
  std::pair<double, double> repeats(Array array) const {
    double elements = 1, blocks = 1;
    if (!is_elementwise() || array == kOut) return {elements, blocks};
    for (const Loop& loop : b_.loops) {
      if (loop.block > 1 && loop.stride[array] != 0) break;
      elements *= loop.block;
    }
    for (const Loop& loop : b_.loops) {
      if (loop.block < loop.extent && loop.stride[array] != 0) break;
      blocks *= ceil_div(loop.extent, loop.block);
    }
    return {elements, blocks};
  }

  // A short last block along the lanes fills them worse than the others do.
  double ragged_waste() const {
    const Index lanes = b_.numbers.lanes, count = count_[b_.across()];
    for (const Loop& loop : b_.loops) {
      if (loop.group != b_.across() || loop.block == 1 || loop.block == loop.extent) continue;
      const Index rest = loop.extent % loop.block * (count / loop.block);
      // Its narrower tiles are slower too, by about half a vector.
      const double share = rest ? (ceil_div(rest, lanes) + 0.5) / ceil_div(count, lanes) : 0;
      return (loop.extent / loop.block + share) * loop.block / loop.extent;
    }
    return 1;
  }

  void count_products() {
    const Form form = b_.form;
    Tiling tiling = tile_block(b_, count_[kRows], count_[kCols], b_.tile_cols);
    const Index lanes = b_.numbers.lanes, length = b_.run_length();
    double all = 1;  // whole blocks' worth of work
    for (Group g : {kBatch, kRows, kCols, kSum}) all *= b_.total[g] / count_[g];
    all *= ragged_waste();
    const double items =
        all * (form == Form::kLanes ? ceil_div(count_[kBatch], lanes) : count_[kBatch]);
    const double runs = count_[kSum] / length;
    const double steps = runs * ceil_div(length, form == Form::kDot ? lanes : b_.numbers.terms);
    const double passes = std::ceil(steps / kChain), results = count_[kRows] * count_[kCols];

    if (form != Form::kDot && b_.in_place[kOut] && !starts_vectors(kOut))
      counts[kUnalignedStores] = all * passes * count_[kBatch] * results / lanes * vector_cycles();
    if (b_.is_outer()) {
      counts[kOuterRows] = items * count_[kRows];
      counts[kOuterVectors] = counts[kOuterRows] * ceil_div(count_[kCols], lanes) *
                              vector_cycles() *
                              (1 + instructions_per_product(b_.numbers.arithmetic)) / 2;
      return;
    }
    counts[form == Form::kTile  ? kTileCycles
           : form == Form::kDot ? kDotCycles
                                : kLanesCycles] = items * steps * tiling.cycles;
    counts[kRuns] = items * runs * tiling.tiles;
    const double loads = items * steps * vector_cycles();
    if (form == Form::kTile) {
      counts[kTiles] = items * passes * tiling.tiles;
      counts[kStores] =
          items * passes * count_[kRows] * ceil_div(count_[kCols], lanes) * vector_cycles();
      if (Index(count_[kCols]) % lanes) counts[kPartialStores] = items * passes * count_[kRows];
      counts[kTileLoads] = loads * (tiling.row_loads + tiling.col_loads);
      const Index k_stride = first_stride(kA, kSum);
      if (b_.in_place[kA] && k_stride >= 64) {
        const double lines = std::min<double>(1, (first_stride(kA, kRows) + 8) / 64.0);
        if (lines * steps * tiling.row_loads / tiling.tiles > 64)
          counts[kScatteredRows] = items * steps * tiling.row_loads * lines;
      }
      // In a large product each run starts every row on a line that b has since pushed out of L1.
      const bool is_large = b_.bytes[kA] > 2 * machine().l2_bytes && item_bytes_[kA] > 32 << 10 &&
                            count_[kCols] >= 128;
      if (b_.in_place[kA] && k_stride < 64 && runs > 4 && is_large)
        counts[kScatteredRows] += 15 * items * runs * tiling.row_loads;
      if (b_.in_place[kA] && k_stride % 1024 == 0 && k_stride && steps > 8)
        counts[kConflicts] += items * steps * tiling.tiles;
    } else {
      counts[form == Form::kDot ? kDotTiles : kLanesTiles] = items * passes * tiling.tiles;
      counts[form == Form::kDot ? kFolds : kLanesStores] = items * passes * results;
      counts[kVectorLoads] = loads * (tiling.row_loads + tiling.col_loads);
      if (is_elementwise() && count_[kBatch] >= 8 * lanes) {
        for (Weight shared : {kRuns, kLanesTiles, kLanesStores}) counts[shared] /= kLoneVectors;
      }
      if (form == Form::kDot && length % lanes)
        counts[kPartialLoads] = items * runs * (tiling.row_loads + tiling.col_loads);
      if (b_.in_place[kA]) counts[kUnalignedLoads] += loads * tiling.row_loads;
      if (item_bytes_[kA] > 16 << 10)
        counts[kL2Loads] +=
            loads * tiling.row_loads * std::min(1.0, item_bytes_[kA] / count_[kRows] / 8192);
    }
    if (item_bytes_[kB] > 24 << 10) counts[kL2Loads] += loads * tiling.col_loads;
    if (b_.in_place[kB]) {
      const bool is_strided = form != Form::kDot && item_bytes_[kB] > 24 << 10;
      counts[is_strided ? kStridedLoads : kUnalignedLoads] += loads * tiling.col_loads;
      const Index k_stride = first_stride(kB, kSum);
      if (k_stride % 1024 == 0 && k_stride && steps > 8)
        counts[kConflicts] += loads * tiling.col_loads;
    }
  }

  // The elements in a row in the buffer and in the array. As in a `Transfer`, the two take loops in
  // turn, and a loop that one has taken ends the row of the other.
  std::pair<double, double> transposed_shape(Array array, Group group) const {
    const auto end = b_.loops.end();
    const auto next_along = [&](auto loop) {
      return std::find_if(loop, end,
                          [&](const Loop& l) { return l.group == group && l.block > 1; });
    };
    const auto next_cross = [&](Index stride) {
      return std::find_if(b_.loops.begin(), end,
                          [&](const Loop& l) { return l.stride[array] == stride && l.block > 1; });
    };
    Index along = 1, cross = 1;
    for (auto x = next_along(b_.loops.begin()), y = next_cross(1); x != end || y != end;) {
      if (y == end || (x != end && along <= cross)) {
        if (x == y) y = end;
        along *= x->block, x = next_along(x + 1);
        if (x != end && x->stride[array] > 0 && x->stride[array] < cross) x = end;
      } else {
        if (x == y) x = end;
        cross *= y->block, y = next_cross(cross);
      }
      if (y != end && y->group == group && y < x && x != end) y = end;
    }
    return {along, cross};
  }

  // To or from a buffer that is contiguous along `group`.
  void count_copies(Array array, Group group, double elements) {
    const double size = size_of(b_.dtype[array]), run = b_.block_run(array, group);
    const auto [filled, kept] = repeats(array);
    elements /= kept;
    const auto [along, cross] = run > 1 ? std::pair(1.0, 1.0) : transposed_shape(array, group);
    if (filled > 1 && size < 16) {
      counts[kPieces] += 2 * elements / filled, counts[kMovedBytes] += elements * size / 2;
    } else if (run > 1) {
      counts[kPieces] += elements / run, counts[kMovedBytes] += elements * size;
    } else if (size < 16 && std::min(along, cross) * size >= 16) {
      // The last 16 bytes of a row overlap the ones before, and a narrow group fills half a vector.
      const double waste =
          round_up(cross * size, 16) / (cross * size) * round_up(along * size, 32) / (along * size);
      counts[kTransposedBytes] += elements * size * waste;
      counts[kTransposedElements] += elements * waste;
      counts[kTransposedRows] += elements / std::min(along, cross);
    } else if (size < 16 && cross > 1 && cross <= 4 && has_pixels(array, group, cross * size)) {
      counts[kPixelBytes] += elements * size;
    } else {
      counts[kSingles] += elements;
    }
    if (footprint_ > 32 << 10)
      counts[footprint_ > machine().l2_bytes ? kL3BufferBytes : kL2BufferBytes] += elements * size;
  }

  void count_traffic(Array array) {
    if (b_.dtype[array] == DType::kNone) return;
    // An operand that has just one block for each item of the batch stays where it is.
    double passes = array == kA && blocks_[kRows] * blocks_[kSum] > 1 ? blocks_[kCols] : 1;
    if (array == kB && blocks_[kSum] > 1) {
      const double results = b_.total[kRows] * count_[kCols] * count_[kBatch] * size_;
      passes = std::min(blocks_[kRows], std::ceil(results / chunk_budget(b_)));
    }
    double elements = passes;
    for (Group g : {kBatch, kRows, kCols, kSum}) elements *= has_group(array, g) ? b_.total[g] : 1;
    if (!b_.in_place[array]) {
      Group group = array == kOut && b_.form == Form::kDot ? kCols : b_.across();
      if (array == kA && b_.form == Form::kTile)
        group = b_.numbers.terms == 1 && b_.block_run(kA, kRows) > 1 ? kRows : kSum;
      if (array == kA && group == kRows)
        counts[kPieces] += elements / b_.numbers.tile_rows[b_.tile_cols];
      count_copies(array, group, elements);
      counts[kCopies] += 1;
      const bool converts = array == kOut ? !b_.is_plain || size_of(b_.dtype[kOut]) != size_
                                          : b_.converts(array) || b_.numbers.terms > 1;
      if (converts)
        counts[kConvertedBytes] += elements * size_ / (array == kOut ? 1 : b_.numbers.terms);
    }
    if (array == kOut && blocks_[kSum] > 1 &&
        b_.total[kRows] * count_[kCols] * count_[kBatch] * size_ > machine().l2_bytes / 4) {
      counts[kRevisitedBytes] += elements * size_ * (blocks_[kSum] - 1);
    }

    const double bytes = b_.bytes[array], run = b_.block_run(array) * size_of(b_.dtype[array]);
    if (bytes < 64 << 10) return;
    if (is_elementwise() && !b_.in_place[array]) {
      const auto [filled, kept] = repeats(array);
      passes = std::max(1.0, elements / (filled * kept) * size_of(b_.dtype[array]) / bytes);
    }
    const double runs = passes * bytes / run;
    double lines = runs * (1 + (run - size_of(b_.dtype[array])) / 64);
    // Tiles that read a block in place visit its rows a little at a time, which prefetchers miss.
    const bool is_jumpy = b_.in_place[array] && array != kOut && b_.form != Form::kDot &&
                          count_[kSum] > 8 && first_stride(array, kSum) > 256;
    if (b_.siblings * bytes <= machine().l2_bytes / 2) {
      counts[kL2Lines] += lines;
    } else if (b_.siblings * bytes <= 2 * machine().l2_bytes) {
      counts[kMiddleLines] += lines, counts[kMiddleRuns] += runs;
    } else {
      const double all = b_.siblings * (b_.bytes[kA] + b_.bytes[kB] + b_.bytes[kOut]);
      const double far =
          std::clamp(all / machine().l3_bytes - 0.25, 0.0, 1.0);  // the share not in L3
      if (b_.is_streamed(array) && !b_.is_fetched[array]) {
        counts[kStreamedLines] += lines, counts[kFarStreamedLines] += far * lines,
            counts[kStreamedRuns] += runs;
        // A kernel that reads several runs at once starts each of them afresh.
        const bool reads_several =
            b_.form == Form::kDot ? b_.tile_cols * count_[kRows] > 1 ||
                                        (blocks_[kSum] > 1 && count_[kCols] * count_[kBatch] > 1)
                                  : array == kB && b_.form == Form::kTile && blocks_[kSum] > 1;
        if (reads_several)
          counts[kBrokenStreams] +=
              far * passes * bytes / (b_.block_run(array, b_.across()) * size_of(b_.dtype[array]));
      } else if (b_.is_fetched[array] || (array == kOut && b_.fetches_own_result())) {
        counts[kFetchedLines] += lines, counts[kFarFetchedLines] += far * lines,
            counts[kFetchedRuns] += runs;
      } else {
        counts[array == kOut ? kWrittenLines : is_jumpy ? kJumpyLines : kLines] += lines;
        counts[array == kOut ? kFarWrittenLines
               : is_jumpy    ? kFarJumpyLines
                             : kFarLines] += far * lines;
        counts[kLineRuns] += runs, counts[kFarRuns] += far * runs;
      }
    }
  }

  const Blocking& b_;
  const double size_;
  double count_[kGroups], blocks_[kGroups];
  double
      item_bytes_[kAddend];  // of a block, for the items of the batch that a kernel takes at once
  double footprint_ = 0;     // of all buffers
};

}  // namespace

int threads_for(double cycles) {
  // A sleeping thread takes about this long to be of any use.
  constexpr double kLeastShare = 21000;
  return static_cast<int>(std::clamp<double>(cycles / kLeastShare, 1, machine().cores));
}

int best_tile_cols(const Blocking& blocking, Index rows, Index cols, Index most) {
  int best = 1;
  double least = HUGE_VAL;
  for (int width = 1; width <= most && blocking.numbers.tile_rows[width] > 0; ++width) {
    const Tiling tiling = tile_block(blocking, rows, cols, width);
    const double cycles = tiling.cycles + 0.1 * tiling.row_loads + 0.15 * tiling.col_loads;
    if (cycles < least) best = width, least = cycles;
  }
  return best;
}

double busy_threads(const Blocking& b, int threads) {
  double tasks = 1;
  for (Group g : {kBatch, kRows, kCols, kSum}) tasks *= b.blocks(g);
  return tasks / std::ceil(tasks / threads);
}

Counts count_work(const Blocking& blocking) { return Counter(blocking).counts; }

double least_cycles(const Blocking& b, bool in_any_layout) {
  const Group across = b.across();
  double results = 1;  // vectors of them, except in a dot
  for (Group g : {kBatch, kRows, kCols})
    results *= g == across ? ceil_div(b.total[g], b.numbers.lanes) : b.total[g];
  const double steps = ceil_div(b.total[kSum], across == kSum ? b.numbers.lanes : b.numbers.terms);
  const double products = steps * instructions_per_product(b.numbers.arithmetic) * vector_cycles();
  double cycles = kCycles[kBlocks];
  if (b.form == Form::kTile)
    cycles += results * (products * kCycles[kTileCycles] + vector_cycles() * kCycles[kStores]);
  if (b.form == Form::kDot) cycles += results * (products * kCycles[kDotCycles] + kCycles[kFolds]);
  if (b.form == Form::kLanes)
    cycles += results * (products * kCycles[kLanesCycles] + kCycles[kLanesStores] / kLoneVectors);
  for (Array array : {kA, kB, kOut}) {
    const auto lies_across = [&](const Loop& loop) {
      return loop.group == across && loop.stride[array] == 1;
    };
    if (has_group(array, across) && b.total[across] > 1 && !(array == kOut && in_any_layout) &&
        std::none_of(b.loops.begin(), b.loops.end(), lies_across))
      cycles += b.bytes[array] *
                std::min(kCycles[kTransposedBytes], kCycles[kSingles] / size_of(b.numbers.sums));
  }
  return cycles;
}

double estimate_cycles(const Blocking& blocking) {
  const Counter counter(blocking);
  double busy = 0, fetching = 0;
  for (int i = 0; i < kWeights; ++i)
    (i < kStreamedLines ? busy : fetching) += kCycles[i] * counter.counts[i];
  // Lines that are streamed or fetched ahead overlap with the rest, though not perfectly.
  return std::sqrt(busy * busy + fetching * fetching);
}

}  // namespace dotgen
