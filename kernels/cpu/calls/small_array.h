// An array whose size is known at run time, on the stack when it is as short as it usually is.
#pragma once

#include <cstddef>
#include <memory>

namespace dotgen {

template <class T>
class SmallArray {
 public:
  explicit SmallArray(std::size_t size) : heap_(size > kInline ? new T[size] : nullptr) {}

  T* data() { return heap_ ? heap_.get() : inline_; }
  T& operator[](std::size_t position) { return data()[position]; }

 private:
  static constexpr std::size_t kInline = 96;
  T inline_[kInline];
  std::unique_ptr<T[]> heap_;
};

}  // namespace dotgen
