// Chooses block sizes. The byte budgets were tuned on Zen 4 (32 KB of L1, 1 MB of L2).
#include "plan/blocking.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "machine.h"
#include "plan/cost.h"
#include "plan/tuning.h"

namespace dotgen {
namespace {

constexpr Index kKB = 1024;

class Blocker {
 public:
  explicit Blocker(Blocking& blocking)
      : b_(blocking),
        size_(size_of(b_.numbers.sums)),
        lanes_(b_.numbers.lanes),
        terms_(b_.numbers.terms),
        // All threads' scratch together must stay small.
        l2_budget_(std::min(machine().l2_bytes / 2, 8 * kKB * kKB / machine().threads)) {
    for (Array array : {kA, kB, kOut, kAddend}) bytes_[array] = b_.bytes(array);
    std::sort(by_weight_, by_weight_ + kArrays, [&](Array x, Array y) {
      return bytes_[x] != bytes_[y] ? bytes_[x] > bytes_[y] : x < y;
    });
    std::copy_n(b_.total, kGroups, limit_);
  }

  void choose() {
    order_loops();
    merge_loops();
    leave_work_for_all_threads();
    for (Array array : by_weight_) cover_cache_lines(array);
    switch (b_.form) {
      case Form::kTile:
        return block_tiles();
      case Form::kLanes:
        return block_lanes();
      case Form::kDot:
        return block_dots();
      case Form::kCopy:
        return grow(kCols, 16 * kKB / size_, 64);
    }
  }

 private:
  bool has_unit_stride(Array array, Group group) const {
    return std::any_of(b_.loops.begin(), b_.loops.end(), [&](const Loop& loop) {
      return loop.group == group && loop.stride[array] == 1;
    });
  }

  // A group follows its heaviest array; along the lanes, the heaviest that is contiguous there.
  void order_loops() {
    Array leaders[kGroups];
    for (Group group : {kBatch, kRows, kCols, kSum}) {
      const auto has = [&](Array array) { return has_group(array, group); };
      const auto suits = [&](Array array) { return has(array) && has_unit_stride(array, group); };
      const Array* const end = by_weight_ + kArrays;
      const Array* leader =
          group == b_.across() ? std::find_if(std::cbegin(by_weight_), end, suits) : end;
      if (leader == end) leader = std::find_if(std::cbegin(by_weight_), end, has);
      leaders[group] = b_.form == Form::kCopy ? kOut : *leader;
    }
    const auto key = [&](const Loop& loop) {
      // A stride of 0 wraps round, to come last.
      return std::pair(loop.group, std::uint64_t(std::abs(loop.stride[leaders[loop.group]])) - 1);
    };
    const auto before = [&](const Loop& x, const Loop& y) { return key(x) < key(y); };
    for (auto loop = b_.loops.begin(); loop != b_.loops.end(); ++loop) {
      std::rotate(std::upper_bound(b_.loops.begin(), loop, *loop, before), loop, loop + 1);
    }
  }

  void merge_loops() {
    std::vector<Loop>& loops = b_.loops;
    for (std::size_t i = loops.size(); i-- > 1;) {
      Loop &inner = loops[i - 1], &outer = loops[i];
      const auto continues = [&](Index fast, Index slow) { return slow == fast * inner.extent; };
      if (inner.group == outer.group &&
          std::equal(inner.stride, inner.stride + kArrays, outer.stride, continues)) {
        inner.extent *= outer.extent;
        loops.erase(loops.begin() + i);
      }
    }
  }

  void leave_work_for_all_threads() {
    const Index* const total = b_.total;
    const double products = double(total[kBatch]) * total[kRows] * total[kCols] * total[kSum];
    const double cycles =
        products / (lanes_ * terms_) + 0.05 * (bytes_[kA] + bytes_[kB] + bytes_[kOut]);
    const Index threads = threads_for(cycles);
    if (threads == 1) return;
    const Index items = b_.form == Form::kLanes ? ceil_div(total[kBatch], lanes_) : total[kBatch];
    limit_[kBatch] = ceil_div(total[kBatch], std::min(items, 2 * threads));
    Group longest = total[kRows] >= total[kCols] ? kRows : kCols;
    if (total[kSum] > 4 * total[longest]) longest = kSum;
    limit_[longest] = ceil_div(total[longest], ceil_div(2 * threads, items));
  }

