// Inner loops for a dense operand of several columns.
//
// Columns are taken in panels that fit in registers: kVectors vectors of N elements. The last
// vector of a panel ends at the panel's last column and may overlap the one before it, which
// handles any column count without masks and without reading past a row.
#pragma once

#include "simd.h"

namespace spbench::SPBENCH_ISA {

template <class T, int N, int kVectors>
struct Panel {
  using S = Simd<T, N>;
  using V = typename S::V;
  V part[kVectors];

  static SPBENCH_INLINE int offset(int i, int width) {
    return i + 1 < kVectors ? i * N : width - N;
  }

  SPBENCH_INLINE void clear() { SPBENCH_UNROLL for (int i = 0; i < kVectors; ++i) part[i] = V{}; }
  SPBENCH_INLINE void read(const T* row, int width) {
    SPBENCH_UNROLL for (int i = 0; i < kVectors; ++i) part[i] = load<V>(row + offset(i, width));
  }
  SPBENCH_INLINE void write(T* row, int width) const {
    SPBENCH_UNROLL for (int i = 0; i < kVectors; ++i) store(row + offset(i, width), part[i]);
  }
  SPBENCH_INLINE void add(const Panel& other) {
    SPBENCH_UNROLL for (int i = 0; i < kVectors; ++i) part[i] += other.part[i];
  }
  SPBENCH_INLINE void add_scaled(T scale, const T* row, int width) {
    SPBENCH_UNROLL for (int i = 0; i < kVectors; ++i) {
      part[i] = S::add_scaled(part[i], scale, load<V>(row + offset(i, width)));
    }
  }
  SPBENCH_INLINE void add_scaled(T scale, const Panel& other) {
    SPBENCH_UNROLL for (int i = 0; i < kVectors; ++i) {
      part[i] = S::add_scaled(part[i], scale, other.part[i]);
    }
  }
  // A vector whose elements add up to the dot product with `row`.
  SPBENCH_INLINE V dot(const T* row, int width) const {
    V sum = S::add_product(V{}, part[kVectors - 1], load<V>(row + width - N));
    if constexpr (kVectors > 1) sum = S::keep(~0u << (kVectors * N - width), sum);
    SPBENCH_UNROLL for (int i = 0; i + 1 < kVectors; ++i) {
      sum = S::add_product(sum, part[i], load<V>(row + i * N));
    }
    return sum;
  }
};

// Fetches the dense rows of coming entries, where there are too many rows for the nearer caches.
template <class T, int kBytes>
class Lookahead {
 public:
  Lookahead(const Pattern& a, const T* dense, int64_t columns)
      : cols_(a.col),
        index_stride_(a.index_stride()),
        dense_(reinterpret_cast<uintptr_t>(dense)),
        row_bytes_(columns * sizeof(T)),
        end_(kBytes >= kLine && a.cols * row_bytes_ > kCachedBytes ? a.slots - kEntries : 0) {}

  // In a slice, the next slot belongs to the next row.
  SPBENCH_INLINE void after(int64_t slot, int64_t step) const {
    if (slot >= end_) return;
    const uint32_t col = cols_[(slot + (step == 1 ? kEntries : 1)) * index_stride_];
    // A prefetch reads nothing, so a column out of range does no harm.
    const uintptr_t row = dense_ + col * row_bytes_;
    SPBENCH_UNROLL for (int byte = 0; byte < kBytes; byte += kLine) {
      __builtin_prefetch(reinterpret_cast<const void*>(row + byte));
    }
  }

 private:
  static constexpr int kLine = 64, kEntries = 12;
  static constexpr uint64_t kCachedBytes = 8 << 20;
  const int32_t* cols_;
  int64_t index_stride_;
  uintptr_t dense_;
  uint64_t row_bytes_;
  int64_t end_;
};

// out[run.row] (+)= the sum over the run of value * x[col].
struct GatherPanel {
  template <class T>
  using Task = Product<T>;

  template <class T, int N, int kVectors>
  static void run(const Product<T>& p, const Run* runs, int count, int64_t from, int width) {
    const int64_t columns = p.columns, index_stride = p.a.index_stride();
    const uint32_t limit = p.a.cols;
    const T* x = p.x + from;
    const Lookahead<T, kVectors * N * sizeof(T)> ahead(p.a, x, columns);
    for (const Run* run = runs; run < runs + count; ++run) {
      T* out = p.out + run->row * columns + from;
      // Two sums, where registers allow, hide the latency of the additions.
      Panel<T, N, kVectors> sum, second;
      second.clear();
      run->fresh ? sum.clear() : sum.read(out, width);
      const int64_t step = run->stride, index_step = step * index_stride;
      int64_t slot = run->first, index = slot * index_stride;
      const int32_t* cols = p.a.col;
      const T* values = p.values;
      int left = run->count;
      if constexpr (kVectors <= 4) {
        for (; left >= 2; left -= 2, slot += 2 * step, index += 2 * index_step) {
          ahead.after(slot, step), ahead.after(slot + step, step);
          uint32_t a = cols[index], b = cols[index + index_step];
          if (wrap(a, limit)) sum.add_scaled(values[slot], x + a * columns, width);
          if (wrap(b, limit)) second.add_scaled(values[slot + step], x + b * columns, width);
        }
        sum.add(second);
      }
      for (; left > 0; --left, slot += step, index += index_step) {
        ahead.after(slot, step);
        uint32_t col = cols[index];
        if (wrap(col, limit)) sum.add_scaled(values[slot], x + col * columns, width);
      }
      sum.write(out, width);
    }
  }
};

// out[col] += value * x[run.row].
struct ScatterPanel {
  template <class T>
  using Task = Scattering<T>;

