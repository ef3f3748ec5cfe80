// Sorts entries by their columns: once in `prepare`, or while a product runs.
#pragma once

#include <atomic>

#include "traverse.h"
#include "workers.h"

namespace spbench {

// Leaves each column's first place in offsets[col + 1]. They need room for cols + 2.
inline void count_columns(const Pattern a, int32_t* __restrict offsets) {
  const int64_t stride = a.index_stride();
  std::fill_n(offsets, a.cols + int64_t{2}, 0);
  for (int64_t entry = 0; entry < a.entries; ++entry) {
    if (uint32_t col = a.col[entry * stride]; wrap(col, a.cols)) ++offsets[col + 2];
  }
  int32_t total = 0;
  for (int64_t col = 1; col <= a.cols; ++col) offsets[col + 1] = total += offsets[col + 1];
}

// Calls put(place, row, slot) for the entries of the `owned` columns, and returns their number.
// That moves the counted offsets on, to those of the transpose.
template <class F>
int64_t sort_columns(const Pattern a, Range owned, int32_t* __restrict offsets, F put) {
  const int64_t stride = a.index_stride();
  int64_t placed = 0;
  for_each_slot(a, [&](uint32_t row, int64_t slot) SPBENCH_INLINE_LAMBDA {
    uint32_t col = a.col[slot * stride];
    if (wrap(col, a.cols) && owned.contains(col)) put(offsets[col + 1]++, row, slot), ++placed;
  });
  return placed;
}

// Writes a column plan of COO or CSR, whose items are not packed. Returns false if a slot that has
// a column belongs to no row, which leaves gaps in it.
inline bool sort_while_running(const Pattern& a, int32_t* plan, int tasks, const Workers& workers) {
  count_columns(a, plan);
  const Pattern counted = Pattern::csr(a.cols, a.rows, nullptr, plan + 1, plan[a.cols + 1]);
  Range owned[Workers::kMaxTasks];
  for (int task = 0; task < tasks; ++task) owned[task] = units_of(counted, task, tasks);
  int32_t* const items = plan + a.cols + 2;
  std::atomic<int64_t> placed{0};
  workers.run(tasks, [&](int task) {
    placed += sort_columns(a, owned[task], plan, [=](int64_t place, uint64_t row, uint64_t slot) {
      write_as(items + 2 * place, row | slot << 32);
    });
  });
  return placed == counted.entries;
}

}  // namespace spbench
