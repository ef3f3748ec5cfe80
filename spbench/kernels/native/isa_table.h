// Compiles the inner loops for the instruction set that the including file names.
//
// Shared headers come before the target pragma. With a compiler flag in its place, the linker
// could keep an AVX-512 copy of a shared inline function and call it on any processor.
#if defined(__x86_64__)
#include <immintrin.h>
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

#include "panel_kernels.h"
#include "vector_kernels.h"

#if defined(SPBENCH_TARGET) && defined(__clang__)
#pragma clang attribute pop
#elif defined(SPBENCH_TARGET)
#pragma GCC pop_options
#endif

namespace spbench::SPBENCH_ISA {

template <class T, bool kWeighted>
constexpr VectorKernels<T> kVectorKernels = {
    coo_vector<T, kWeighted>, csr_vector<T, kWeighted>, sliced_vector<T, kWeighted>,
    csr_vector_transposed<T, kWeighted>, sliced_vector_transposed<T, kWeighted>};

template <class T>
constexpr Kernels<T> kKernels = {by_panels<GatherPanel, T>, by_panels<ScatterPanel, T>,
                                 by_panels<SamplePanel, T>, kVectorKernels<T, true>,
                                 kVectorKernels<T, false>};

const InstructionSet& table() {
  static constexpr InstructionSet set = {
      SPBENCH_EXPANDED_TEXT(SPBENCH_ISA),
      find_runs,
      {kKernels<float>, kKernels<double>, kKernels<Complex<float>>, kKernels<Complex<double>>}};
  return set;
}

}  // namespace spbench::SPBENCH_ISA
