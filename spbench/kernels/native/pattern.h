// A view of a matrix's index arrays. Their lengths are checked; their contents are never trusted.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "scalar.h"

namespace spbench {

// layouts.py describes the layouts.
enum class Layout : int32_t { kCoo = 0, kCsr = 1, kSliced = 2 };

// A slice has this many rows side by side. From kWideRow entries on, a row's values lie by
// themselves, since a taller slice would outgrow the L1 cache.
inline constexpr int kLanes = 16, kWideRow = 128;

// Turns -size..-1 into 0..size-1, and returns whether the index is then in range.
SPBENCH_INLINE bool wrap(uint32_t& index, uint32_t size) {
  if (SPBENCH_LIKELY(index < size)) return true;
  index += size;  // Sizes are below 2^31, so an index that is too large cannot come round.
  return index < size;
}

struct Range {
  int64_t begin, end;
  SPBENCH_INLINE int64_t size() const { return end - begin; }
  SPBENCH_INLINE bool contains(int64_t i) const { return uint64_t(i - begin) < uint64_t(size()); }
};

// The `part`th of `parts` nearly equal ranges that cover 0..total.
inline Range share(int64_t total, int part, int parts) {
  return {total * part / parts, total * (part + 1) / parts};
}

// `count` entries of one row, from `entry` on. Their values lie `stride` apart, from `slot` on.
struct Run {
  uint32_t row;
  int32_t entry, count, slot, stride;
  // Whether it starts the row's sum. If not, it must follow the run that does.
  int32_t fresh;

  static SPBENCH_INLINE Run of(uint32_t row, int64_t entry, int64_t count) {
    return {row, int32_t(entry), int32_t(count), int32_t(entry), 1, true};
  }
};

// An array that `prepare` made for these kernels; see plan.h. It may be empty.
struct Words {
  const int32_t* data = nullptr;
  int64_t size = 0;
};

struct Pattern {
  Layout layout;
  uint32_t rows, cols;
  int64_t entries, slots;            // The lengths of `col` and of the values. Slices add padding.
  int64_t units;                     // What work is split by: COO entries, or else rows.
  const int32_t* col = nullptr;      // Per entry; every second int in COO.
  const int32_t* offsets = nullptr;  // But for COO: the first entry of each row, and then the end.
  const int32_t* row = nullptr;      // COO: as `col`.
  const int32_t* starts = nullptr;   // Sliced: the first slot of each row.
  Words slices{}, row_plan{}, column_plan{};

  static Pattern csr(uint32_t rows, uint32_t cols, const int32_t* col, const int32_t* offsets,
                     int64_t entries) {
    return {Layout::kCsr, rows, cols, entries, entries, rows, col, offsets};
  }

  SPBENCH_INLINE int index_stride() const { return layout == Layout::kCoo ? 2 : 1; }

  // These two are forced into bounds, and are not for COO.
  SPBENCH_INLINE Range entries_of(int64_t row) const {
    const int64_t end = std::min<int64_t>(uint32_t(offsets[row + 1]), entries);
    return {std::min<int64_t>(uint32_t(offsets[row]), end), end};
  }

  SPBENCH_INLINE Run run_of(int64_t row) const {
    const Range own = entries_of(row);
    Run run = Run::of(row, own.begin, own.size());
    if (layout != Layout::kSliced) return run;
    run.slot = starts[row], run.stride = run.count < kWideRow ? kLanes : 1;
    const int64_t last = uint32_t(run.slot) + (own.size() - 1) * run.stride;
    if (SPBENCH_RARE(last >= slots)) run.slot = run.count = 0;
    return run;
  }

  // Only for COO, where it costs nothing.
  Pattern transposed() const {
    Pattern result = *this;
    std::swap(result.rows, result.cols);
    std::swap(result.row, result.col);
    return result;
  }
};

// The value in `slot` takes row `from` of the dense operand to row `to` of the result.
struct Entry {
  uint32_t to, from;
  int32_t slot;
};

}  // namespace spbench
