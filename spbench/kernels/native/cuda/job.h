// What the handlers ask of the kernels. It keeps XLA's headers out of the passes for each GPU.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "../pattern.h"

namespace spbench::cuda {

// Axes of size 1 are left out, so this many are enough for 2^32 items.
inline constexpr int kMaxBatchAxes = 32;

inline constexpr int kTileFields = 3;  // Of a tile of rows; see tiling.py.

enum class Type { kFloat, kDouble, kBfloat16, kHalf };

struct Array {
  void* data;
  int64_t length;   // The elements of one item.
  uint32_t varies;  // A bit for each batch axis along which the items differ.
};

// One call on a whole batch. The lengths of its arrays were checked, and their contents were not.
struct Job {
  Layout layout;
  bool transpose;
  uint32_t rows, cols, slots;
  uint32_t units;   // The rows of CSR, or the slices.
  int64_t columns;  // Of the dense operands.
  uint32_t items;
  int batch_rank;
  uint32_t batch_sizes[kMaxBatchAxes];  // The last axis comes first.
  Array indices, offsets;               // As far as the layout has them.
  Array first, second, out;             // The values and x, or u and v.
  // Only for the row-owning kernels. An `order` that is not empty gives each slot's value.
  Array row_tiles, piece_rows, order;
  uint32_t pieces;
  void* scratch;  // A row of sums for each piece of each item.
};

// Each enqueues its work on `stream`. A product without x gives the sums of the rows.
template <class T>
cudaError_t multiply(const Job& job, cudaStream_t stream);
template <class T>
cudaError_t sample(const Job& job, cudaStream_t stream);
cudaError_t multiply_by_rows(Type type, const Job& job, cudaStream_t stream);

}  // namespace spbench::cuda
