// Inner loops for a single column, by rows. Without kWeighted they take x to be all ones, and so
// make sums.
#pragma once

#include "index_kernels.h"

namespace spbench::SPBENCH_ISA {

// How a row's elements of x are read. A greater number is a window for Simd::pick.
inline constexpr int kGathered = 0, kContiguous = 1;
// A longer row is summed in pieces, for the reason that long_rows.h gives.
inline constexpr int kVectorPiece = 8192;

// The sums of value * x[col] over runs, whose columns are kStride apart.
template <class T, bool kWeighted, class Index, int kStride = 1>
struct RowSums {
  static constexpr int N = kWidth<T>;
  using S = Simd<T, N>;
  using I = Indices<N>;
  using V = typename S::V;
  const T *values, *x;
  const Index* cols;
  uint32_t limit;

  // Of kHeight runs with the same columns, and at least N of them if there are several runs.
  template <int kHeight, int kReading = kGathered>
  SPBENCH_INLINE void add_up(const Run* runs, T* totals) const {
    const Index* own = cols + int64_t{runs->entry} * kStride;
    const int64_t length = runs->count;
    const T* from[kHeight];
    SPBENCH_UNROLL for (int h = 0; h < kHeight; ++h) from[h] = values + uint32_t(runs[h].slot);
    V sums[kHeight] = {}, picked{};
    // Returns whether the block's columns are in range.
    const auto pick = [&](int64_t i) SPBENCH_INLINE_LAMBDA {
      if constexpr (kReading == kContiguous) return picked = load<V>(x + load<Index>(own) + i), true;
      if constexpr (kReading > kContiguous) {
        if (SPBENCH_LIKELY(S::template pick<kReading>(x, limit, own + i, picked))) return true;
      }
      const Index* block = own + i * kStride;
      if (SPBENCH_RARE(I::template below<Index>(I::template read<kStride>(block), limit) != I::kAll)) return false;
      if constexpr (kWeighted) picked = S::template gather<kStride>(x, block);
      return true;
    };
    const auto add = [&](V sum, const T* block) SPBENCH_INLINE_LAMBDA {
      return kWeighted ? S::add_product(sum, load<V>(block), picked) : sum + load<V>(block);
    };
    int64_t i = 0;
    for (; i + N < length && pick(i); i += N) {
      SPBENCH_UNROLL for (int h = 0; h < kHeight; ++h) sums[h] = add(sums[h], from[h] + i);
    }
    // The last block ends with the run, and may reach back into the one before.
    const bool has_room = std::min(runs->entry, runs->slot) + length >= N;
    if (length - i <= N && length - i > N / 8 && has_room && pick(length - N)) {
      SPBENCH_UNROLL for (int h = 0; h < kHeight; ++h) {
        sums[h] += S::keep(~0u << (N - (length - i)), add(V{}, from[h] + length - N));
      }
      i = length;
    }
    SPBENCH_UNROLL for (int h = 0; h < kHeight; ++h) totals[h] = S::total(sums[h]);
    for (; i < length; ++i) {
      uint32_t col = load<Index>(own + i * kStride);
      if (!wrap(col, limit)) continue;
      SPBENCH_UNROLL for (int h = 0; h < kHeight; ++h) {
        totals[h] += kWeighted ? from[h][i] * x[col] : from[h][i];
      }
    }
  }

  __attribute__((noinline)) T of_long_run(int32_t entry, int32_t count, int32_t slot) const {
    T total{}, rest{};
    for (int64_t done = 0; done < count; done += kVectorPiece) {
      const int32_t length = std::min<int64_t>(count - done, kVectorPiece);
      const Run piece{0, int32_t(entry + done), length, int32_t(slot + done)};
      T sum;
      add_up<1>(&piece, &sum);
      rest += sum;
      move_to_totals(&rest, &total, 1);
    }
    return total;
  }

