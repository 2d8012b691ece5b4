// Working memory that a thread keeps between calls, so that a warm call allocates nothing.
#pragma once

#include <cstddef>
#include <cstdlib>
#include <memory>
#include <new>
#include <utility>

namespace dotgen {

// Takes the thread's buffer for `Purpose` and hands it back at the end of the scope. A signal
// handler that runs a step in the middle of another finds none, and gets one of its own.
template <class Purpose>
class Scratch {
 public:
  explicit Scratch(std::size_t bytes) : buffer_(std::exchange(kept(), {})) {
    if (buffer_.bytes >= bytes) return;
    buffer_ = {};
    void* memory;
    if (posix_memalign(&memory, 4096, bytes) != 0) throw std::bad_alloc();
    buffer_.data.reset(static_cast<char*>(memory));
    buffer_.bytes = bytes;
  }
  ~Scratch() { kept() = std::move(buffer_); }

  char* data() const { return buffer_.data.get(); }

 private:
  struct Free {
    void operator()(char* memory) const { std::free(memory); }
  };
  struct Buffer {
    std::unique_ptr<char, Free> data;
    std::size_t bytes = 0;
  };

  static Buffer& kept() {
    thread_local Buffer buffer;
    return buffer;
  }

  Buffer buffer_;
};

}  // namespace dotgen
