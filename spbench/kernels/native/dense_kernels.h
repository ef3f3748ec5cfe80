// Inner loops for the dense layout. An unstored element may hold anything, and meets nothing.
#pragma once

#include "simd.h"

namespace spbench::SPBENCH_ISA {

template <class T>
struct Dense {
  // out = A x, for a range of A's rows.
  static void product(const DenseProduct<T>& p, Range rows) {
    for (int64_t row = rows.begin; row < rows.end; ++row) p.out[row] = of_row(p, row);
  }

  // out = A' x, for a range of A's columns.
  static void transposed(const DenseProduct<T>& p, Range cols) {
    std::fill(p.out + cols.begin, p.out + cols.end, T{});
    for (int64_t left = cols.begin; left < cols.end; left += kBlock) {
      const Range strip{left, std::min(left + kBlock, cols.end)};
      for (int64_t row = 0; row < p.rows;) {
        T sums[kBlock];
        std::fill_n(sums, strip.size(), T{});
        const int64_t end = std::min(row + kBlock, p.rows);
        for (; row + kHeight <= end; row += kHeight) add_rows<kHeight>(p, row, strip, sums);
        for (; row < end; ++row) add_rows<1>(p, row, strip, sums);
        add(p.out + left, sums, strip.size());
      }
    }
  }

  static void add(T* to, const T* from, int64_t count) {
    int64_t i = 0;
    for (; i + N <= count; i += N) store(to + i, load<V>(to + i) + load<V>(from + i));
    for (; i < count; ++i) to[i] += from[i];
  }

  // Whether every bit of the unstored elements in the range is zero.
  static bool is_zero_elsewhere(const T* values, const uint8_t* stored, Range slots) {
    using Words = Vector<uint32_t, kWidth<uint32_t>>;
    Words seen{};
    int64_t slot = slots.begin;
    for (; slot + N <= slots.end; slot += N) {
      seen |=
          (Words)load<V>(values + slot) ^ (Words)stored_only(stored + slot, load<V>(values + slot));
    }
    for (int i = 0; i < kWidth<uint32_t>; ++i) {
      if (seen[i]) return false;
    }
    for (const T zero{}; slot < slots.end; ++slot) {
      if (!stored[slot] && std::memcmp(values + slot, &zero, sizeof zero)) return false;
    }
    return true;
  }

 private:
  static constexpr int N = kWidth<T>, kHeight = 4;
  static constexpr int64_t kBlock = 2048;  // Longer sums are made in two levels, to round less.
  using S = Simd<T, N>;
  using V = typename S::V;

  // Zeroes the elements whose flag is clear, even NaNs.
  static SPBENCH_INLINE V stored_only(const uint8_t* flags, V v) {
#if SPBENCH_VECTOR_BYTES == 64
    if constexpr (N == 16) {
      const __m128i bytes = load<__m128i>(flags);
      return S::keep(_mm_test_epi8_mask(bytes, bytes), v);
    }
#elif SPBENCH_VECTOR_BYTES == 32
    if constexpr (N == 8) {
      const __m256i ones = _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(load<int64_t>(flags)));
      return (V)_mm256_sign_epi32((__m256i)v, ones);
    }
#endif
    uint64_t bytes = 0;
    __builtin_memcpy(&bytes, flags, std::min(N, 8));
    // The product moves the lowest bit of every byte into the top byte.
    return S::keep(bytes * 0x0102040810204080 >> 56, v);
  }

  // One row at a time makes one long stream, which every processor fetches ahead.
  static SPBENCH_INLINE T of_row(const DenseProduct<T>& p, int64_t row) {
    const T* values = p.values + row * p.cols;
    const uint8_t* stored = p.stored + row * p.cols;
    const auto terms = [&](int64_t col) SPBENCH_INLINE_LAMBDA {
      return stored_only(stored + col,
                         S::add_product(-V{}, load<V>(values + col), load<V>(p.x + col)));
    };
    T total{};
    int64_t col = 0;
    while (col + N <= p.cols) {
      V sums[4] = {};
      const int64_t end = std::min(col + kBlock, p.cols);
      for (; col + 4 * N <= end; col += 4 * N) {
        SPBENCH_UNROLL for (int i = 0; i < 4; ++i) sums[i] += terms(col + i * N);
      }
      for (; col + N <= end; col += N) sums[0] += terms(col);
      total += S::total((sums[0] + sums[1]) + (sums[2] + sums[3]));
    }
    for (; col < p.cols; ++col) {
      if (stored[col]) total += values[col] * p.x[col];
    }
    return total;
  }

  template <int kRows>
  static SPBENCH_INLINE void add_rows(const DenseProduct<T>& p, int64_t row, Range strip, T* sums) {
    const int64_t cols = p.cols;
    const T* values = p.values + row * cols + strip.begin;
    const uint8_t* stored = p.stored + row * cols + strip.begin;
    T scales[kRows];
    std::copy_n(p.x + row, kRows, scales);
    int64_t i = 0;
    for (; i + N <= strip.size(); i += N) {
      V sum = load<V>(sums + i);
      SPBENCH_UNROLL for (int h = 0; h < kRows; ++h) {
        const V terms = S::add_scaled(V{}, scales[h], load<V>(values + h * cols + i));
        sum += stored_only(stored + h * cols + i, terms);
      }
      store(sums + i, sum);
    }
    for (; i < strip.size(); ++i) {
      for (int h = 0; h < kRows; ++h) {
        if (stored[h * cols + i]) sums[i] += values[h * cols + i] * scales[h];
      }
    }
  }
};

}  // namespace spbench::SPBENCH_ISA
