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
  const int64_t per_entry = columns == 1 ? a.index_stride() + kIsComplex<T> : 2 + cache_lines;
  return (a.entries + 2 * dense_rows) * per_entry;
}

// Whether to fetch dense rows ahead: if they outgrow the L2 cache, and in a sample, many are far
// from those just before them. The processor itself fetches rows that follow each other.
template <class F>
bool looks_scattered(const Pattern& a, int64_t row_bytes, const F& col_of) {
  constexpr int64_t kCachedBytes = 768 << 10, kProbes = 16, kRecent = 96, kNear = 1;
  if (row_bytes < kCacheLine || a.cols * row_bytes < kCachedBytes) return false;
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

inline bool looks_scattered(const Pattern& a, int64_t row_bytes) {
  return looks_scattered(a, row_bytes, [&](int64_t i) { return a.col[i * a.index_stride()]; });
}

// Whether to write a result past the caches. A small one is better left there for its next reader.
inline bool is_streamed(const void* out, int64_t rows, int64_t row_bytes) {
  constexpr int64_t kStreamedFrom = 4 << 20;
  const bool is_whole_lines = (reinterpret_cast<intptr_t>(out) | row_bytes) % kCacheLine == 0;
  return rows * row_bytes >= kStreamedFrom && is_whole_lines;
}

}  // namespace spbench
