// The runner. `Program._interpret` in dotgen/runtime/program.py is its twin.
#include "runtime/program.h"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <limits>
#include <new>
#include <utility>

#include "runtime/buffers.h"
#include "runtime/chain_lookahead.h"
#include "scratch.h"
#include "small_vector.h"
#include "threads.h"
#include "watch.h"

namespace dotgen {
namespace {

constexpr std::size_t kVectorBytes = 16, kMostArgumentBytes = 4096;

using Addresses = std::array<char*, kMostSlots>;

Addresses addresses_in(const BoundStep& step, char* const* buffers, Index block) {
  Addresses at;
  for (int i = 0; i < step.slot_count; ++i) {
    const Slot& slot = step.slots[i];
    at[i] = slot.buffer < 0 ? nullptr : buffers[slot.buffer] + (slot.offset + block * slot.advance);
  }
  return at;
}

const Launch& launch_in(const Stage& stage, const BoundStep& step, Index block) {
  return block + 1 < stage.blocks ? step.launch : step.last_launch;
}

std::size_t whole_lines(std::size_t bytes) { return (bytes + 63) / 64 * 64; }

bool is_chain_of_steps(const Stage& stage) {
  return !stage.local.empty() && stage.has_only_steps();
}

class Run {
 public:
  Run(const DotgenProgram& program, char* const* given, std::size_t count,
      const DotgenCaller& caller)
      : program_(program), caller_(caller), buffers_(program.addresses.size(), nullptr) {
    std::copy_n(given, count, buffers_.begin());
    std::copy(program.addresses.begin() + count, program.addresses.end(), buffers_.begin() + count);
  }

  void all_stages() {
    for (const Stage& stage : program_.stages) {
      for (const Allocation& x : stage.allocate) buffers_[x.buffer] = allocate(x.buffer, x.bytes);
      if (program_.stages.size() > 8) check_interrupt();
      is_chain_of_steps(stage) ? share_blocks(stage) : blocks_in_turn(stage);
      for (int buffer : stage.release) release(buffer);
    }
  }

  void give_up() {
    if (caller_.allocate) return;
    for (const Stage& stage : program_.stages) {
      for (const Allocation& x : stage.allocate) release(x.buffer);
      for (const Allocation& x : stage.local) release(x.buffer);
    }
  }

 private:
  char* allocate(std::size_t buffer, std::size_t bytes) {
    char* address = nullptr;
    if (caller_.allocate) {
      if (caller_.allocate(caller_.context, buffer, bytes, &address)) throw DOTGEN_CALLER_FAILED;
    } else if (!(address = static_cast<char*>(take_buffer(bytes)))) {
      throw std::bad_alloc();
    }
    return address;
  }

  void release(std::size_t buffer) {
    if (caller_.allocate) return caller_.release(caller_.context, buffer);
    return_buffer(std::exchange(buffers_[buffer], nullptr));
  }

  void blocks_in_turn(const Stage& stage) {
    for (const Allocation& x : stage.local) buffers_[x.buffer] = allocate(x.buffer, x.bytes);
    for (Index block = 0; block < stage.blocks; ++block) {
      for (const BoundStep& step : stage.steps) {
        const Launch& launch = launch_in(stage, step, block);
        const Addresses at = addresses_in(step, buffers_.data(), block);
        if (launch.step) {
          launch.step->run(at[0], at[1], at[2], at[3]);
        } else if (!launch.cuda || !queue(*launch.cuda, at, step.slot_count)) {
          if (caller_.launch(caller_.context, launch.own, at.data(), step.slot_count))
            throw DOTGEN_CALLER_FAILED;
        }
      }
    }
    for (const Allocation& x : stage.local) release(x.buffer);
  }