  // Each ragged loop doubles the tables, so a block that divides the extent is worth a little.
  static Index nearly(Index extent, Index wanted, Index multiple) {
    if (wanted >= extent) return extent;
    wanted = std::max(multiple, wanted / multiple * multiple);
    return std::min(extent, round_up(ceil_div(extent, ceil_div(extent, wanted)), multiple));
  }

  Index block_bytes(Array array) const {
    Index bytes = std::max(size_of(b_.dtype[array]), size_);
    for (const Loop& loop : b_.loops) bytes *= has_group(array, loop.group) ? loop.block : 1;
    return bytes;
  }

  // Makes a block of a large array consist of whole cache lines, whichever groups its fastest
  // loops are in.
  void cover_cache_lines(Array array) {
    if (bytes_[array] < 128 * kKB) return;
    const Index size = size_of(b_.dtype[array]);
    const bool is_streamed =
        array == by_weight_[0] || b_.form == Form::kCopy || b_.form == Form::kDot;
    const Index wanted =
        std::min<Index>(64, (is_streamed ? TUNE(cover1, 256) : TUNE(cover2, 128)) / size);
    for (Index covered = 1, done = 0; covered < wanted;) {
      Loop* next = nullptr;
      for (Loop& loop : b_.loops) {
        const Index stride = std::abs(loop.stride[array]);
        if (stride > done && (!next || stride < std::abs(next->stride[array]))) next = &loop;
      }
      if (!next || (done = std::abs(next->stride[array])) >= wanted) return;
      const Index steps = ceil_div(wanted, std::max(covered, done)), before = next->block;
      next->block = std::max(before, next->extent < 2 * steps ? next->extent : steps);
      if (std::max({block_bytes(kA), block_bytes(kB), block_bytes(kOut)}) > l2_budget_) {
        next->block = before;
        return;
      }
      covered = done * next->block;
    }
  }

  // Enlarges a group's blocks to about `wanted` elements, and to a multiple of `granule` if it can.
  void grow(Group group, Index wanted, Index granule = 1) {
    wanted = std::min(wanted, round_up(limit_[group], granule));
    Index count = b_.count(group);
    for (Loop& loop : b_.loops) {
      if (loop.group != group) continue;
      const Index others = count / loop.block, steps = wanted / others;
      if (steps > loop.block) {
        Index multiple = granule / std::gcd(granule, others);
        if (multiple > steps) multiple = std::max<Index>(1, lanes_ / std::gcd(lanes_, others));
        loop.block =
            std::max(loop.block, nearly(loop.extent, steps, multiple > steps ? 1 : multiple));
      }
      count = others * loop.block;
      if (loop.block < loop.extent) return;
    }
  }

  // Whether kernels could take the array as it is, if its layout suits.
  bool is_usable(Array array) const {
    if (array != kOut) return terms_ == 1 && !b_.converts(array);
    return b_.is_plain && without_sign(b_.dtype[kOut]) == without_sign(b_.numbers.sums);
  }

  // Ends the blocks of the group along the lanes with the array's run, if that is long enough.
  void stop_at_run(Array array, Index least) {
    const Group group = b_.across();
    const Index run = b_.whole_run(array, group);
    if (is_usable(array) && run >= least && run >= 0.87 * round_up(run, lanes_)) {
      limit_[group] = std::min(limit_[group], run);
      run_limit_ = std::min(run_limit_, run);
    }
  }

  void grow_across(Index wanted, Index granule) {
    grow(b_.across(), std::min(wanted, run_limit_), granule);
  }

  bool lies_across(Array array) const {
    return is_usable(array) && b_.is_contiguous(array, b_.across());
  }

  // Small products are taken several at a time, while all of them stay in L1.
  void grow_batch(Index most) {
    const Index rows = b_.count(kRows), cols = b_.count(kCols), sum = b_.count(kSum);
    const Index item = ((rows + cols) * ceil_div(sum, terms_) + rows * cols) * size_;
    grow_across_or_not(std::min(most, TUNE(l1, 24) * kKB / item));
  }

