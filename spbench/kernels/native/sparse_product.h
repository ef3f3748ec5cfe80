// C = A B for CSR matrices, by Gustavson's method: a row of C is summed in a dense array.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstring>

#include "traverse.h"
#include "workers.h"

namespace spbench {

struct Factors {
  Pattern a, b;

  // Calls visit(a_slot, b_slots) for each entry in a row of A, with the row of B that it scales.
  template <class F>
  SPBENCH_INLINE void for_each_pair(int64_t row, F&& visit) const {
    for (auto [slot, end] = a.entries_of(row); slot < end; ++slot) {
      const uint32_t inner = a.col[slot];
      if (inner < b.rows) visit(slot, b.entries_of(inner));
    }
  }

  template <class F>
  SPBENCH_INLINE void for_each_col(Range slots, F&& visit) const {
    const int32_t* cols = b.col;
    const uint32_t limit = b.cols;
#pragma GCC unroll 2
    for (int64_t slot = slots.begin; slot < slots.end; ++slot) {
      const uint32_t col = cols[slot];
      if (SPBENCH_LIKELY(col < limit)) visit(slot, col);
    }
  }

  // `marks` holds, for each column, the last row that was found to have it.
  int64_t count_row(int32_t row, int32_t* marks) const {
    int64_t count = 0;
    for_each_pair(row, [&](int64_t, Range slots) {
      if (count == b.cols) return;
      for_each_col(slots,
                   [&](int64_t, uint32_t col) { count += std::exchange(marks[col], row) != row; });
    });
    return count;
  }

  int64_t cycles() const {
    const double terms = double(a.slots) * (2 + double(b.slots) / std::max(b.rows, 1u));
    return std::min(8 * terms, 1e15);
  }
};

// One thread's dense arrays, each as long as a row of C.
template <class T>
struct RowScratch {
  T* sums;
  uint64_t *bits, *words;  // A bit for each column, and one for each word of those bits.
  int32_t *marks, *found;

  static int64_t bytes(int64_t cols) {
    const int64_t used = cols * sizeof(T) + (cols / 64 + cols / 4096 + 3) * 8 + (2 * cols + 32) * 4;
    return (used + 63) / 64 * 64;
  }

  RowScratch(char* room, int64_t cols) {
    bits = reinterpret_cast<uint64_t*>(room), words = bits + cols / 64 + 1;
    sums = reinterpret_cast<T*>(words + cols / 4096 + 1);
    marks = reinterpret_cast<int32_t*>(sums + cols), found = marks + cols;
    std::memset(room, 0, reinterpret_cast<char*>(marks) - room);
    std::fill_n(marks, cols, -1);
  }

  // Quadratic, but vectorised and free of unpredictable branches.
  template <int kMost>
  void sort_by_rank(int count) const {
    int32_t keys[kMost], ranks[kMost] = {};
    for (int i = 0; i < kMost; ++i) keys[i] = found[i];
    for (int j = 0; j < count; ++j) {
      const int32_t key = found[j];
#pragma GCC unroll 1
      for (int i = 0; i < kMost; ++i) ranks[i] += key < keys[i];
    }
    for (int i = 0; i < count; ++i) found[ranks[i]] = keys[i];
  }

