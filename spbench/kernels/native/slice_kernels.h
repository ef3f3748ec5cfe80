// Inner loops for a single column, by slices. plan.h describes what they read.
#pragma once

#include "vector_kernels.h"

namespace spbench::SPBENCH_ISA {

template <class T, bool kWeighted, class Index>
class SliceLoops {
 public:
  explicit SliceLoops(const Product<T>& p)
      : slices_(p.a), values_(p.values), x_(p.x), out_(p.out), rows_(p.a.rows), cols_(p.a.cols) {}

  template <bool kTransposed>
  static void run(const Product<T>& p, Range units) {
    const SliceLoops loops(p);
    for (int64_t unit = units.begin; unit < units.end; ++unit) {
      const Slice slice = loops.slices_.template at<Index>(unit);
      if (slice.rows == Slice::kWide) {
        const Range rows{slice.row,
                         std::min<int64_t>(int64_t{slice.row} + slice.diagonals, p.a.rows)};
        (kTransposed ? csr_vector_transposed<T, kWeighted> : csr_vector<T, kWeighted>)(p, rows);
        continue;
      }
      for (int first = 0; first < kLanes; first += kAtOnce) {
        if constexpr (kTransposed) {
          loops.add_to_columns(slice, first);
        } else {
          loops.write_rows(slice, first);
        }
      }
    }
  }

 private:
  // So many lanes are taken at once, in a few vectors.
  static constexpr int N = kWidth<T>, kAtOnce = std::min(kLanes, (kIsComplex<T> ? 1 : 2) * N),
                       kGroups = kAtOnce / N;
  using S = Simd<T, N>;
  using I = Indices<N>;
  using V = typename S::V;

  static SPBENCH_INLINE V times(const T* values, V x) {
    return kWeighted ? S::add_product(-V{}, load<V>(values), x) : load<V>(values);
  }

  // Those of a diagonal, from `lane` on. Most fill all their lanes, which saves a mask.
  static SPBENCH_INLINE V terms(unsigned lanes, const T* values, V x, int lane) {
    const V all = times(values + lane, x);
    const bool is_full = SPBENCH_VECTOR_BYTES < 64 && !(~lanes & ((1 << kAtOnce) - 1));
    return SPBENCH_LIKELY(is_full) ? all : S::keep(lanes, all, lane);
  }

  SPBENCH_INLINE bool are_consecutive(int32_t base) const {
    return uint32_t(base) + int64_t{kLanes} <= cols_;
  }
  SPBENCH_INLINE bool has_consecutive_rows(Slice slice) const {
    return slice.rows == Slice::kConsecutive && slice.row + int64_t{kLanes} <= rows_;
  }

  // Calls these for a slice's diagonals and gathered steps, from lane `first` on.
  template <class F, class G>
  SPBENCH_INLINE void for_each_step(Slice slice, int first, F&& diagonal, G&& gathered) const {
    const Diagonal* d = slices_.diagonals_of(slice);
    for (const Diagonal* end = d + slice.diagonals; d < end; ++d) {
      diagonal(d->base, d->lanes >> first, values_ + slices_.first_slot(slice, d->step) + first);
    }
    const auto* g = reinterpret_cast<const Gathered<Index>*>(d);
    for (const auto* end = g + slice.gathered; g < end; ++g) {
      gathered(g->cols + first, values_ + slices_.first_slot(slice, g->step) + first);
    }
  }