  void grow_across_or_not(Index wanted) {
    b_.form == Form::kLanes ? grow_across(std::max(wanted, lanes_), lanes_) : grow(kBatch, wanted);
  }

  Index first_stride(Array array, Group group) const {
    for (const Loop& loop : b_.loops) {
      if (loop.group == group) return std::abs(loop.stride[array]) * size_of(b_.dtype[array]);
    }
    return 0;
  }

  // A block of b stays in L2 while rows of a pass by, each tile's rows staying in L1.
  void block_tiles() {
    const Index rows = b_.total[kRows], batch = b_.count(kBatch);
    const Index b_run = b_.whole_run(kB, kCols);
    const bool b_is_small =
        b_.total[kSum] * first_stride(kB, kSum) <= 32 * kKB && b_run == b_.total[kCols];
    const bool b_is_streamed = rows <= TUNE(few, 8) && is_usable(kB) && b_run >= lanes_;
    if (b_is_streamed) stop_at_run(kB, 4 * lanes_);
    stop_at_run(kOut, 8 * lanes_);
    b_.tile_cols = best_tile_cols(b_, rows, limit_[kCols]);
    const Index panel = b_.tile_cols * lanes_, tile_rows = b_.tile_rows(b_.tile_cols);

    // With few rows, b is used so briefly that it had better stay in L1.
    const Index budget =
        std::clamp<Index>(rows * TUNE(perrow, 1) * kKB, TUNE(bmin, 16) * kKB, l2_budget_) /
        (batch * size_);
    Index depth =
        std::min(kChain, budget / std::max(b_.count(kCols), std::min(panel, limit_[kCols])));
    if (batch > 1) depth = std::min<Index>(depth, std::sqrt(budget));
    // The prefetchers follow a few long rows far better than many short ones.
    const bool has_long_rows = b_run * size_ >= kKB && bytes_[kB] > l2_budget_ && rows <= 64;
    if (has_long_rows && b_.total[kSum] > 32)
      depth = std::min<Index>(depth, std::max<Index>(TUNE(streams, 8), 2 * rows));
    if (b_.total[kSum] <= std::min(kChain, 2 * depth)) depth = b_.total[kSum];
    grow(kSum, std::max<Index>(depth, 8) * terms_, terms_);
    depth = ceil_div(b_.count(kSum), terms_);
    grow_across(std::min<Index>(std::max(budget / depth, panel), TUNE(maxcols, 2048)), panel);

    const Index cols = b_.count(kCols);
    const bool is_direct = lies_across(kOut);
    const Index row_bytes = batch * size_ * (depth + (is_direct ? 0 : cols));
    grow(kRows, std::clamp<Index>(l2_budget_ / TUNE(adiv, 4) / row_bytes, tile_rows, 512),
         tile_rows);
    grow_batch(256);
    b_.tile_cols = best_tile_cols(b_, b_.count(kRows), cols);

    const Index sum = b_.count(kSum), a_run = b_.block_run(kA, kSum);
    const bool a_is_reused = cols > 2 * panel;
    const bool a_is_dense = b_.block_run(kA) * size_ >= std::min(block_bytes(kA), 2 * kKB) &&
                            (block_bytes(kA) <= 32 * kKB || !a_is_reused);
    const bool has_short_runs = sum > 8 && a_is_reused && first_block(kSum) < 8;
    b_.in_place[kA] = is_usable(kA) && !has_short_runs &&
                      (a_run >= 8 || sum <= 8 || a_is_dense || bytes_[kA] <= 32 * kKB);
    b_.in_place[kB] = lies_across(kB) && (b_is_streamed || b_is_small);
    b_.in_place[kOut] = is_direct;
  }

  Index first_block(Group group) const {
    for (const Loop& loop : b_.loops) {
      if (loop.group == group) return loop.block;
    }
    return 1;
  }

