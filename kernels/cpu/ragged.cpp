#include "ragged.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <limits>

#include "machine.h"
#include "plan/cost.h"
#include "threads.h"

namespace dotgen {
namespace {

// A search for blocks serves a class of sizes. These have a class each, and larger ones have four
// for each doubling.
constexpr Index kExactSizes = 16, kClasses = kExactSizes + 4 * 64;

Index class_of(Index size) {
  if (size < kExactSizes) return size;
  const int shift = 61 - __builtin_clzll(size);
  return kExactSizes + 4 * (shift - 2) + (size >> shift & 3);
}

Index middle_of(Index size_class) {
  if (size_class < kExactSizes) return size_class;
  return (9 + size_class % 4 * 2) << ((size_class - kExactSizes) / 4 + 1);
}

// Laying out a step takes about 20 microseconds, so those of recent short groups are kept. One
// table for the process bounds their memory, however many layouts it sees.
constexpr int kKeptSteps = 512;
constexpr double kMostKeptCycles = 4e6;

struct KeptStep {
  std::atomic<bool> is_busy{false};  // nobody waits for it, since a fork may leave it set
  Index owner = 0, size = 0;
  std::shared_ptr<const Step> step;
};

// Never destroyed, since the pool's threads outlive `main`.
KeptStep* const kept_steps = new KeptStep[kKeptSteps];
std::atomic<Index> owners{0};

Index read_size(const char* address, DType dtype, Index most) {
  Index size;
  if (size_of(dtype) == sizeof size) {
    std::memcpy(&size, address, sizeof size);
  } else {
    machine().moves->convert(dtype, DType::kUInt64)(address, reinterpret_cast<char*>(&size), 1);
  }
  return size < 0 && dtype == DType::kUInt64 ? most : std::clamp<Index>(size, 0, most);
}

class RaggedStep final : public Step {
 public:
  RaggedStep(const Contraction& contraction, bool is_sum_ragged, DType sizes_dtype)
      : whole_(contraction),
        groups_(contraction.batch[0]),
        along_(is_sum_ragged ? contraction.k[0] : contraction.m[0]),
        is_sum_ragged_(is_sum_ragged),
        sizes_dtype_(sizes_dtype),
        estimate_(dotgen::estimate(group_of(along_.extent, false))) {
    estimate_.serial_seconds += groups_.extent * dotgen::estimate(group_of(1, false)).seconds;
    estimate_.seconds =
        estimate_.serial_seconds / threads_for(estimate_.serial_seconds * kCyclesPerSecond);
  }

  void run(const void* lhs, const void* rhs, const void* sizes, void* out,
           Lookahead*) const override {
    std::vector<Piece> pieces = pieces_of(static_cast<const char*>(sizes));
    std::sort(pieces.begin(), pieces.end(), [](const Piece& x, const Piece& y) {
      return std::pair(y.cycles, x.group) < std::pair(x.cycles, y.group);
    });
    const auto run_piece = [&](const Piece& piece, bool is_serial) {
      const auto offset = [&](Index Mode::* array, DType dtype) {
        return (piece.group * groups_.*array + piece.begin * along_.*array) * size_of(dtype);
      };
      char* const result = static_cast<char*>(out) + offset(&Mode::out, whole_.out_dtype);
      if (piece.zero_bytes) return void(std::memset(result, 0, piece.zero_bytes));
      step_for(piece, is_serial)
          ->run(static_cast<const char*>(lhs) + offset(&Mode::lhs, whole_.lhs_dtype),
                static_cast<const char*>(rhs) + offset(&Mode::rhs, whole_.rhs_dtype), nullptr,
                result);
    };
    double cycles = 0;
    for (const Piece& piece : pieces) cycles += piece.cycles;
    const std::size_t shared = count_shared(pieces, cycles);
    for (std::size_t i = 0; i < shared; ++i)
      run_piece(pieces[i], false), cycles -= pieces[i].cycles;
    if (shared == pieces.size()) return;
    // Whichever thread is free takes the longest piece that is left.
    std::atomic<std::size_t> next{shared};
    parallel_workers(pieces.size() - shared, threads_for(cycles), cycles / kCyclesPerSecond,
                     [&](Tasks& tasks) {
                       for (Index task; tasks.next(task);) run_piece(pieces[next++], true);
                     });
  }

  std::array<Index, 4> dense_bytes() const override { return {}; }
  const Estimate& estimate() const override { return estimate_; }

 private:
  // A group's product, or a part of the result that no term reaches.
  struct Piece {
    Index group, begin, size, zero_bytes;
    double cycles;
  };

