#include "threads.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>

#include <algorithm>
#include <climits>
#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "blas_threads.h"
#include "machine.h"
#include "scratch.h"

namespace dotgen {
namespace {

using Clock = std::chrono::steady_clock;

// A helper that waits keeps its core for the first of these, which bridges the Python between two
// calls. Until the second it gives way to any other thread, and then it sleeps.
constexpr auto kSpin = std::chrono::microseconds(150);
constexpr auto kPoliteSpin = std::chrono::milliseconds(1);
// Waking a helper costs the caller about 30 µs in a virtual machine, and it arrives as much later.
constexpr double kLeastForWaking = 120e-6;
// Each poll takes the GIL, which may mean waiting 5 ms for it.
constexpr auto kPollInterval = std::chrono::milliseconds(200);
// A job on OpenBLAS's threads cannot poll. A longer one would also outlast their spin.
constexpr double kLongestBorrowed = 0.25;

struct Job {
  void (*worker)(const void*, Tasks&);
  const void* context;
  Tasks::Stretch* stretches;
  int threads;
  std::atomic<bool> failed{false};
  std::exception_ptr error{};  // written by whichever thread set `failed`

  void share_out(Index count, Tasks::Stretch* all) {
    stretches = all;
    const Index share = count / threads, extra = count % threads;
    for (Index t = 0, begin = 0; t < threads; ++t) {
      all[t].next.store(begin, std::memory_order_relaxed);
      all[t].end = begin += share + (t < extra);
    }
  }

  void fail() {
    if (!failed.exchange(true)) error = std::current_exception();
  }
};

bool is_forked = false;  // other libraries' pools do not all survive a fork

thread_local Job* current_job = nullptr;
thread_local InterruptScope* current_scope = nullptr;

void work_on(Job& job, int thread) {
  current_job = &job;
  try {
    Tasks tasks(job.stretches, job.threads, thread);
    job.worker(job.context, tasks);
  } catch (...) {
    job.fail();
  }
  current_job = nullptr;
}

// Returns whether `done` came true within the spin.
template <class Done>
bool spin_until(const Done& done) {
  const auto deadline = Clock::now() + kSpin;
  do {
    for (int i = 0; i < 32; ++i) {
      if (done()) return true;
#if defined(__x86_64__)
      __builtin_ia32_pause();
#elif defined(__aarch64__)
      asm volatile("yield");
#endif
    }
  } while (Clock::now() < deadline);
  return false;
}

template <class Done>
bool yield_until(const Done& done) {
  for (const auto deadline = Clock::now() + kPoliteSpin; Clock::now() < deadline;) {
    if (done()) return true;
    std::this_thread::yield();
  }
  return false;
}

#if defined(__linux__)
int current_cpu() { return sched_getcpu(); }

// While another library's threads spin on the other cores, Linux finds none idle and wakes a helper
// on the caller's. It does better beside a spinner, which mostly yields.
void leave_cpu(int cpu) {
  if (cpu < 0 || cpu >= CPU_SETSIZE || current_cpu() != cpu) return;
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
  cpu_set_t others = allowed;
  CPU_CLR(cpu, &others);
  if (sched_setaffinity(0, sizeof others, &others) == 0)
    sched_setaffinity(0, sizeof allowed, &allowed);
}
#else
int current_cpu() { return -1; }
void leave_cpu(int) {}
#endif

// Whether a new thread would find memory for its stack and for `prepare_thread`.
bool has_room_for_thread() {
  pthread_attr_t attributes;
  std::size_t bytes = 0;
  if (pthread_attr_init(&attributes) != 0) return false;
  pthread_attr_getstacksize(&attributes, &bytes);
  pthread_attr_destroy(&attributes);
  bytes += 4 << 20;
  void* room = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return room != MAP_FAILED && munmap(room, bytes) == 0;
}

// Runs one job at a time. The caller never waits for a helper that has not turned up, so a busy
// machine costs no more than the helper's share.
class Pool {
 public:
  bool try_run(Job& job, Index count, double seconds) {
    if (busy_.exchange(true, std::memory_order_acquire)) return false;
    job.share_out(count, stretches_.data());
    const bool may_borrow = !is_forked && seconds < kLongestBorrowed * job.threads;
    if (!may_borrow || !run_borrowed(job)) run(job, seconds);
    busy_.store(false, std::memory_order_release);
    return true;
  }

