// Runs a kernel on the CPU: one block after another, with a fiber for each thread.
//
// It is stricter than a GPU. An asynchronous copy lands only at its wait, and each of these ends
// the launch with a message: an address that is misaligned or outside the launch's arrays, a read
// of shared memory that nothing wrote or that a copy has yet to reach, two threads at one byte of
// shared memory with no barrier between them unless both read, and a warp that has come apart.
#include "runtime.h"

#include <cstdio>
#include <deque>
#include <memory>

#include "fibers.h"
#include "requests.h"
#include "tensor_cores.h"

unsigned emulator_thread, emulator_block, emulator_blocks;

// The fields of `Range` and `Launch` in device.py.
struct Range {
  uint64_t start, end, writable, counted;
};

struct Launch {
  void (*kernel)(const void*);
  const void* arguments;
  const Range* ranges;
  Counts* counts;  // null if nothing is to be counted
  uint64_t range_count, blocks, threads, shared_bytes;
};

namespace {

constexpr size_t kStackBytes = 256 << 10;
constexpr uint16_t kSeveralThreads = 0xffff;

struct Copy {
  unsigned to, bytes, group;
  char data[16];
};

struct Thread {
  enum State { kReady, kAtBarrier, kAtWarpInstruction, kDone };
  Fiber fiber;
  std::unique_ptr<char[]> stack{new char[kStackBytes]};
  State state;
  std::deque<Copy> copies;
  unsigned committed;
};

struct Warp {
  unsigned arrived;
  const void* site;
  unsigned words[32];
  unsigned* results[32];
  MmaOperands operands[32];
};

// An epoch is the time between two barriers. Those before `first_epoch` belong to other blocks.
struct History {
  uint32_t written, read;
  uint16_t writer, reader;
  bool awaited;
};

Launch launch;
std::deque<Thread> threads;
Warp warps[32];
Fiber scheduler;
std::vector<char> shared;
std::vector<History> history;
uint32_t epoch, first_epoch;
Requests requests;
char fault[256];

Thread& current() { return threads[emulator_thread]; }

void yield(Thread::State state) {
  current().state = state;
  current().fiber.switch_to(scheduler);
}

// The thread never runs again.
void fail(const char* what, uint64_t address) {
  std::snprintf(fault, sizeof fault, "%s (address %#lx, block %u, thread %u)", what, address,
                emulator_block, emulator_thread);
  yield(Thread::kDone);
}

void record(Requests::Kind kind, const void* site, uint64_t address, unsigned bytes) {
  if (launch.counts) requests.add(kind, site, emulator_thread, address, bytes);
}

// Returns whether accesses to the array are counted.
bool check_global(uint64_t address, unsigned bytes, unsigned alignment, bool writes) {
  if (address % alignment) fail("misaligned access to global memory", address);
  for (const Range* range = launch.ranges; range < launch.ranges + launch.range_count; ++range) {
    if (address >= range->start && address + bytes <= range->end && range->writable >= writes) {
      return range->counted;
    }
  }
  fail(writes ? "store out of bounds" : "load out of bounds", address);
  return false;
}

History* shared_history(unsigned address, unsigned bytes) {
  if (bytes > 16 || address % bytes) fail("misaligned access to shared memory", address);
  if (uint64_t{address} + bytes > launch.shared_bytes) fail("shared memory out of bounds", address);
  return &history[address];
}

void note_read(unsigned address, unsigned bytes, uint16_t reader) {
  History* byte = shared_history(address, bytes);
  for (History* end = byte + bytes; byte < end; ++byte) {
    if (byte->written < first_epoch) fail("read of shared memory that nothing wrote", address);
    if (byte->awaited) fail("read of shared memory before its copy was waited for", address);
    if (byte->written == epoch && byte->writer != reader) fail("race: read after write", address);
    byte->reader = byte->read == epoch && byte->reader != reader ? kSeveralThreads : reader;
    byte->read = epoch;
  }
}

void note_write(unsigned address, unsigned bytes, bool awaited) {
  History* byte = shared_history(address, bytes);
  for (History* end = byte + bytes; byte < end; ++byte) {
    const uint16_t writer = emulator_thread;
    if (byte->awaited && byte->written >= first_epoch) fail("race: write during a copy", address);
    if (byte->written == epoch && byte->writer != writer) fail("race: write after write", address);
    if (byte->read == epoch && byte->reader != writer) fail("race: write after read", address);
    *byte = {epoch, byte->read, writer, byte->reader, awaited};
  }
}

// Waits for the rest of the warp. The last lane to arrive does the work for all.
template <class Work>
void with_warp(const void* site, Work work) {
  Warp& warp = warps[emulator_thread / 32];
  if (warp.arrived && warp.site != site) fail("a warp's lanes are at different instructions", 0);
  warp.site = site;
  if (++warp.arrived < 32) return yield(Thread::kAtWarpInstruction);
  warp.arrived = 0;
  work(warp);
  for (unsigned lane = 0; lane < 32; ++lane) {
    threads[emulator_thread / 32 * 32 + lane].state = Thread::kReady;
  }
}

void run_thread() {
  launch.kernel(launch.arguments);
  if (!current().copies.empty()) fail("a thread ended with a copy in flight", 0);
  yield(Thread::kDone);
}

void run_block() {
  first_epoch = ++epoch;
  for (Warp& warp : warps) warp.arrived = 0;
  for (unsigned n = 0; n < launch.threads; ++n) {
    Thread& thread = threads[n];
    // Stacks at the same offset in their pages would all fall in one set of the CPU's cache.
    thread.fiber.start(thread.stack.get(), kStackBytes - n % 64 * 1088, run_thread);
    thread.state = Thread::kReady;
    thread.copies.clear();
    thread.committed = 0;
  }
  for (;; ++epoch) {
    unsigned states[4] = {};
    for (unsigned first = 0; first < launch.threads; first += 32) {
      for (unsigned lane = 0, idle = 0; idle < 32; lane = (lane + 1) % 32) {
        emulator_thread = first + lane;
        idle = current().state == Thread::kReady ? 0 : idle + 1;
        if (idle == 0) scheduler.switch_to(current().fiber);
        if (*fault) return;
      }
      for (unsigned lane = 0; lane < 32; ++lane) ++states[threads[first + lane].state];
    }
    if (launch.counts) requests.flush(*launch.counts);
    if (states[Thread::kDone] == launch.threads) return;
    if (states[Thread::kAtBarrier] != launch.threads) {
      std::snprintf(fault, sizeof fault,
                    "only some threads of block %u reach a barrier or a warp's instruction",
                    emulator_block);
      return;
    }
    for (unsigned n = 0; n < launch.threads; ++n) threads[n].state = Thread::kReady;
  }
}

}  // namespace

