// Sums, dots and matrix-vector products: steps that use each element of the large operand once.
//
// A block is a rectangle of threads, some for the result's elements and some for k, and a thread
// loads vectors along whichever of the two is contiguous. A long sum is split between blocks, each
// with a result of its own, for a second pass to add up. The order of additions is fixed.
//
// Groups: the result's modes, the k modes (one of them counts vectors), and the blocks, whose
// offsets are the first element, the first k, nothing, and the offset of the split's result.
// Values: each array's stride along the vector, the bits of a thread's index that count along the
// vector's group, and the length of a split.
#pragma once

#include "epilogue.cuh"

// Rounds of loads between two additions to the total.
constexpr int kReductionRounds = 8;

template <class T>
DEVICE T shuffle_xor(T value, u32 lane_mask) {
  constexpr int count = sizeof(T) / 4;
  auto words = bit_cast<Vector<u32, count>>(value);
#pragma unroll
  for (int i = 0; i < count; ++i) words.items[i] = shuffle_word(words.items[i], lane_mask);
  return bit_cast<T>(words);
}

template <class Config, int N>
DEVICE void add_round(typename Config::Sum (&sums)[N], const Arguments& arguments,
                      const Place& place, Index k, Index step, Index end) {
  using Sum = typename Config::Sum;
  using Lhs = typename Config::Lhs;
  using Rhs = typename Config::Rhs;
  constexpr int width = Config::width;
  Place steps[Config::loads];
  if constexpr (Config::one_mode) {
#pragma unroll
    for (int i = 0; i < Config::loads; ++i) {
      steps[i] = {{}, 0, true};
      advance(steps[i], arguments.groups[1].slowest, k + i * step);
    }
  } else {
    locate(steps, arguments, arguments.groups[1], k, step);
  }
  HeldRun<Lhs, Config::lhs_access, width> lhs[Config::loads] = {};
  HeldRun<Rhs, Config::rhs_access, width> rhs[Config::loads] = {};
#pragma unroll
  for (int i = 0; i < Config::loads; ++i) {
    if (!steps[i].exists || k + i * step >= end) continue;
    lhs[i] = load_run<Lhs, kLhs, Config::lhs_access, width>(
        arguments, place.offsets[kLhs] + steps[i].offsets[kLhs], arguments.values[kLhs]);
    rhs[i] = load_run<Rhs, kRhs, Config::rhs_access, width>(
        arguments, place.offsets[kRhs] + steps[i].offsets[kRhs], arguments.values[kRhs]);
  }
#pragma unroll
  for (int i = 0; i < Config::loads; ++i) {
    if (is_ring<Sum> && (!steps[i].exists || k + i * step >= end)) continue;  // 0 is a term there
#pragma unroll
    for (int x = 0; x < width; ++x) {
      accumulate(sums[x % N], factor<Sum, Config::conjugate_lhs>(lhs[i].at(x)),
                 factor<Sum, Config::conjugate_rhs>(rhs[i].at(x)));
    }
  }
}

// Adds up the threads whose indices differ only in `mask`, into the one that has none of its bits.
template <class Config, class Sum, int N>
DEVICE void add_across_threads(Sum (&sums)[N], u32 mask) {
#pragma unroll 1
  for (u32 bit = 1; bit < 32; bit *= 2) {
    if (!(mask & bit)) continue;
#pragma unroll
    for (int x = 0; x < N; ++x) sums[x] = add(sums[x], shuffle_xor(sums[x], bit));
  }
  if (mask < 32) return;
  const u32 thread = thread_index();
#pragma unroll
  for (int x = 0; x < N; ++x) store_shared((x * Config::threads + thread) * sizeof(Sum), sums[x]);
  barrier();
  if (thread & mask) return;
#pragma unroll 1
  for (u32 other = 32; other < Config::threads; other += 32) {
    if (other & ~mask) continue;
#pragma unroll
    for (int x = 0; x < N; ++x) {
      const u32 slot = x * Config::threads + thread + other;
      sums[x] = add(sums[x], load_shared<Sum>(slot * sizeof(Sum)));
    }
  }
}

template <class Config>
DEVICE void reduction(const Arguments& arguments) {
  using Sum = typename Config::Sum;
  using Out = typename Config::Out;
  constexpr bool along_k = Config::along_k;
  constexpr int count = along_k ? 1 : Config::width;

  const u32 bits = arguments.values[4], low_mask = (1u << bits) - 1;
  const u32 low = thread_index() & low_mask, high = thread_index() >> bits;
  const u32 k_mask = along_k ? low_mask : Config::threads - 1 - low_mask;
  const Index k_threads = along_k ? 1u << bits : Config::threads >> bits;

  const Place block = locate(arguments, arguments.groups[2], block_index());
  const Place place =
      locate(arguments, arguments.groups[0], block.offsets[0] + (along_k ? high : low));
  const Index end =
      place.exists ? lesser(block.offsets[1] + arguments.values[5], arguments.groups[1].size) : 0;

  Total<Sum> totals[count] = {};
  for (Index k = block.offsets[1] + (along_k ? low : high); k < end;) {
    Sum run[count] = {};
#pragma unroll 1
    for (int round = 0; round < kReductionRounds && k < end; ++round) {
      add_round<Config>(run, arguments, place, k, k_threads, end);
      k += Config::loads * k_threads;
    }
#pragma unroll
    for (int x = 0; x < count; ++x) totals[x] = add(totals[x], convert<Total<Sum>>(run[x]));
  }

  Sum sums[count];
#pragma unroll
  for (int x = 0; x < count; ++x) sums[x] = convert<Sum>(totals[x]);
  add_across_threads<Config>(sums, k_mask);
  if (!place.exists || thread_index() & k_mask) return;

  const auto addends = load_run<typename Config::Addend, kAddend, kGathered, count>(
      arguments, place.offsets[kAddend], arguments.values[kAddend]);
  constexpr int piece = Config::out_width;
  const Index out = place.offsets[kOut] + block.offsets[kOut];
#pragma unroll
  for (int first = 0; first < count; first += piece) {
    Vector<Out, piece> run;
#pragma unroll
    for (int x = 0; x < piece; ++x) {
      run.items[x] = finish<Config>(arguments, sums[first + x], addends.at(first + x));
    }
    store_run<Out>(arguments, out + first * arguments.values[kOut], run);
  }
}