 private:
  static bool run_borrowed(Job& job) {
    const auto member = [](void* job, int thread) { work_on(*static_cast<Job*>(job), thread); };
    InterruptScope* const scope = std::exchange(current_scope, nullptr);
    const bool has_run = run_on_blas_threads(job.threads, member, &job);
    current_scope = scope;
    return has_run;
  }

  void run(Job& job, double seconds) {
    start_helpers(job.threads - 1);
    caller_cpu_ = current_cpu();
    job_ = &job;
    ++generation_;
    // Short jobs that follow each other closely count as one.
    recent_seconds_ = seconds + (Clock::now() < ended_at_ + kPoliteSpin ? recent_seconds_ : 0);
    if (sleepers_ > 0 && recent_seconds_ >= kLeastForWaking) notify(posted_);
    work_on(job, 0);
    job_ = nullptr;
    wait_for_helpers(job);
    ended_at_ = Clock::now();
  }

  void notify(std::condition_variable& condition) {
    const std::lock_guard<std::mutex> lock(mutex_);
    condition.notify_all();
  }

  void start_helpers(int wanted) {
    // The threads that exist take over the stretches of those that cannot start.
    for (; helpers_ < wanted; ++helpers_) {
      if (!start_thread([this, thread = helpers_ + 1, seen = +generation_] { help(thread, seen); }))
        break;
    }
    while (prepared_ < helpers_) std::this_thread::yield();  // before the job takes that memory
  }

  void help(int thread, unsigned seen) {
    prepare_thread();
    ++prepared_;
    const auto is_posted = [&] { return generation_ != seen; };
    for (;;) {
      if (!spin_until(is_posted) && !yield_until(is_posted)) {
        std::unique_lock<std::mutex> lock(mutex_);
        ++sleepers_;
        posted_.wait(lock, is_posted);
        --sleepers_;
      }
      seen = generation_;
      leave_cpu(caller_cpu_);
      ++active_;  // before the job is read: the caller withdraws it and then reads this count
      if (Job* job = job_; job && thread < job->threads) work_on(*job, thread);
      if (--active_ == 0 && caller_sleeps_) notify(finished_);
    }
  }

  void wait_for_helpers(Job& job) {
    const auto is_finished = [&] { return active_ == 0; };
    if (is_finished() || spin_until(is_finished)) return;
    caller_sleeps_ = true;
    for (;;) {
      {
        std::unique_lock<std::mutex> lock(mutex_);
        if (finished_.wait_for(lock, std::chrono::milliseconds(10), is_finished)) break;
      }
      try {
        if (!job.failed) check_interrupt();
      } catch (...) {
        job.fail();
      }
    }
    caller_sleeps_ = false;
  }

  std::atomic<bool> busy_{false}, caller_sleeps_{false};
  std::atomic<Job*> job_{nullptr};
  std::atomic<unsigned> generation_{0};
  std::atomic<int> prepared_{0}, active_{0}, sleepers_{0}, caller_cpu_{-1};
  int helpers_ = 0;
  double recent_seconds_ = 0;
  Clock::time_point ended_at_{};
  std::vector<Tasks::Stretch> stretches_ = std::vector<Tasks::Stretch>(machine().threads);
  std::mutex mutex_;
  std::condition_variable posted_, finished_;
};

std::atomic<int> thread_limit{INT_MAX};

// Never destroyed, since its threads outlive `main`. A forked child has none of those threads and
// may have inherited a held lock, so it abandons the pool and makes its own.
std::atomic<Pool*> shared_pool{nullptr};
[[maybe_unused]] const int fork_handler =
    pthread_atfork(nullptr, nullptr, [] { shared_pool = nullptr, is_forked = true; });

Pool& pool() {
  Pool* existing = shared_pool;
  if (existing) return *existing;
  Pool* fresh = new Pool;
  if (shared_pool.compare_exchange_strong(existing, fresh)) return *fresh;
  delete fresh;
  return *existing;
}

// The whole team starts, since OpenMP ends the threads that a smaller one leaves out.
void run_on_team(const Team& team, Job& job, Index count) {
  std::vector<Tasks::Stretch> stretches(job.threads);
  job.share_out(count, stretches.data());
  std::pair both(&team, &job);
  const auto member = [](void* context) {
    const auto [team, job] = *static_cast<decltype(both)*>(context);
    if (const int thread = team->thread_number(); thread < job->threads) work_on(*job, thread);
  };
  team.parallel(member, &both, team.size(), 0);
}

// A helper may start long after the job has ended, so it reaches the job through this.
struct Invitation {
  explicit Invitation(Job& job) : job(&job) {}

