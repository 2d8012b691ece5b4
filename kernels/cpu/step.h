// One contraction, planned once and then run on any arrays of its shape.
#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <vector>

#include "dtype.h"

namespace dotgen {

// `Mode` and `Contraction` mirror dotgen/lowering/contraction.py, which states their contract.
struct Mode {
  Index extent, lhs, rhs, out, addend;
};

// As `dotgen.core.watch.Watch`.
enum class Watch : int { kNone, kWhole, kEach };

struct Contraction {
  std::vector<Mode> batch, m, n, k;
  DType lhs_dtype = DType::kNone, rhs_dtype = DType::kNone, accumulator = DType::kNone;
  DType out_dtype = DType::kNone, addend_dtype = DType::kNone;
  Epilogue epilogue;
  bool conjugate_lhs = false, conjugate_rhs = false, is_serial = false;
  Watch watch = Watch::kNone;
  // It is one of so many like steps in a row, which together push its arrays out of the cache.
  double siblings = 1;
  Semiring semiring = Semiring::kOrdinary;
};

// In the order of `dotgen.backends.cpu.native.ROUTES`.
enum class Route : int { kFastest = -1, kStream, kSmall, kPacked };

// The outcome of the search for a blocking, so that it need not be made again.
using Choice = int;
constexpr Choice kNoChoice = -1;

struct Estimate {
  Route route;
  Choice choice;
  double seconds;         // on the threads that the step would use
  double serial_seconds;  // on one thread
  std::size_t scratch_bytes;
};

struct Lookahead;

class Step {
 public:
  virtual ~Step() = default;

  // Takes each array's first element, or null for one that the step lacks. Safe in many threads.
  // It stays on the calling thread if the step is small or the caller is a task of the pool.
  // Throws std::bad_alloc, Interrupted or LeftRange.
  // A serial step fetches the lines in `ahead`, unless it has its own to fetch.
  virtual void run(const void* lhs, const void* rhs, const void* addend, void* out,
                   Lookahead* ahead = nullptr) const = 0;

  // The size of each of those arrays if it is gapless from its first element up, and otherwise 0.
  virtual std::array<Index, 4> dense_bytes() const = 0;

  virtual const Estimate& estimate() const = 0;
};

// Takes the fastest route if `route` does not accept the contraction.
Estimate estimate(const Contraction& contraction, Route route = Route::kFastest);

// Takes the fastest route unless `choice` is that of an estimate for the contraction.
std::shared_ptr<const Step> make_step(const Contraction& contraction, Choice choice = kNoChoice);

}  // namespace dotgen
