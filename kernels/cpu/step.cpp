#include "step.h"

#include <algorithm>

#include "mending.h"
#include "plan/cost.h"
#include "plan/routes.h"
#include "scratch.h"
#include "threads.h"
#include "watch.h"
#include "worker.h"

namespace dotgen {
namespace {

Estimate estimate_of(const Blocking& blocking, const Schedule& schedule) {
  const double serial = blocking.cycles / kCyclesPerSecond;
  const Index bytes =
      schedule.threads * thread_scratch_bytes(blocking, schedule) + schedule.parts_bytes();
  return {route_of(blocking), blocking.choice, serial / schedule.threads, serial,
          static_cast<std::size_t>(bytes)};
}

class BlockedStep final : public Step {
 public:
  BlockedStep(const Contraction& contraction, Choice choice)
      : plan_(contraction, chosen_blocking(contraction, choice)),
        estimate_(estimate_of(plan_.blocking, plan_.schedule)),
        watcher_(contraction),
        is_tiny_(plan_.scratch_bytes <= kStackBytes && plan_.schedule.units() == 1 &&
                 plan_.schedule.row_blocks * plan_.schedule.sum_blocks == 1) {}

  void run(const void* lhs, const void* rhs, const void* addend, void* out,
           Lookahead* ahead) const override {
    if (plan_.blocking.swapped) std::swap(lhs, rhs);
    if (plan_.blocking.dtype[kA] == DType::kNone) lhs = plan_.constant_a;
    const Arrays arrays{{static_cast<const char*>(lhs), static_cast<const char*>(rhs)},
                        static_cast<const char*>(addend),
                        static_cast<char*>(out),
                        plan_.blocking.is_serial && !plan_.fetches ? ahead : nullptr};
    std::atomic<int> raised{0};
    compute(arrays, watcher_.is_on() ? &raised : nullptr);
    if (const int flags = raised.load(std::memory_order_relaxed)) watcher_.check(flags, out);
  }

  std::array<Index, 4> dense_bytes() const override {
    const Blocking& b = plan_.blocking;
    const auto of = [&](Array array) {
      return b.span(array) == b.bytes[array] ? b.span(array) : 0;
    };
    return {of(b.swapped ? kB : kA), of(b.swapped ? kA : kB), of(kAddend), of(kOut)};
  }

  const Estimate& estimate() const override { return estimate_; }

 private:
  static constexpr Index kStackBytes = 8 << 10;

  void compute(const Arrays& arrays, std::atomic<int>* raised) const {
    if (is_tiny_) {
      alignas(64) char scratch[kStackBytes];
      const FlagScope flags(raised);
      return Worker(plan_, arrays, scratch).run_block();
    }
    const Schedule& schedule = plan_.schedule;
    const Index units = schedule.units();
    if (schedule.parts == 1) {
      return for_each(
          schedule.shares(), schedule.threads, arrays, raised,
          [&](Worker& worker, Index index) { worker.run_share(schedule.share(index)); });
    }
    const Scratch parts(Scratch::kParts, schedule.parts_bytes());
    for_each(units * schedule.parts, schedule.threads, arrays, raised,
             [&](Worker& worker, Index index) {
               worker.run_part(index % units, index / units, parts.data());
             });
    const int threads = std::min(schedule.threads, threads_for(0.2 * schedule.parts_bytes()));
    for_each(units, threads, arrays, raised,
             [&](Worker& worker, Index unit) { worker.join_parts(unit, parts.data()); });
  }

  template <class Body>
  void for_each(Index count, int threads, const Arrays& arrays, std::atomic<int>* raised,
                const Body& body) const {
    const Index tasks = std::min<Index>(count, threads == 1 ? 1 : 32 * threads);
    parallel_workers(tasks, threads, estimate_.serial_seconds, [&](Tasks& queue) {
      const Scratch scratch(Scratch::kWorker, plan_.scratch_bytes);
      const FlagScope flags(raised);
      Worker worker(plan_, arrays, scratch.data());
      for (Index task; queue.next(task);) {
        const Range range = piece_of(count, tasks, task);
        for (Index index = range.begin; index < range.end; ++index) body(worker, index);
      }
    });
  }

  const Plan plan_;
  const Estimate estimate_;
  const Watcher watcher_;
  const bool is_tiny_;
};

}  // namespace

Estimate estimate(const Contraction& contraction, Route route) {
  if (contraction.semiring == Semiring::kMendedLog) return estimate_mending(contraction);
  Blocking blocking = choose_blocking(contraction, route);
  const Schedule schedule = make_schedule(blocking);
  return estimate_of(blocking, schedule);
}

std::shared_ptr<const Step> make_step(const Contraction& contraction, Choice choice) {
  if (contraction.semiring == Semiring::kMendedLog) return make_mending_step(contraction);
  return std::make_shared<BlockedStep>(contraction, choice);
}

}  // namespace dotgen