  std::atomic<Job*> job;
  std::atomic<int> arrived{0}, active{0};
};

void run_on_queue(const TaskQueue& queue, Job& job, Index count) {
  std::vector<Tasks::Stretch> stretches(job.threads);
  job.share_out(count, stretches.data());
  using Shared = std::shared_ptr<Invitation>;
  const Shared invitation = std::make_shared<Invitation>(job);
  const auto help = [](void* argument) {
    const std::unique_ptr<Shared> held(static_cast<Shared*>(argument));
    Invitation& own = **held;
    ++own.active;  // before the job is read: the caller withdraws it and then reads this count
    if (Job* job = own.job) work_on(*job, ++own.arrived);
    --own.active;
  };
  for (int thread = 1; thread < job.threads; ++thread) {
    Shared* const held = new (std::nothrow) Shared(invitation);
    if (held && !queue.submit(queue.context, help, held)) delete held;
  }
  work_on(job, 0);
  invitation->job = nullptr;
  while (!spin_until([&] { return invitation->active == 0; })) std::this_thread::yield();
}

}  // namespace

thread_local const Team* current_team = nullptr;
thread_local const TaskQueue* current_queue = nullptr;

int thread_count() {
  return std::min(machine().threads, thread_limit.load(std::memory_order_relaxed));
}

void limit_threads(int threads) { thread_limit = std::max(threads, 1); }

void prepare_thread() {
  const Scratch scratch(Scratch::kWorker, 0);
  [[maybe_unused]] const volatile int exceptions = std::uncaught_exceptions();  // the runtime's own
}

bool start_thread(const std::function<void()>& body) noexcept {
  sigset_t all, previous;  // signals must reach the threads that Python knows
  sigfillset(&all);
  for (int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE}) sigdelset(&all, fault);
  pthread_sigmask(SIG_SETMASK, &all, &previous);
  bool has_started = has_room_for_thread();
  try {
    if (has_started) std::thread(body).detach();
  } catch (const std::exception&) {
    has_started = false;
  }
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  return has_started;
}

void check_interrupt() {
  if (current_job && current_job->failed.load(std::memory_order_relaxed)) throw Interrupted{};
  if (current_scope) current_scope->poll();
}

InterruptScope::InterruptScope(bool (*should_stop)(void*), void* context)
    : should_stop_(should_stop), context_(context), outer_(current_scope) {
  current_scope = this;
}

InterruptScope::~InterruptScope() { current_scope = outer_; }

void InterruptScope::poll() {
  if (++calls_ % 8 != 0) return;
  const auto now = Clock::now();
  if (now < next_poll_) return;
  const bool is_first = next_poll_ == Clock::time_point{};
  next_poll_ = now + kPollInterval;
  if (!is_first && should_stop_(context_)) throw Interrupted{};
}

bool Tasks::next(Index& task) {
  check_interrupt();
  for (; left_ > 0; --left_, at_ = (at_ + 1) % count_) {
    task = stretches_[at_].next.fetch_add(1, std::memory_order_relaxed);
    if (task < stretches_[at_].end) return true;
  }
  return false;
}

void run_on_pool(Index count, int threads, double seconds, void (*worker)(const void*, Tasks&),
                 const void* context) {
  threads = static_cast<int>(std::min<Index>({threads, thread_count(), count}));
  const Team* const team = threads > 1 ? current_team : nullptr;
  if (team) threads = std::min(threads, team->size());
  if (threads > 1 && current_queue) threads = std::min(threads, current_queue->threads);
  if (threads > 1 && !current_job) {
    Job job{worker, context, nullptr, threads};
    bool has_run = true;
    if (current_queue) {
      run_on_queue(*current_queue, job, count);
    } else if (team && team->parallel && !is_forked) {
      run_on_team(*team, job, count);
    } else {
      has_run = pool().try_run(job, count, seconds);
    }
    if (has_run) {
      if (job.failed) std::rethrow_exception(job.error);
      return;
    }
  }
  Tasks::Stretch all{{0}, count};
  Tasks tasks(&all, 1, 0);
  worker(context, tasks);
}

}  // namespace dotgen
