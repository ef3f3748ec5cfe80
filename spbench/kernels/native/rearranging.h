// What a Prepared needs to give its values and its pattern in the order of its entries.
#pragma once

#include <cstring>

#include "traverse.h"
#include "workers.h"

namespace spbench {

// Calls visit(run) for the rows of a range of slices, whose like lengths the processor foresees.
template <class Index, class F>
SPBENCH_INLINE void for_each_row_in(const Pattern a, Range units, const F& visit) {
  const Slices slices(a);
  for (int64_t unit = units.begin; unit < units.end; ++unit) {
    const Slice slice = slices.at<Index>(unit);
    const Index* listed = slice.rows == Slice::kListed ? slices.listed_rows<Index>(slice) : nullptr;
    for (int i = 0; i < (slice.rows == Slice::kWide ? slice.diagonals : kLanes); ++i) {
      if (const uint32_t row = listed ? listed[i] : slice.row + i; row < a.rows)
        visit(a.run_of(row));
    }
  }
}

// Moves values between the order of a sliced pattern's entries and that of its slots, whose padding
// becomes zero.
template <class T>
void reorder_values(const Pattern& a, const T* from, T* to, bool to_slices,
                    const Workers& workers) {
  if (to_slices) clear_in_parallel(to, a.slots, workers);
  const auto move = [=](Run run) SPBENCH_INLINE_LAMBDA {
    const int64_t slot = uint32_t(run.slot), entry = run.entry, stride = run.stride;
    if (to_slices) {
      for (int64_t i = 0; i < run.count; ++i) to[slot + i * stride] = from[entry + i];
    } else {
      for (int64_t i = 0; i < run.count; ++i) to[entry + i] = from[slot + i * stride];
    }
  };
  const int tasks = workers.tasks_for(2 * (a.entries + 4 * int64_t{a.rows}));
  workers.run(tasks, [&](int task) {
    const Range units = units_of(Slices(a).as_work(), task, tasks);
    Slices::are_narrow(a) ? for_each_row_in<uint16_t>(a, units, move)
                          : for_each_row_in<uint32_t>(a, units, move);
  });
}

// The row and column of each slot of a CSR pattern. A slot in no row gets the row past the last.
inline void list_positions(const Pattern a, int32_t* __restrict pairs, const Workers& workers) {
  const auto put = [=](int64_t row, int64_t slot) {
    pairs[2 * slot] = row, pairs[2 * slot + 1] = a.col[slot];
  };
  const int64_t first = std::min<int64_t>(uint32_t(a.offsets[0]), a.slots);
  for (int64_t slot = 0; slot < first; ++slot) put(a.rows, slot);
  for (int64_t slot = uint32_t(a.offsets[a.rows]); slot < a.slots; ++slot) put(a.rows, slot);
  const int tasks = workers.tasks_for(a.slots + 4 * int64_t{a.rows});
  workers.run(tasks, [=](int task) {
    constexpr int kBlock = 8;
    const Range rows = units_of(a, task, tasks);
    const int64_t limit = rows.size() > 0 ? a.entries_of(rows.end - 1).end : 0;
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      auto [slot, end] = a.entries_of(row);
      // Whole blocks, whose excess the next rows overwrite, leave fewer branches to mispredict.
      for (; slot < end && slot + kBlock <= limit; slot += kBlock) {
        int32_t block[2 * kBlock];
        for (int i = 0; i < kBlock; ++i) block[2 * i] = row, block[2 * i + 1] = a.col[slot + i];
        std::memcpy(pairs + 2 * slot, block, sizeof block);
      }
      for (; slot < end; ++slot) put(row, slot);
    }
  });
}

}  // namespace spbench
