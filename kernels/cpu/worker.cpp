#include "worker.h"

#include <algorithm>
#include <cstring>

#include "threads.h"

namespace dotgen {
namespace {

// Memory is protected in pieces of this size at the least. On ARM that is a tag's granule.
#if defined(__SANITIZE_ADDRESS__)
constexpr std::uintptr_t kProtectedBytes = 1;
#elif defined(__x86_64__)
constexpr std::uintptr_t kProtectedBytes = 4096;
#else
constexpr std::uintptr_t kProtectedBytes = 16;
#endif

// Whether a load that ends at `reach` is safe in an array that ends at `end`.
bool may_read(const char* array, Index end, Index reach) {
  const auto last = reinterpret_cast<std::uintptr_t>(array) + end - 1;
  return reach - end <= static_cast<Index>(~last % kProtectedBytes);
}

}  // namespace

void Worker::run_block() {
  const Place place{};
  if (plan_.blocking.form == Form::kCopy) return copy(place);
  if (plan_.blocking.in_place[kOut]) return multiply(place, arrays_.out, false);
  multiply(place, scratch_ + plan_.sums_buffer, false);
  write(place, scratch_ + plan_.sums_buffer);
}

void Worker::run_share(Share share) {
  Unit unit = locate(share.unit);
  unit.rows = share.of(unit.rows);
  if (unit.rows.begin == unit.rows.end) return;
  if (plan_.blocking.form == Form::kCopy) {
    check_interrupt();
    if (plan_.fetches) look_ahead(unit, 0, 0, unit.outer);
    return copy(unit.outer);
  }
  char* const slots = plan_.blocking.in_place[kOut] ? nullptr : scratch_ + plan_.sums_buffer;
  sum(unit, part_, slots, 1);
  if (slots) finish(unit, slots);
}

void Worker::run_part(Index unit, Index part, char* parts) {
  const Schedule& schedule = plan_.schedule;
  char* const slots = parts + (unit * schedule.parts + part) * schedule.chunk_bytes();
  part_ = piece_of(schedule.sum_blocks, schedule.parts, part);
  sum(locate(unit), part_, slots, 1);
}

void Worker::join_parts(Index index, char* parts) {
  const Schedule& schedule = plan_.schedule;
  const Unit unit = locate(index);
  char* const slots = parts + index * schedule.parts * schedule.chunk_bytes();
  for (Index part = 1; part < schedule.parts; ++part)
    add(unit, slots, slots + part * schedule.chunk_bytes());
  finish(unit, slots);
}

Worker::Unit Worker::locate(Index unit) const {
  const Schedule& schedule = plan_.schedule;
  const Index outer = schedule.chunks == 1 ? unit : unit / schedule.chunks;
  return {unit, plan_.outer[outer],
          piece_of(schedule.row_blocks, schedule.chunks, unit - outer * schedule.chunks)};
}

// Sums a range of blocks into `slots`, one for each block of rows, or with none into the result.
void Worker::sum(const Unit& unit, Range blocks, char* slots, Index level) {
  const Schedule& schedule = plan_.schedule;
  const Index count = blocks.end - blocks.begin;
  if (count > schedule.radix) {
    char* const more = scratch_ + plan_.sums_buffer + level * schedule.chunk_bytes();
    const Index pieces = std::min(schedule.radix, ceil_div(count, schedule.radix));
    for (Index i = 0; i < pieces; ++i) {
      const Range piece = piece_of(count, pieces, i);
      sum(unit, {blocks.begin + piece.begin, blocks.begin + piece.end}, i ? more : slots,
          level + 1);
      if (i) add(unit, slots, more);
    }
    return;
  }
  for (Index block = blocks.begin; block < blocks.end; ++block) {
    const Place start = unit.outer + plan_.sums[block];
    for (Index row = unit.rows.begin; row < unit.rows.end; ++row) {
      check_interrupt();
      const Place place = start + plan_.rows[row];
      char* const sums = slots ? slots + (row - unit.rows.begin) * schedule.slot_bytes
                               : arrays_.out + place.offset[kOut];
      if (plan_.fetches) look_ahead(unit, block, row, place);
      multiply(place, sums, block != blocks.begin);
    }
  }
}

void Worker::add(const Unit& unit, char* slots, const char* more) const {
  for (Index row = unit.rows.begin; row < unit.rows.end; ++row) {
    const Index at = (row - unit.rows.begin) * plan_.schedule.slot_bytes;
    const Block& block = plan_.blocks[(unit.outer + plan_.rows[row]).shape];
    plan_.add(Epilogue{}, slots + at, more + at, slots + at, block.result->elements);
  }
}

void Worker::finish(const Unit& unit, char* slots) {
  for (Index row = unit.rows.begin; row < unit.rows.end; ++row) {
    write(unit.outer + plan_.rows[row],
          slots + (row - unit.rows.begin) * plan_.schedule.slot_bytes);
  }
}

// Lists the lines of the block that follows `place`, as far as they differ from its own.
void Worker::look_ahead(const Unit& unit, Index block, Index row, const Place& place) {
  Place outer = unit.outer;
  if (++row == unit.rows.end) {
    row = unit.rows.begin;
    if (++block == part_.end) {
      const Unit following =
          locate(unit.index + 1 < plan_.schedule.units() ? unit.index + 1 : unit.index);
      outer = following.outer, row = following.rows.begin, block = part_.begin;
    }
  }
  const Place next = outer + plan_.sums[block] + plan_.rows[row];
  const Block& tables = plan_.blocks[next.shape];
  const char** const lines = reinterpret_cast<const char**>(scratch_ + plan_.lines_buffer);
  Index count = 0;
  const auto list = [&](Array array, const char* data, const std::vector<Index>& offsets) {
    if (next.offset[array] == place.offset[array]) return;
    for (Index offset : offsets) lines[count++] = data + next.offset[array] + offset;
  };
  list(kB, arrays_.operands[kB], tables.operands[kB]->lines);
  list(kA, arrays_.operands[kA], tables.operands[kA]->lines);
  if (!bypasses_ && (plan_.blocking.in_place[kOut] || plan_.schedule.sum_blocks == 1))
    list(kOut, arrays_.out, tables.result->lines);
  // This block will take about as long as the last one that had lines to fetch.
  if (ahead_.cycles) block_cycles_ = ahead_.cycles;
  ahead_ = {lines, count, 0, 0, pace_for(count, block_cycles_)};
}

void Worker::multiply(const Place& place, char* sums, bool accumulate) {
  const Block& block = plan_.blocks[place.shape];
  const Product* product = &block.product;
  Product moved;
  const char* data[2];
  for (Array array : {kB, kA}) {
    const Operand& operand = *block.operands[array];
    data[array] = arrays_.operands[array] + place.offset[array];
    if (operand.is_in_place) {
      if (!operand.reach ||
          may_read(arrays_.operands[array], plan_.end[array], place.offset[array] + operand.reach))
        continue;
      if (product != &moved) moved = *product, product = &moved;
      (array == kA ? moved.a : moved.b) = operand.packed;
    }
    data[array] = pack(array, operand, data[array]);
  }
  const bool is_gradual = held_[kA].has_extremes || held_[kB].has_extremes;
  for (const Call& call : block.calls) {
    const Pointers at{data[kA],
                      data[kB],
                      arrays_.addend + place.offset[kAddend],
                      sums,
                      accumulate || call.patch.runs.begin > 0,
                      bypasses_,
                      &ahead_};
    (is_gradual ? call.gradual_kernel : call.kernel)(*product, call.patch, at);
  }
}

const char* Worker::pack(Array array, const Operand& operand, const char* source) {
  const Plan::Buffers& buffers = plan_.operand_buffers[array];
  char* const loaded = scratch_ + buffers.loaded;
  char* const packed = operand.condense ? scratch_ + buffers.condensed : loaded;
  Held& held = held_[array];
  if (held.source == source && held.operand == &operand) return packed;
  // Spare lanes are never stored, but another step's leftovers there could be slow subnormals.
  if (operand.needs_zeros || (operand.has_padding && !held.is_cleared)) {
    std::memset(scratch_ + buffers.staging, 0, buffers.condensed - buffers.staging);
    held.is_cleared = true;
  }
  operand.transfer.gather(source, scratch_ + buffers.staging, loaded, ahead_);
  if (operand.condense)
    held.has_extremes = operand.condense(loaded, packed, operand.groups, operand.width);
  held.source = source, held.operand = &operand;
  return packed;
}

void Worker::copy(const Place& place) {
  const Block& block = plan_.blocks[place.shape];
  const Plan::Buffers& buffers = plan_.operand_buffers[kB];
  char* const loaded = scratch_ + buffers.loaded;
  block.operands[kB]->transfer.gather(arrays_.operands[kB] + place.offset[kB],
                                      scratch_ + buffers.staging, loaded, ahead_);
  if (plan_.conjugate) plan_.conjugate(loaded, loaded, block.result->elements);
  write(place, loaded);
}

// A bias is the same for many blocks, and is gathered once for them all.
const char* Worker::fetch_addend(const Place& place, const Result& result) {
  if (plan_.blocking.dtype[kAddend] == DType::kNone) return nullptr;
  const char* const source = arrays_.addend + place.offset[kAddend];
  if (result.addend.is_identity()) return source;
  char* const buffer = scratch_ + plan_.addend_buffer;
  if (held_addend_ != std::pair(source, &result)) {
    held_addend_ = {source, &result};
    result.addend.gather(source, scratch_ + plan_.staging_buffer, buffer, ahead_);
  }
  return buffer;
}

void Worker::write(const Place& place, char* sums) {
  const Result& result = *plan_.blocks[place.shape].result;
  char* const staging = scratch_ + plan_.staging_buffer;
  if (plan_.narrow) {
    plan_.narrow(sums, scratch_ + plan_.narrow_buffer, result.elements);
    sums = scratch_ + plan_.narrow_buffer;
  }
  char* const out = arrays_.out + place.offset[kOut];
  if (plan_.finish) {
    const char* const addend = fetch_addend(place, result);
    if (result.out.has_long_runs()) {
      const Index size = size_of(plan_.blocking.dtype[kOut]);
      return result.out.for_each_run([&](Index from, Index to, Index bytes) {
        plan_.finish(plan_.epilogue, sums + from, addend ? addend + from : nullptr, out + to,
                     bytes / size);
      });
    }
    plan_.finish(plan_.epilogue, sums, addend, sums, result.elements);
  }
  result.out.scatter(sums, staging, out, ahead_);
}

}  // namespace dotgen
