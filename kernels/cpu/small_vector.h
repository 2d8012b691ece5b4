// A vector of plain values, which needs no allocation while it is as short as it usually is.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>

namespace dotgen {

template <class T, std::size_t kInline = 96>
class SmallVector {
 public:
  SmallVector() = default;
  SmallVector(std::size_t size, const T& value) {
    reserve(size);
    std::fill_n(data_, size_ = size, value);
  }
  SmallVector(const SmallVector& other) { *this = other; }
  SmallVector& operator=(const SmallVector& other) {
    if (this == &other) return *this;
    size_ = 0;
    reserve(other.size_);
    std::copy_n(other.data_, size_ = other.size_, data_);
    return *this;
  }

  void push_back(const T& value) {
    if (size_ == capacity_) reserve(2 * size_);
    data_[size_++] = value;
  }
  void erase(T* item) { std::copy(item + 1, data_ + size_--, item); }
  void clear() { size_ = 0; }

  std::size_t size() const { return size_; }
  T* data() { return data_; }
  T* begin() { return data_; }
  T* end() { return data_ + size_; }
  const T* data() const { return data_; }
  const T* begin() const { return data_; }
  const T* end() const { return data_ + size_; }
  T& operator[](std::size_t position) { return data_[position]; }
  const T& operator[](std::size_t position) const { return data_[position]; }

 private:
  void reserve(std::size_t capacity) {
    if (capacity <= capacity_) return;
    std::unique_ptr<T[]> larger(new T[capacity]);
    std::copy_n(data_, size_, larger.get());
    heap_ = std::move(larger), data_ = heap_.get(), capacity_ = capacity;
  }

  T inline_[kInline];
  std::unique_ptr<T[]> heap_;
  T* data_ = inline_;
  std::size_t size_ = 0, capacity_ = kInline;
};

}  // namespace dotgen
