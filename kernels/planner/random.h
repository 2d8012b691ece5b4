// Random numbers that are the same with every compiler.
#pragma once

#include <cstdint>
#include <numeric>
#include <vector>

namespace dotgen {

// Knuth's MMIX generator, of which only the high bits are good.
class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(seed * 0x9E3779B97F4A7C15 + 1) {}

  std::uint64_t bits() { return state_ = state_ * 6364136223846793005 + 1442695040888963407; }
  int below(size_t end) { return static_cast<int>((bits() >> 32) * end >> 32); }
  double fraction() { return static_cast<double>(bits() >> 11) * 0x1p-53; }

  std::vector<int> permutation(size_t count) {
    std::vector<int> numbers(count);
    std::iota(numbers.begin(), numbers.end(), 0);
    for (size_t i = count; i > 1; --i) std::swap(numbers[i - 1], numbers[below(i)]);
    return numbers;
  }

 private:
  std::uint64_t state_;
};

}  // namespace dotgen
