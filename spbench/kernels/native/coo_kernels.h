// Inner loops for a single column and COO entries in any order. They add to the rows that a task
// owns, and return whether they left out any entry of another's.
#pragma once

#include "simd.h"

namespace spbench::SPBENCH_ISA {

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
template <class T, bool kWeighted>
__attribute__((noinline)) bool add_interleaved(const Product<T>& p, Range entries, Range owned) {
  constexpr int64_t kStreams = 8, kApart = 125, kBlock = kStreams * kApart;
  const uint32_t rows = p.a.rows, cols = p.a.cols;
  const int32_t *row = p.a.row + 2 * entries.begin, *col = p.a.col + 2 * entries.begin;
  const T *value = p.values + entries.begin, *x = p.x;
  T* out = p.out;
  bool strays = false;
  const auto add = [&](int64_t i, int64_t stream) SPBENCH_INLINE_LAMBDA {
    uint32_t from = (col + 2 * i)[2 * stream];
    if (!wrap(from, cols)) return;
    const T term = kWeighted ? (value + i)[stream] * x[from] : (value + i)[stream];
    if (add_to_row(out, rows, owned, (row + 2 * i)[2 * stream], term)) strays = true;
  };
  int64_t left = entries.size();
  for (; !kIsComplex<T> && left >= kBlock; left -= kBlock) {
    for (int64_t i = 0; i < kApart; ++i) {
      // The processor does not foresee such short streams.
      prefetch(row, 2 * (kBlock + kStreams * i)), prefetch(value, kBlock + kStreams * i);
      SPBENCH_UNROLL for (int64_t stream = 0; stream < kBlock; stream += kApart) add(i, stream);
    }
    row += 2 * kBlock, col += 2 * kBlock, value += kBlock;
  }
  for (int64_t apart = left / kStreams | 1, i = 0; i < apart; ++i) {
    for (int64_t entry = i; entry < left; entry += apart) add(entry, 0);
  }
  return strays;
}

// Keeps the current row's sum in a register.
template <class T, bool kWeighted>
bool add_long_rows(const Product<T>& p, Range entries, Range owned) {
  constexpr int N = kWidth<T>;
  using S = Simd<T, N>;
  using I = Indices<N>;
  using V = typename S::V;
  const Pattern a = p.a;
  const T *values = p.values, *x = p.x;
  T* out = p.out;
  bool strays = false;
  uint32_t row = a.row[2 * entries.begin];
  V sum{};
  int64_t i = entries.begin;
  for (; i + N <= entries.end; i += N) {
    if (SPBENCH_RARE(I::below(I::every_second(a.col + 2 * i), a.cols) != I::kAll)) break;
    const auto rows = I::every_second(a.row + 2 * i);
    V block = load<V>(values + i);
    if constexpr (kWeighted)
      block = S::add_product(-V{}, block, S::template gather<2>(x, a.col + 2 * i));
    unsigned in_row = I::equal(rows, row - typename I::V{});
    if (in_row == I::kAll) {
      sum += block;
      continue;
    }
    sum += S::keep(in_row, block);
    for (unsigned left = I::kAll ^ in_row; left; left ^= in_row) {
      if (add_to_row(out, a.rows, owned, row, S::total(sum))) strays = true;
      row = a.row[2 * (i + __builtin_ctz(left))];
      in_row = I::equal(rows, row - typename I::V{}) & left;
      sum = S::keep(in_row, block);
    }
  }
  strays |= add_to_row(out, a.rows, owned, row, S::total(sum));
  return add_interleaved<T, kWeighted>(p, {i, entries.end}, owned) || strays;
}

template <class T, bool kWeighted>
bool coo_vector(const Product<T>& p, Range entries, Range owned) {
  constexpr int64_t kChunk = 4000, kLongRow = 12, kProbes = 8;
  bool strays = false;
  for (int64_t begin = entries.begin; begin < entries.end; begin += kChunk) {
    const Range chunk{begin, std::min(begin + kChunk, entries.end)};
    int long_rows = 0;
    for (int probe = 0; probe < kProbes && chunk.size() > kLongRow; ++probe) {
      const int64_t i = begin + (chunk.size() - kLongRow) * probe / kProbes;
      long_rows += p.a.row[2 * i] == p.a.row[2 * (i + kLongRow / 2)];
    }
    const auto add =
        2 * long_rows > kProbes ? add_long_rows<T, kWeighted> : add_interleaved<T, kWeighted>;
    strays |= add(p, chunk, owned);
  }
  return strays;
}

}  // namespace spbench::SPBENCH_ISA
