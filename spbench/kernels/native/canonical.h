// Sorts entries into CSR, merging repeats and dropping padding.
#pragma once

#include <algorithm>

#include "pattern.h"

namespace spbench {

// `offsets` has room for rows + 1, and the other arrays for every entry.
template <class T>
struct Canonical {
  int32_t *offsets, *cols;
  T* values;
  int32_t* targets;  // Where each slot's value went. May be null.
  uint64_t* keys;    // Scratch, which sorted entries leave untouched.
};

// Completes offsets in which only the rows that have entries were given their end.
inline void close_empty_rows(int32_t* offsets, int64_t rows) {
  int32_t end = 0;
  for (int64_t row = 1; row <= rows; ++row) offsets[row] = end = std::max(end, offsets[row]);
}

// Copies entries that are already in order, without repeats. Returns false if they are not.
template <class T, class Entries>
bool copy_if_sorted(const Entries& entries, uint32_t rows, const T* values, Canonical<T> out) {
  int64_t last = -1;
  int32_t count = 0;
  std::fill_n(out.offsets, size_t{rows} + 1, 0);
  const bool sorted = entries([&](uint32_t row, uint32_t col, int64_t slot) {
    const int64_t position = int64_t{row} << 32 | col;
    if (position <= last) return false;
    last = position;
    out.cols[count] = col, out.values[count] = values[slot];
    if (out.targets) out.targets[slot] = count;
    out.offsets[row + 1] = ++count;
    return true;
  });
  if (sorted) close_empty_rows(out.offsets, rows);
  return sorted;
}

// entries(visit) calls visit(row, col, slot) for each entry in range, for as long as that returns
// true, and returns whether it got to the end. Returns the number of entries after merging.
template <class T, class Entries>
int32_t canonicalize(const Entries& entries, uint32_t rows, const T* values, Canonical<T> out) {
  int32_t* offsets = out.offsets;
  if (copy_if_sorted(entries, rows, values, out)) return offsets[rows];

  std::fill_n(offsets, size_t{rows} + 1, 0);
  entries([&](uint32_t row, uint32_t, int64_t) { return ++offsets[row + 1], true; });
  for (uint32_t row = 0; row < rows; ++row) offsets[row + 1] += offsets[row];
  // The slot is part of the key, so that repeats are always added in the same order.
  entries([&](uint32_t row, uint32_t col, int64_t slot) {
    return out.keys[offsets[row]++] = uint64_t{col} << 32 | slot, true;
  });

  int32_t count = 0;
  uint64_t* key = out.keys;
  for (uint32_t row = 0; row < rows; ++row) {
    uint64_t* end = out.keys + std::exchange(offsets[row], count);
    if (!std::is_sorted(key, end)) std::sort(key, end);
    for (int32_t last = -1; key < end; ++key) {
      const int32_t col = *key >> 32, slot = uint32_t(*key);
      if (col == last) {
        out.values[count - 1] += values[slot];
      } else {
        out.cols[count] = last = col;
        out.values[count++] = values[slot];
      }
      if (out.targets) out.targets[slot] = count - 1;
    }
  }
  return offsets[rows] = count;
}

// Entries given by two arrays of indices.
struct Triplets {
  const int32_t *row, *col;
  int64_t count, row_stride, col_stride;
  uint32_t rows, cols;

  template <class F>
  SPBENCH_INLINE bool operator()(F&& visit) const {
    const Triplets self = *this;  // A copy that the visitor's stores cannot alias.
    for (int64_t i = 0; i < self.count; ++i) {
      uint32_t r = self.row[i * self.row_stride], c = self.col[i * self.col_stride];
      if (wrap(r, self.rows) && wrap(c, self.cols) && !visit(r, c, i)) return false;
    }
    return true;
  }
};

// The entries of a CSR matrix. None comes twice, even if the offsets are out of order.
struct CsrEntries {
  Pattern a;

  template <class F>
  SPBENCH_INLINE bool operator()(F&& visit) const {
    const Pattern self = a;
    int64_t slot = 0;
    for (uint32_t row = 0; row < self.rows; ++row) {
      const Range slots = self.entries_of(row);
      for (slot = std::max(slot, slots.begin); slot < slots.end; ++slot) {
        uint32_t col = self.col[slot];
        if (wrap(col, self.cols) && !visit(row, col, slot)) return false;
      }
    }
    return true;
  }
};

}  // namespace spbench
