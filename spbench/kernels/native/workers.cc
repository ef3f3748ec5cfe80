#include "workers.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstring>
#include <memory>
#include <thread>
#include <vector>

namespace spbench {
namespace {

constexpr int64_t kCyclesToWake = 10000, kCyclesPerTask = 12000, kMostTasksEach = 8;
constexpr int kSpinsBeforeYield = 20000;

// On a cache line of its own, since to pass one between cores costs hundreds of cycles.
struct alignas(64) Counter {
  std::atomic<int> value{0};
};

}  // namespace

Workers::Workers(int64_t threads, Schedule schedule)
    : threads_(std::clamp<int64_t>(threads, 1, kMaxTasks)), schedule_(std::move(schedule)) {}

// The caller wakes them one by one, so n threads take cycles / n + n * kCyclesToWake.
int Workers::threads_for(int64_t cycles) const {
  return std::clamp<double>(std::sqrt(std::max<int64_t>(cycles / kCyclesToWake, 0)), 1, threads_);
}

int Workers::tasks_for(int64_t cycles) const {
  const int threads = threads_for(cycles);
  const int each = std::clamp<int64_t>(cycles / threads / kCyclesPerTask, 2, kMostTasksEach);
  return threads == 1 ? 1 : std::min(threads * each, kMaxTasks);
}

void Workers::run(int tasks, const void* body, void (*call)(const void*, int)) const {
  const int threads = std::min(tasks, threads_);
  if (threads <= 1) {
    for (int task = 0; task < tasks; ++task) call(body, task);
    return;
  }
  // The tasks begun of each thread's share, and then all that have ended.
  const auto counters = std::make_shared<std::vector<Counter>>(threads + 1);
  Counter* const begun = counters->data();
  std::atomic<int>* const ended = &begun[threads].value;
  // The caller may itself be a thread of the pool, so it works too, and waits only for tasks that
  // have begun. A helper that starts after the return finds none and never touches `body`.
  const auto drain = [=](int thread) {
    // Each thread starts on its own share, which its cache may hold from the last call.
    for (int i = 0; i < threads; ++i) {
      const int owner = (thread + i) % threads, end = tasks * (owner + 1) / threads;
      int done = 0;
      for (int task; (task = tasks * owner / threads + begun[owner].value++) < end; ++done) {
        call(body, task);
      }
      if (done > 0 && (*ended += done) == tasks) return;
    }
  };
  for (int thread = 1; thread < threads; ++thread) {
    schedule_([drain, thread, kept_alive = counters] { drain(thread); });
  }
  drain(0);
  for (int spins = 0; *ended < tasks; ++spins) {
    if (spins > kSpinsBeforeYield) std::this_thread::yield(), spins = kSpinsBeforeYield;
  }
}

void clear_bytes(void* to, int64_t count, const Workers& workers) {
  const int tasks = count > 0 ? workers.threads_for(count / 8) : 0;
  workers.run(tasks, [&](int task) {
    const int64_t begin = count * task / tasks, end = count * (task + 1) / tasks;
    std::memset(static_cast<char*>(to) + begin, 0, end - begin);
  });
}

}  // namespace spbench
