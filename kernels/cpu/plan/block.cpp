#include "plan/block.h"

#include <algorithm>

#include <tuple>

#include "machine.h"

namespace dotgen {

// Makes the tables for one shape of block.
class BlockBuilder {
 public:
  BlockBuilder(Blocks& owner, const Blocking& blocking, const RaggedBits& bits, unsigned shape)
      : owner_(owner), b_(blocking), numbers_(blocking.numbers), size_(size_of(numbers_.sums)) {
    for (std::size_t i = 0; i < b_.loops.size(); ++i) {
      Loop loop = b_.loops[i];
      if (loop.block == 1) continue;
      loop.extent = shape & bits[i] ? loop.extent % loop.block : loop.block;
      count_[loop.group] *= loop.extent;
      loops_.push_back(loop);
    }
    std::tie(run_length_, run_loops_) = b_.run_of(loops_, &Loop::extent);
  }

  Index run_length() const { return ceil_div(run_length_, numbers_.terms); }

  const Operand* operand(Array array) {
    Operand& operand = owner_.operands_.emplace_front();
    const Group free = array == kA ? kRows : kCols;
    operand.lines = lines(array);
    operand.is_in_place = b_.in_place[array];
    if (operand.is_in_place) {
      const Index size = size_of(b_.dtype[array]), vector_bytes = numbers_.lanes * size;
      const Strides strides = strides_of(array);
      operand.in_place = view(strides, free, size, 1);
      operand.in_place.panel_step = b_.tile_cols * vector_bytes;
      if (b_.form == Form::kDot) operand.in_place.k_step = vector_bytes;
      const Index length = b_.form == Form::kDot ? run_length_ : count_[b_.across()];
      const Index extra = round_up(length, numbers_.lanes) - length;
      if (extra == 0 || size == 0 || (b_.form == Form::kTile && array == kA)) return &operand;
      operand.reach = (1 + extra) * size;
      for (const Loop& loop : loops_)
        operand.reach += std::max<Index>(0, loop.stride[array]) * (loop.extent - 1) * size;
    }
    pack(operand, array, free);
    return &operand;
  }

  const Result* result(DType accumulator, const Epilogue& epilogue) {
    Result& result = owner_.results_.emplace_front();
    result.elements = count_[kBatch] * count_[kRows] * count_[kCols];
    result.lines = lines(kOut);
    Strides strides = strides_of(kOut);
    if (!b_.in_place[kOut]) {
      Index next = 1;
      strides = Strides(loops_.size(), 0);
      const bool is_lanes = b_.form == Form::kLanes;
      for (Group group : {is_lanes ? kBatch : kCols, kRows, is_lanes ? kCols : kBatch})
        lay(strides, group, next);
      result.out = Transfer(Transfer::kScatter, legs(kOut, strides), {}, result.elements,
                            b_.dtype[kOut], accumulator);
      if (b_.dtype[kAddend] != DType::kNone) {
        result.addend = Transfer(Transfer::kGather, legs(kAddend, strides), {}, result.elements,
                                 b_.dtype[kAddend], accumulator);
      }
    }
    if (b_.in_place[kOut] && b_.has_short_epilogue) {
      result.epilogue.rectifies = epilogue.activation == Activation::kRelu;
      if (b_.dtype[kAddend] != DType::kNone) {
        result.epilogue.batch = table(strides_of(kAddend), kBatch, size_);
        result.epilogue.rows = table(strides_of(kAddend), kRows, size_);
        result.epilogue.repeats = b_.repeats(kAddend, kCols);
        result.epilogue.is_one_row = b_.repeats(kAddend, kRows);
      }
    }
    result.batch = table(strides, kBatch, size_), result.rows = table(strides, kRows, size_);
    result.cols = table(strides, kCols, size_);
    return &result;
  }