  template <class T, int N, int kVectors>
  static void run(const Scattering<T>& p, const Run* runs, int count, int64_t from, int width) {
    const int64_t columns = p.columns, index_stride = p.a.index_stride();
    const uint32_t limit = p.a.cols;
    const Range owned = p.owned;
    const int32_t* cols = p.a.col;
    const T *values = p.values, *x = p.x + from;
    T* out = p.out + from;
    for (const Run* run = runs; run < runs + count; ++run) {
      Panel<T, N, kVectors> source;
      source.read(x + run->row * columns, width);
      const int64_t step = run->stride, end = run->first + run->count * step;
      for (int64_t slot = run->first; slot < end; slot += step) {
        uint32_t col = cols[slot * index_stride];
        if (!wrap(col, limit) || !owned.contains(col)) continue;
        T* row = out + col * columns;
        Panel<T, N, kVectors> sum;
        sum.read(row, width);
        sum.add_scaled(values[slot], source);
        sum.write(row, width);
      }
    }
  }
};

// out[slot] += u[run.row] . v[col].
struct SamplePanel {
  template <class T>
  using Task = Sampling<T>;

  // Dot products whose lanes are still to be added up, which is cheaper for N of them at once.
  template <class T, int N>
  struct Pending {
    using S = Simd<T, N>;
    static constexpr int kCapacity = 64;
    typename S::V lanes[kCapacity];
    int32_t slots[kCapacity];

    SPBENCH_INLINE void flush(int count, T* out) const {
      int done = 0;
      for (; done + N <= count; done += N) {
        T totals[N];
        store(totals, S::totals(lanes + done));
        for (int i = 0; i < N; ++i) out[slots[done + i]] += totals[i];
      }
      for (; done < count; ++done) out[slots[done]] += S::total(lanes[done]);
    }
  };

  template <class T, int N, int kVectors>
  static void run(const Sampling<T>& s, const Run* runs, int count, int64_t from, int width) {
    const int64_t columns = s.columns, index_stride = s.a.index_stride();
    const uint32_t limit = s.a.cols;
    const int32_t* cols = s.a.col;
    const T* v = s.v + from;
    T* out = s.out;
    const Lookahead<T, kVectors * N * sizeof(T)> ahead(s.a, v, columns);
    Pending<T, N> pending;
    int waiting = 0;
    for (const Run* run = runs; run < runs + count; ++run) {
      Panel<T, N, kVectors> u;
      u.read(s.u + run->row * columns + from, width);
      const int64_t step = run->stride, end = run->first + run->count * step;
      for (int64_t slot = run->first; slot < end; slot += step) {
        uint32_t col = cols[slot * index_stride];
        ahead.after(slot, step);
        if (!wrap(col, limit)) continue;
        const auto lanes = u.dot(v + col * columns, width);
        if constexpr (N <= 2) {
          out[slot] += Simd<T, N>::total(lanes);
        } else {
          pending.lanes[waiting] = lanes;
          pending.slots[waiting] = slot;
          if (++waiting == pending.kCapacity) pending.flush(waiting, out), waiting = 0;
        }
      }
    }
    pending.flush(waiting, out);
  }
};

// Runs one panel of `width` columns, at most 4 N, with the widest vectors that fit it.
template <class Kernel, class T, int N, class... Args>
SPBENCH_INLINE void narrow_panel(int width, const Args&... args) {
  if constexpr (N > 1) {
    if (width < N) return narrow_panel<Kernel, T, N / 2>(width, args...);
  }
  if (width == N) return Kernel::template run<T, N, 1>(args..., width);
  if constexpr (N == kWidth<T>) {
    if (width > 3 * N) return Kernel::template run<T, N, 4>(args..., width);
    if (width > 2 * N) return Kernel::template run<T, N, 3>(args..., width);
  }
  Kernel::template run<T, N, 2>(args..., width);
}

template <class Kernel, class T>
void by_panels(const typename Kernel::template Task<T>& task, const Run* runs, int count) {
  constexpr int N = kWidth<T>;
  for (int64_t from = 0; from < task.columns;) {
    const int64_t left = task.columns - from;
    const int width = std::min<int64_t>(left, left > 7 * N ? 8 * N : 4 * N);
    if (width > 4 * N) {
      Kernel::template run<T, N, 8>(task, runs, count, from, width);
    } else {
      narrow_panel<Kernel, T, N>(width, task, runs, count, from);
    }
    from += width;
  }
}

inline int find_runs(const Pattern& a, Range range, int32_t* starts) {
  constexpr int N = kWidth<int32_t>;
  using I = Indices<N>;
  const int32_t* rows = a.row;
  int count = 0;
  starts[count++] = range.begin;
  int64_t i = range.begin + 1;
  for (; i + N <= range.end; i += N) {
    const unsigned same =
        I::equal(I::every_second(rows + 2 * i), I::every_second(rows + 2 * i - 2));
    for (unsigned bits = same ^ I::kAll; bits; bits &= bits - 1) {
      starts[count++] = i + __builtin_ctz(bits);
    }
  }
  for (; i < range.end; ++i) {
    if (rows[2 * i] != rows[2 * i - 2]) starts[count++] = i;
  }
  return count;
}

}  // namespace spbench::SPBENCH_ISA