  struct Searched {
    Choice choice;
    float cycles;  // for each step of the ragged mode, or 0 before the search
  };

  Contraction group_of(Index size, bool is_serial) const {
    Contraction c = whole_;
    (is_sum_ragged_ ? c.k : c.m)[0].extent = size;
    c.batch.clear(), c.is_serial = is_serial, c.siblings = std::min(groups_.extent, along_.extent);
    for (std::vector<Mode>* modes : {&c.m, &c.n, &c.k}) {
      if (modes->front().extent == 1) modes->clear();
    }
    return c;
  }

  // It depends on the class alone, so threads that race agree, and earlier calls change no bit.
  Searched searched(Index size, bool is_serial) const {
    std::atomic<Searched>& entry = searches_[is_serial][class_of(size)];
    Searched known = entry.load(std::memory_order_relaxed);
    if (known.cycles == 0) {
      const Index typical = middle_of(class_of(size));
      const Estimate found = dotgen::estimate(group_of(typical, is_serial));
      known = {found.choice, static_cast<float>(found.serial_seconds * kCyclesPerSecond / typical)};
      entry.store(known, std::memory_order_relaxed);
    }
    return known;
  }

  std::shared_ptr<const Step> step_for(const Piece& piece, bool is_serial) const {
    const auto make = [&] {
      return make_step(group_of(piece.size, is_serial), searched(piece.size, is_serial).choice);
    };
    if (!is_serial || piece.cycles > kMostKeptCycles) return make();
    KeptStep& kept = kept_steps[(piece.size + 197 * number_) % kKeptSteps];
    if (kept.is_busy.exchange(true, std::memory_order_acquire)) return make();
    std::shared_ptr<const Step> step =
        kept.owner == number_ && kept.size == piece.size ? kept.step : nullptr;
    kept.is_busy.store(false, std::memory_order_release);
    if (step) return step;
    step = make();
    if (!kept.is_busy.exchange(true, std::memory_order_acquire)) {
      kept.owner = number_, kept.size = piece.size, kept.step = step;
      kept.is_busy.store(false, std::memory_order_release);
    }
    return step;
  }

  std::vector<Piece> pieces_of(const char* sizes) const {
    std::vector<Piece> pieces;
    const auto add_zeros = [&](Index group, Index begin, Index rows) {
      const Index bytes = rows * whole_.n[0].extent * size_of(whole_.out_dtype);
      if (bytes) pieces.push_back({group, begin, 0, bytes, bytes / 8.0});
    };
    Index begin = 0;
    for (Index group = 0; group < groups_.extent; ++group) {
      const Index size = read_size(sizes + group * groups_.addend * size_of(sizes_dtype_),
                                   sizes_dtype_, along_.extent - begin);
      if (size) {
        pieces.push_back({group, begin, size, 0, 1.0 * size * searched(size, true).cycles});
      } else if (is_sum_ragged_) {
        add_zeros(group, 0, whole_.m[0].extent);
      }
      begin += size;
    }
    if (!is_sum_ragged_) add_zeros(0, begin, along_.extent - begin);
    return pieces;
  }

  // Returns how many of the longest pieces should each be shared among the threads, in turn.
  static std::size_t count_shared(const std::vector<Piece>& pieces, double rest) {
    constexpr double kSharingLoss = 1.1, kJoinCycles = 2e4;
    std::size_t best = 0;
    double spent = 0, least = std::numeric_limits<double>::infinity();
    for (std::size_t i = 0; i < pieces.size(); ++i) {
      const double longest = pieces[i].cycles;
      // Threads end about half a piece apart.
      const double apart = pieces[(i + pieces.size()) / 2].cycles / 2;
      const double total = spent + std::max(longest, rest / machine().cores + apart);
      if (total < least) best = i, least = total;
      spent += kSharingLoss * longest / threads_for(longest) + kJoinCycles, rest -= longest;
    }
    return spent < least ? pieces.size() : best;
  }

  const Index number_ = ++owners;
  const Contraction whole_;
  const Mode groups_, along_;
  const bool is_sum_ragged_;
  const DType sizes_dtype_;
  Estimate estimate_;
  mutable std::atomic<Searched> searches_[2][kClasses] = {};
};

}  // namespace

std::shared_ptr<const Step> make_ragged_step(const Contraction& contraction, bool is_sum_ragged,
                                             DType sizes_dtype) {
  return std::make_shared<RaggedStep>(contraction, is_sum_ragged, sizes_dtype);
}

}  // namespace dotgen