  SPBENCH_INLINE T of_run(const Run run, bool is_contiguous) const {
    if (SPBENCH_RARE(run.count > kVectorPiece)) return of_long_run(run.entry, run.count, run.slot);
    T total;
    if constexpr (kWeighted && kStride == 1) {
      if (run.count >= 2 * N) {
        const int64_t first = uint32_t(load<Index>(cols + run.entry));
        if (is_contiguous && first + run.count <= limit) {
          return add_up<1, kContiguous>(&run, &total), total;
        }
        if constexpr (S::kPicks) {
          // A window should be wide enough for nearly every block of the row.
          const int64_t span = load<Index>(cols + run.entry + run.count - 1) - first;
          if (limit >= 16 * N && span < 12 * run.count) {
            span < 6 * run.count ? add_up<1, 8 * N>(&run, &total) : add_up<1, 16 * N>(&run, &total);
            return total;
          }
        }
      }
    }
    return add_up<1>(&run, &total), total;
  }

  // Of N rows of CSR that lie along diagonals, from `entry` on. Their values are turned on their
  // side, so that each diagonal takes one load of x.
  __attribute__((noinline)) V of_shifted(int64_t entry, int64_t count) const {
    V sums[2] = {};
    for (int64_t done = 0; done < count; done += N) {
      const int64_t first = std::min<int64_t>(done, count - N);
      V tile[N];
      SPBENCH_UNROLL for (int64_t i = 0; i < N; ++i) {
        tile[i] = load<V>(values + entry + i * count + first);
      }
      S::transpose(tile);
      SPBENCH_UNROLL for (int i = 0; i < N; ++i) {
        if (first + i < done) continue;
        const uint32_t col = std::min<uint32_t>(load<Index>(cols + entry + first + i), limit - N);
        sums[i % 2] = S::add_product(sums[i % 2], tile[i], load<V>(x + col));
      }
    }
    return sums[0] + sums[1];
  }
};

// Lists in `runs`, after the first of `left`, those that can share its columns. Returns how many
// there then are. `same` is from the row plan, or else 0.
template <int kLeast, class F>
SPBENCH_INLINE int group(const Pattern& a, const F& run_at, int64_t left, int same, Run* runs) {
  if (same == 1 || runs->count < kLeast || runs->count > kVectorPiece) return 1;
  const auto first_col = [&](Run run) { return a.col[int64_t{run.entry} * a.index_stride()]; };
  SPBENCH_UNROLL for (int h = 1; h < kTallest; ++h) {
    if (h == left || h == same) return h;
    runs[h] = run_at(h);
    if (runs[h].count != runs->count) return h;
    if (!same && (first_col(runs[h]) != first_col(*runs) || !same_columns(a, runs->entry, runs[h].entry, runs->count))) return h;
  }
  return kTallest;
}

// Complex products are bound by their arithmetic, and sums have no loads of x to share.
template <class T, bool kWeighted>
inline constexpr bool kSharesLoads = kWeighted && !kIsComplex<T>;

template <class T, bool kWeighted, class Index>
void csr_rows(const Product<T>& p, const Index* cols, Range rows) {
  constexpr int N = kWidth<T>;
  const Pattern a = p.a;
  const RowSums<T, kWeighted, Index> sums{p.values, p.x, cols, a.cols};
  const bool is_planned = Likeness::is_known(a);
  T* out = p.out;
  for (int64_t row = rows.begin; row < rows.end;) {
    Run runs[kTallest];
    runs[0] = a.run_of(row);
    if (SPBENCH_RARE(runs->stride != 1)) runs->count = 0;  // Only a wide row of slices comes here.
    const Likeness like = is_planned ? Likeness::of(a, row) : Likeness{};
    if constexpr (kSharesLoads<T, kWeighted>) {
      const int64_t shifted = std::min<int64_t>(like.shifted, rows.end - row);
      if (shifted >= N && !like.contiguous && runs->count >= N && a.layout == Layout::kCsr &&
          a.cols >= N && runs->slot + shifted * runs->count <= a.slots) {
        for (int64_t done = 0; done < shifted; done += N) {
          const int64_t first = std::min(done, shifted - N);
          store(out + row + first, sums.of_shifted(runs->entry + first * runs->count, runs->count));
        }
        row += shifted;
        continue;
      }
      const auto run_at = [&](int i) SPBENCH_INLINE_LAMBDA { return a.run_of(row + i); };
      const int height = like.contiguous ? 1 : group<N>(p.a, run_at, rows.end - row, like.same == 4 ? 2 : like.same, runs);
      if (height > 1) {
        height == 2 ? sums.template add_up<2>(runs, out + row) : sums.template add_up<3>(runs, out + row);
        row += height;
        continue;
      }
    }
    out[row++] = sums.of_run(*runs, like.contiguous);
  }
}

template <class T, bool kWeighted>
void csr_vector(const Product<T>& p, Range rows) {
  if constexpr (!kIsComplex<T>) {
    if (const uint16_t* cols = narrow_columns(p.a)) return csr_rows<T, kWeighted>(p, cols, rows);
  }
  csr_rows<T, kWeighted>(p, p.a.col, rows);
}

// Returns whether the row is another task's.
template <class T>
SPBENCH_INLINE bool add_to_row(T* out, uint32_t rows, Range owned, uint32_t row, T term) {
  if (SPBENCH_RARE(!owned.contains(row))) {
    if (!wrap(row, rows)) return false;
    if (!owned.contains(row)) return true;
  }
  return out[row] += term, false;
}

// Neighbouring entries often share a row, and each would wait for the other's store. So those of
// several streams take turns, which lie a fixed way apart so that they need no registers.
template <class T, bool kWeighted, int kApart = 125>
__attribute__((noinline)) bool add_interleaved(const Product<T>& p, Range entries, Range owned) {
  constexpr int kStreams = kApart > 1 ? 8 : 1, kBlock = kStreams * kApart;
  const uint32_t rows = p.a.rows, cols = p.a.cols;
  const int32_t *row = p.a.row + 2 * entries.begin, *col = p.a.col + 2 * entries.begin;
  const T *value = p.values + entries.begin, *x = p.x;
  T* out = p.out;
  bool strays = false;
  for (; entries.size() >= kBlock; entries.begin += kBlock) {
    for (int64_t i = 0; i < kApart; ++i) {
      // The processor does not foresee such short streams.
      __builtin_prefetch(row + 2 * (kBlock + kStreams * i)), __builtin_prefetch(value + kBlock + kStreams * i);
      SPBENCH_UNROLL for (int64_t at = 0; at < kBlock; at += kApart) {
        uint32_t from = (col + 2 * i)[2 * at];
        if (!wrap(from, cols)) continue;
        const T term = kWeighted ? (value + i)[at] * x[from] : (value + i)[at];
        if (add_to_row(out, rows, owned, (row + 2 * i)[2 * at], term)) strays = true;
      }
    }
    row += 2 * kBlock, col += 2 * kBlock, value += kBlock;
  }
  if constexpr (kApart > 1) strays |= add_interleaved<T, kWeighted, kApart / 11>(p, entries, owned);
  return strays;
}

// Adds COO entries, in any order, to the rows that a task owns.
template <class T, bool kWeighted>
bool coo_vector(const Product<T>& p, Range entries, Range owned) {
  constexpr int64_t kChunk = 4000, kLongRow = 12, kProbes = 8;
  const Pattern a = p.a;
  const RowSums<T, kWeighted, int32_t, 2> sums{p.values, p.x, a.col, a.cols};
  T* out = p.out;
  bool strays = false;
  for (int64_t begin = entries.begin; begin < entries.end; begin += kChunk) {
    const Range chunk{begin, std::min(begin + kChunk, entries.end)};
    int long_rows = 0;
    for (int probe = 0; probe < kProbes && chunk.size() > kLongRow; ++probe) {
      const int64_t i = begin + (chunk.size() - kLongRow) * probe / kProbes;
      long_rows += a.row[2 * i] == a.row[2 * (i + kLongRow / 2)];
    }
    if (2 * long_rows <= kProbes) {
      strays |= add_interleaved<T, kWeighted>(p, chunk, owned);
      continue;
    }
    int32_t starts[kChunk + 1];
    const int count = find_runs(a, chunk, starts);
    starts[count] = chunk.end;
    for (int i = 0, height = 1; i < count; i += height) {
      const auto run_at = [&](int h) SPBENCH_INLINE_LAMBDA {
        const int32_t first = starts[i + h];
        return Run{uint32_t(a.row[2 * int64_t{first}]), first, starts[i + h + 1] - first, first};
      };
      Run runs[kTallest];
      runs[0] = run_at(0);
      T totals[kTallest];
      if constexpr (kSharesLoads<T, kWeighted>) {
        height = group<2 * kWidth<T>>(p.a, run_at, count - i, 0, runs) == kTallest ? kTallest : 1;
        if (height > 1) sums.template add_up<kTallest>(runs, totals);
      }
      if (height == 1) sums.template add_up<1>(runs, totals);
      SPBENCH_UNROLL for (int h = 0; h < kTallest; ++h) {
        if (h < height) strays |= add_to_row(out, a.rows, owned, runs[h].row, totals[h]);
      }
    }
  }
  return strays;
}

// Adds kHeight runs with the same columns, each times its row's element of x, to those columns.
template <class T, bool kWeighted, int kHeight>
SPBENCH_INLINE void spread(const Product<T>& p, const Run* runs) {
  constexpr int N = kWidth<T>;
  using I = Indices<N>;
  using V = typename Simd<T, N>::V;
  const int32_t* cols = p.a.col + runs->entry;
  const uint32_t limit = p.a.cols;
  const int64_t length = runs->count;
  T* __restrict out = p.out;
  const T* from[kHeight];
  T scales[kHeight];
  SPBENCH_UNROLL for (int h = 0; h < kHeight; ++h) {
    from[h] = p.values + uint32_t(runs[h].slot), scales[h] = kWeighted ? p.x[runs[h].row] : T{};
  }
  int64_t i = 0;
  for (; i + N <= length && I::below(I::read(cols + i), limit) == I::kAll; i += N) {
    V sum{};
    SPBENCH_UNROLL for (int h = 0; h < kHeight; ++h) {
      const V block = load<V>(from[h] + i);
      sum = kWeighted ? Simd<T, N>::add_scaled(sum, scales[h], block) : sum + block;
    }
    if (I::are_consecutive(I::read(cols + i), cols[i])) {
      store(out + cols[i], load<V>(out + cols[i]) + sum);
      continue;
    }
    T each[N];
    store(each, sum);
    const int32_t* to = cols + i;
    asm("" : "+m"(each), "+r"(to));  // Reloading the lanes is faster than extracting them.
    SPBENCH_UNROLL for (int lane = 0; lane < N; ++lane) out[uint32_t(to[lane])] += each[lane];
  }
  for (; i < length; ++i) {
    uint32_t col = cols[i];
    if (!wrap(col, limit)) continue;
    T sum = out[col];
    SPBENCH_UNROLL for (int h = 0; h < kHeight; ++h) sum += kWeighted ? from[h][i] * scales[h] : from[h][i];
    out[col] = sum;
  }
}

template <class T, bool kWeighted>
void csr_vector_transposed(const Product<T>& product, Range rows) {
  const Product<T> p = product;
  const bool is_planned = Likeness::is_known(p.a);
  for (int64_t row = rows.begin; row < rows.end;) {
    Run runs[kTallest];
    runs[0] = p.a.run_of(row);
    if (SPBENCH_RARE(runs->stride != 1)) runs->count = 0;
    const auto run_at = [&](int i) SPBENCH_INLINE_LAMBDA { return p.a.run_of(row + i); };
    const int same = is_planned ? Likeness::of(p.a, row).same : 0;
    if (group<kWidth<T>>(product.a, run_at, rows.end - row, same, runs) == kTallest) {
      spread<T, kWeighted, kTallest>(p, runs), row += kTallest;
    } else {
      spread<T, kWeighted, 1>(p, runs), ++row;
    }
  }
}

}  // namespace spbench::SPBENCH_ISA