  // Covers the block with at most four shapes of tile, a chain's worth of the sum at a time.
  std::vector<Call> calls() const {
    std::vector<Call> calls;
    if (b_.form == Form::kCopy) return calls;
    if (b_.is_outer()) {
      const Patch all{{0, count_[kBatch]}, {0, count_[kRows]}, {0, count_[kCols]}, {0, 1}, 0};
      return {{numbers_.outer, numbers_.outer, all}};
    }
    const Index unit = b_.form == Form::kTile ? numbers_.lanes : 1, width = b_.tile_cols;
    const Index units = ceil_div(count_[kCols], unit), panels = units / width;
    const Index runs = count_[kSum] / run_length_;
    const Index steps =
        b_.form == Form::kDot ? ceil_div(run_length_, numbers_.lanes) : run_length();
    const Index runs_per_pass = std::max<Index>(1, kChain / steps);
    for (Index run = 0; run < runs; run += runs_per_pass) {
      Patch patch{{0, count_[kBatch]}, {}, {}, {run, std::min(runs, run + runs_per_pass)}, 0};
      patch.cols = {0, std::min(count_[kCols], panels * width * unit)};
      if (panels) add_calls(calls, patch, width);
      patch.cols = {patch.cols.end, count_[kCols]};
      patch.first_panel = panels;
      if (units % width) add_calls(calls, patch, units % width);
    }
    return calls;
  }

 private:
  using Strides = SmallVector<Index, 8>;  // one for each loop, in elements

  Strides strides_of(Array array) const {
    Strides strides;
    for (const Loop& loop : loops_) strides.push_back(loop.stride[array]);
    return strides;
  }

  // Gives a group dense strides from `next` on.
  void lay(Strides& strides, Group group, Index& next) const {
    for (std::size_t i = 0; i < loops_.size(); ++i) {
      if (loops_[i].group == group) strides[i] = next, next *= loops_[i].extent;
    }
  }

  // The loops of an array, with those of `first` in front.
  std::vector<Leg> legs(Array array, const Strides& buffer, Group first = kGroups) const {
    std::vector<Leg> legs;
    legs.reserve(loops_.size());
    for (bool in_front : {true, false}) {
      for (std::size_t i = 0; i < loops_.size(); ++i) {
        const Loop& loop = loops_[i];
        if (has_group(array, loop.group) && loop.extent > 1 && (loop.group == first) == in_front) {
          legs.push_back({loop.extent, loop.stride[array], buffer[i]});
        }
      }
    }
    return legs;
  }

  std::vector<Index> lines(Array array) const {
    if (!b_.is_fetched[array]) return {};
    return cache_lines(legs(array, strides_of(array)), size_of(b_.dtype[array]));
  }

  // The byte offsets of a group's elements, or of the runs of the sum. The lanes need none.
  Index* table(const Strides& strides, Group group, Index size, Index terms = 1) {
    if (group == b_.across() && group != kSum) return nullptr;
    Index* const offsets = owner_.new_table(count_[group] / (group == kSum ? run_length_ : 1));
    offsets[0] = 0;
    Index filled = 1, skip = group == kSum ? run_loops_ : 0;
    for (std::size_t i = 0; i < loops_.size(); ++i) {
      if (loops_[i].group != group || skip-- > 0) continue;
      const Index step = strides[i] * size / terms, end = filled * loops_[i].extent;
      for (Index j = filled; j < end; ++j) offsets[j] = offsets[j - filled] + step;
      filled = end;
    }
    return offsets;
  }

  View view(const Strides& strides, Group free, Index size, Index terms) {
    const auto first = std::find_if(loops_.begin(), loops_.end(),
                                    [](const Loop& loop) { return loop.group == kSum; });
    return {table(strides, kBatch, size, terms), table(strides, free, size, terms),
            table(strides, kSum, size, terms),
            first == loops_.end() ? 0 : strides[first - loops_.begin()] * size, 0};
  }

  // Where in its group the array's unit stride is: 0 for the first loop, or -1 for nowhere.
  int unit_position(Array array, Group group) const {
    int position = 0;
    for (const Loop& loop : loops_) {
      if (loop.group != group || loop.extent == 1) continue;
      if (loop.stride[array] == 1) return position;
      ++position;
    }
    return -1;
  }

