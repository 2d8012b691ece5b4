// A whole program of steps, run without returning to Python.
#pragma once

#include <array>
#include <memory>
#include <vector>

#include "step.h"

namespace dotgen {

// These mirror dotgen/runtime/program.py.
struct Slot {
  int buffer;  // or -1 for an array that the step lacks
  Index offset, advance;
};

struct Launch {
  std::shared_ptr<const Step> step, last_step;
  std::array<Slot, 4> slots;
};

struct Allocation {
  int buffer;
  std::size_t bytes;
};

struct Stage {
  std::vector<Launch> launches;
  Index blocks;
  std::vector<Allocation> allocate, local;
  std::vector<int> release;
};

class Program {
 public:
  // `addresses` has an entry for every buffer: a constant's address, or null.
  Program(std::vector<Stage> stages, std::vector<char*> addresses);

  // `given` replaces the first `count` addresses. Throws what a step throws.
  void run(char* const* given, std::size_t count) const;

  std::size_t buffer_count() const { return addresses_.size(); }
  double seconds() const { return seconds_; }

 private:
  std::vector<Stage> stages_;
  std::vector<char*> addresses_;
  double seconds_ = 0;
};

}  // namespace dotgen
