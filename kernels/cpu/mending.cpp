#include "mending.h"

#include <algorithm>
#include <atomic>
#include <cmath>

#include "plan/cost.h"
#include "threads.h"

namespace dotgen {
namespace {

// A term of a lone sum takes about this many times as long as one of a whole product, in max-plus
// and in log. Measured on Zen 3.
constexpr Index kLoneOverMaxPlus = 40, kLoneOverLog = 3;
constexpr Index kResultsInATask = 1024;

Contraction whole_in(Semiring semiring, Contraction c) {
  c.semiring = semiring, c.addend_dtype = DType::kNone;
  for (std::vector<Mode>* modes : {&c.batch, &c.m, &c.n}) {
    for (Mode& mode : *modes) mode.addend = 0;
  }
  return c;
}

// Gives nan if the addend holds one.
Contraction maximum_of_addend(const Contraction& contraction) {
  Contraction c = copy_of_addend(contraction);
  c.semiring = Semiring::kMaxPlus;
  std::swap(c.m, c.k);
  for (Mode& mode : c.k) mode.out = 0;
  std::sort(c.k.begin(), c.k.end(),
            [](const Mode& x, const Mode& y) { return std::abs(x.lhs) < std::abs(y.lhs); });
  return c;
}

template <class T>
class MendingStep final : public Step {
 public:
  explicit MendingStep(const Contraction& contraction)
      : contraction_(contraction),
        copy_(make_step(copy_of_addend(contraction))),
        maximum_(make_step(maximum_of_addend(contraction))),
        estimate_(estimate_mending(contraction)) {
    for (const auto* modes : {&contraction.batch, &contraction.m, &contraction.n})
      kept_.insert(kept_.end(), modes->begin(), modes->end());
    std::sort(kept_.begin(), kept_.end(),
              [](const Mode& x, const Mode& y) { return std::abs(x.out) < std::abs(y.out); });
    for (const Mode& mode : kept_) results_ *= mode.extent;
  }

  // The result is not the addend.
  void run(const void* lhs, const void* rhs, const void* addend, void* out,
           Lookahead*) const override {
    T greatest;
    maximum_->run(addend, nullptr, nullptr, &greatest);
    copy_->run(addend, nullptr, nullptr, out);
    if (std::isnan(greatest))
      mend(static_cast<const char*>(lhs), static_cast<const char*>(rhs),
           static_cast<const T*>(addend), static_cast<T*>(out));
  }

  std::array<Index, 4> dense_bytes() const override { return {}; }
  const Estimate& estimate() const override { return estimate_; }

 private:
  void mend(const char* lhs, const char* rhs, const T* guess, T* out) const {
    Index left = count([&](const Mode& at) { return std::isnan(guess[at.addend]); }, 0);
    // Many sums may have no term but -inf, which max-plus finds out at the speed of a product.
    const bool has_maxima = left * kLoneOverMaxPlus > results_;
    if (has_maxima) {
      make_step(whole_in(Semiring::kMaxPlus, contraction_))->run(lhs, rhs, nullptr, out);
      const auto is_left = [&](const Mode& at) {
        if (std::isnan(guess[at.addend])) return std::isfinite(out[at.out]);
        out[at.out] = guess[at.addend];
        return false;
      };
      left = count(is_left, 0);
    }
    Contraction exact = whole_in(Semiring::kLog, contraction_);
    if (left * kLoneOverLog > results_) return make_step(exact)->run(lhs, rhs, nullptr, out);
    if (left == 0) return;
    exact.batch = exact.m = exact.n = {}, exact.is_serial = true;
    const std::shared_ptr<const Step> lone = make_step(exact);
    const auto sum = [&](const Mode& at) {
      if (std::isnan(guess[at.addend]) && (!has_maxima || std::isfinite(out[at.out])))
        lone->run(lhs + at.lhs * size_of(exact.lhs_dtype), rhs + at.rhs * size_of(exact.rhs_dtype),
                  nullptr, out + at.out);
      return false;
    };
    count(sum, left * lone->estimate().serial_seconds);
  }

  // Returns for how many results `visit` is true, given their offsets. Its calls take `seconds`.
  template <class Visit>
  Index count(const Visit& visit, double seconds) const {
    seconds += 2e-9 * results_;
    const int threads = contraction_.is_serial ? 1 : threads_for(seconds * kCyclesPerSecond);
    std::atomic<Index> found{0};
    parallel_workers(ceil_div(results_, kResultsInATask), threads, seconds, [&](Tasks& queue) {
      for (Index task; queue.next(task);) {
        const Index end = std::min(results_, (task + 1) * kResultsInATask);
        Index own = 0;
        for (Index index = task * kResultsInATask; index < end;) {
          const Mode fastest = kept_.empty() ? Mode{1, 0, 0, 0, 0} : kept_[0];
          const Index stop = std::min(end, round_up(index + 1, fastest.extent));
          for (Mode at = place_of(index); index < stop; ++index, advance(at, fastest, 1))
            own += visit(at);
        }
        found += own;
      }
    });
    return found;
  }

  Mode place_of(Index index) const {
    Mode at{};
    for (const Mode& mode : kept_) advance(at, mode, index % mode.extent), index /= mode.extent;
    return at;
  }

  static void advance(Mode& at, const Mode& mode, Index steps) {
    at.lhs += steps * mode.lhs, at.rhs += steps * mode.rhs;
    at.out += steps * mode.out, at.addend += steps * mode.addend;
  }

  const Contraction contraction_;
  const std::shared_ptr<const Step> copy_, maximum_;
  const Estimate estimate_;
  std::vector<Mode> kept_;
  Index results_ = 1;
};

}  // namespace

Contraction copy_of_addend(const Contraction& c) {
  Contraction copy;
  copy.lhs_dtype = copy.accumulator = copy.out_dtype = c.accumulator;
  copy.is_serial = c.is_serial;
  for (const auto* modes : {&c.batch, &c.m, &c.n}) {
    for (const Mode& mode : *modes) copy.m.push_back({mode.extent, mode.addend, 0, mode.out, 0});
  }
  std::sort(copy.m.begin(), copy.m.end(),
            [](const Mode& x, const Mode& y) { return std::abs(x.out) < std::abs(y.out); });
  return copy;
}

Estimate estimate_mending(const Contraction& contraction) {
  Estimate usual = estimate(copy_of_addend(contraction));
  // However short the copy, the step may take long, and so must not count as one that is over at
  // once.
  usual.seconds *= 2, usual.serial_seconds = 2 * usual.serial_seconds + 2e-5;
  for (Semiring semiring : {Semiring::kMaxPlus, Semiring::kLog}) {
    const Estimate whole = estimate(whole_in(semiring, contraction));
    usual.scratch_bytes = std::max(usual.scratch_bytes, whole.scratch_bytes);
  }
  return usual;
}

std::shared_ptr<const Step> make_mending_step(const Contraction& contraction) {
  if (contraction.accumulator == DType::kFloat32)
    return std::make_shared<MendingStep<float>>(contraction);
  return std::make_shared<MendingStep<double>>(contraction);
}

}  // namespace dotgen
