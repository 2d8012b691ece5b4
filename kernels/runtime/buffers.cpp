#include "runtime/buffers.h"

#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <mutex>
#include <thread>

#include "threads.h"

namespace dotgen {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::size_t kLine = 64, kPage = 4096, kHugePage = 2 << 20;
constexpr int kMostBlocks = 16;
#if defined(__SANITIZE_ADDRESS__)
constexpr std::size_t kMostKeptBytes = 0;  // a reused block would hide an overrun
#else
constexpr std::size_t kMostKeptBytes = 256 << 20;
#endif
// A block that this many requests have passed over goes when a request finds none that fits.
constexpr std::uint64_t kStaleAfter = 32;
// A loop that needs more than kMostKeptBytes, in blocks of this size or more, may keep them from
// one turn to the next, for so long.
constexpr std::size_t kLargeBytes = 32 << 20;
constexpr auto kLinger = std::chrono::seconds(1);

// Lies just before the buffer.
struct Header {
  void* allocation;
  std::size_t capacity;
  std::uint64_t returned_at;
};

Header* header_of(const void* buffer) {
  return static_cast<Header*>(const_cast<void*>(buffer)) - 1;
}

void* allocate(std::size_t bytes) {
  if (bytes > SIZE_MAX / 2) return nullptr;
  void* allocation = std::malloc(bytes + sizeof(Header) + kLine);
  if (!allocation) return nullptr;
  const auto first = reinterpret_cast<std::uintptr_t>(allocation) + sizeof(Header);
  const auto start = (first + kLine - 1) / kLine * kLine;
  void* buffer = reinterpret_cast<void*>(start);
  *header_of(buffer) = {allocation, bytes, 0};
#if defined(MADV_HUGEPAGE)
  if (bytes >= 2 * kHugePage) {
    madvise(reinterpret_cast<void*>(start / kPage * kPage), bytes, MADV_HUGEPAGE);
  }
#endif
  return buffer;
}

// The system may take the block's pages if it needs them. Any that it leaves come back with no
// fault.
void offer_pages(const Header* block) {
#if defined(MADV_FREE)
  const auto start = reinterpret_cast<std::uintptr_t>(block + 1);
  const auto first = (start / kHugePage + 1) * kHugePage;
  const auto end = (start + block->capacity) / kHugePage * kHugePage;
  if (first < end) madvise(reinterpret_cast<void*>(first), end - first, MADV_FREE);
#endif
}

// Offered pages would still count against such a limit.
bool has_address_limit() {
  rlimit addresses, data;
  return getrlimit(RLIMIT_AS, &addresses) != 0 || getrlimit(RLIMIT_DATA, &data) != 0 ||
         addresses.rlim_cur != RLIM_INFINITY || data.rlim_cur != RLIM_INFINITY;
}

// The blocks that wait for reuse, oldest first.
class Shelf {
 public:
  void* take(std::size_t bytes) {
    const std::lock_guard<std::mutex> lock(mutex);
    ++requests_;
    if (bytes >= kLargeBytes) is_in_loop_ = Clock::now() < overflowed_at_ + kLinger;
    int best = -1;
    for (int i = 0; i < count_; ++i) {
      const std::size_t capacity = blocks_[i]->capacity;
      const bool fits = capacity >= bytes && capacity - bytes <= bytes / 2;
      if (fits && (best < 0 || capacity <= blocks_[best]->capacity)) best = i;
    }
    if (best >= 0) return remove(best) + 1;
    while (count_ && blocks_[0]->returned_at + kStaleAfter < requests_) drop_oldest();
    if (bytes >= kLargeBytes) trim();
    return nullptr;
  }

  void put(Header* block) {
    const std::lock_guard<std::mutex> lock(mutex);
    if (count_ == kMostBlocks) drop_oldest();
    block->returned_at = requests_;
    blocks_[count_++] = block;
    bytes_ += block->capacity;
    if (bytes_ <= kMostKeptBytes) return;
    if (block->capacity >= kLargeBytes) {
      overflowed_at_ = Clock::now();
      if (may_linger()) return offer_pages(block);
      if (block->capacity > kMostKeptBytes) std::free(remove(count_ - 1)->allocation);
    }
    if (!has_trimmer_) trim();
  }

  void clear() {
    const std::lock_guard<std::mutex> lock(mutex);
    while (count_) drop_oldest();
  }

  // Call with the mutex held: in a forked child, or from the trimmer.
  void end_lingering() {
    has_trimmer_ = false;
    trim();
  }

  std::mutex mutex;

 private:
  bool may_linger() {
    if (!kMostKeptBytes || !is_in_loop_ || has_address_limit()) return false;
    return has_trimmer_ = has_trimmer_ || start_thread([this] { trim_when_idle(); });
  }

  void trim_when_idle() {
    std::unique_lock<std::mutex> lock(mutex);
    for (Clock::time_point end; Clock::now() < (end = overflowed_at_ + kLinger); lock.lock()) {
      lock.unlock();
      std::this_thread::sleep_until(end);
    }
    end_lingering();
  }

  void trim() {
    while (bytes_ > kMostKeptBytes) drop_oldest();
  }

  Header* remove(int position) {
    Header* block = blocks_[position];
    std::copy(blocks_ + position + 1, blocks_ + count_--, blocks_ + position);
    bytes_ -= block->capacity;
    return block;
  }

  void drop_oldest() { std::free(remove(0)->allocation); }

  Header* blocks_[kMostBlocks];
  int count_ = 0;
  std::size_t bytes_ = 0;
  std::uint64_t requests_ = 0;
  Clock::time_point overflowed_at_ = Clock::now() - kLinger;
  bool is_in_loop_ = false, has_trimmer_ = false;
};

// Never destroyed, since arrays may outlive it. No thread is inside it at a fork.
Shelf& shelf = *new Shelf;
[[maybe_unused]] const int fork_handler =
    pthread_atfork([] { shelf.mutex.lock(); }, [] { shelf.mutex.unlock(); },
                   [] { shelf.end_lingering(), shelf.mutex.unlock(); });

}  // namespace

void* take_buffer(std::size_t bytes) noexcept {
  void* buffer = bytes >= kSmallestKeptBytes ? shelf.take(bytes) : nullptr;
  if (buffer || (buffer = allocate(bytes))) return buffer;
  shelf.clear();
  return allocate(bytes);
}

void return_buffer(void* buffer) noexcept {
  if (!buffer) return;
  Header* block = header_of(buffer);
  if (block->capacity >= kSmallestKeptBytes) {
    shelf.put(block);
  } else {
    std::free(block->allocation);
  }
}

void drop_kept_buffers() noexcept { shelf.clear(); }

std::size_t buffer_capacity(const void* buffer) noexcept { return header_of(buffer)->capacity; }

}  // namespace dotgen
