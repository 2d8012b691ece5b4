#include "calls/program.h"

#include <algorithm>
#include <new>
#include <utility>

#include "calls/buffers.h"
#include "calls/chain_lookahead.h"
#include "calls/small_array.h"
#include "scratch.h"
#include "threads.h"

namespace dotgen {
namespace {

void run_block(const Stage& stage, char* const* addresses, Index block,
               Lookahead* ahead = nullptr) {
  for (const Launch& launch : stage.launches) {
    char* at[4];
    for (int i = 0; i < 4; ++i) {
      const Slot& slot = launch.slots[i];
      at[i] =
          slot.buffer < 0 ? nullptr : addresses[slot.buffer] + (slot.offset + block * slot.advance);
    }
    (block + 1 < stage.blocks ? launch.step : launch.last_step)
        ->run(at[0], at[1], at[2], at[3], ahead);
  }
}

std::size_t whole_lines(std::size_t bytes) { return (bytes + 63) / 64 * 64; }

// Each thread takes whole blocks, so that a block's intermediates never leave its core's cache.
void run_chain(const Stage& stage, char* const* shared, std::size_t count) {
  std::size_t bytes = 0;
  for (const Allocation& local : stage.local) bytes += whole_lines(local.bytes);
  parallel_workers(stage.blocks, thread_count(), [&](Tasks& tasks) {
    const Scratch scratch(Scratch::kChain, bytes);
    std::vector<char*> addresses(shared, shared + count);
    char* next = scratch.data();
    for (const Allocation& local : stage.local) {
      addresses[local.buffer] = std::exchange(next, next + whole_lines(local.bytes));
    }
    ChainLookahead ahead(stage, shared);
    for (Index block; tasks.next(block);)
      run_block(stage, addresses.data(), block, ahead.during(block));
  });
}

}  // namespace

Program::Program(std::vector<Stage> stages, std::vector<char*> addresses)
    : stages_(std::move(stages)), addresses_(std::move(addresses)) {
  for (const Stage& stage : stages_) {
    for (const Launch& launch : stage.launches) {
      seconds_ += static_cast<double>(stage.blocks) * launch.step->estimate().seconds;
    }
  }
}

void Program::run(char* const* given, std::size_t count) const {
  SmallArray<char*> addresses(addresses_.size());
  std::copy(given, given + count, addresses.data());
  std::copy(addresses_.begin() + count, addresses_.end(), addresses.data() + count);
  try {
    for (const Stage& stage : stages_) {
      for (const Allocation& allocation : stage.allocate) {
        addresses[allocation.buffer] = static_cast<char*>(take_buffer(allocation.bytes));
        if (!addresses[allocation.buffer]) throw std::bad_alloc();
      }
      if (stages_.size() > 8) check_interrupt();
      if (stage.local.empty()) {
        run_block(stage, addresses.data(), 0);
      } else {
        run_chain(stage, addresses.data(), addresses_.size());
      }
      for (int buffer : stage.release) return_buffer(std::exchange(addresses[buffer], nullptr));
    }
  } catch (...) {
    for (const Stage& stage : stages_) {
      for (const Allocation& allocation : stage.allocate)
        return_buffer(addresses[allocation.buffer]);
    }
    throw;
  }
}

}  // namespace dotgen
