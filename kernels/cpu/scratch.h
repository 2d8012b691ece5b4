// Working memory that a thread keeps between calls, so that a warm call allocates nothing.
#pragma once

#include <cstddef>
#include <cstdlib>
#include <memory>
#include <new>
#include <utility>

namespace dotgen {

// Takes the thread's buffer for a purpose and hands it back at the end of the scope. A signal
// handler that runs a step in the middle of another finds none, and gets one of its own.
class Scratch {
 public:
  enum Purpose { kWorker, kParts, kChain, kPurposes };

  Scratch(Purpose purpose, std::size_t bytes)
      : purpose_(purpose), buffer_(std::exchange(kept(purpose), {})) {
    if (buffer_.bytes >= bytes) return;
    buffer_ = {};
    void* memory;
    if (posix_memalign(&memory, 4096, bytes) != 0) throw std::bad_alloc();
    buffer_.data.reset(static_cast<char*>(memory));
    buffer_.bytes = bytes;
  }
  ~Scratch() { kept(purpose_) = std::move(buffer_); }

  char* data() const { return buffer_.data.get(); }

 private:
  struct Free {
    void operator()(char* memory) const { std::free(memory); }
  };
  struct Buffer {
    std::unique_ptr<char, Free> data;
    std::size_t bytes = 0;
  };

  static Buffer& kept(Purpose purpose) {
    thread_local Buffer buffers[kPurposes];
    return buffers[purpose];
  }

  Purpose purpose_;
  Buffer buffer_;
};

}  // namespace dotgen
