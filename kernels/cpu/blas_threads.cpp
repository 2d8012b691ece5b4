#include "blas_threads.h"

#if defined(__linux__)
#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <time.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <string>
#include <thread>
#include <utility>
#include <vector>

namespace dotgen {
namespace {

// Our work keeps the threads spinning too. So after each lease they get a rest that outlasts their
// spin, and a program that has finished with OpenBLAS gets its cores back. In seconds.
constexpr double kLease = 1.5, kRest = 0.15, kLongWait = 1e-3;

// Returns -1 for the clock of a thread that has ended.
double seconds_on(clockid_t clock) {
  timespec time;
  return clock_gettime(clock, &time) == 0 ? time.tv_sec + 1e-9 * time.tv_nsec : -1;
}

// OpenBLAS ends its threads before a fork and at exit, and hangs if they are at work then.
std::atomic<bool> is_borrowing{false};
std::atomic<int> bans{0};

void ban() {
  ++bans;
  while (is_borrowing) std::this_thread::yield();
}

// One copy of OpenBLAS. NumPy and SciPy each bring their own.
class Library {
 public:
  explicit Library(void* handle)
      : handle(handle),
        run_(reinterpret_cast<decltype(run_)>(dlsym(handle, "gotoblas_pthread"))),
        threads_(static_cast<int*>(dlsym(handle, "blas_cpu_number"))),
        has_started_(static_cast<int*>(dlsym(handle, "blas_server_avail"))) {}

  // A build for OpenMP or for one thread has no pool.
  bool has_pool() const { return run_ && threads_ && has_started_; }

  bool try_run(int threads, void (*member)(void*, int), void* context) {
    if (!*has_started_ || *threads_ < threads) return false;
    const double now = seconds_on(CLOCK_MONOTONIC);
    if (now > rested_at_) lease_end_ = now + kLease;
    if (now > lease_end_) return false;
    const double busy = has_clock_ ? seconds_on(clock_) : -1;
    if (busy >= 0 && !is_spinning(now, busy)) return false;

    std::vector<Call> calls;
    for (int thread = 0; thread < threads; ++thread)
      calls.push_back({this, member, context, thread});
    is_borrowing = true;
    const bool may_run = bans == 0;
    if (may_run) run_(threads, start, calls.data(), sizeof(Call));
    is_borrowing = false;
    if (!may_run) return false;
    // Threads that kept us waiting were at work for another caller, and are left to it. A job that
    // only found the clock starts no lease either.
    const double waited = started_at_ - now;
    rested_at_ = seconds_on(CLOCK_MONOTONIC) + kRest + (waited > kLongWait ? 100 * waited : 0);
    if (busy < 0 || waited > kLongWait) lease_end_ = 0;
    return true;
  }

  void* handle;

 private:
  struct Call {
    Library* library;
    void (*member)(void*, int);
    void* context;
    int thread;
  };

  static void start(void* argument) {
    const auto [self, member, context, thread] = *static_cast<Call*>(argument);
    if (thread == 0) self->started_at_ = seconds_on(CLOCK_MONOTONIC);
    if (thread == 1) self->has_clock_ = pthread_getcpuclockid(pthread_self(), &self->clock_) == 0;
    member(context, thread);
  }

  // Its first thread is running, or was lately: one of ours may have its core just now.
  bool is_spinning(double now, double busy) {
    const double passed = now - looked_at_, worked = busy - was_busy_;
    looked_at_ = now, was_busy_ = busy;
    return (passed < kRest && 4 * worked > passed) || seconds_on(clock_) > busy;
  }

  // Calls a function on so many threads, each with the next of an array of arguments.
  int (*run_)(int threads, void (*function)(void*), void* arguments, int stride);
  const volatile int *threads_, *has_started_;
  clockid_t clock_{};  // the processor time of its first thread
  bool has_clock_ = false;
  double started_at_ = 0, lease_end_ = 0, rested_at_ = 0, looked_at_ = -kRest, was_busy_ = 0;
};

unsigned long long count_loads() {
  unsigned long long loads = 0;
  const auto read = [](dl_phdr_info* info, std::size_t, void* to) {
    *static_cast<unsigned long long*>(to) = info->dlpi_adds;
    return 1;
  };
  dl_iterate_phdr(read, &loads);
  return loads;
}

// Returns the copies that are loaded by now, which then stay loaded.
std::vector<Library>& libraries() {
  static std::vector<Library>& found = *new std::vector<Library>;
  static unsigned long long loads = 0;
  const unsigned long long current = count_loads();
  if (std::exchange(loads, current) == current) return found;
  std::vector<std::string> paths;
  const auto list = [](dl_phdr_info* info, std::size_t, void* to) {
    if (std::strstr(info->dlpi_name, "openblas"))
      static_cast<std::vector<std::string>*>(to)->push_back(info->dlpi_name);
    return 0;
  };
  dl_iterate_phdr(list, &paths);
  for (const std::string& path : paths) {
    void* const handle = dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
    const auto is_same = [&](const Library& library) { return library.handle == handle; };
    if (!handle || std::any_of(found.begin(), found.end(), is_same)) continue;
    // Handlers run in the reverse of this order, and so before the library's own.
    const Library library(handle);
    if (library.has_pool() && std::atexit(ban) == 0 &&
        pthread_atfork(ban, [] { --bans; }, [] { is_borrowing = false; }) == 0)
      found.push_back(library);
  }
  return found;
}

}  // namespace

bool run_on_blas_threads(int threads, void (*member)(void*, int), void* context) try {
  for (Library& library : libraries()) {
    if (library.try_run(threads, member, context)) return true;
  }
  return false;
} catch (const std::bad_alloc&) {
  return false;
}

}  // namespace dotgen
#else
bool dotgen::run_on_blas_threads(int, void (*)(void*, int), void*) { return false; }
#endif
