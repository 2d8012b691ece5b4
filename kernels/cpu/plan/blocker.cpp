// The byte budgets were tuned on Zen 4 (32 KB of L1, 1 MB of L2).
#include "plan/blocker.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "machine.h"
#include "plan/cost.h"

namespace dotgen {
namespace {

constexpr Index kKB = 1024;

// The size of block that cuts `extent` evenly into blocks of at most about `wanted`.
Index even_block(Index extent, Index wanted, Index multiple) {
  if (wanted >= extent) return extent;
  wanted = std::max(multiple, wanted / multiple * multiple);
  return std::min(extent, round_up(ceil_div(extent, ceil_div(extent, wanted)), multiple));
}

}  // namespace

Blocker::Blocker(Blocking& blocking)
    : b_(blocking),
      size_(size_of(b_.numbers.sums)),
      lanes_(b_.numbers.lanes),
      terms_(b_.numbers.terms) {
  std::sort(by_weight_, by_weight_ + kArrays, [&](Array x, Array y) {
    return b_.bytes[x] != b_.bytes[y] ? b_.bytes[x] > b_.bytes[y] : x < y;
  });
  order_loops();
  merge_loops();
  leave_work_for_all_threads();
}

// A group follows its heaviest array; along the lanes, the heaviest that is contiguous there.
void Blocker::order_loops() {
  if (b_.loops.size() < 2) return;
  Array leaders[kGroups];
  for (Group group : {kBatch, kRows, kCols, kSum}) {
    const auto has = [&](Array array) { return has_group(array, group); };
    const auto suits = [&](Array array) {
      return group == b_.across() &&
             std::any_of(b_.loops.begin(), b_.loops.end(), [&](const Loop& loop) {
               return loop.group == group && loop.stride[array] == 1;
             });
    };
    const Array *const first = by_weight_, *const end = first + kArrays;
    const Array* leader = std::find_if(first, end, suits);
    if (leader == end) leader = std::find_if(first, end, has);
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

void Blocker::merge_loops() {
  Loops& loops = b_.loops;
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

// Tiles take their sum in runs along its first loop, and each run costs as much as a few terms.
void Blocker::move_longest_sum(bool to_front) {
  Loop* const first = std::find_if(b_.loops.begin(), b_.loops.end(),
                                   [](const Loop& loop) { return loop.group == kSum; });
  if (b_.form != Form::kTile || first == b_.loops.end() || (to_front && first->extent >= 16))
    return;
  if (to_front) {
    const auto is_shorter = [](const Loop& x, const Loop& y) { return x.extent < y.extent; };
    longest_sum_ = std::max_element(first, b_.loops.end(), is_shorter) - first;
  }
  std::rotate(first, first + (to_front ? longest_sum_ : 1), first + longest_sum_ + 1);
}

// A b that is used once streams fastest in long runs, and with so few rows a cut of the sum is
// cheap.
bool Blocker::prefers_whole_rows() const {
  const Index rows = b_.total[kRows];
  return b_.form == Form::kTile && rows <= 4 && b_.total[kSum] >= 128 * rows &&
         b_.bytes[kB] > 2 * machine().l2_bytes * b_.total[kBatch] &&
         b_.whole_run(kB, kCols) * size_ >= 2 * kKB;
}

void Blocker::leave_work_for_all_threads() {
  const Index* const total = b_.total;
  std::copy_n(total, kGroups, share_);
  const Index threads =
      threads_for(least_cycles(b_, false) + 0.07 * (b_.bytes[kA] + b_.bytes[kB] + b_.bytes[kOut]));
  if (threads == 1 || b_.is_serial) return;
  const Index items = b_.form == Form::kLanes ? ceil_div(total[kBatch], lanes_) : total[kBatch];
  share_[kBatch] = ceil_div(total[kBatch], std::min(items, 2 * threads));
  // Rows are the cheapest to cut, until b is packed for too few of them. Cutting the sum costs a
  // buffer of results, so it must be far longer.
  for (Index pieces = items; pieces < 2 * threads; pieces *= 2) {
    Group longest =
        share_[kRows] >= std::min(share_[kCols], std::max<Index>(128, share_[kCols] / 4)) ? kRows
                                                                                          : kCols;
    if (share_[kSum] > 4 * std::max(share_[kRows], share_[kCols]) || prefers_whole_rows())
      longest = kSum;
    share_[longest] = ceil_div(share_[longest], 2);
  }
}

Style Blocker::usual_style() const {
  const Index rows = b_.total[kRows], cols = b_.total[kCols];
  const bool fits =
      3 * b_.siblings * (b_.bytes[kA] + b_.bytes[kB] + b_.bytes[kOut]) <= machine().l3_bytes;
  const bool is_outer = b_.form == Form::kTile && b_.total[kSum] == 1;
  Style style{128,   1,
              false, false,
              true,  kChain,
              24,    fits ? 512 : is_outer ? 4096 : kNoRun,
              false, kMaxTileCols,
              false};
  if (b_.form == Form::kTile) {
    style[kPackA] =
        b_.bytes[kA] > 32 * kKB * b_.total[kBatch] && b_.whole_run(kA, kSum) < 8 && cols > 128;
    style[kPackB] = rows > 8 && b_.bytes[kB] > 32 * kKB * b_.total[kBatch];
    style[kBudget] = rows <= 48 ? 24 : rows <= 128 ? 96 : 1024;
    if (prefers_whole_rows()) style[kDepth] = 8, style[kBudget] = 1024;
  } else if (b_.form == Form::kLanes) {
    // A factor that repeats after a short run would keep blocks as short.
    const auto repeats_soon = [&](Array array) {
      return 2 * b_.bytes[array] <= b_.bytes[kOut] && rows * cols == 1 &&
             b_.whole_run(array, kBatch) * size_ < 4 * kKB;
    };
    style[kPackA] = cols > 8 || repeats_soon(kA), style[kPackB] = rows > 8 || repeats_soon(kB);
  } else if (b_.form == Form::kCopy) {
    style[kCover] = 256;
  }
  return style;
}

void Blocker::apply(const Style& style) {
  if (style[kLongestSumFirst] != style_[kLongestSumFirst])
    move_longest_sum(style[kLongestSumFirst]);
  style_ = style;
  // All threads' scratch together must stay small.
  const Index most = 5 * kKB * kKB / std::clamp(machine().cores, 2, 16);
  l2_budget_ = std::min(machine().l2_bytes / 2, most);
  room_ = std::min(l2_budget_ * style[kRoom], most);
  // Whole cache lines and whole tiles together can make a block far too large. The lines give way.
  for (cut(); style_[kCover] > 0 && largest_buffer() > std::min(4 * room_, most); cut())
    style_[kCover] /= 8;

  for (Array array : {kA, kB, kOut}) b_.is_fetched[array] = is_worth_fetching(array);
}

void Blocker::cut() {
  run_limit_ = b_.total[b_.across()];
  for (Loop& loop : b_.loops) loop.block = 1;
  for (Array array : by_weight_) cover_cache_lines(array);
  if (b_.form == Form::kTile) block_tiles();
  if (b_.form == Form::kLanes) block_lanes();
  if (b_.form == Form::kDot) block_dots();
  if (b_.form == Form::kCopy) grow(kCols, std::min<Index>(style_[kBudget], 64) * kKB / size_, 64);
  if (b_.dtype[kA] == DType::kNone) b_.in_place[kA] = true;
}

// In bytes, for any one array, whether or not it turns out to be needed.
double Blocker::largest_buffer() const {
  double count[kGroups], largest = 0;
  for (Group group : {kBatch, kRows, kCols, kSum})
    count[group] = round_up(b_.count(group), group == b_.across() ? lanes_
                                             : group == kSum      ? terms_
                                                                  : 1);
  for (Array array : {kA, kB, kOut}) {
    double bytes = array == kOut
                       ? size_
                       : std::max(size_of(b_.dtype[array]), size_of(b_.numbers.loaded_as(array)));
    for (Group group : {kBatch, kRows, kCols, kSum})
      bytes *= has_group(array, group) ? count[group] : 1;
    largest = std::max(largest, bytes);
  }
  return largest;
}

bool Blocker::is_large(Array array) const {
  return b_.siblings * b_.bytes[array] > 2 * machine().l2_bytes;
}

bool Blocker::is_worth_fetching(Array array) const {
  if (!is_large(array) || 64 * b_.block_lines(array) > machine().l2_bytes / 4) return false;
  // The processor fetches long runs by itself. From L3, asking for them too costs a quarter more.
  if (b_.block_run(array) * size_of(b_.dtype[array]) >= style_[kUnfetchedRun]) return false;
  const bool is_long_dot = b_.form == Form::kDot && b_.count(kSum) * size_ >= 4 * kKB;
  if (b_.is_streamed(array) && (!style_[kFetchStreams] || is_long_dot)) return false;
  if (b_.form != Form::kTile) return true;
  if (array == kOut && b_.in_place[kOut]) return !b_.fetches_own_result();
  // Long runs that are used many times cost little to wait for, and would only crowd b out of L2.
  const Index uses = array == kA ? b_.count(kCols) : b_.total[array == kB ? kRows : kSum];
  return uses < 256 || b_.block_run(array) * size_ < 512;
}

// Makes a block of a large array consist of whole cache lines, whichever groups its fastest loops
// are in.
void Blocker::cover_cache_lines(Array array) {
  if (b_.bytes[array] < 64 * kKB) return;
  const auto block_bytes = [&](Array any) {
    Index bytes = std::max(size_of(b_.dtype[any]), size_);
    for (const Loop& loop : b_.loops) bytes *= has_group(any, loop.group) ? loop.block : 1;
    return bytes;
  };
  const bool is_heavy = 2 * b_.bytes[array] >= b_.bytes[by_weight_[0]];
  const Index wanted =
      std::min<Index>(style_[kCover], is_heavy ? 4 * kKB : 64) / size_of(b_.dtype[array]);
  for (Index covered = 1, done = 0; covered < wanted;) {
    Loop* next = nullptr;
    for (Loop& loop : b_.loops) {
      const Index stride = std::abs(loop.stride[array]);
      if (stride > done && (!next || stride < std::abs(next->stride[array]))) next = &loop;
    }
    if (!next || (done = std::abs(next->stride[array])) >= wanted) return;
    const Index before = next->block,
                steps = std::min(kChain / 2, ceil_div(wanted, std::max(covered, done)));
    next->block = std::max(before, next->extent < 2 * steps ? next->extent : steps);
    if (std::max({block_bytes(kA), block_bytes(kB), block_bytes(kOut)}) > room_ / 2) {
      next->block = before;
      return;
    }
    covered = done * next->block;
  }
}

// Whether kernels could take the array as it is, if its layout suits.
bool Blocker::is_usable(Array array) const {
  const bool has_longer_runs = style_[kLongestSumFirst] && longest_sum_ > 0;
  const bool is_packed = array == kA ? style_[kPackA] && !has_longer_runs : style_[kPackB];
  if (array != kOut) return terms_ == 1 && !b_.converts(array) && !is_packed;
  return (b_.is_plain || b_.has_short_epilogue) &&
         without_sign(b_.dtype[kOut]) == without_sign(b_.numbers.sums);
}

bool Blocker::lies_across(Array array) const {
  return is_usable(array) && b_.block_run(array, b_.across()) == b_.count(b_.across());
}

// Ends the blocks of the group along the lanes with the array's run, if that fills the lanes well.
void Blocker::stop_at_run(Array array) {
  const Index run = b_.whole_run(array, b_.across());
  if (is_usable(array) && (array != kOut || style_[kDirect]) &&
      run >= 0.7 * round_up(run, lanes_)) {
    run_limit_ = std::min(run_limit_, run);
  }
}

// Enlarges a group's blocks to about `wanted` elements, and to a multiple of `granule` if it can.
void Blocker::grow(Group group, Index wanted, Index granule) {
  wanted = std::min(wanted, round_up(share_[group], granule));
  if (group == b_.across()) wanted = std::min(wanted, run_limit_);
  Index count = b_.count(group);
  for (Loop& loop : b_.loops) {
    if (loop.group != group) continue;
    const Index others = count / loop.block, steps = wanted / others;
    if (steps >= loop.extent) {
      loop.block = loop.extent;
    } else if (steps > loop.block) {
      Index multiple = granule / std::gcd(granule, others);
      if (multiple > steps && group == b_.across()) multiple = lanes_ / std::gcd(lanes_, others);
      loop.block =
          std::max(loop.block, even_block(loop.extent, steps, multiple > steps ? 1 : multiple));
    }
    count = others * loop.block;
    if (loop.block < loop.extent) return;
  }
}

// Small products are taken several at a time.
void Blocker::grow_batch(Index most) {
  const Index rows = b_.count(kRows), cols = b_.count(kCols),
              sum = ceil_div(b_.count(kSum), terms_);
  const Index width = b_.form == Form::kTile ? round_up(cols, lanes_) : cols;
  const Index depth = b_.form == Form::kDot ? round_up(sum, lanes_) : sum;
  const Index budget = std::min(std::min<Index>(style_[kBudget], 96) * kKB, l2_budget_);
  Index items = std::min(most, budget / (((rows + width) * depth + rows * cols) * size_));
  // The budget is for buffers, and for the lines that are fetched ahead.
  const auto needs_none = [&](Array array) { return b_.in_place[array] && !is_large(array); };
  if (b_.form == Form::kTile && needs_none(kA) && needs_none(kB) && needs_none(kOut)) items = most;
  b_.form == Form::kLanes ? grow(kBatch, std::max(items, lanes_), lanes_) : grow(kBatch, items);
}

// A block of b stays in cache while rows of a pass by, each tile's rows staying in L1.
void Blocker::block_tiles() {
  stop_at_run(kB), stop_at_run(kOut);
  const Index batch = b_.count(kBatch), most_cols = std::min(run_limit_, share_[kCols]);
  b_.tile_cols = best_tile_cols(b_, b_.total[kRows], most_cols, style_[kWidth]);
  const Index panel = b_.tile_cols * lanes_, tile_rows = b_.numbers.tile_rows[b_.tile_cols];

  // In lanes: what one pass over one item of the batch may reuse, and what its buffer may hold.
  const Index reused = std::min(style_[kBudget] * kKB, l2_budget_) / size_;
  const Index held = room_ / (batch * size_);
  const Index least_cols = std::max(b_.count(kCols), std::min(panel, most_cols));
  Index depth = std::min(
      {style_[kDepth], reused / least_cols, held / least_cols, Index(1.5 * std::sqrt(held))});
  if (b_.total[kSum] <= terms_ * std::min(kChain, 2 * depth)) depth = kChain;
  grow(kSum, std::max<Index>(depth, 8) * terms_, terms_);
  depth = ceil_div(b_.count(kSum), terms_);
  const Index widest = prefers_whole_rows() ? 32 * kKB / size_ : 2048;
  const Index wanted = std::max(reused / std::min(depth, kChain), std::min(panel, most_cols));
  grow(kCols, std::clamp<Index>(std::min(wanted, held / depth), lanes_, widest), panel);

  const Index cols = b_.count(kCols);
  b_.in_place[kA] = is_usable(kA), b_.in_place[kB] = lies_across(kB),
  b_.in_place[kOut] = lies_across(kOut);
  if (b_.has_short_epilogue) {
    b_.in_place[kOut] &= b_.count(kSum) == b_.total[kSum] &&
                         (b_.repeats(kAddend, kCols) || b_.block_run(kAddend, kCols) == cols);
  }
  const Index row_size =
      b_.in_place[kOut] && depth >= kLongSum ? std::max(depth, cols / 4) : depth + cols;
  Index rows = held / (batch > 1 ? 2 : 4) / row_size;
  // Where a small b is packed once for all, sums on their way out can stay in L1 as well.
  const bool has_all_of_b = cols == b_.total[kCols] && b_.count(kSum) == b_.total[kSum];
  if (has_all_of_b && !b_.in_place[kOut] && cols * depth * size_ <= 16 * kKB)
    rows = std::min(rows, std::max(4 * tile_rows, 12 * kKB / size_ / row_size));
  grow(kRows, std::clamp<Index>(rows, tile_rows, 512), tile_rows);
  grow_batch(256);
  b_.tile_cols = best_tile_cols(b_, b_.count(kRows), cols, style_[kWidth]);
}

void Blocker::block_lanes() {
  for (Array array : {kA, kB, kOut}) stop_at_run(array);
  const Index held = room_ / (round_up(b_.count(kBatch), lanes_) * size_) / 3;
  const Index side = std::max<Index>(4, std::sqrt(held));
  const Index shorter = std::min({b_.total[kRows], b_.total[kCols], side});
  grow(kSum, std::min(style_[kDepth], std::max<Index>(4, held / shorter / 2)));
  const Index length = std::clamp<Index>(held / std::max(b_.count(kSum), shorter), 4, 256);
  grow(kRows, length, 4), grow(kCols, length, 4);
  grow_batch(2048);
  b_.tile_cols = best_tile_cols(b_, b_.count(kRows), b_.count(kCols), style_[kWidth]);
  for (Array array : {kA, kB, kOut}) b_.in_place[array] = lies_across(array);
}

void Blocker::block_dots() {
  const Index batch = b_.count(kBatch);
  grow(kSum, std::min(style_[kDepth] * lanes_, std::max(lanes_, room_ / (8 * batch * size_))),
       lanes_);
  const Index sum = b_.count(kSum);
  for (Array operand : {kA, kB}) {
    b_.in_place[operand] =
        is_usable(operand) && b_.block_run(operand, kSum) >= std::min<Index>(sum, 2);
  }
  b_.in_place[kOut] = is_usable(kOut);
  const Index budget = std::min(4 * style_[kBudget] * kKB, room_ / 2) / (batch * size_);
  const Index length = std::min<Index>(budget / round_up(sum, lanes_), 256);
  grow(kRows, std::max<Index>(4, std::min(length, budget / b_.count(kCols) / 4)), 4);
  grow(kCols, std::max<Index>(4, std::min(length, budget / b_.count(kRows))), 4);
  grow_batch(512);
  b_.tile_cols = best_tile_cols(b_, b_.count(kRows), b_.count(kCols), style_[kWidth]);
}

}  // namespace dotgen
