// Inner loops for a single column. Without kWeighted they take x to be all ones, and so make sums.
#pragma once

#include "simd.h"

namespace spbench::SPBENCH_ISA {

// The terms value * x[col], one or a register's worth at a time.
template <class T, bool kWeighted>
struct Terms {
  static constexpr int N = kWidth<T>;
  using S = Simd<T, N>;
  using I = Indices<N>;
  using V = typename S::V;
  const T* values;
  const T* x;

  SPBENCH_INLINE T one(int64_t slot, uint32_t col) const {
    if constexpr (kWeighted) return values[slot] * x[col];
    return values[slot];
  }

  // The columns must be in range.
  template <int kStride = 1>
  SPBENCH_INLINE V add_gathered(V sum, int64_t slot, const int32_t* cols) const {
    if constexpr (!kWeighted) return sum + load<V>(values + slot);
    return S::add_product(sum, load<V>(values + slot), S::template gather<kStride>(x, cols));
  }

  // Leaves out columns from `limit` up, which must be above zero.
  SPBENCH_INLINE V add_padded(V sum, int64_t slot, const int32_t* cols, uint32_t limit) const {
    const auto indices = load<typename I::V>(cols);
    const unsigned valid = I::below(indices, limit);
    if (kWeighted && valid == I::kAll) return add_gathered(sum, slot, cols);
    int32_t clamped[N];
    store(clamped, indices < limit ? indices : typename I::V{});
    // Reloading the lanes is faster than the extractions that the compiler would choose.
    if constexpr (kWeighted) asm("" : "+m"(clamped));
    return sum + S::keep(valid, add_gathered(V{}, slot, clamped));
  }

  SPBENCH_INLINE V add_consecutive(V sum, int64_t slot, uint32_t col) const {
    if constexpr (!kWeighted) return sum + load<V>(values + slot);
    return S::add_product(sum, load<V>(values + slot), load<V>(x + col));
  }

  SPBENCH_INLINE V add_shared(V sum, int64_t slot, uint32_t col) const {
    if constexpr (!kWeighted) return sum + load<V>(values + slot);
    return S::add_scaled(sum, x[col], load<V>(values + slot));
  }
};

// Adds COO entries, in any order, to the rows that a task owns.
template <class T, bool kWeighted>
struct CooAdder {
  using Term = Terms<T, kWeighted>;
  using S = typename Term::S;
  using I = typename Term::I;
  using V = typename Term::V;
  static constexpr int N = Term::N;

  Term terms;
  const int32_t *rows, *cols;
  uint32_t row_limit, col_limit;
  Range owned;
  T* out;
  bool strays = false;

  SPBENCH_INLINE void add_to_row(uint32_t row, T term) {
    if (SPBENCH_LIKELY(owned.contains(row))) return void(out[row] += term);
    if (!wrap(row, row_limit)) return;
    owned.contains(row) ? void(out[row] += term) : void(strays = true);
  }

  SPBENCH_INLINE void add_entry(int64_t slot) {
    uint32_t col = cols[2 * slot];
    if (wrap(col, col_limit)) add_to_row(rows[2 * slot], terms.one(slot, col));
  }

  // Neighbours often share a row, and each would wait for the other's store. Distant ones do not.
  SPBENCH_INLINE void add_interleaved(Range range) {
    constexpr int kStreams = 4;
    const int64_t length = range.size() / kStreams;
    for (int64_t i = range.begin; i < range.begin + length; ++i) {
      SPBENCH_UNROLL for (int stream = 0; stream < kStreams; ++stream) {
        add_entry(i + stream * length);
      }
    }
    for (int64_t i = range.begin + kStreams * length; i < range.end; ++i) add_entry(i);
  }

