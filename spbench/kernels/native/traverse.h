// Splits a pattern into parts, and walks any layout as runs of one row.
#pragma once

#include "isa.h"

namespace spbench {

// The first unit of the `part`th of `parts`, balanced by entries. Rows count too, since an empty
// one still has to be written.
inline int64_t first_unit(const Pattern& a, int part, int parts) {
  constexpr int64_t kRowCost = 2;
  if (part == 0 || part == parts) return part == 0 ? 0 : a.units;
  if (a.layout == Layout::kCoo) return a.units * part / parts;
  const int64_t target = (a.entries + a.units * kRowCost) * part / parts;
  // Bisection is monotone in its target even over unordered offsets, so parts never overlap.
  int64_t low = 0, high = a.units;
  while (low < high) {
    const int64_t middle = (low + high) / 2;
    a.offsets[middle] + middle* kRowCost < target ? low = middle + 1 : high = middle;
  }
  return low;
}

inline Range units_of(const Pattern& a, int part, int parts) {
  return {first_unit(a, part, parts), first_unit(a, part + 1, parts)};
}

// Whether a sample of COO entries has ascending rows. A guess, which only speed depends on.
inline bool looks_sorted(const Pattern& a) {
  constexpr int kProbes = 32;
  uint32_t last = 0;
  int descents = 0;
  for (int probe = 0; probe < kProbes && a.slots > 1; ++probe) {
    const int64_t slot = (a.slots - 1) * probe / kProbes;
    const uint32_t row = a.row[2 * slot], next = a.row[2 * slot + 2];
    if (row >= a.rows) continue;
    descents += (row < last) + (next < row);
    last = row;
  }
  return descents == 0;
}

// Calls visit(run) for each run in `units` whose row is in range. A COO row can come as many. In
// the other layouts each row is one run, even if empty.
template <class F>
SPBENCH_INLINE void for_each_run(const Pattern a, Range units, F&& visit) {
  if (a.layout != Layout::kCoo) {
    for (int64_t row = units.begin; row < units.end; ++row) visit(a.run_of(row));
    return;
  }
  constexpr int64_t kChunk = 2048;
  int32_t starts[kChunk + 1];
  const auto find_runs = instruction_set().indices.find_runs;
  for (int64_t begin = units.begin, end; begin < units.end; begin = end) {
    end = std::min(begin + kChunk, units.end);
    int count = find_runs(a, {begin, end}, starts);
    if (end < units.end && count > 1) end = starts[--count];  // The last run may go on.
    starts[count] = end;
    for (int i = 0; i < count; ++i) {
      uint32_t row = a.row[2 * int64_t{starts[i]}];
      if (wrap(row, a.rows)) visit(Run::of(row, starts[i], starts[i + 1] - starts[i]));
    }
  }
}

// Calls visit(row, slot) for each slot of COO or CSR whose row is in range: never twice, whatever
// the offsets are.
template <class F>
SPBENCH_INLINE void for_each_slot(const Pattern a, F&& visit) {
  if (a.layout == Layout::kCoo) {
    for (int64_t slot = 0; slot < a.slots; ++slot) {
      if (uint32_t row = a.row[2 * slot]; wrap(row, a.rows)) visit(row, slot);
    }
    return;
  }
  for (int64_t row = 0, slot = 0; row < a.rows; ++row) {
    const Range slots = a.entries_of(row);
    for (slot = std::max(slot, slots.begin); slot < slots.end; ++slot) visit(row, slot);
  }
}

}  // namespace spbench