  // Sorts the first `count` columns of `found`, which are distinct, in near-linear time.
  void sort_found(int64_t count) const {
    if (count <= 8) return sort_by_rank<8>(count);
    if (count <= 16) return sort_by_rank<16>(count);
    if (count <= 32) return sort_by_rank<32>(count);
    uint32_t low = UINT32_MAX, high = 0;
    for (int64_t i = 0; i < count; ++i) {
      low = std::min<uint32_t>(low, found[i]), high = std::max<uint32_t>(high, found[i]);
    }
    if ((high - low) / 4096 > 8 * count) return std::sort(found, found + count);
    for (int64_t i = 0; i < count; ++i) {
      const uint32_t col = found[i];
      bits[col / 64] |= uint64_t{1} << col % 64;
      words[col / 4096] |= uint64_t{1} << col / 64 % 64;
    }
    int32_t* next = found;
    for (uint32_t top = low / 4096; top <= high / 4096; ++top) {
      for (uint64_t used = std::exchange(words[top], 0); used; used &= used - 1) {
        const uint32_t word = top * 64 + __builtin_ctzll(used);
        for (uint64_t set = std::exchange(bits[word], 0); set; set &= set - 1) {
          *next++ = word * 64 + __builtin_ctzll(set);
        }
      }
    }
  }
};

template <class T>
class SparseMultiplier {
 public:
  SparseMultiplier(const Factors& factors, char* room, int64_t bytes, const Workers& workers)
      : f_(factors),
        room_(room),
        threads_(std::min<int64_t>(workers.threads_for(factors.cycles()),
                                   bytes / RowScratch<T>::bytes(factors.b.cols))),
        workers_(workers) {}

  // Finds C's row offsets. They stop at INT32_MAX, which no result has room for.
  void count(int32_t* offsets) const {
    for_each_row([&](const Factors& f, int32_t row, const RowScratch<T>& scratch) {
      offsets[row + 1] = f.count_row(row, scratch.marks);
    });
    offsets[0] = 0;
    for (int64_t row = 0, total = 0; row < f_.a.rows; ++row) {
      offsets[row + 1] = total = std::min<int64_t>(total + offsets[row + 1], INT32_MAX);
    }
  }

  // Writes C as sorted COO, at ascending offsets. Returns whether they left each row its room.
  bool fill(const T* a, const T* b, const int32_t* offsets, T* values, int32_t* positions) const {
    std::atomic<bool> fits{true};
    for_each_row([=, &fits](const Factors& f, int32_t row, const RowScratch<T>& scratch) {
      const int64_t first = offsets[row], length = offsets[row + 1] - first;
      const int64_t count = length * kDenseRow >= f.b.cols
                                ? sum_dense_row(f, a, b, row, length, scratch)
                                : sum_sparse_row(f, a, b, row, scratch);
      if (count != length) return void(fits = false);
      for (int64_t i = 0; i < count; ++i) {
        const int32_t col = scratch.found[i];
        values[first + i] = std::exchange(scratch.sums[col], T{});
        positions[2 * (first + i)] = row, positions[2 * (first + i) + 1] = col;
      }
    });
    return fits;
  }

  // The three derivatives of the sum of a[i,k] b[k,j] c[i,j], on given patterns. Each adds to its
  // last argument.
  void for_c(const T* a, const T* b, const Pattern& pattern, T* c) const {
    for_each_row([&](const Factors& f, int32_t row, const RowScratch<T>& scratch) {
      T* sums = scratch.sums;
      f.for_each_pair(row, [&](int64_t a_slot, Range slots) {
        const T scale = a[a_slot];
        f.for_each_col(slots, [&](int64_t i, uint32_t col) { sums[col] += scale * b[i]; });
      });
      in_row(pattern, row, [&](int64_t i, uint32_t col) { c[i] += std::exchange(sums[col], T{}); });
    });
  }

  void for_a(const T* b, const T* c, const Pattern& pattern, T* a) const {
    for_each_row([&](const Factors& f, int32_t row, const RowScratch<T>& scratch) {
      with_row(pattern, c, row, scratch.sums, [&](const T* dense) {
        f.for_each_pair(row, [&](int64_t a_slot, Range slots) {
          T sum{};
          f.for_each_col(slots, [&](int64_t i, uint32_t col) { sum += b[i] * dense[col]; });
          a[a_slot] += sum;
        });
      });
    });
  }