  // Keeps the current row's sum in a register.
  SPBENCH_INLINE void add_long_rows(Range range) {
    uint32_t row = rows[2 * range.begin];
    V sum{};
    int64_t slot = range.begin;
    for (; slot + N <= range.end; slot += N) {
      if (I::below(I::every_second(cols + 2 * slot), col_limit) != I::kAll) {
        for (int i = 0; i < N; ++i) add_entry(slot + i);
        continue;
      }
      const auto block_rows = I::every_second(rows + 2 * slot);
      const V block = terms.template add_gathered<2>(V{}, slot, cols + 2 * slot);
      for (unsigned left = I::kAll;;) {
        const unsigned in_row = I::equal(block_rows, row - typename I::V{}) & left;
        sum += S::keep(in_row, block);
        if (!(left ^= in_row)) break;
        add_to_row(row, S::total(sum));
        sum = V{};
        row = rows[2 * (slot + __builtin_ctz(left))];
      }
    }
    add_to_row(row, S::total(sum));
    for (; slot < range.end; ++slot) add_entry(slot);
  }
};

template <class T, bool kWeighted>
bool coo_vector(const Product<T>& p, Range units, Range owned) {
  constexpr int64_t kChunk = 4000, kLongRow = 12, kProbes = 8;
  CooAdder<T, kWeighted> adder{{p.values, p.x}, p.a.row, p.a.col, p.a.rows, p.a.cols, owned, p.out};
  for (int64_t begin = units.begin; begin < units.end; begin += kChunk) {
    const Range chunk{begin, std::min(begin + kChunk, units.end)};
    int long_rows = 0;
    for (int probe = 0; probe < kProbes && chunk.size() > kLongRow; ++probe) {
      const int64_t slot = begin + (chunk.size() - kLongRow) * probe / kProbes;
      long_rows += p.a.row[2 * slot] == p.a.row[2 * (slot + kLongRow / 2)];
    }
    2 * long_rows > kProbes ? adder.add_long_rows(chunk) : adder.add_interleaved(chunk);
  }
  return adder.strays;
}

template <class T, bool kWeighted>
void csr_vector(const Product<T>& p, Range units) {
  using Term = Terms<T, kWeighted>;
  using I = typename Term::I;
  constexpr int N = Term::N;
  const Term terms{p.values, p.x};
  const Pattern a = p.a;
  for (int64_t row = units.begin; row < units.end; ++row) {
    auto [slot, end] = a.slots_of(row);
    T total{};
    if (end - slot >= N) {
      typename Term::V sum{};
      const auto in_range = [&](int64_t from) {
        return I::below(load<typename I::V>(a.col + from), a.cols) == I::kAll;
      };
      for (; slot + N <= end && in_range(slot); slot += N) {
        sum = terms.add_gathered(sum, slot, a.col + slot);
      }
      // The tail is the row's last full block, less the lanes already added.
      if (slot < end && end - slot < N && in_range(end - N)) {
        const auto tail = terms.add_gathered(typename Term::V{}, end - N, a.col + end - N);
        sum += Term::S::keep(~0u << (N - (end - slot)), tail);
        slot = end;
      }
      total = Term::S::total(sum);
    }
    for (; slot < end; ++slot) {
      uint32_t col = a.col[slot];
      if (wrap(col, a.cols)) total += terms.one(slot, col);
    }
    p.out[row] = total;
  }
}

template <class T, bool kWeighted>
void csr_vector_transposed(const Product<T>& p, Range units) {
  const Terms<T, kWeighted> terms{p.values, p.x};
  const Pattern a = p.a;
  T* __restrict out = p.out;
  for (int64_t row = units.begin; row < units.end; ++row) {
    for (auto [slot, end] = a.slots_of(row); slot < end; ++slot) {
      uint32_t col = a.col[slot];
      if (wrap(col, a.cols)) out[col] += terms.one(slot, row);
    }
  }
}

template <class T, bool kWeighted>
void sliced_vector(const Product<T>& p, Range units) {
  using Term = Terms<T, kWeighted>;
  using V = typename Term::V;
  constexpr int N = Term::N, kGroups = kLanes / N;
  const Term terms{p.values, p.x};
  const Pattern a = p.a;
  T* out = p.out;
  for (int64_t slice = units.begin; slice < units.end; ++slice) {
    V sums[kGroups] = {};
    for (auto [step, end] = a.steps_of(slice); step < end; ++step) {
      const int64_t slot = step * kLanes, base = a.bases[step];
      if (base >= 0 && base + kLanes <= a.cols) {
        SPBENCH_UNROLL for (int g = 0; g < kGroups; ++g) {
          sums[g] = terms.add_consecutive(sums[g], slot + g * N, base + g * N);
        }
      } else if (const uint32_t col = shared_column(base); base < kScattered && col < a.cols) {
        SPBENCH_UNROLL for (int g = 0; g < kGroups; ++g) {
          sums[g] = terms.add_shared(sums[g], slot + g * N, col);
        }
      } else {
        SPBENCH_UNROLL for (int g = 0; g < kGroups; ++g) {
          sums[g] = terms.add_padded(sums[g], slot + g * N, a.col + slot + g * N, a.cols);
        }
      }
    }
    const int32_t* rows = a.row + slice * kLanes;
    const int64_t first = uint32_t(rows[0]);
    if (a.is_wide(slice)) {
      SPBENCH_UNROLL for (int g = 1; g < kGroups; ++g) sums[0] += sums[g];
      if (first < a.rows) out[first] = Term::S::total(sums[0]);
    } else if (rows[kLanes - 1] == first + kLanes - 1 && first + kLanes <= a.rows) {
      // A slice's rows ascend, so these are consecutive.
      SPBENCH_UNROLL for (int g = 0; g < kGroups; ++g) store(out + first + g * N, sums[g]);
    } else {
      T totals[kLanes];
      SPBENCH_UNROLL for (int g = 0; g < kGroups; ++g) store(totals + g * N, sums[g]);
      for (int lane = 0; lane < kLanes; ++lane) {
        if (uint32_t(rows[lane]) < a.rows) out[rows[lane]] = totals[lane];
      }
    }
  }
}

template <class T, bool kWeighted>
void sliced_vector_transposed(const Product<T>& p, Range units) {
  constexpr int N = kWidth<T>;
  using S = Simd<T, N>;
  using V = typename S::V;
  const Pattern a = p.a;
  const T* values = p.values;
  T* out = p.out;
  for (int64_t slice = units.begin; slice < units.end; ++slice) {
    const Range steps = a.steps_of(slice);
    if (steps.size() == 0) continue;
    T weights[kLanes] = {};
    for (int lane = 0; kWeighted && lane < kLanes; ++lane) {
      const uint32_t row = a.row[slice * kLanes + lane];
      if (row < a.rows) weights[lane] = p.x[row];
    }
    for (int64_t step = steps.begin; step < steps.end; ++step) {
      const int64_t slot = step * kLanes, base = a.bases[step];
      const auto add_terms = [&](V sum, int lane) {
        const V block = load<V>(values + slot + lane);
        return kWeighted ? S::add_product(sum, block, load<V>(weights + lane)) : sum + block;
      };
      if (base >= 0 && base + kLanes <= a.cols) {
        for (int lane = 0; lane < kLanes; lane += N) {
          store(out + base + lane, add_terms(load<V>(out + base + lane), lane));
        }
      } else if (const uint32_t col = shared_column(base); base < kScattered && col < a.cols) {
        V sum{};
        for (int lane = 0; lane < kLanes; lane += N) sum = add_terms(sum, lane);
        out[col] += S::total(sum);
      } else {
        SPBENCH_UNROLL for (int lane = 0; lane < kLanes; ++lane) {
          const uint32_t to = a.col[slot + lane];
          const T value = values[slot + lane];
          if (SPBENCH_LIKELY(to < a.cols)) out[to] += kWeighted ? value * weights[lane] : value;
        }
      }
    }
  }
}

}  // namespace spbench::SPBENCH_ISA
