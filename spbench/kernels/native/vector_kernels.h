// Inner loops for a single column, by rows. Without kWeighted they take x to be all ones, and so
// make sums.
#pragma once

#include "index_kernels.h"
#include "simd.h"

namespace spbench::SPBENCH_ISA {

// How a row's elements of x are read. A greater number is a window for Simd::pick.
inline constexpr int kGathered = 0, kContiguous = 1;
// A longer row is summed in pieces, for the reason that long_rows.h gives.
inline constexpr int kVectorPiece = 8192;

// The sums of value * x[col] over runs.
template <class T, bool kWeighted, class Index>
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
    const Index* own = cols + runs->entry;
    const int64_t length = runs->count;
    const T* from[kHeight];
    SPBENCH_UNROLL for (int h = 0; h < kHeight; ++h) from[h] = values + uint32_t(runs[h].slot);
    V sums[kHeight] = {}, picked{};
    // Returns whether the block's columns are in range.
    const auto pick = [&](int64_t i) SPBENCH_INLINE_LAMBDA {
      if constexpr (kReading == kContiguous) {  // A row with a plan is sorted.
        const int64_t first = uint32_t(load<Index>(own + i));
        const bool is_block = load<Index>(own + i + N - 1) == first + N - 1 && first + N <= limit;
        if (SPBENCH_LIKELY(is_block)) return picked = load<V>(x + first), true;
      }
      if constexpr (kReading > kContiguous) {
        if (SPBENCH_LIKELY(S::template pick<kReading>(x, limit, own + i, picked))) return true;
      }
      const Index* block = own + i;
      if (SPBENCH_RARE(I::template below<Index>(I::read(block), limit) != I::kAll)) return false;
      if constexpr (kWeighted) picked = S::gather(x, block);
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
    if (length - i <= N && length > N / 8 && has_room && pick(length - N)) {
      SPBENCH_UNROLL for (int h = 0; h < kHeight; ++h) {
        sums[h] += S::keep(~0u << (N - (length - i)), add(V{}, from[h] + length - N));
      }
      i = length;
    }
    SPBENCH_UNROLL for (int h = 0; h < kHeight; ++h) totals[h] = S::total(sums[h]);
    for (; i < length; ++i) {
      uint32_t col = load<Index>(own + i);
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
      const Run piece{0, int32_t(entry + done), length, int32_t(slot + done), 1, true};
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
    if constexpr (kWeighted) {
      if (run.count >= 2 * N) {
        if (is_contiguous) return add_up<1, kContiguous>(&run, &total), total;
        if constexpr (S::kPicks) {
          // A window should be wide enough for nearly every block of the row.
          const int64_t first = load<Index>(cols + run.entry),
                        span = load<Index>(cols + run.entry + run.count - 1) - first;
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
template <int kLeast>
SPBENCH_INLINE int group(const Pattern& a, int64_t left, int same, Run* runs) {
  if (same == 1 || runs->count < kLeast || runs->count > kVectorPiece) return 1;
  SPBENCH_UNROLL for (int h = 1; h < kTallest; ++h) {
    if (h == left || h == same) return h;
    runs[h] = a.run_of(runs->row + h);
    if (runs[h].count != runs->count) return h;
    if (!same && (a.col[runs[h].entry] != a.col[runs->entry] ||
                  !same_columns(a, runs->entry, runs[h].entry, runs->count)))
      return h;
  }
  return kTallest;
}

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
    if constexpr (kIsTuned<T> && kWeighted) {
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
      const int height =
          like.contiguous ? 1 : group<N>(p.a, rows.end - row, like.same == 4 ? 2 : like.same, runs);
      if (height > 1) {
        height == 2 ? sums.template add_up<2>(runs, out + row)
                    : sums.template add_up<3>(runs, out + row);
        row += height;
        continue;
      }
    }
    out[row++] = sums.of_run(*runs, like.contiguous);
  }
}

template <class T, bool kWeighted>
void csr_vector(const Product<T>& p, Range rows) {
  if constexpr (kIsTuned<T> && kWeighted) {
    if (const uint16_t* cols = narrow_columns(p.a)) return csr_rows<T, kWeighted>(p, cols, rows);
  }
  csr_rows<T, kWeighted>(p, p.a.col, rows);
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
    const bool is_block = I::are_consecutive(I::read(cols + i), cols[i]);
    const int32_t* to = opaque(cols + i);
    if (kHeight == 1 && !is_block) {
      const T* next = from[0] + i;
      SPBENCH_UNROLL for (int lane = 0; lane < N; ++lane) {
        out[uint32_t(to[lane])] += kWeighted ? next[lane] * scales[0] : next[lane];
      }
      continue;
    }
    V sum{};
    SPBENCH_UNROLL for (int h = 0; h < kHeight; ++h) {
      const V block = load<V>(from[h] + i);
      sum = kWeighted ? Simd<T, N>::add_scaled(sum, scales[h], block) : sum + block;
    }
    if (is_block) {
      store(out + cols[i], load<V>(out + cols[i]) + sum);
      continue;
    }
    T each[N];
    store(each, sum);
    asm("" : "+m"(each));  // Reloading the lanes is faster than extracting them.
    SPBENCH_UNROLL for (int lane = 0; lane < N; ++lane) out[uint32_t(to[lane])] += each[lane];
  }
  for (; i < length; ++i) {
    uint32_t col = cols[i];
    if (!wrap(col, limit)) continue;
    T sum = out[col];
    SPBENCH_UNROLL for (int h = 0; h < kHeight; ++h) sum +=
        kWeighted ? from[h][i] * scales[h] : from[h][i];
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
    [[maybe_unused]] const int same = is_planned ? Likeness::of(p.a, row).same : 0;
    if constexpr (kIsTuned<T>) {
      if (group<kWidth<T>>(product.a, rows.end - row, same, runs) == kTallest) {
        spread<T, kWeighted, kTallest>(p, runs), row += kTallest;
        continue;
      }
    }
    spread<T, kWeighted, 1>(p, runs), ++row;
  }
}

}  // namespace spbench::SPBENCH_ISA