  // Elements in a row in the array, through loops of other groups.
  Index run_outside(Array array, Group group) const {
    for (Index run = 1;;) {
      const auto next = std::find_if(loops_.begin(), loops_.end(), [&](const Loop& loop) {
        return loop.group != group && loop.extent > 1 && loop.stride[array] == run;
      });
      if (next == loops_.end()) return run;
      run *= next->extent;
    }
  }

  // The buffer is [batch][panel][k][panel's width] if it has panels. If not, it is [batch][k][cols]
  // for b of a tile, [free][k][batch] for lanes, and [batch][free][k] for the rest.
  void pack(Operand& operand, Array array, Group free) {
    const Index lanes = numbers_.lanes, terms = numbers_.terms, size = numbers_.lane_bytes(array),
                depth = round_up(count_[kSum], terms);
    Group fastest = b_.across();
    Panels panels;
    if (b_.form == Form::kTile && array == kA) {
      panels.width = numbers_.tile_rows[b_.tile_cols];
      fastest = terms == 1 && unit_position(kA, kRows) == 0 ? kRows : kSum;
      panels.legs = fastest == kRows && count_[kRows] > panels.width;
    } else if (b_.form == Form::kTile) {
      panels.width = b_.tile_cols * lanes;
      const bool fits_l1 = count_[kCols] * depth / terms * size <= 24 << 10;
      // Panels would keep a transpose from using the columns' loops to fill its rows.
      const bool suits_panels =
          unit_position(kB, kCols) == 0 ||
          (unit_position(kB, kCols) < 0 && run_outside(kB, kCols) * size_of(b_.dtype[kB]) >= 16);
      panels.legs = count_[kCols] > panels.width && !fits_l1 && suits_panels;
    }

    Strides strides(loops_.size(), 0);
    Index next = 1;
    lay(strides, fastest, next);
    if (panels.legs) {
      panels.legs = std::count_if(loops_.begin(), loops_.end(), [&](const Loop& loop) {
        return loop.group == fastest && loop.extent > 1;
      });
      next = panels.width;
    } else if (b_.form != Form::kCopy) {
      next = round_up(next, fastest == b_.across() ? lanes : terms);
      // Rows that lie a power of two apart would compete for the same cache sets.
      if (terms == 1 && next * size % 512 == 0) next += 64 / size;
    }
    const Index width = next;
    if (fastest != kSum) lay(strides, kSum, next), next = width * depth;
    panels.stride = next;
    if (panels.legs) next *= ceil_div(count_[fastest], panels.width);
    if (fastest != free) lay(strides, free, next);
    if (fastest != kBatch) lay(strides, kBatch, next);

    operand.transfer = Transfer(Transfer::kGather, legs(array, strides, fastest), panels, next,
                                b_.dtype[array], numbers_.loaded_as(array));
    operand.buffer_bytes = next * size_of(numbers_.loaded_as(array));
    operand.has_padding = fastest == b_.across() && b_.form != Form::kDot &&
                          b_.form != Form::kCopy && count_[fastest] % lanes;
    operand.packed = view(strides, free, size, terms);
    operand.packed.panel_step = (panels.legs ? panels.stride / terms : panels.width) * size;
    if (b_.form == Form::kDot) operand.packed.k_step = lanes * size;
    if (panels.legs && array == kA) {
      Index* const rows = table(strides, kRows, size);
      for (Index row = 0; row < count_[kRows]; ++row) rows[row] = panels.offset(row) * size;
      operand.packed.free = rows;
    }
    if (terms == 1) return;
    const bool is_full = next == count_[kBatch] * count_[free] * count_[kSum];
    operand.needs_zeros =
        depth != count_[kSum] || (numbers_.arithmetic == Arithmetic::kBFloat16 && !is_full);
    operand.width = array == kA ? 1 : width;
    operand.groups = next / terms / operand.width;
    // Neighbouring integers already are a word.
    const bool is_ready = array == kA && (numbers_.arithmetic == Arithmetic::kPairs ||
                                          numbers_.arithmetic == Arithmetic::kQuads);
    if (!is_ready) operand.condense = machine().moves->condense(numbers_.arithmetic);
  }

