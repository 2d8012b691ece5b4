// Many tiny products, and permutations of short or odd modes: steps where no one mode is long
// enough for a warp to run along in every array.
//
// The host cuts the step into boxes that hold all of k and a long run of each array. A block copies
// a box of each operand to shared memory in that operand's order, and computes the box of the
// result in the result's order, so every access to global memory is coalesced. A thread has the
// same places in every box: it finds them once, and then goes through boxes in a pipeline.
//
// Groups: a box of lhs and of rhs (the out offset is the byte in shared memory), a box of the
// result and the k modes (the lhs and rhs offsets are such bytes), and the boxes.
// Values: the bytes of a stage, the number of threads that compute, and where rhs starts in a
// stage. Shared memory: the offsets of each k, then the stages.
#pragma once

#include "epilogue.cuh"

// Set in the position of a slot that the box does not fill. It is one of the boxes' guard bits.
constexpr u32 kUnusedSlot = 1u << 30;

template <class T, int From, int Width, int Slots, int Threads>
struct BoxLoader {
  using Run = Vector<T, Width>;
  Index offsets[Slots];
  u32 targets[Slots], positions[Slots];

  DEVICE explicit BoxLoader(const Arguments& arguments) {
    const Group& group = arguments.groups[From];
    Place places[Slots];
    locate(places, arguments, group, thread_index() * Width, Threads * Width);
#pragma unroll
    for (int i = 0; i < Slots; ++i) {
      offsets[i] = places[i].offsets[From];
      targets[i] = places[i].offsets[kOut];
      positions[i] = places[i].exists ? places[i].position : kUnusedSlot;
    }
  }

  // What lies past the array's edge becomes zeros, for the threads whose results are not stored.
  DEVICE void copy(const Arguments& arguments, const Place& box, u32 stage) const {
    Run runs[Slots];
#pragma unroll
    for (int i = 0; i < Slots; ++i) {
      const bool exists = !((positions[i] + box.position) & arguments.groups[4].guard);
      const T* from = element<T>(arguments, From, box.offsets[From] + (exists ? offsets[i] : 0));
      if constexpr (sizeof(Run) < 4) {
        runs[i] = exists ? load_constant<Run>(from) : Run{};
      } else if (positions[i] != kUnusedSlot) {
        copy_async<sizeof(Run)>(stage + targets[i], from, exists ? sizeof(Run) : 0);
      }
    }
    if constexpr (sizeof(Run) < 4) {
#pragma unroll
      for (int i = 0; i < Slots; ++i) {
        if (positions[i] != kUnusedSlot) store_shared(stage + targets[i], runs[i]);
      }
    }
  }
};

template <int From, int Width, int Slots, int Threads>
struct BoxLoader<Absent, From, Width, Slots, Threads> {
  DEVICE explicit BoxLoader(const Arguments&) {}
  DEVICE void copy(const Arguments&, const Place&, u32) const {}
};

template <class Sum, class T, bool Conjugate>
DEVICE auto boxed_factor(u32 address) {
  if constexpr (is_present<T>) {
    return factor<Sum, Conjugate>(load_shared<T>(address));
  } else {
    return Absent{};
  }
}

template <class Config>
struct BoxResults {
  using Sum = typename Config::Sum;
  using Lhs = typename Config::Lhs;
  using Rhs = typename Config::Rhs;
  static constexpr int slots = Config::out_slots;
  Place places[slots];

  DEVICE explicit BoxResults(const Arguments& arguments) {
    const Index threads = arguments.values[1];
    locate(places, arguments, arguments.groups[2], thread_index(), threads);
#pragma unroll
    for (int i = 0; i < slots; ++i) {
      if (places[i].exists && thread_index() < threads) continue;
      places[i].offsets[kLhs] = 0;
      places[i].offsets[kRhs] = 0;
      places[i].position = kUnusedSlot;
    }
  }

