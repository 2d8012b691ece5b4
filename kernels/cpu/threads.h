// The thread pool, and how long work is interrupted.
#pragma once

#include <atomic>
#include <chrono>
#include <functional>

#include "dtype.h"

namespace dotgen {

// The threads that may be used just now, counting the caller.
int thread_count();
void limit_threads(int threads);

// Another library's OpenMP threads.
struct Team {
  int (*size)();  // what that library is set to use
  // GOMP_parallel and omp_get_thread_num. If they are null, the pool runs the work, within that
  // size.
  void (*parallel)(void (*)(void*), void*, unsigned, unsigned);
  int (*thread_number)();
};

// Another library's pool, which runs tasks when it has a thread to spare.
struct TaskQueue {
  int threads;
  void* context;
  bool (*submit)(void* context, void (*task)(void*), void* argument);  // returns false if it cannot
};

// While one of these is set, the calling thread's work runs on those threads.
extern thread_local const Team* current_team;
extern thread_local const TaskQueue* current_queue;

// Makes the calling thread's thread-local data. glibc would do so on first use, and abort if memory
// had run out by then.
void prepare_thread();

// Starts a detached thread that takes no signal, or returns false.
bool start_thread(const std::function<void()>& body) noexcept;

// Thrown by `check_interrupt`.
struct Interrupted {};

// Long work calls this often, from any thread. It costs a few nanoseconds.
void check_interrupt();

// While one lives, `check_interrupt` on its thread asks `should_stop` a few times a second.
class InterruptScope {
 public:
  InterruptScope(bool (*should_stop)(void*), void* context);
  ~InterruptScope();
  InterruptScope(const InterruptScope&) = delete;
  InterruptScope& operator=(const InterruptScope&) = delete;

  void poll();

 private:
  bool (*should_stop_)(void*);
  void* context_;
  InterruptScope* outer_;
  unsigned calls_ = 0;
  std::chrono::steady_clock::time_point next_poll_{};
};

// One thread's source of tasks. It takes its own stretch in order, so that a repeated call finds
// its data in the same core's cache, and then helps with the stretches of the others.
class Tasks {
 public:
  struct alignas(64) Stretch {
    std::atomic<Index> next;
    Index end;
  };

  Tasks(Stretch* stretches, int count, int own)
      : stretches_(stretches), count_(count), at_(own), left_(count) {}

  // Claims a task, or returns false when none is left. Throws Interrupted.
  bool next(Index& task);

 private:
  Stretch* stretches_;
  int count_, at_, left_;
};

void run_on_pool(Index count, int threads, double seconds, void (*worker)(const void*, Tasks&),
                 const void* context);

// Calls `worker(tasks)` on up to `threads` threads, the caller among them, which share the tasks
// 0 to count - 1. The caller does it all if it is a task itself or the pool is busy. The first
// exception stops the other threads and is thrown again in the caller. `seconds` is an estimate
// for one thread.
template <class Worker>
void parallel_workers(Index count, int threads, double seconds, const Worker& worker) {
  const auto call = [](const void* context, Tasks& tasks) {
    (*static_cast<const Worker*>(context))(tasks);
  };
  run_on_pool(count, threads, seconds, call, &worker);
}

}  // namespace dotgen
