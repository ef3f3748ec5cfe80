// The threaded sampled product.
#pragma once

#include "batches.h"
#include "costs.h"

namespace spbench {

template <class T>
void sample(Sampling<T> s, const Workers& workers) {
  if (s.a.layout == Layout::kCoo && !looks_sorted(s.a)) {
    s.a = s.a.transposed();
    std::swap(s.u, s.v);
  }
  const Pattern& a = s.a;
  s.looks_ahead = looks_scattered(a, s.columns * sizeof(T));
  const int tasks = workers.tasks_for(cycles_of<T>(a, s.columns + 1, 0));
  clear_in_parallel(s.out, a.slots, workers);
  workers.run(tasks, [&](int task) {
    const Range units = units_of(a, task, tasks);
    const RunBatch batch(a, {}, [&](int, const Run* runs, int count) {
      kernels<T>(s.columns).sample(s, runs, count);
    });
    batch.take(
        [&](auto add) { for_each_run(a, units, [&](Run run) { add(run, run.count > 0); }); });
  });
}

}  // namespace spbench