  // Any row of A may reach any row of B, so here the threads share out B.
  void for_b(const T* a, const T* c, const Pattern& pattern, T* b) const {
    workers_.run(threads_, [&](int thread) {
      const RowScratch<T> scratch = scratch_of(thread);
      const Range owned = units_of(f_.b, thread, threads_);
      for (int64_t row = 0; row < f_.a.rows; ++row) {
        with_row(pattern, c, row, scratch.sums, [&](const T* dense) {
          f_.for_each_pair(row, [&](int64_t a_slot, Range slots) {
            if (!owned.contains(f_.a.col[a_slot])) return;
            const T scale = a[a_slot];
            f_.for_each_col(slots, [&](int64_t i, uint32_t col) { b[i] += scale * dense[col]; });
          });
        });
      }
    });
  }

 private:
  // A row with an entry in one column of this many is quicker to scan than to sort.
  static constexpr int64_t kDenseRow = 8;

  // These two sum a row of C in the scratch, list its columns in order, and return their number.
  static int64_t sum_sparse_row(const Factors& f, const T* a, const T* b, int32_t row,
                                const RowScratch<T>& scratch) {
    T* __restrict sums = scratch.sums;
    int32_t* __restrict marks = scratch.marks, * __restrict found = scratch.found;
    int64_t count = 0;
    f.for_each_pair(row, [&](int64_t a_slot, Range slots) {
      const T scale = a[a_slot];
      f.for_each_col(slots, [&](int64_t i, uint32_t col) {
        sums[col] += scale * b[i];
        found[count] = col;
        count += std::exchange(marks[col], row) != row;
      });
    });
    scratch.sort_found(count);
    return count;
  }

  static int64_t sum_dense_row(const Factors& f, const T* a, const T* b, int32_t row,
                               int64_t length, const RowScratch<T>& scratch) {
    T* __restrict sums = scratch.sums;
    int32_t* __restrict marks = scratch.marks, * __restrict found = scratch.found;
    const int64_t cols = f.b.cols;
    const bool full = length == cols;
    f.for_each_pair(row, [&](int64_t a_slot, Range slots) {
      const T scale = a[a_slot];
      if (full)
        return f.for_each_col(slots, [&](int64_t i, uint32_t col) { sums[col] += scale * b[i]; });
      f.for_each_col(slots,
                     [&](int64_t i, uint32_t col) { sums[col] += scale * b[i], marks[col] = row; });
    });
    int64_t count = 0;
    for (int64_t col = 0; col < cols; ++col)
      found[count] = col, count += full | (marks[col] == row);
    return count;
  }

  RowScratch<T> scratch_of(int thread) const {
    return {room_ + thread * RowScratch<T>::bytes(f_.b.cols), f_.b.cols};
  }

  // Rows differ greatly in cost, so threads take them a few at a time.
  template <class F>
  void for_each_row(const F& body) const {
    const int64_t rows = f_.a.rows, chunk = rows / (32 * threads_) + 1;
    std::atomic<int64_t> next{0};
    workers_.run(threads_, [&](int thread) {
      if (next >= rows) return;
      const RowScratch<T> scratch = scratch_of(thread);
      const Factors factors = f_;
      for (int64_t begin; (begin = next.fetch_add(chunk)) < rows;) {
        const int64_t end = std::min(begin + chunk, rows);
        for (int64_t row = begin; row < end; ++row) body(factors, row, scratch);
      }
    });
  }

  template <class F>
  static SPBENCH_INLINE void in_row(const Pattern& c, int64_t row, F&& visit) {
    for (auto [slot, end] = c.entries_of(row); slot < end; ++slot) {
      if (uint32_t(c.col[slot]) < c.cols) visit(slot, c.col[slot]);
    }
  }

  template <class F>
  static SPBENCH_INLINE void with_row(const Pattern& c, const T* values, int64_t row, T* dense,
                                      F&& use) {
    in_row(c, row, [&](int64_t i, uint32_t col) { dense[col] = values[i]; });
    use(dense);
    in_row(c, row, [&](int64_t, uint32_t col) { dense[col] = T{}; });
  }

  Factors f_;
  char* room_;
  int threads_;
  const Workers& workers_;
};

}  // namespace spbench
