// How much work a product is, and so how to run it. These are guesses, which only speed depends on.
#pragma once

#include "traverse.h"
#include "workers.h"

namespace spbench {

// A rough cost of one pass over the entries and `dense_rows` rows of output.
template <class T>
int64_t cycles_of(const Pattern& a, int64_t columns, int64_t dense_rows) {
  if (columns == 1 && a.layout == Layout::kSliced) {
    const Pattern work = Slices(a).as_work();
    return (work.entries + 2 * work.units) * Slices::kCyclesPerWork * (1 + kIsComplex<T>);
  }
  const int64_t cache_lines = (columns * sizeof(T) + kCacheLine - 1) / kCacheLine;
  // Half of the cycles for dense rows, since a thread gains less when it must fetch them first.
  const int64_t per_entry =
      columns == 1 ? a.index_stride() + kIsComplex<T> : 1 + (cache_lines + 1) / 2;
  return (a.entries + 2 * dense_rows) * per_entry;
}

// Whether to fetch dense rows ahead: if they outgrow the L2 cache, and in a sample, many are far
// from those just before them. The processor itself fetches rows that follow each other.
inline bool looks_scattered(const Pattern& a, int64_t row_bytes) {
  constexpr int64_t kProbes = 16, kRecent = 96, kNear = 1;
  if (row_bytes < kCacheLine || a.cols * row_bytes < kCachedBytes) return false;
  const auto col_of = [&](int64_t i) -> int64_t { return a.col[i * a.index_stride()]; };
  int far = 0;
  for (int probe = 0; probe < kProbes && a.entries > kRecent; ++probe) {
    const int64_t first = (a.entries - kRecent) * (2 * probe + 1) / (2 * kProbes);
    const int64_t col = col_of(first + kRecent);
    int back = kRecent - 1;
    while (back >= 0 && std::abs(col_of(first + back) - col) > kNear) --back;
    far += back < 0;
  }
  return 4 * far > kProbes;
}

// Whether many rows have the columns of the next. A row plan says so, or else a sample does.
inline bool looks_grouped(const Pattern& a) {
  constexpr int kProbes = 16, kLongest = 512;
  int alike = 0;
  for (int probe = 0; probe < kProbes; ++probe) {
    // The odd offset keeps the probes from falling in step with the groups.
    const int64_t unit = (a.units * probe / kProbes + probe * 7) % a.units;
    if (Likeness::is_known(a)) {
      alike += Likeness::of(a, unit).same > 1;
      continue;
    }
    const int64_t reach =
        a.layout == Layout::kCoo ? std::min<int64_t>(4 * a.entries / a.rows, 4 * kLongest) : 3;
    Run runs[3];
    int count = 0;
    for_each_run(a, {unit, std::min(unit + reach, a.units)}, [&](Run run) {
      if (count < 3) runs[count++] = run;
    });
    alike += count < 3 || (runs[1].count == runs[2].count &&
                           instruction_set().indices.same_columns(a, runs[1].entry, runs[2].entry,
                                                                  runs[1].count));
  }
  return 3 * alike > kProbes;
}

// Whether to write a result past the caches. A small one is better left there for its next reader.
inline bool is_streamed(const void* out, int64_t rows, int64_t row_bytes) {
  constexpr int64_t kStreamedFrom = 4 << 20;
  const bool is_whole_lines = (reinterpret_cast<intptr_t>(out) | row_bytes) % kCacheLine == 0;
  return rows * row_bytes >= kStreamedFrom && is_whole_lines;
}

}  // namespace spbench
