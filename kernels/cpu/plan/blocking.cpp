// A contraction in the kernels' terms, and what can be asked of it.
#include <algorithm>
#include <atomic>
#include <optional>

#include "machine.h"
#include "plan/blocking.h"

namespace dotgen {
namespace {

Arithmetic arithmetic_of(DType accumulator) {
  switch (without_sign(accumulator)) {
    case DType::kBool:
      return Arithmetic::kBool;
    case DType::kUInt8:
      return Arithmetic::kUInt8;
    case DType::kUInt16:
      return Arithmetic::kUInt16;
    case DType::kUInt32:
      return Arithmetic::kUInt32;
    case DType::kUInt64:
      return Arithmetic::kUInt64;
    case DType::kFloat32:
      return Arithmetic::kFloat32;
    case DType::kFloat64:
      return Arithmetic::kFloat64;
    case DType::kComplex64:
      return Arithmetic::kComplex64;
    default:
      return Arithmetic::kComplex128;
  }
}

Arithmetic arithmetic_of(Semiring semiring, DType accumulator) {
  const int kind = int(semiring) - int(Semiring::kMaxPlus);
  if (accumulator == DType::kInt64) return Arithmetic(int(Arithmetic::kMaxPlusInt64) + kind);
  const bool is_double = accumulator == DType::kFloat64 || accumulator == DType::kComplex128;
  return Arithmetic(int(Arithmetic::kMaxPlusFloat32) + 2 * kind + is_double);
}

bool fits_int16(DType type) { return size_of(type) <= 1 || type == DType::kInt16; }

// Halves that are used only a few times each are converted in registers.
std::optional<Numbers> half_numbers(const Contraction& c, const Blocking& blocking) {
  const Products* const halves = machine().halves;
  const DType half = c.lhs_dtype;
  const bool is_brain = half == DType::kBFloat16;
  if (!halves || !(is_brain || half == DType::kFloat16) || c.accumulator != DType::kFloat32 ||
      (c.rhs_dtype != half && c.rhs_dtype != DType::kNone) || blocking.form == Form::kCopy)
    return {};
  const Index words = halves->vector_bytes / 4, rows = blocking.total[kRows];
  if (blocking.total[kSum] == 1) {
    if (!blocking.is_plain || c.out_dtype != half || blocking.form == Form::kDot) return {};
    const auto rounded = is_brain ? Arithmetic::kRoundedBFloat16 : Arithmetic::kRoundedFloat16;
    return Numbers{rounded, halves->find, half, half,
                   1,       2 * words,    {},   halves->find_outer(rounded)};
  }
  if (blocking.form == Form::kLanes || rows > 8) return {};
  Arithmetic arithmetic = is_brain ? Arithmetic::kWidenedBFloat16 : Arithmetic::kWidenedFloat16;
  if (blocking.form == Form::kDot && rows * blocking.total[kCols] == 1 && c.rhs_dtype == half)
    arithmetic = is_brain ? Arithmetic::kBothBFloat16 : Arithmetic::kBothFloat16;
  return Numbers{arithmetic, halves->find, half, c.accumulator, 1, words};
}

Numbers choose_numbers(const Contraction& c, const Blocking& blocking) {
  const Machine& cpu = machine();
  if (c.semiring != Semiring::kOrdinary) {
    const Arithmetic own = arithmetic_of(c.semiring, c.accumulator);
    const Index lanes = cpu.products->vector_bytes / size_of(c.accumulator);
    return {own, cpu.semiring(own).find, c.accumulator, c.accumulator, 1, lanes};
  }
  if (const std::optional<Numbers> numbers = half_numbers(c, blocking)) return *numbers;
  const FindKernel find = cpu.products->find;
  const Index vector_bytes = cpu.products->vector_bytes, words = vector_bytes / 4;
  const DType accumulator = c.accumulator;
  if (blocking.form == Form::kCopy && blocking.is_plain && c.lhs_dtype == c.out_dtype) {
    return {Arithmetic::kUInt8, find, c.out_dtype, c.out_dtype, 1, 1};  // the bits pass through
  }
  if (blocking.form == Form::kTile) {
    const DType word = DType::kUInt32;
    const Index size = size_of(accumulator);
    // Condensing an operand pays only if each word is used several times.
    const bool is_reused =
        std::min({blocking.total[kRows], blocking.total[kCols], blocking.total[kSum]}) >= 16;
    if (accumulator == DType::kBool) return {Arithmetic::kBits, find, accumulator, word, 32, words};
    if (size == 1 && cpu.vnni) return {Arithmetic::kQuads, cpu.vnni, DType::kUInt8, word, 4, words};
    if (is_integer(accumulator) &&
        (size <= 2 ||
         (size == 4 && is_reused && fits_int16(c.lhs_dtype) && fits_int16(c.rhs_dtype)))) {
      return {Arithmetic::kPairs, cpu.vnni ? cpu.vnni : find, DType::kUInt16, word, 2, words};
    }
    if (cpu.bfloat16 && is_reused && accumulator == DType::kFloat32 &&
        c.lhs_dtype == DType::kBFloat16 && c.rhs_dtype == DType::kBFloat16) {
      return {Arithmetic::kBFloat16, cpu.bfloat16, DType::kBFloat16, accumulator, 2, words};
    }
  }
  const Arithmetic arithmetic = arithmetic_of(accumulator);
  Numbers numbers{arithmetic,  find, accumulator,
                  accumulator, 1,    vector_bytes / size_of(accumulator)};
  numbers.outer = cpu.products->find_outer(arithmetic);
  return numbers;
}

void find_tile_rows(Form form, Numbers& numbers) {
  // A byte for each width, or 0 until it is first needed.
  static std::atomic<std::uint32_t> known[int(Form::kCopy)][int(Arithmetic::kCount)];
  std::atomic<std::uint32_t>& entry = known[int(form)][int(numbers.arithmetic)];
  std::uint32_t bytes = entry.load(std::memory_order_relaxed);
  if (!bytes) {
    for (int cols = 1, rows = kMaxTileRows; cols <= kMaxTileCols; ++cols) {
      while (rows > 0 && !numbers.find(form, numbers.arithmetic, rows, cols)) --rows;
      bytes |= rows << 8 * (cols - 1);
    }
    entry.store(bytes, std::memory_order_relaxed);
  }
  for (int cols = 1; cols <= kMaxTileCols; ++cols, bytes >>= 8)
    numbers.tile_rows[cols] = bytes & 255;
}

bool is_one(const Factor& factor, DType accumulator) {
  return is_inexact(accumulator) ? factor.real == 1 && factor.imag == 0 : factor.whole == 1;
}

bool has_short_epilogue(const Contraction& c, const Blocking& blocking) {
  const Epilogue& e = c.epilogue;
  const DType sums = blocking.numbers.sums;
  const bool has_kernel = blocking.form == Form::kTile && machine().products->vector_bytes > 16 &&
                          blocking.numbers.loaded == sums && c.semiring == Semiring::kOrdinary &&
                          (sums == DType::kFloat32 || sums == DType::kFloat64);
  const bool adds =
      c.addend_dtype == DType::kNone || (c.addend_dtype == sums && is_one(e.beta, sums));
  const bool activates = e.activation == Activation::kNone ||
                         (e.activation == Activation::kRelu && e.activation_alpha.real == 0);
  return !blocking.is_plain && has_kernel && blocking.total[kSum] <= kChain &&
         is_one(e.alpha, sums) && adds && activates;
}

}  // namespace

Blocking describe(const Contraction& c, Form form, bool swapped) {
  Blocking blocking{};
  blocking.form = form;
  blocking.swapped = swapped;
  blocking.is_serial = c.is_serial;
  blocking.siblings = c.siblings;
  blocking.is_plain = c.addend_dtype == DType::kNone && is_one(c.epilogue.alpha, c.accumulator) &&
                      c.epilogue.activation == Activation::kNone;
  blocking.dtype[kA] = swapped ? c.rhs_dtype : c.lhs_dtype;
  blocking.dtype[kB] = swapped ? c.lhs_dtype : c.rhs_dtype;
  blocking.dtype[kOut] = c.out_dtype;
  blocking.dtype[kAddend] = c.addend_dtype;
  std::fill_n(blocking.total, kGroups, 1);

  const auto add = [&](const std::vector<Mode>& modes, Group group) {
    for (const Mode& mode : modes) {
      if (mode.extent == 1) continue;
      const Index a = swapped ? mode.rhs : mode.lhs, b = swapped ? mode.lhs : mode.rhs;
      blocking.loops.push_back({group, mode.extent, 1, {a, b, mode.out, mode.addend}});
      blocking.total[group] *= mode.extent;
    }
  };
  add(c.batch, c.rhs_dtype == DType::kNone ? kCols : kBatch);
  add(swapped ? c.n : c.m, kRows);
  add(swapped ? c.m : c.n, kCols);
  add(c.k, kSum);
  for (Array array : {kA, kB, kOut, kAddend}) {
    blocking.bytes[array] = size_of(blocking.dtype[array]);
    for (const Loop& loop : blocking.loops)
      blocking.bytes[array] *= loop.stride[array] ? loop.extent : 1;
  }
  Numbers& numbers = blocking.numbers = choose_numbers(c, blocking);
  blocking.has_short_epilogue = has_short_epilogue(c, blocking);
  if (form != Form::kCopy) find_tile_rows(form, numbers);
  return blocking;
}

Index Blocking::count(Group group) const {
  Index product = 1;
  for (const Loop& loop : loops) product *= loop.group == group ? loop.block : 1;
  return product;
}

Index Blocking::blocks(Group group) const {
  Index product = 1;
  for (const Loop& loop : loops) {
    if (loop.group == group && loop.block < loop.extent)
      product *= ceil_div(loop.extent, loop.block);
  }
  return product;
}

Index Blocking::span(Array array) const {
  Index elements = 1;
  for (const Loop& loop : loops)
    elements += std::max<Index>(0, loop.stride[array]) * (loop.extent - 1);
  return elements * size_of(dtype[array]);
}

bool Blocking::converts(Array operand) const {
  return dtype[operand] != DType::kNone &&
         without_sign(dtype[operand]) != without_sign(numbers.loaded_as(operand));
}

Index Blocking::whole_run(Array array, Group group) const {
  Index run = 1;
  for (const Loop& loop : loops) {
    if (loop.group != group) continue;
    if (loop.stride[array] != run) break;
    run *= loop.extent;
  }
  return run;
}

Index Blocking::block_run(Array array, Group group) const {
  Index run = 1;
  for (const Loop& loop : loops) {
    if (loop.group != group || loop.block == 1) continue;
    if (loop.stride[array] != run) break;
    run *= loop.block;
    if (loop.block < loop.extent) break;
  }
  return run;
}

Index Blocking::block_run(Array array) const {
  for (Index run = 1;;) {
    const auto next = std::find_if(loops.begin(), loops.end(), [&](const Loop& loop) {
      return std::abs(loop.stride[array]) == run;
    });
    if (next == loops.end()) return run;
    run *= next->block;
    if (next->block < next->extent) return run;
  }
}

bool Blocking::repeats(Array array, Group group) const {
  return std::none_of(loops.begin(), loops.end(), [&](const Loop& loop) {
    return loop.group == group && loop.block > 1 && loop.stride[array] != 0;
  });
}

bool Blocking::is_outer() const {
  if (form != Form::kTile || total[kSum] > 1 || !numbers.outer || has_short_epilogue) return false;
  // Very long rows reach memory sooner when a tile writes several at once. Measured on Zen 3.
  const bool wants_tile = total[kRows] > 1 && 4 * bytes[kOut] > 3 * machine().l3_bytes &&
                          count(kCols) * size_of(numbers.sums) >= 6 << 10;
  return !wants_tile && count(kCols) >= kLeastOuterVectors * numbers.lanes;
}

bool Blocking::is_streamed(Array array) const {
  // Dots that are taken one at a time walk a block from end to end.
  if (in_place[array] && form == Form::kDot && tile_cols * count(kRows) == 1)
    return block_run(array, kSum) == count(kSum) &&
           block_run(array) * size_of(dtype[array]) >= 2048;
  if (!in_place[array] || block_run(array, across()) * size_of(dtype[array]) < 2048) return false;
  if (form == Form::kDot) return true;
  if (form == Form::kTile && array == kOut) return count(kRows) > 8 || count(kSum) == 1;
  return count(kSum) <= 8 && (form == Form::kTile || count(kRows) * count(kCols) <= 4);
}

Index Blocking::block_lines(Array array) const {
  Index elements = 1;
  for (const Loop& loop : loops) elements *= loop.stride[array] ? loop.block : 1;
  const Index run = block_run(array);
  return ceil_div(elements, run) * ceil_div(run * size_of(dtype[array]), 64);
}

// A run takes as many loops as the operands that stay in place step through evenly.
std::pair<Index, int> Blocking::run_of(const Loops& some, Index Loop::* extent) const {
  const Index longest = numbers.terms > 1    ? total[kSum]
                        : form == Form::kDot ? kChain * numbers.lanes
                                             : kChain;
  const Loop* first = nullptr;
  Index length = 1;
  int spanned = 0;
  for (const Loop& loop : some) {
    if (loop.group != kSum || loop.block == 1) continue;
    const auto breaks = [&](Array array) {
      return in_place[array] && loop.stride[array] != first->stride[array] * length;
    };
    if (first && (breaks(kA) || breaks(kB) || length * loop.*extent > longest)) break;
    if (!first) first = &loop;
    length *= loop.*extent;
    ++spanned;
  }
  return {length, spanned};
}

}  // namespace dotgen
