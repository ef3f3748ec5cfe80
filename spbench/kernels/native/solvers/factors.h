// A factorisation as it lies in one of XLA's buffers, which frees it like any other array.
//
// With its rows and columns scaled and reordered, the matrix is L D U. L and U have unit diagonals.
#pragma once

#include <algorithm>
#include <complex>
#include <cstring>
#include <functional>

#include "analysis.h"

namespace spbench {

using DoubleComplex = std::complex<double>;
inline double conjugate(double x) { return x; }
inline DoubleComplex conjugate(DoubleComplex x) { return std::conj(x); }

// In the order of FAULTS in backends/solvers.py.
enum class Fault : int32_t { kNone, kSingular, kNotHermitian, kNotPositive, kNotFinite };

struct Header {
  Fault fault = Fault::kNone;
  int32_t has_factors = false;  // They may not have fitted in the buffer.
  uint64_t matrix_hash = 0;
  uint32_t lower_entries = 0, upper_entries = 0;
  double log_determinant = 0;
  DoubleComplex sign = 1;
};

// L by columns, or U by rows, without the diagonal.
template <class T>
struct Triangle {
  int32_t *offsets, *indices;
  T* values;
};

template <class T>
struct Factors {
  int32_t size;
  bool is_hermitian;  // Then U is not stored, and `upper` is `lower`, to be conjugated.
  Header* header;
  T* diagonal;
  Triangle<T> lower, upper;
  double *row_scales, *col_scales;
  int32_t *row_places, *col_places;

  static int64_t bytes_for(int64_t size, int64_t entries) {
    return sizeof(Header) + (size + entries) * sizeof(T) + 32 * size + 4 * entries + 8;
  }

  // Over memory that begins with a header, and has room for the entries that it gives.
  Factors(void* memory, int32_t size, bool is_hermitian)
      : size(size), is_hermitian(is_hermitian), header(static_cast<Header*>(memory)) {
    char* next = reinterpret_cast<char*>(header + 1);
    const auto take = [&](auto*& array, int64_t count) {
      array = reinterpret_cast<std::decay_t<decltype(array)>>(next);
      next += count * sizeof(*array);
    };
    take(diagonal, size), take(row_scales, size), take(col_scales, size);
    take(lower.values, header->lower_entries), take(upper.values, header->upper_entries);
    take(lower.indices, header->lower_entries), take(upper.indices, header->upper_entries);
    take(lower.offsets, size + 1), take(upper.offsets, size + 1);
    take(row_places, size), take(col_places, size);
    if (is_hermitian) upper = lower;
  }

  bool has_indices_in_range() const {
    const auto are_below = [](const int32_t* indices, int64_t count, uint32_t bound) {
      uint32_t strays = 0;
      for (int64_t i = 0; i < count; ++i) strays |= uint32_t(indices[i]) >= bound;
      return !strays;
    };
    const auto is_sound = [&](const Triangle<T>& t, uint32_t entries) {
      return entries < INT32_MAX && are_below(t.offsets, size + 1, entries + 1) &&
             are_below(t.indices, entries, size) && std::is_sorted(t.offsets, t.offsets + size + 1);
    };
    return are_below(row_places, size, size) && are_below(col_places, size, size) &&
           is_sound(lower, header->lower_entries) &&
           (is_hermitian || is_sound(upper, header->upper_entries));
  }

  // Solves with L D U or its transpose, in place, for `size` rows of `kWidth` numbers.
  template <int kWidth>
  void substitute(T* x, bool transpose) const {
    const Triangle<T>&first = transpose ? upper : lower, &second = transpose ? lower : upper;
    const auto conjugated_if = [](bool is, T value) { return is ? conjugate(value) : value; };
    for (int64_t i = 0; i < size; ++i) {
      T known[kWidth];
      std::copy_n(x + i * kWidth, kWidth, known);
      for (int32_t p = first.offsets[i]; p < first.offsets[i + 1]; ++p) {
        const T value = conjugated_if(is_hermitian && transpose, first.values[p]);
        T* row = x + int64_t{first.indices[p]} * kWidth;
        for (int c = 0; c < kWidth; ++c) row[c] -= value * known[c];
      }
    }
    for (int64_t i = size - 1; i >= 0; --i) {
      T sums[kWidth];
      for (int c = 0; c < kWidth; ++c) sums[c] = x[i * kWidth + c] / diagonal[i];
      for (int32_t p = second.offsets[i]; p < second.offsets[i + 1]; ++p) {
        const T value = conjugated_if(is_hermitian && !transpose, second.values[p]);
        const T* row = x + int64_t{second.indices[p]} * kWidth;
        for (int c = 0; c < kWidth; ++c) sums[c] -= value * row[c];
      }
      std::copy_n(sums, kWidth, x + i * kWidth);
    }
  }
};

// Gives memory of at least so many bytes.
using Allocate = std::function<void*(int64_t bytes)>;

// Returns the header. Unless that names a fault, it and the factors lie in memory from `allocate`.
// It is defined for double and DoubleComplex, with a value for each slot.
template <class T>
Header factorized(const Positions& a, const T* values, bool is_hermitian, double rounding,
                  int64_t most_entries, const Allocate& allocate);

}  // namespace spbench
