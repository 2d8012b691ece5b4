#include "plan/schedule.h"

#include <algorithm>

#include "machine.h"
#include "plan/block.h"
#include "plan/cost.h"

namespace dotgen {
namespace {

constexpr Index kMB = 1 << 20;
constexpr Index kScratchBytes = 30 * kMB, kPartsBytes = 6 * kMB;
constexpr Index kRadix = 32, kMaxParts = 64, kMaxTailPieces = 5;

// Whether so many equal tasks keep all threads busy to the end.
bool is_balanced(Index tasks, Index threads) {
  return threads == 1 || tasks >= 8 * threads || (tasks >= 2 * threads && tasks % threads == 0);
}

Index tail_pieces(const Blocking& b, const Schedule& s) {
  if (s.threads == 1 || s.parts > 1 || s.chunk_blocks == 1 || s.units() > 16 * s.threads) return 1;
  // Each piece packs b again, which takes as long as about 20 rows do. That may cost 2% in all.
  const Index rows = b.total[kRows] * s.outer_blocks / s.threads;
  return b.in_place[kB] ? kMaxTailPieces : std::min(kMaxTailPieces, 1 + rows / 1000);
}

}  // namespace

Nest::Nest(const Blocking& blocking, std::initializer_list<Group> groups) {
  const RaggedBits bits = ragged_bits(blocking);
  for (std::size_t i = 0; i < bits.size(); ++i) {
    const Loop& loop = blocking.loops[i];
    if (loop.block == loop.extent || !std::count(groups.begin(), groups.end(), loop.group))
      continue;
    Level level{ceil_div(loop.extent, loop.block), {}, bits[i]};
    for (Array array : {kA, kB, kOut, kAddend}) {
      level.step[array] = loop.block * loop.stride[array] * size_of(blocking.dtype[array]);
    }
    levels_.push_back(level);
  }
  if (levels_.size() < 2) return;
  // The heaviest array is walked in the order of its memory.
  Array heaviest = blocking.bytes[kA] > blocking.bytes[kB] ? kA : kB;
  if (*groups.begin() != kSum && blocking.bytes[kOut] > blocking.bytes[heaviest]) heaviest = kOut;
  std::stable_sort(levels_.begin(), levels_.end(), [&](const Level& x, const Level& y) {
    return std::abs(x.step[heaviest]) < std::abs(y.step[heaviest]);
  });
}

Share Schedule::share(Index index) const {
  if (tail_pieces == 1) return {index};
  for (Index thread = 0;; ++thread, index -= tail_pieces - 1) {
    const Index last = piece_of(units(), threads, thread).end - 1;
    if (index < last) return {index};
    if (index < last + tail_pieces) return {last, index - last, tail_pieces};
  }
}

Index chunk_budget(const Blocking& b) {
  if (b.blocks(kSum) > kRadix) return kMB;  // there will be a buffer for each level
  return (b.in_place[kOut] ? 4 : 2) * kMB;
}

Schedule make_schedule(Blocking& b) {
  Schedule s{};
  s.threads = b.is_serial ? 1 : threads_for(b.cycles);
  s.outer_blocks = b.blocks(kBatch) * b.blocks(kCols);
  s.row_blocks = b.blocks(kRows), s.sum_blocks = b.blocks(kSum);
  s.slot_bytes =
      round_up(b.count(kBatch) * b.count(kRows) * b.count(kCols) * size_of(b.numbers.sums), 64);

  const Index chain = kChain * b.numbers.terms * (b.form == Form::kDot ? b.numbers.lanes : 1);
  s.radix = std::max<Index>(2, kRadix / ceil_div(b.count(kSum), chain));
  // Blocks far shorter than a chain leave room in the error for more of them.
  if (b.count(kSum) <= chain / 4) s.radix = 4 * kRadix;
  if (!is_inexact(b.numbers.sums)) s.radix = s.sum_blocks;
  if (s.sum_blocks > s.radix) b.in_place[kOut] = false;

  const Index chunk_bytes = std::min(chunk_budget(b), 8 * kMB / s.threads);
  s.chunks = s.sum_blocks == 1
                 ? s.row_blocks
                 : ceil_div(s.row_blocks, std::max<Index>(1, chunk_bytes / s.slot_bytes));
  s.chunk_blocks = ceil_div(s.row_blocks, s.chunks);
  s.parts = 1;
  // Another chunk packs all of b again. Another part writes and reads all of the result again.
  const Index most_parts =
      std::min({s.sum_blocks, kMaxParts, kPartsBytes / (s.units() * s.chunk_bytes())});
  const bool prefers_parts = b.total[kSum] >= 4 * b.total[kRows];
  const auto needs_more = [&] { return !is_balanced(s.units() * s.parts, s.threads); };
  while (prefers_parts && s.parts < most_parts && needs_more()) ++s.parts;
  while (s.chunks < s.row_blocks && needs_more()) ++s.chunks;
  while (s.parts < most_parts && needs_more()) ++s.parts;
  // Parts do not taper, so there are many where that costs next to nothing.
  const auto is_cheap = [&](Index parts) {
    return parts <= most_parts && 32.0 * parts * s.units() * s.chunk_bytes() < b.cycles;
  };
  while (s.parts > 1 && s.units() * s.parts < 16 * s.threads && is_cheap(2 * s.parts)) s.parts *= 2;
  s.chunk_blocks = ceil_div(s.row_blocks, s.chunks);
  if (s.parts > 1) b.in_place[kOut] = false;

  s.levels = 1;
  for (Index blocks = ceil_div(s.sum_blocks, s.parts); blocks > s.radix;
       blocks = ceil_div(blocks, s.radix)) {
    ++s.levels;
  }
  const Index affordable = (kScratchBytes - s.parts_bytes()) / thread_scratch_bytes(b, s);
  s.threads = static_cast<int>(std::clamp<Index>(
      std::min({affordable, s.units() * s.parts, Index{machine().threads}}), 1, s.threads));
  s.tail_pieces = tail_pieces(b, s);
  return s;
}

Index thread_scratch_bytes(const Blocking& b, const Schedule& s) {
  const Numbers& numbers = b.numbers;
  Index bytes = 1024;
  for (Array operand : {kA, kB}) {
    if (b.dtype[operand] == DType::kNone ||
        (b.form == Form::kTile && operand == kA && b.in_place[kA]))
      continue;
    Index elements = 1;
    for (Group group : {kBatch, operand == kA ? kRows : kCols, kSum}) {
      const Index count = b.count(group);
      const Index padding =
          group == b.across() ? numbers.lanes * (b.form == Form::kTile ? b.tile_cols : 1) : 0;
      elements *= (group == kSum ? round_up(count, numbers.terms) : count) + padding + count / 8;
    }
    const Index staged = b.converts(operand) ? size_of(b.dtype[operand]) : 0;
    bytes +=
        elements * (staged + size_of(numbers.loaded_as(operand)) * (numbers.terms > 1 ? 2 : 1));
  }
  for (Array array : {kA, kB, kOut}) bytes += b.is_fetched[array] ? 16 * b.block_lines(array) : 0;
  if (b.in_place[kOut]) return bytes;
  const Index results = s.slot_bytes / size_of(numbers.sums);
  const Index staged = std::max(size_of(b.dtype[kOut]), size_of(b.dtype[kAddend]));
  return bytes + s.levels * s.chunk_bytes() + 2 * s.slot_bytes + results * staged;
}

}  // namespace dotgen
