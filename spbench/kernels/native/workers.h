// Fork and join on a borrowed thread pool.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <thread>

namespace spbench {

class Workers {
 public:
  using Schedule = std::function<void(std::function<void()>)>;
  static constexpr int kMaxTasks = 256;

  Workers() = default;
  Workers(int64_t threads, Schedule schedule)
      : threads_(std::clamp<int64_t>(threads, 1, kMaxTasks)), schedule_(std::move(schedule)) {}

  // How many threads repay their waking for work of about this many processor cycles.
  int threads_for(int64_t cycles) const {
    return std::clamp<int64_t>(cycles / kCyclesPerThread, 1, threads_);
  }

  // Several tasks a thread, so that one which wakes late does not hold up the rest.
  int tasks_for(int64_t cycles) const {
    const int threads = threads_for(cycles);
    return threads == 1 ? 1 : std::min(threads * 8, kMaxTasks);
  }

  // Runs body(0) to body(tasks - 1). Results must not depend on which thread runs a task.
  template <class F>
  void run(int tasks, const F& body) const {
    if (tasks == 1 || threads_ == 1) {
      for (int task = 0; task < tasks; ++task) body(task);
      return;
    }
    // The caller may itself be a thread of the pool, so it works too, and waits only for tasks
    // that have begun. A helper that starts after the return finds none and never touches `body`.
    auto state = std::make_shared<State>(tasks);
    const int threads = std::min(tasks, threads_);
    const auto drain = [state, tasks, threads, task_body = &body](int thread) {
      // Each thread starts on its own share, which its cache may hold from the last call.
      for (int i = 0; i < tasks; ++i) {
        const int own = tasks / threads;
        const int task = (thread * own + (i < own ? i : tasks - 1 - (i - own))) % tasks;
        if (state->taken[task].exchange(true, std::memory_order_relaxed)) continue;
        (*task_body)(task);
        state->left.fetch_sub(1, std::memory_order_release);
      }
    };
    for (int thread = 1; thread < threads; ++thread) schedule_([=] { drain(thread); });
    drain(0);
    for (int spins = 0; state->left.load(std::memory_order_acquire) > 0; ++spins) {
      if (spins > kSpinsBeforeYield) std::this_thread::yield(), spins = kSpinsBeforeYield;
    }
  }

 private:
  static constexpr int64_t kCyclesPerThread = 40000;
  static constexpr int kSpinsBeforeYield = 20000;

  struct State {
    explicit State(int tasks) : left(tasks) {}
    std::atomic<int> left;
    std::atomic<bool> taken[kMaxTasks] = {};
  };

  int threads_ = 1;
  Schedule schedule_;
};

}  // namespace spbench
