// Fork and join on a borrowed thread pool.
#pragma once

#include <cstdint>
#include <functional>

namespace spbench {

class Workers {
 public:
  using Schedule = std::function<void(std::function<void()>)>;
  static constexpr int kMaxTasks = 256;

  Workers() = default;
  Workers(int64_t threads, Schedule schedule);

  // How many threads repay their waking for work of about this many processor cycles.
  int threads_for(int64_t cycles) const;

  // Several tasks a thread, so that one which wakes late does not hold up the rest.
  int tasks_for(int64_t cycles) const;

  Workers limited_to(int64_t cycles) const { return {threads_for(cycles), schedule_}; }

  // Runs body(0) to body(tasks - 1). Results must not depend on which thread runs a task.
  template <class F>
  void run(int tasks, const F& body) const {
    run(tasks, &body, [](const void* f, int task) { (*static_cast<const F*>(f))(task); });
  }

 private:
  void run(int tasks, const void* body, void (*call)(const void* body, int task)) const;

  int threads_ = 1;
  Schedule schedule_;
};

void clear_bytes(void* to, int64_t count, const Workers& workers);

template <class T>
void clear_in_parallel(T* to, int64_t count, const Workers& workers) {
  clear_bytes(to, count * sizeof(T), workers);
}

}  // namespace spbench
