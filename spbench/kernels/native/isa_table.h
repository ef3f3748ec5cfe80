// Compiles the inner loops for the instruction set that the including file names.
//
// Shared headers come before the target pragma. With a compiler flag in its place, the linker
// could keep an AVX-512 copy of a shared inline function and call it on any processor.
#if defined(SPBENCH_TARGET)
#include <immintrin.h>
#elif defined(__x86_64__)
#include <xmmintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "isa.h"

#define SPBENCH_TEXT(...) #__VA_ARGS__
#define SPBENCH_EXPANDED_TEXT(...) SPBENCH_TEXT(__VA_ARGS__)
#define SPBENCH_PRAGMA(...) _Pragma(SPBENCH_TEXT(__VA_ARGS__))
#define SPBENCH_EXPANDED_PRAGMA(...) SPBENCH_PRAGMA(__VA_ARGS__)

#if defined(SPBENCH_TARGET) && defined(__clang__)
SPBENCH_EXPANDED_PRAGMA(clang attribute push(__attribute__((target(SPBENCH_TARGET))),
                                             apply_to = function))
#elif defined(SPBENCH_TARGET)
#pragma GCC push_options
SPBENCH_EXPANDED_PRAGMA(GCC target(SPBENCH_TARGET))
#endif

#include "coo_kernels.h"
#include "dense_kernels.h"
#include "index_kernels.h"
#include "panel_kernels.h"
#include "row_kernels.h"
#include "slice_kernels.h"
#include "softmax_kernels.h"
#include "vector_kernels.h"

#if defined(SPBENCH_TARGET) && defined(__clang__)
#pragma clang attribute pop
#elif defined(SPBENCH_TARGET)
#pragma GCC pop_options
#endif

namespace spbench::SPBENCH_ISA {

template <class T, bool kWeighted>
constexpr VectorKernels<T> kVectorKernels = {
    coo_vector<T, kWeighted>, csr_vector<T, kWeighted>, sliced_vector<T, kWeighted, false>,
    csr_vector_transposed<T, kWeighted>, sliced_vector<T, kWeighted, true>};

template <class T, bool kDots>
constexpr PanelKernels<T> panel_kernels() {
  PanelKernels<T> set{};
  if constexpr (!(kDots && kIsComplex<T>)) {
    set.gather[0] = by_panels<Gather<T, 1, kDots>>;
    set.scatter[0] = by_panels<Scatter<T, 1, kDots>>;
    set.entries = by_panels<AddEntries<T, kDots>>;
    set.by_column = by_panels<GatherByColumn<T, kDots>>;
  }
  if constexpr (!kIsComplex<T> && !kDots) {
    set.rows = by_panels<GatherRows<T>>;
    set.coo = by_panels<GatherCoo<T>>;
  }
  // With dots, a group needs more than 16 registers.
  if constexpr (kIsTuned<T> && (!kDots || SPBENCH_VECTOR_BYTES == 64)) {
    set.scatter[1] = by_panels<Scatter<T, 2, kDots>>;
    set.scatter[2] = by_panels<Scatter<T, 3, kDots>>;
    if constexpr (!kDots) {
      set.gather[1] = by_panels<Gather<T, 2, false>>;
      set.gather[2] = by_panels<Gather<T, 3, false>>;
    }
  }
  return set;
}

template <class T>
constexpr SoftmaxKernels<T> softmax_kernels() {
  if constexpr (kIsComplex<T>) {
    return {};
  } else {
    return {Softmax<T>::of_rows, Softmax<T>::exponentials};
  }
}

template <class T>
constexpr Kernels<T> kKernels = {
    softmax_kernels<T>(),
    panel_kernels<T, false>(),
    panel_kernels<T, true>(),
    by_panels<Sample<T>>,
    kVectorKernels<T, true>,
    kVectorKernels<T, false>,
    {Dense<T>::product, Dense<T>::transposed, Dense<T>::is_zero_elsewhere},
    Dense<T>::add};

const InstructionSet& table() {
  static constexpr InstructionSet set = {
      SPBENCH_EXPANDED_TEXT(SPBENCH_ISA),
      SPBENCH_VECTOR_BYTES,
      {find_runs, same_columns, span_of, ascends},
      {kKernels<float>, kKernels<double>, kKernels<Complex<float>>, kKernels<Complex<double>>}};
  return set;
}

}  // namespace spbench::SPBENCH_ISA
