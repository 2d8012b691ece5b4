// Moves one block between a strided array and a buffer, converting it on the way.
#pragma once

#include <vector>

#include "simd/kernels.h"

namespace dotgen {

// One loop of a block, with its stride in the array and in the buffer, both in elements.
struct Leg {
  Index extent, array, buffer;
};

// Cuts the buffer's first `legs` legs, taken as one index, into panels that lie `stride` apart.
struct Panels {
  std::size_t legs = 0;
  Index width = 1, stride = 0;

  Index offset(Index index) const { return index / width * stride + index % width; }
};

// An offset in bytes into each cache line that a block of the array touches, however it is aligned.
std::vector<Index> cache_lines(std::vector<Leg> legs, Index size);

class Transfer {
 public:
  enum Direction { kGather, kScatter };

  Transfer() = default;
  // `elements` is the size of the buffer, padding included.
  Transfer(Direction direction, std::vector<Leg> legs, const Panels& panels, Index elements,
           DType array_dtype, DType buffer_dtype);
  Transfer(Transfer&&) = default;
  Transfer& operator=(Transfer&&) = default;

  // The size of `staging`, which holds the block in the array's dtype and the buffer's layout.
  Index staging_bytes() const { return staging_bytes_; }

  // Whether the block in the array is byte for byte what the buffer would hold.
  bool is_identity() const { return is_one_run_; }

  // Whether the array takes the buffer's bytes in runs long enough to be worth a call each.
  bool has_long_runs() const {
    return is_identity() || (moves_runs_ && !convert_ && copy_.piece_bytes >= 512);
  }

  // Calls `move(source_offset, target_offset, bytes)` for each of those runs.
  template <class Move>
  void for_each_run(const Move& move) const {
    for (const Offsets& o : outer_) {
      for (const Offsets& c : cross_) {
        for (const Offsets& i : inner_) {
          move(o.source + c.source + i.source, o.target + c.target + i.target, copy_.piece_bytes);
        }
      }
    }
  }

  void gather(const char* array, char* staging, char* buffer, Lookahead& ahead) const {
    if (!convert_) return kernel_(copy_, array, buffer, ahead);
    kernel_(copy_, array, staging, ahead);
    convert_(staging, buffer, elements_);
  }

  void scatter(const char* buffer, char* staging, char* array, Lookahead& ahead) const {
    if (!convert_) return kernel_(copy_, buffer, array, ahead);
    convert_(buffer, staging, elements_);
    kernel_(copy_, staging, array, ahead);
  }

 private:
  struct Axis;
  using Axes = std::vector<Axis>;

  void plan_dense(Axes axes, Index size, Direction direction);
  void plan_panels(Axes axes, Index size, const Panels& panels);
  void finish(Axes rest, bool transposes, Direction direction);

  CopyKernel kernel_ = nullptr;
  Copy copy_{};
  bool moves_runs_ = false, is_one_run_ = false;
  Convert convert_ = nullptr;  // through staging; long runs are converted by the kernel instead
  Index elements_ = 0, staging_bytes_ = 0;
  std::vector<Offsets> inner_, cross_, outer_;
  std::vector<Index> lengths_;
};

}  // namespace dotgen