  DEVICE void add_terms(Sum (&sums)[slots], u32 lhs, u32 rhs) const {
    auto right = boxed_factor<Sum, Rhs, Config::conjugate_rhs>(rhs + places[0].offsets[kRhs]);
#pragma unroll
    for (int i = 0; i < slots; ++i) {
      if (i > 0 && !Config::slots_share_rhs) {
        right = boxed_factor<Sum, Rhs, Config::conjugate_rhs>(rhs + places[i].offsets[kRhs]);
      }
      const Sum left = boxed_factor<Sum, Lhs, Config::conjugate_lhs>(lhs + places[i].offsets[kLhs]);
      if constexpr (Config::has_k) {
        accumulate(sums[i], left, right);
      } else if constexpr (is_present<Rhs>) {
        sums[i] = multiply(left, right);
      } else {
        sums[i] = left;
      }
    }
  }

  DEVICE void compute(const Arguments& arguments, const Place& box, u32 stage) const {
    if (places[0].position == kUnusedSlot) return;
    Sum sums[slots] = {};
    if constexpr (Config::has_k) {
#pragma unroll(slots < 4 ? 4 : 1)
      for (u32 k = 0; k < static_cast<u32>(arguments.groups[3].size); ++k) {
        const auto step = load_shared<Vector<u32, 2>>(8 * k);
        add_terms(sums, stage + step.items[0], stage + step.items[1]);
      }
    } else {
      add_terms(sums, stage, stage + arguments.values[2]);
    }
    bool exists[slots];
    typename Config::Addend addends[slots];
#pragma unroll
    for (int i = 0; i < slots; ++i) {
      exists[i] = !((places[i].position + box.position) & arguments.groups[4].guard);
      if (!exists[i]) continue;
      addends[i] = load_element<typename Config::Addend, kAddend>(
          arguments, box.offsets[kAddend] + places[i].offsets[kAddend]);
    }
#pragma unroll
    for (int i = 0; i < slots; ++i) {
      if (!exists[i]) continue;
      store_run<typename Config::Out, 1>(arguments, box.offsets[kOut] + places[i].offsets[kOut],
                                         {{finish<Config>(arguments, sums[i], addends[i])}});
    }
  }
};

template <class Config>
DEVICE void boxed(const Arguments& arguments) {
  constexpr int threads = Config::threads, stages = Config::stages;
  const Group& boxes = arguments.groups[4];
  const u32 first_stage = threads * 8, stage_bytes = arguments.values[0];
  const u32 rhs_start = arguments.values[2];

  const BoxLoader<typename Config::Lhs, kLhs, Config::lhs_width, Config::lhs_slots, threads> lhs(
      arguments);
  const BoxLoader<typename Config::Rhs, kRhs, Config::rhs_width, Config::rhs_slots, threads> rhs(
      arguments);
  const BoxResults<Config> results(arguments);
  if constexpr (Config::has_k) {
    const Place k = locate(arguments, arguments.groups[3], thread_index());
    store_shared(8 * thread_index(),
                 Vector<u32, 2>{{u32(k.offsets[kLhs]), u32(k.offsets[kRhs] + rhs_start)}});
  }

  // Each round starts to load one box, and computes the one that it started `stages - 1` ago.
  Place queue[stages] = {};
  u32 stage = 0;
  Index next = block_index();
  do {
    wait_for_copies<stages - 2>();
    barrier();
#pragma unroll
    for (int i = 1; i < stages; ++i) queue[i - 1] = queue[i];
    const Place& box = queue[stages - 1] = locate(arguments, boxes, next);
    queue[stages - 1].exists = next < boxes.size;
    if (box.exists) {
      lhs.copy(arguments, box, first_stage + stage * stage_bytes);
      rhs.copy(arguments, box, first_stage + stage * stage_bytes + rhs_start);
    }
    commit_copies();
    stage = stage + 1 == stages ? 0 : stage + 1;
    if (queue[0].exists) results.compute(arguments, queue[0], first_stage + stage * stage_bytes);
    next += block_count();
  } while (next < boxes.size + (stages - 1) * block_count());
}