  SPBENCH_INLINE void write_rows(Slice slice, int first) const {
    V sums[kGroups] = {};
    const auto add_diagonal = [&](int32_t base, unsigned lanes,
                                  const T* values) SPBENCH_INLINE_LAMBDA {
      V x[kGroups] = {};
      if (kWeighted && are_consecutive(base)) {
        SPBENCH_UNROLL for (int g = 0; g < kGroups; ++g) x[g] = load<V>(x_ + base + first + g * N);
      } else if (kWeighted && uint32_t(~base) < cols_) {
        SPBENCH_UNROLL for (int g = 0; g < kGroups; ++g) x[g] = S::splat(x_[~base]);
      }
      SPBENCH_UNROLL for (int g = 0; g < kGroups; ++g) sums[g] += terms(lanes, values, x[g], g * N);
    };
    const auto add_gathered = [&](const Index* cols, const T* values) SPBENCH_INLINE_LAMBDA {
      SPBENCH_UNROLL for (int g = 0; g < kGroups; ++g) {
        const auto indices = I::read(cols + g * N);
        const unsigned stored = I::template below<Index>(indices, cols_);
        if (kWeighted && SPBENCH_LIKELY(stored == I::kAll)) {
          sums[g] = S::add_product(sums[g], load<V>(values + g * N), S::gather(x_, cols + g * N));
          continue;
        }
        V x{};
        if constexpr (kWeighted) {
          uint32_t clamped[N];
          store(clamped, indices < cols_ ? indices : typename I::V{});
          x = S::gather(x_, clamped);
        }
        sums[g] += S::keep(stored, times(values + g * N, x));
      }
    };
    for_each_step(slice, first, add_diagonal, add_gathered);
    if (has_consecutive_rows(slice)) {
      SPBENCH_UNROLL for (int g = 0; g < kGroups; ++g)
          store(out_ + slice.row + first + g * N, sums[g]);
    } else if (slice.rows != Slice::kConsecutive) {
      T totals[kAtOnce];
      SPBENCH_UNROLL for (int g = 0; g < kGroups; ++g) store(totals + g * N, sums[g]);
      asm("" : "+m"(totals));  // Reloading the lanes is faster than extracting them.
      const Index* rows = slices_.template listed_rows<Index>(slice) + first;
      SPBENCH_UNROLL for (int lane = 0; lane < kAtOnce; ++lane) {
        if (const uint32_t row = rows[lane]; SPBENCH_LIKELY(row < rows_)) out_[row] = totals[lane];
      }
    }
  }

  SPBENCH_INLINE void add_to_columns(Slice slice, int first) const {
    T weights[kAtOnce] = {};
    if (kWeighted && has_consecutive_rows(slice)) {
      __builtin_memcpy(weights, x_ + slice.row + first, sizeof weights);
    } else if (kWeighted && slice.rows != Slice::kConsecutive && slice.diagonals + slice.gathered) {
      const Index* rows = slices_.template listed_rows<Index>(slice) + first;
      for (int lane = 0; lane < kAtOnce; ++lane) {
        if (rows[lane] < rows_) weights[lane] = x_[rows[lane]];
      }
    }
    const auto add_diagonal = [&](int32_t base, unsigned lanes,
                                  const T* values) SPBENCH_INLINE_LAMBDA {
      const auto spread = [&](int lane) SPBENCH_INLINE_LAMBDA {
        return terms(lanes, values, load<V>(weights + lane), lane);
      };
      if (are_consecutive(base)) {
        T* to = out_ + base + first;
        SPBENCH_UNROLL for (int i = 0; i < kAtOnce; i += N)
            store(to + i, load<V>(to + i) + spread(i));
      } else if (uint32_t(~base) < cols_) {
        V sum{};
        SPBENCH_UNROLL for (int i = 0; i < kAtOnce; i += N) sum += spread(i);
        out_[~base] += S::total(sum);
      }
    };
    const auto add_gathered = [&](const Index* cols, const T* values) SPBENCH_INLINE_LAMBDA {
      SPBENCH_UNROLL for (int lane = 0; lane < kAtOnce; ++lane) {
        const uint32_t col = cols[lane];
        if (SPBENCH_LIKELY(col < cols_))
          out_[col] += kWeighted ? values[lane] * weights[lane] : values[lane];
      }
    };
    for_each_step(slice, first, add_diagonal, add_gathered);
  }

  Slices slices_;
  const T *values_, *x_;
  T* out_;
  uint32_t rows_, cols_;
};

template <class T, bool kWeighted, bool kTransposed>
void sliced_vector(const Product<T>& p, Range slices) {
  if (Slices::are_narrow(p.a))
    return SliceLoops<T, kWeighted, uint16_t>::template run<kTransposed>(p, slices);
  SliceLoops<T, kWeighted, uint32_t>::template run<kTransposed>(p, slices);
}

}  // namespace spbench::SPBENCH_ISA
