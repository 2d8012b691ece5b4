// The tiled product, with the rows of m or n, or else the terms of k, in groups whose sizes are in
// the addend's place. Each block finds its own group, so one grid serves all sizes.
//
// Groups: those of tiled.cuh, where the batch is the groups. Ragged rows are counted in slots of a
// tile each: a group that begins at row b has the slots from b / tile + its number on, which leaves
// it enough of them. The rows beyond the last group count as one more, with no terms.
#pragma once

#include "tiled.cuh"

enum RaggedAxis { kRaggedM = 1, kRaggedN, kRaggedK };

struct Span {
  Index group, begin, end;
};

// Returns the span of the one group that `is_own` accepts. Each lane of the first warp adds up the
// sizes of a run of groups, and then walks them again from where the lanes before it end.
template <class Config, class IsOwn>
DEVICE Span find_span(const Arguments& arguments, const IsOwn& is_own) {
  using Size = typename Config::Size;
  const Index groups = arguments.groups[0].size, extent = arguments.groups[Config::axis].size;
  const auto size_of = [&](Index group) -> Index {
    if (group == groups) return extent;
    const Index offset = group * arguments.groups[0].slowest.strides[kAddend];
    const Size size = load_constant<Size>(element<Size>(arguments, kAddend, offset));
    return size > 0 ? lesser<u64>(size, extent) : 0;
  };
  const auto plus = [&](Index a, Index b) { return lesser(a + b, extent); };
  if (const u32 lane = thread_index(); lane < 32) {
    const Index each = groups / 32 + 1, first = lane * each;
    const Index last = lesser(first + each, groups + 1);
    Index begin = 0, total = 0;
#pragma unroll 4
    for (Index group = first; group < last; ++group) total = plus(total, size_of(group));
#pragma unroll
    for (u32 mask = 1; mask < 32; mask *= 2) {
      Index others = shuffle_word(total, mask);
      if constexpr (INDEX_BITS == 64) others |= u64{shuffle_word(u64{total} >> 32, mask)} << 32;
      if (lane & mask) begin = plus(begin, others);
      total = plus(total, others);
    }
#pragma unroll 1
    for (Index group = first; group < last; ++group) {
      const Index end = plus(begin, size_of(group));
      if (is_own(Span{group, begin, end})) {
        set_table_entry(0, 0, group), set_table_entry(0, 1, begin), set_table_entry(0, 2, end);
      }
      begin = end;
    }
  }
  barrier();
  const Span span{table_entry(0, 0), table_entry(0, 1), table_entry(0, 2)};
  barrier();
  return span;
}

// Adds a long sum up in stretches, so that its error does not grow with its length. The ordinary
// product splits such a sum among blocks, which takes a second launch.
template <class Math, u32 Rounds>
struct InStretches : Math {
  using Partial = typename Math::Partial;
  Partial totals[Math::Rows::count][Math::Columns::count] = {};
  u32 done = 0;

  DEVICE Partial sum(int i, int j) const { return add(totals[i][j], Math::sum(i, j)); }

  DEVICE void multiply(u32 lhs, u32 rhs) {
    Math::multiply(lhs, rhs);
    if (++done < Rounds) return;
#pragma unroll
    for (int i = 0; i < Math::Rows::count; ++i) {
#pragma unroll
      for (int j = 0; j < Math::Columns::count; ++j) totals[i][j] = sum(i, j);
    }
    clear(this->sums);
    done = 0;
  }

  template <class T>
  static DEVICE void clear(T& sum) {
    sum = {};
  }
  template <class T, int Count>
  static DEVICE void clear(T (&sums)[Count]) {
#pragma unroll
    for (int i = 0; i < Count; ++i) clear(sums[i]);
  }
};

template <class Config>
DEVICE void ragged(const Arguments& arguments) {
  const Place block = locate(arguments, arguments.groups[4], block_index());
  const Index groups = arguments.groups[0].size;
  Region region{{block.offsets[0], block.offsets[1]},
                {arguments.groups[1].size, arguments.groups[2].size},
                0,
                arguments.groups[3].size};
  Span span;
  if constexpr (Config::axis == kRaggedK) {
    if (region.first[kLhs] >= region.end[kLhs]) return;
    span = find_span<Config>(arguments, [&](Span x) { return x.group == block.offsets[2]; });
    region.first_k = span.begin, region.length = span.end - span.begin;
  } else {
    constexpr int side = Config::axis - kRaggedM;
    constexpr u32 tile = side == kLhs ? Config::M::rows : Config::N::rows;
    const Index slot = block.offsets[2];
    if (slot > region.end[side] / tile + groups) return;
    span = find_span<Config>(arguments, [&](Span x) {
      return x.begin / tile + x.group <= slot && slot <= x.end / tile + x.group;
    });
    region.first[side] = span.begin + (slot - span.begin / tile - span.group) * tile;
    region.end[side] = span.end;
    if (region.first[side] >= span.end) return;
    if (span.group == groups) span.group = region.length = 0;
  }
  const Place batch = locate(arguments, arguments.groups[0], span.group);
  using Plain = MathOf<Config>;
  using Math = Either<Config::stretch == 0, Plain, InStretches<Plain, Config::stretch>>;
  multiply_region<Config, Math, Results>(arguments, batch, region);
}