  // Tiles of nearly equal height are faster than full ones and a sliver.
  void add_calls(std::vector<Call>& calls, Patch patch, int cols) const {
    const Index tiles = ceil_div(count_[kRows], numbers_.tile_rows[cols]);
    const int rows = count_[kRows] / tiles;
    const Index split = count_[kRows] % tiles * (rows + 1);
    for (const auto& [height, range] :
         {std::pair(rows + 1, Range{0, split}), {rows, {split, count_[kRows]}}}) {
      if (range.begin == range.end) continue;
      patch.rows = range;
      const Arithmetic usual = numbers_.arithmetic;
      const Arithmetic gradual =
          usual == Arithmetic::kBFloat16 ? Arithmetic::kGradualBFloat16 : usual;
      calls.push_back({numbers_.find(b_.form, usual, height, cols),
                       numbers_.find(b_.form, gradual, height, cols), patch});
    }
  }

  Blocks& owner_;
  const Blocking& b_;
  const Numbers& numbers_;
  const Index size_;
  Loops loops_;  // with this shape's extents
  Index count_[kGroups] = {1, 1, 1, 1};
  Index run_length_ = 1, run_loops_ = 0;
};

Index* Blocks::new_table(Index size) {
  constexpr Index kChunk = 120;  // most steps need one, of a size that malloc is quick with
  if (size > room_) {
    room_ = std::max(size, kChunk);
    next_ = tables_.emplace_front(new Index[room_]).get();
  }
  room_ -= size;
  return std::exchange(next_, next_ + size);
}

RaggedBits ragged_bits(const Blocking& blocking) {
  RaggedBits bits;
  unsigned used = 0;
  for (const Loop& loop : blocking.loops)
    bits.push_back(loop.extent % loop.block ? 1u << used++ : 0);
  return bits;
}

Blocks::Blocks(const Blocking& blocking, const Contraction& contraction) {
  const RaggedBits bits = ragged_bits(blocking);
  unsigned masks[kAddend] = {};
  for (std::size_t i = 0; i < bits.size(); ++i) {
    for (Array array : {kA, kB, kOut})
      masks[array] |= has_group(array, blocking.loops[i].group) ? bits[i] : 0;
  }
  const bool conjugates[2] = {contraction.conjugate_lhs, contraction.conjugate_rhs};
  const bool is_sum = blocking.dtype[kA] == DType::kNone;
  const DType sums = blocking.numbers.sums;
  const DType finished =
      is_integer(sums) && blocking.form != Form::kCopy ? contraction.accumulator : sums;

  blocks_.resize((masks[kA] | masks[kB]) + 1);
  for (unsigned shape = 0; shape < size(); ++shape) {
    BlockBuilder builder(*this, blocking, bits, shape);
    Block& block = blocks_[shape];
    // An array's tables depend on its own loops only, so an earlier shape may have made them.
    View views[2];
    for (Array array : {kA, kB}) {
      const unsigned own = shape & masks[array];
      const Operand* operand = own == shape ? builder.operand(array) : blocks_[own].operands[array];
      block.operands[array] = operand;
      views[array] = operand->is_in_place ? operand->in_place : operand->packed;
    }
    const unsigned own = shape & masks[kOut];
    const Result* result = block.result =
        own == shape ? builder.result(finished, contraction.epilogue) : blocks_[own].result;
    block.product = {views[kA],
                     views[kB],
                     result->batch,
                     result->rows,
                     result->cols,
                     builder.run_length(),
                     conjugates[blocking.swapped],
                     conjugates[!blocking.swapped],
                     is_sum,
                     result->epilogue};
    block.calls = builder.calls();
  }
}

}  // namespace dotgen
