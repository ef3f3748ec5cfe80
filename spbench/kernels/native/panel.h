// Part of a dense row, held in registers: kVectors vectors of N elements.
//
// The last vector ends at the panel's last column and may overlap the one before it, which handles
// any column count without masks and without reading past a row.
#pragma once

#include "simd.h"

namespace spbench::SPBENCH_ISA {

// From so many entries for each vector, a row has two sums, so that additions need not wait.
inline constexpr int kTwoSumsFrom = 6;

template <class T, int N, int kVectors>
struct Panel {
  using Element = T;
  using S = Simd<T, N>;
  using V = typename S::V;
  static constexpr int kLength = N, kCount = kVectors;
  static constexpr bool kFillsLine = kVectors * sizeof(V) >= kCacheLine;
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
  // If `streams`, past the caches. The row must then be aligned and the panel full.
  SPBENCH_INLINE void write(T* row, int width, bool streams) const {
    if (N < kWidth<T> || !streams) return write(row, width);
    SPBENCH_UNROLL for (int i = 0; i < kVectors; ++i) stream(row + i * N, part[i]);
  }
  SPBENCH_INLINE void add_scaled(T scale, const T* row, int width) {
    row = opaque(row);
    SPBENCH_UNROLL for (int i = 0; i < kVectors; ++i) {
      part[i] = S::add_scaled(part[i], scale, load<V>(row + offset(i, width)));
    }
  }
  SPBENCH_INLINE void add(const Panel& other) {
    SPBENCH_UNROLL for (int i = 0; i < kVectors; ++i) part[i] += other.part[i];
  }

  // A long row's earlier sum comes last, so that each term is rounded against its own piece only.
  SPBENCH_INLINE void add_earlier(const T* row, int width) {
    SPBENCH_UNROLL for (int i = 0; i < kVectors; ++i) part[i] += load<V>(row + offset(i, width));
  }

  // A vector whose elements add up to the dot product with `row`.
  SPBENCH_INLINE V dot(const T* row, int width) const {
    V sum{};
    row = opaque(row);
    SPBENCH_UNROLL for (int i = kVectors - 1; i >= 0; --i) {
      sum = add_to_dot(sum, i, load<V>(row + offset(i, width)), width);
    }
    return sum;
  }

  // The last vector must come first, so that its overlap can be masked out.
  SPBENCH_INLINE V add_to_dot(V sum, int i, V other, int width) const {
    sum = S::add_product(sum, part[i], other);
    return i > 0 && i == kVectors - 1 ? S::keep(~0u << (kVectors * N - width), sum) : sum;
  }

  // row += the sum of scales[h] * panels[h]. A vector at a time, which takes few registers.
  template <int kHeight>
  static SPBENCH_INLINE void add_to(T* row, const T (&scales)[kHeight], const Panel* panels,
                                    int width) {
    row = opaque(row);
    const auto updated = [&](int i) SPBENCH_INLINE_LAMBDA {
      V sum = load<V>(row + offset(i, width));
      SPBENCH_UNROLL for (int h = 0; h < kHeight; ++h) sum =
          S::add_scaled(sum, scales[h], panels[h].part[i]);
      return sum;
    };
    const V last = updated(kVectors - 1);
    SPBENCH_UNROLL for (int i = 0; i + 1 < kVectors; ++i) store(row + i * N, updated(i));
    store(row + width - N, last);
  }

  static SPBENCH_INLINE void fetch(const T* dense, uint64_t row, int64_t columns) {
    SPBENCH_UNROLL for (size_t byte = 0; byte < sizeof part; byte += kCacheLine) {
      prefetch(dense, row * columns + byte / sizeof(T));
    }
  }
};

// Reads the column of a coming entry, whose dense row is then fetched ahead.
class Lookahead {
 public:
  explicit Lookahead(const Pattern& a)
      : ahead_(kEntriesAhead * a.index_stride()),
        last_(a.col + std::max<int64_t>(a.entries - 1, 0) * a.index_stride()) {}

  SPBENCH_INLINE uint32_t after(const int32_t* col) const { return *std::min(col + ahead_, last_); }

 private:
  int64_t ahead_;
  const int32_t* last_;
};

// Dot products whose lanes are still to be added up, which is cheaper for N of them at once.
// The caller counts them, since a count in here would not stay in a register.
template <class T, int N>
struct PendingDots {
  using S = Simd<T, N>;
  static constexpr int kCapacity = 64;
  typename S::V lanes[kCapacity];
  int32_t slots[kCapacity];

  SPBENCH_INLINE void put(int place, int32_t slot, typename S::V dot) {
    lanes[place] = dot, slots[place] = slot;
  }

  SPBENCH_INLINE void add(int& count, int32_t slot, typename S::V dot, T* out) {
    put(count, slot, dot);
    if (SPBENCH_RARE(++count == kCapacity)) flush(std::exchange(count, 0), out);
  }

  __attribute__((noinline)) void flush(int count, T* out) const {
    using I = Indices<N>;
    int done = 0;
    for (; done + N <= count; done += N) {
      const auto totals = S::totals(lanes + done);
      const int32_t* to = slots + done;
      if (I::are_consecutive(load<typename I::V>(to), to[0])) {
        store(out + to[0], load<typename S::V>(out + to[0]) + totals);
        continue;
      }
      T each[N];
      store(each, totals);
      SPBENCH_UNROLL for (int i = 0; i < N; ++i) out[to[i]] += each[i];
    }
    for (; done < count; ++done) out[slots[done]] += S::total(lanes[done]);
  }
};

// What by_panels must know of a kernel, which takes kHeight rows at a time.
template <class T, int kHeight = 1>
struct PanelKernel {
  using Element = T;
  // A row that is narrower than a vector goes to another instruction set, if there is one.
  static constexpr int kLeastWidth = kHeight > 1 || SPBENCH_VECTOR_BYTES > 16 ? kWidth<T> : 1;
  static constexpr bool kTakesEight = kHeight == 1 && kIsTuned<T>;
};

// Runs one panel of `width` columns, at most 4 N, with the widest vectors that fit it.
template <class Kernel, int N, class... Args>
SPBENCH_INLINE void narrow_panel(int width, const Args&... args) {
  if constexpr (N > Kernel::kLeastWidth) {
    if (width < N) return narrow_panel<Kernel, N / 2>(width, args...);
  }
  if constexpr (N == kWidth<typename Kernel::Element>) {
    if (width > 3 * N) return Kernel::template run<N, 4>(args..., width);
    if (width > 2 * N) return Kernel::template run<N, 3>(args..., width);
  }
  if constexpr (N > 1 || kWidth<typename Kernel::Element> == 1) {
    if (width > N) return Kernel::template run<N, 2>(args..., width);
  }
  Kernel::template run<N, 1>(args..., width);
}

// Takes the columns in panels. There must be at least Kernel::kLeastWidth of them.
template <class Kernel, class Task, class... Args>
void by_panels(const Task& task, Args... args) {
  constexpr int N = kWidth<typename Kernel::Element>;
  for (int64_t from = 0, width; from < task.columns; from += width) {
    const int64_t left = task.columns - from;
    width = std::min<int64_t>(left, Kernel::kTakesEight && left > 7 * N ? 8 * N : 4 * N);
    if (left > width && left - width < Kernel::kLeastWidth) width -= N;
    if (width <= 4 * N) {
      narrow_panel<Kernel, N>(width, task, args..., from);
    } else if constexpr (Kernel::kTakesEight) {
      Kernel::template run<N, 8>(task, args..., from, width);
    }
  }
}

}  // namespace spbench::SPBENCH_ISA
