// The inner loops, compiled once for each instruction set and chosen at run time.
#pragma once

#include <cstring>
#include <tuple>
#include <utility>

#include "pattern.h"
#include "scalar.h"

namespace spbench {

// out = A x, or its transpose, for row-major `x` and `out`. No `x` stands for a vector of ones.
template <class T>
struct Product {
  Pattern a;
  const T* values;
  const T* x;
  T* out;
  int64_t columns;
};

// The `owned` rows of out += A' x.
template <class T>
struct Scattering : Product<T> {
  Range owned;
};

// out[slot] = u[row] . v[col], for row-major `u` and `v`.
template <class T>
struct Sampling {
  Pattern a;
  const T* u;
  const T* v;
  T* out;
  int64_t columns;
};

// The loops for a single column, each over a range of the pattern's units.
template <class T>
struct VectorKernels {
  // Adds the entries in `owned` rows. Returns whether it left out any in other rows.
  bool (*coo)(const Product<T>&, Range units, Range owned);
  // These two overwrite their rows.
  void (*csr)(const Product<T>&, Range units);
  void (*sliced)(const Product<T>&, Range units);
  // These two add to `out`.
  void (*csr_transposed)(const Product<T>&, Range units);
  void (*sliced_transposed)(const Product<T>&, Range units);
};

template <class T>
struct Kernels {
  void (*gather)(const Product<T>&, const Run*, int count);
  void (*scatter)(const Scattering<T>&, const Run*, int count);
  void (*sample)(const Sampling<T>&, const Run*, int count);
  VectorKernels<T> product, sum;
};

struct InstructionSet {
  const char* name;
  // Lists the COO entries in `range` that begin a run of one row. `starts` needs room for all.
  int (*find_runs)(const Pattern&, Range range, int32_t* starts);
  std::tuple<Kernels<float>, Kernels<double>, Kernels<Complex<float>>, Kernels<Complex<double>>>
      by_type;
};

const InstructionSet& instruction_set();

template <class T>
const Kernels<T>& kernels() {
  return std::get<Kernels<T>>(instruction_set().by_type);
}

}  // namespace spbench
