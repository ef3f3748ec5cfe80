// The inner loops, compiled once for each instruction set and chosen at run time.
#pragma once

#include <algorithm>
#include <cstring>
#include <tuple>
#include <utility>

#include "plan.h"

namespace spbench {

inline constexpr int kCacheLine = 64, kCachedBytes = 768 << 10;  // About an L2 cache.
#if defined(__x86_64__)
inline constexpr bool kIsX86 = true;
#else
inline constexpr bool kIsX86 = false;
#endif

// out = A x, or its transpose, for row-major `x` and `out`. No `x` stands for a vector of ones.
template <class T>
struct Product {
  Pattern a;
  const T* values;
  const T* x;
  T* out;
  int64_t columns;
  // If given, each entry also adds x[its source] . partner[its target] to its slot of `dots`.
  const T* partner = nullptr;
  T* dots = nullptr;
  Range owned{};  // The rows of `out` that a scattering kernel may add to.
  // What costs.h chooses.
  bool looks_ahead = false, streams = false;
};

// out[slot] = u[row] . v[col], for row-major `u` and `v`.
template <class T>
struct Sampling {
  Pattern a;
  const T* u;
  const T* v;
  T* out;
  int64_t columns;
  bool looks_ahead = false;
};

// The loops for a single column, each over a range of entries, rows or slices.
template <class T>
struct VectorKernels {
  // Adds the entries in `owned` rows. Returns whether it left out any in other rows.
  bool (*coo)(const Product<T>&, Range entries, Range owned);
  // These two overwrite their rows.
  void (*csr)(const Product<T>&, Range rows);
  void (*sliced)(const Product<T>&, Range slices);
  // These two add to `out`.
  void (*csr_transposed)(const Product<T>&, Range rows);
  void (*sliced_transposed)(const Product<T>&, Range slices);
};

// The most rows with the same columns that are taken together.
inline constexpr int kTallest = 3;

// The loops for several columns. Element h - 1 of an array takes its runs in groups of h, which
// have the same columns, and is null where there is no such kernel.
template <class T>
struct PanelKernels {
  using ForRuns = void (*)(const Product<T>&, const Run*, int count);
  ForRuns gather[kTallest], scatter[kTallest];
  void (*entries)(const Product<T>&, const Entry*, int count);
  // row_kernels.h describes these. The last two may be null.
  void (*by_column)(const Product<T>&, ByColumn, Range rows);
  void (*rows)(const Product<T>&, Range rows);
  void (*coo)(const Product<T>&, Range entries, Range owned, bool* strays);
};

// softmax_kernels.h describes these. They are null for complex types.
template <class T>
struct SoftmaxKernels {
  void (*of_rows)(const T* values, T* out, const int32_t* starts, int64_t rows);
  void (*exponentials)(T* x, int64_t count);
};

// out = A x, or its transpose, for one column and a row-major A of which only some is `stored`.
template <class T>
struct DenseProduct {
  const T* values;
  const uint8_t* stored;
  const T* x;
  T* out;
  int64_t rows, cols;
};

// dense_kernels.h describes these.
template <class T>
struct DenseKernels {
  void (*product)(const DenseProduct<T>&, Range rows);
  void (*transposed)(const DenseProduct<T>&, Range cols);
  bool (*is_zero_elsewhere)(const T* values, const uint8_t* stored, Range slots);
};

template <class T>
struct Kernels {
  SoftmaxKernels<T> softmax;
  PanelKernels<T> panels, panels_with_dots;
  void (*sample)(const Sampling<T>&, const Run*, int count);
  VectorKernels<T> product, sum;
  DenseKernels<T> dense;
  void (*add)(T* to, const T* from, int64_t count);
};

// index_kernels.h describes these.
struct IndexKernels {
  int (*find_runs)(const Pattern&, Range range, int32_t* starts);
  bool (*same_columns)(const Pattern&, int32_t one, int32_t other, int32_t count);
  Range (*span_of)(const Pattern&, const Run&);
  bool (*ascends)(const Pattern&, Range units);
};

struct InstructionSet {
  const char* name;
  int vector_bytes;
  IndexKernels indices;
  std::tuple<Kernels<float>, Kernels<double>, Kernels<Complex<float>>, Kernels<Complex<double>>>
      by_type;
};

// The best one whose vectors fit in a dense row of so many bytes. The portable one takes any row.
const InstructionSet& instruction_set(int64_t row_bytes = INT64_MAX);

// Whether the gather instructions beat plain loads. Both give the same bits.
extern const bool has_fast_gather;

template <class T>
const Kernels<T>& kernels(int64_t columns = INT32_MAX) {
  return std::get<Kernels<T>>(instruction_set(columns * sizeof(T)).by_type);
}

}  // namespace spbench