// Returns null, or what went wrong.
extern "C" const char* emulator_run(const Launch* wanted) {
  launch = *wanted;
  *fault = 0;
  epoch = 0;
  requests = {};
  if (threads.size() < launch.threads) threads.resize(launch.threads);
  shared.assign(launch.shared_bytes, 0x7f);
  history.assign(launch.shared_bytes, {});
  emulator_blocks = launch.blocks;
  for (emulator_block = 0; emulator_block < launch.blocks && !*fault; ++emulator_block) run_block();
  return *fault ? fault : nullptr;
}

void emulator_barrier() { yield(Thread::kAtBarrier); }

void emulator_global(int access, const void* pointer, void* value, unsigned bytes) {
  const uint64_t address = reinterpret_cast<uint64_t>(pointer);
  const bool writes = access == kGlobalStore;
  if (bytes > 16) fail("access to more than 16 bytes", address);
  if (check_global(address, bytes, bytes, writes)) {
    record(writes ? Requests::kStore : Requests::kLoad, __builtin_return_address(0), address,
           bytes);
  }
  std::memcpy(writes ? const_cast<void*>(pointer) : value, writes ? value : pointer, bytes);
}

void emulator_shared(int access, unsigned address, void* value, unsigned bytes) {
  record(Requests::kShared, __builtin_return_address(0), address, bytes);
  if (access == kSharedLoad) {
    note_read(address, bytes, emulator_thread);
    std::memcpy(value, &shared[address], bytes);
  } else {
    note_write(address, bytes, false);
    std::memcpy(&shared[address], value, bytes);
  }
}

void emulator_copy_async(unsigned to, const void* from, unsigned bytes, unsigned present) {
  const uint64_t address = reinterpret_cast<uint64_t>(from);
  if (present > bytes) fail("a copy's source is longer than its target", address);
  const bool counted = check_global(address, std::max(present, 1u), bytes, false);
  note_write(to, bytes, true);
  if (present && counted) record(Requests::kLoad, __builtin_return_address(0), address, present);
  record(Requests::kShared, __builtin_return_address(0), to, bytes);
  Copy copy{to, bytes, current().committed, {}};
  std::memcpy(copy.data, from, present);
  current().copies.push_back(copy);
}

void emulator_commit() { ++current().committed; }

void emulator_wait(unsigned pending) {
  auto& copies = current().copies;
  for (; !copies.empty() && copies[0].group + pending < current().committed; copies.pop_front()) {
    const Copy& copy = copies[0];
    std::memcpy(&shared[copy.to], copy.data, copy.bytes);
    for (unsigned at = copy.to; at < copy.to + copy.bytes; ++at) {
      history[at].awaited = false;
      history[at].written = epoch;
    }
  }
}

unsigned emulator_shuffle(unsigned word, unsigned lane_mask) {
  unsigned result;
  warps[emulator_thread / 32].words[emulator_thread % 32] = word;
  warps[emulator_thread / 32].results[emulator_thread % 32] = &result;
  with_warp(__builtin_return_address(0), [&](Warp& warp) {
    for (unsigned lane = 0; lane < 32; ++lane) *warp.results[lane] = warp.words[lane ^ lane_mask];
  });
  return result;
}

void emulator_load_matrices(unsigned address, int count, bool transposed, unsigned* registers) {
  const void* site = __builtin_return_address(0);
  if (emulator_thread % 32 < 8u * count) {
    note_read(address, 16, kSeveralThreads);
    record(Requests::kShared, site, address, 16);
  }
  warps[emulator_thread / 32].words[emulator_thread % 32] = address;
  warps[emulator_thread / 32].results[emulator_thread % 32] = registers;
  with_warp(site, [&](Warp& warp) {
    for (int lane = 0; lane < 32; ++lane) {
      for (int item = 0; item < 2 * count; ++item) {
        const Cell cell = cell_of_matrices(lane, item, transposed);
        std::memcpy(reinterpret_cast<char*>(warp.results[lane]) + 2 * item,
                    &shared[warp.words[cell.row] + 2 * cell.column], 2);
      }
    }
  });
}

void emulator_mma(int a_type, int b_type, void* c, const void* a, const void* b) {
  warps[emulator_thread / 32].operands[emulator_thread % 32] = {c, a, b};
  with_warp(__builtin_return_address(0),
            [&](Warp& warp) { multiply_fragments(warp.operands, a_type, b_type); });
}
