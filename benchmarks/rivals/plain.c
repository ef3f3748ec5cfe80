// The loops that anyone would write for a CSR matrix. T and WIDTH are given to the compiler.
#include <omp.h>
#include <stdint.h>

typedef struct {
  int64_t rows;
  const int32_t *offsets, *cols;
  const T* values;
} Csr;

// The first row of a thread's share, in which rows and entries both count as work.
static int64_t first_row(const Csr* a, int thread) {
  const int64_t wanted = (a->offsets[a->rows] + a->rows) * thread / omp_get_num_threads();
  int64_t low = 0, high = a->rows;
  while (low < high) {
    const int64_t middle = (low + high) / 2;
    if (a->offsets[middle] + middle < wanted) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

#define FOR_OWN_ROWS(a)                                      \
  for (int64_t row = first_row(a, omp_get_thread_num()),     \
               end = first_row(a, omp_get_thread_num() + 1); \
       row < end; ++row)

void sums(const Csr* a, T* restrict out, int threads) {
#pragma omp parallel num_threads(threads)
  FOR_OWN_ROWS(a) {
    T sum = 0;
    for (int32_t i = a->offsets[row]; i < a->offsets[row + 1]; ++i) sum += a->values[i];
    out[row] = sum;
  }
}

void product(const Csr* a, const T* restrict x, T* restrict out, int threads) {
#pragma omp parallel num_threads(threads)
  FOR_OWN_ROWS(a) {
    // Unrolled, the sums stay in registers.
    T sum[WIDTH] = {0};
    for (int32_t i = a->offsets[row]; i < a->offsets[row + 1]; ++i) {
      const T* own = x + (int64_t)a->cols[i] * WIDTH;
#pragma GCC unroll 64
      for (int c = 0; c < WIDTH; ++c) sum[c] += a->values[i] * own[c];
    }
    for (int c = 0; c < WIDTH; ++c) out[row * WIDTH + c] = sum[c];
  }
}

// u @ v' at a's entries.
void sampled(const Csr* a, const T* restrict u, const T* restrict v, T* restrict out, int threads) {
#pragma omp parallel num_threads(threads)
  FOR_OWN_ROWS(a) {
    for (int32_t i = a->offsets[row]; i < a->offsets[row + 1]; ++i) {
      const T *left = u + row * WIDTH, *right = v + (int64_t)a->cols[i] * WIDTH;
      T sum = 0;
#pragma omp simd reduction(+ : sum)
      for (int c = 0; c < WIDTH; ++c) sum += left[c] * right[c];
      out[i] = sum;
    }
  }
}
