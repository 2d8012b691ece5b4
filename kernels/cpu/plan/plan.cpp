#include "plan/plan.h"

#include <algorithm>
#include <array>

#include "machine.h"

namespace dotgen {
namespace {

// Enough ones to fill a vector, or a word where a lane holds several terms.
const char* ones(const Numbers& numbers, Semiring semiring) {
  static constexpr char kZeros[64] = {};
  if (semiring != Semiring::kOrdinary && semiring != Semiring::kMaxTimes) return kZeros;
  static const auto table = [] {
    std::array<std::array<char, 64>, kDTypeCount + 1> all{};
    const std::vector<char> trues(64, 1);
    for (int code = 0; code < kDTypeCount; ++code) {
      const DType type = static_cast<DType>(code);
      if (const Convert convert = machine().moves->convert(DType::kBool, type)) {
        convert(trues.data(), all[code].data(), 64 / size_of(type));
      }
    }
    all.back().fill(-1);
    return all;
  }();
  return table[numbers.arithmetic == Arithmetic::kBits ? kDTypeCount
                                                       : static_cast<int>(numbers.loaded_as(kA))]
      .data();
}

// A result that the step's own traffic would push out of the cache need not be read into it.
// The sizes were tuned on Zen 4.
bool is_worth_bypassing(const Blocking& b) {
  const Index l3_bytes = machine().l3_bytes, size = size_of(b.dtype[kOut]);
  if (b.bytes[kOut] < l3_bytes / 4 || b.bytes[kA] + b.bytes[kB] + b.bytes[kOut] < 1.4 * l3_bytes)
    return false;
  const bool writes_once = b.in_place[kOut] && b.bytes[kAddend] < b.bytes[kOut] &&
                           b.count(kSum) == b.total[kSum] && b.total[kSum] <= kChain;
  const auto starts_lines = [&](const Loop& loop) {
    const bool is_across = loop.group == b.across();
    return (is_across && loop.block == loop.extent) ||
           loop.stride[kOut] * (is_across ? loop.block : 1) * size % 64 == 0;
  };
  // As in the kernels: so many vectors are stored one after the other.
  const Index vector_bytes = machine().products->vector_bytes;
  const Index vectors = b.form == Form::kTile                  ? b.tile_cols
                        : b.count(kRows) * b.count(kCols) == 1 ? kLoneVectors
                                                               : 1;
  const bool fills_lines = vector_bytes > 16 && vectors * vector_bytes % 64 == 0;
  return (b.form == Form::kTile || b.form == Form::kLanes) && writes_once && fills_lines &&
         std::all_of(b.loops.begin(), b.loops.end(), starts_lines);
}

}  // namespace

Plan::Plan(const Contraction& contraction, const Blocking& chosen)
    : blocking(chosen),
      schedule(make_schedule(blocking)),
      blocks(blocking, contraction),
      outer(blocking, {kCols, kBatch}),
      rows(blocking, {kRows}),
      sums(blocking, {kSum}),
      bypasses(is_worth_bypassing(blocking)),
      constant_a(ones(blocking.numbers, contraction.semiring)),
      epilogue(contraction.epilogue) {
  const Moves& moves = *machine().moves;
  const DType accumulator = contraction.accumulator, sums_dtype = blocking.numbers.sums;
  const auto finish_in = [&](DType type) {
    return contraction.semiring == Semiring::kOrdinary
               ? moves.finish(type)
               : machine().semiring(blocking.numbers.arithmetic).combine;
  };
  if (schedule.sum_blocks > 1) add = finish_in(sums_dtype);
  // A bool's epilogue also turns each true byte into 1.
  if (!blocking.is_plain || accumulator == DType::kBool) finish = finish_in(accumulator);
  if (blocking.form == Form::kCopy) {
    if (contraction.conjugate_lhs && is_complex(accumulator))
      conjugate = moves.conjugate(accumulator);
  } else if (size_of(sums_dtype) > size_of(accumulator)) {
    narrow = moves.convert(sums_dtype, accumulator == DType::kBool ? DType::kUInt8 : accumulator);
  }

  scratch_bytes = 0;
  const auto reserve = [&](Index bytes) {
    const Index offset = scratch_bytes;
    if (bytes) scratch_bytes += round_up(bytes, 64) + 64;  // a dot reads up to a vector further
    return offset;
  };
  const auto most = [&](const auto& bytes_of) {
    Index bytes = 0;
    for (unsigned shape = 0; shape < blocks.size(); ++shape)
      bytes = std::max(bytes, bytes_of(blocks[shape]));
    return bytes;
  };
  for (Array array : {kA, kB}) {
    Buffers& buffers = operand_buffers[array];
    buffers.staging =
        reserve(most([&](const Block& b) { return b.operands[array]->transfer.staging_bytes(); }));
    buffers.loaded = reserve(most([&](const Block& b) { return b.operands[array]->buffer_bytes; }));
    buffers.condensed = reserve(most([&](const Block& b) {
      const Operand& operand = *b.operands[array];
      return operand.condense ? 4 * operand.groups * operand.width : 0;
    }));
    end[array] = blocking.span(array);
  }
  const Index lines = most([](const Block& b) -> Index {
    return b.operands[kA]->lines.size() + b.operands[kB]->lines.size() + b.result->lines.size();
  });
  fetches = lines > 0;
  lines_buffer = reserve(lines * sizeof(char*));
  const bool has_sums = !blocking.in_place[kOut] && blocking.form != Form::kCopy;
  sums_buffer = reserve(has_sums ? schedule.levels * schedule.chunk_bytes() : 0);
  narrow_buffer = reserve(narrow ? schedule.slot_bytes : 0);
  const bool gathers_addend = blocking.dtype[kAddend] != DType::kNone && !blocking.in_place[kOut];
  addend_buffer = reserve(gathers_addend ? schedule.slot_bytes : 0);
  staging_buffer = reserve(most([](const Block& b) {
    return std::max(b.result->out.staging_bytes(), b.result->addend.staging_bytes());
  }));
}

}  // namespace dotgen