  // Each thread takes whole blocks, so that a block's intermediates never leave its core's cache.
  void share_blocks(const Stage& stage) const {
    std::size_t bytes = 0;
    for (const Allocation& local : stage.local) bytes += whole_lines(local.bytes);
    parallel_workers(stage.blocks, thread_count(), program_.seconds, [&](Tasks& tasks) {
      const Scratch scratch(Scratch::kChain, bytes);
      std::vector<char*> own(buffers_.begin(), buffers_.end());
      char* next = scratch.data();
      for (const Allocation& local : stage.local) {
        own[local.buffer] = std::exchange(next, next + whole_lines(local.bytes));
      }
      ChainLookahead chain(stage, buffers_.data());
      for (Index block; tasks.next(block);) {
        Lookahead* const ahead = chain.during(block);
        for (const BoundStep& step : stage.steps) {
          const Addresses at = addresses_in(step, own.data(), block);
          launch_in(stage, step, block).step->run(at[0], at[1], at[2], at[3], ahead);
        }
      }
    });
  }

  // Returns false, with nothing queued, if an array is not aligned or the driver refuses the first
  // kernel, as it does on a thread that has no context yet.
  bool queue(const CudaLaunch& launch, const Addresses& at, int count) {
    SmallVector<char*, 16> places(kMostSlots + 1, nullptr);
    for (int i = 0; i < count; ++i) {
      if (reinterpret_cast<std::uintptr_t>(places[i] = at[i]) % kVectorBytes) return false;
    }
    const std::size_t first = buffers_.size(), pieces = launch.scratch.size();
    for (std::size_t i = 0; i < pieces; ++i)
      places.push_back(allocate(first + i, launch.scratch[i]));
    std::size_t queued = 0;
    for (const KernelLaunch& kernel : launch.kernels) {
      char* argument[kMostArgumentBytes / sizeof(char*)];
      char** next = argument;
      for (int place : kernel.places) *next++ = places[place];
      std::memcpy(next, kernel.tail.data(), kernel.tail.size());
      void* arguments[] = {argument};
      if (launch.launch_kernel(kernel.function, kernel.blocks, 1, 1, kernel.threads, 1, 1,
                               kernel.shared_bytes, caller_.stream, arguments, nullptr))
        break;
      ++queued;
    }
    for (std::size_t i = 0; i < pieces; ++i) release(first + i);
    if (queued && queued < launch.kernels.size()) throw DOTGEN_DRIVER_FAILED;
    return queued;
  }

  const DotgenProgram& program_;
  const DotgenCaller& caller_;
  SmallVector<char*> buffers_;
};

}  // namespace

DotgenStatus status_of_exception() {
  try {
    throw;
  } catch (DotgenStatus status) {
    return status;
  } catch (const Interrupted&) {
    return DOTGEN_INTERRUPTED;
  } catch (const LeftRange& left) {
    return left.overflowed ? DOTGEN_OVERFLOWED : DOTGEN_UNDERFLOWED;
  } catch (const std::bad_alloc&) {
    return DOTGEN_OUT_OF_MEMORY;
  } catch (const std::exception&) {
    return DOTGEN_FAILED;
  }
}

}  // namespace dotgen

DotgenProgram::DotgenProgram(std::vector<dotgen::Stage> all_stages, std::vector<char*> constants)
    : stages(std::move(all_stages)), addresses(std::move(constants)) {
  for (const dotgen::Stage& stage : stages) {
    for (const dotgen::BoundStep& step : stage.steps) {
      const dotgen::Launch& launch = step.launch;
      if (launch.step)
        seconds += static_cast<double>(stage.blocks) * launch.step->estimate().seconds;
      // The driver waits while its queue is full.
      if (launch.cuda) seconds = std::numeric_limits<double>::infinity();
    }
  }
}

DotgenStatus dotgen_run(const DotgenProgram* program, char* const* addresses, size_t count,
                        const DotgenCaller* caller) {
  try {
    dotgen::Run run(*program, addresses, count, *caller);
    try {
      run.all_stages();
    } catch (...) {
      run.give_up();
      throw;
    }
  } catch (...) {
    return dotgen::status_of_exception();
  }
  return DOTGEN_DONE;
}

int dotgen_get_threads() { return dotgen::thread_count(); }
void dotgen_set_threads(int threads) { dotgen::limit_threads(threads); }