  void block_lanes() {
    const Index rows = b_.total[kRows], cols = b_.total[kCols];
    const bool is_reused = rows * cols > 16;
    const Array heavier = bytes_[kA] > bytes_[kB] ? kA : kB;
    if (!is_reused) {
      for (Array array : {kA, kB, kOut}) stop_at_run(array, 8 * lanes_);
    }
    const bool has_long_rows =
        !is_reused && is_usable(heavier) && b_.whole_run(heavier, kBatch) * size_ >= kKB;
    const Index width = round_up(b_.count(kBatch), lanes_) * size_;
    const Index side = std::max<Index>(4, std::sqrt(l2_budget_ / width / 3));
    grow(kSum, has_long_rows ? (b_.total[kSum] <= 16 ? 16 : 8)
                             : std::min(kChain, is_reused ? 2 * side : 16 * kKB / width));
    const Index length = std::max<Index>(
        4, l2_budget_ / width / (3 * std::max(b_.count(kSum), std::min({rows, cols, side}))));
    grow(kRows, length, 4);
    grow(kCols, length, 4);
    has_long_rows ? grow_across(4 * kKB / size_, lanes_) : grow_batch(2048);
    b_.tile_cols = best_tile_cols(b_, b_.count(kRows), b_.count(kCols));
    const bool is_small = bytes_[kA] + bytes_[kB] <= 32 * kKB;
    b_.in_place[kA] = lies_across(kA) && (cols <= 8 || is_small);
    b_.in_place[kB] = lies_across(kB) && (rows <= 8 || is_small);
    b_.in_place[kOut] = lies_across(kOut);
  }

  void block_dots() {
    const bool is_reused = b_.total[kRows] * b_.total[kCols] > 4;
    grow(kSum, std::min(kChain * lanes_, (is_reused ? TUNE(dotk, 8) : 16) * kKB / size_), lanes_);
    const Index sum = b_.count(kSum);
    for (Array operand : {kA, kB}) {
      b_.in_place[operand] =
          is_usable(operand) && (b_.block_run(operand, kSum) >= std::min(sum, 2 * lanes_));
    }
    b_.in_place[kOut] = is_usable(kOut);
    const Index row_bytes = b_.count(kBatch) * round_up(sum, lanes_) * size_;
    const auto length = [&](Array operand) {
      return std::clamp<Index>((b_.in_place[operand] ? 128 : 32) * kKB / row_bytes, 4, 256);
    };
    grow(kRows,
         std::min(length(kA),
                  std::max<Index>(4, 16 * kKB / size_ / b_.count(kBatch) / b_.count(kCols))),
         4);
    grow(kCols,
         std::min(length(kB),
                  std::max<Index>(4, 64 * kKB / size_ / b_.count(kBatch) / b_.count(kRows))),
         4);
    grow_batch(512);
    b_.tile_cols = best_tile_cols(b_, b_.count(kRows), b_.count(kCols));
  }

  Blocking& b_;
  const Index size_, lanes_, terms_, l2_budget_;
  double bytes_[kArrays];
  Array by_weight_[kArrays] = {kA, kB, kOut, kAddend};
  Index limit_[kGroups];  // on the elements of a block, beyond what covers cache lines
  Index run_limit_ = Index{1} << 62;
};

}  // namespace

void choose_blocks(Blocking& blocking) {
  Blocker(blocking).choose();
  if (blocking.dtype[kA] == DType::kNone) blocking.in_place[kA] = true;
  const Index l2_bytes = machine().l2_bytes;
  for (Array array : {kA, kB, kOut}) {
    // A tile with a long sum has time to fetch its own part of the result.
    const bool fetches_itself = array == kOut && blocking.form == Form::kTile &&
                                blocking.in_place[kOut] && blocking.count(kSum) >= TUNE(self, 64);
    blocking.is_fetched[array] =
        (TUNE(pf, 7) >> array & 1) && blocking.bytes(array) > TUNE(pfmin, 2) * l2_bytes &&
        !fetches_itself && 64 * blocking.block_lines(array) <= l2_bytes / 4;
  }
  blocking.cycles = estimate_cycles(blocking);
}

}  // namespace dotgen
