// What `prepare` needs of the host before it picks a layout.
#include "canonical.h"

namespace spbench {

// Strides are in elements. Returns the number of entries.
SPBENCH_EXPORT int64_t spbench_assemble(int64_t dtype, int64_t rows, int64_t cols, int64_t count,
                                        const int32_t* row, int64_t row_stride, const int32_t* col,
                                        int64_t col_stride, const void* values, int32_t* offsets,
                                        int32_t* out_cols, void* out_values, uint64_t* keys) {
  const Triplets entries{row, col, count, row_stride, col_stride, uint32_t(rows), uint32_t(cols)};
  int64_t merged = 0;
  with_type(Dtype(dtype), [&](auto zero) {
    using T = decltype(zero);
    merged = canonicalize<T>(entries, rows, static_cast<const T*>(values),
                             {offsets, out_cols, static_cast<T*>(out_values), nullptr, keys});
  });
  return merged;
}

// Finds the row offsets of positions that ascend strictly and are all in range. Returns whether
// they do.
SPBENCH_EXPORT int64_t spbench_index_sorted(int64_t rows, int64_t cols, int64_t count,
                                            const uint32_t* positions, int32_t* offsets) {
  std::fill_n(offsets, rows + 1, 0);
  for (int64_t i = 0, last = -1; i < count; ++i) {
    const int64_t row = positions[2 * i], col = positions[2 * i + 1];
    if (row >= rows || col >= cols || (row << 32 | col) <= last) return false;
    last = row << 32 | col;
    offsets[row + 1] = i + 1;
  }
  close_empty_rows(offsets, rows);
  return true;
}

// Lists the row and column of each entry of a canonical CSR matrix. Returns their number.
SPBENCH_EXPORT int64_t spbench_list_positions(int64_t rows, const int32_t* offsets,
                                              const int32_t* cols, int32_t* __restrict positions) {
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t entry = offsets[row]; entry < offsets[row + 1]; ++entry) {
      positions[2 * entry] = row, positions[2 * entry + 1] = cols[entry];
    }
  }
  return offsets[rows];
}

// A 63-bit hash of a set of positions.
SPBENCH_EXPORT int64_t spbench_hash_positions(int64_t count, const uint32_t* positions) {
  uint64_t hash = 0;
  for (int64_t i = 0; i < count; ++i) {
    uint64_t mixed = ~(uint64_t{positions[2 * i + 1]} << 32 | positions[2 * i]);
    mixed = (mixed ^ mixed >> 32) * 0x9e3779b97f4a7c15;
    mixed = (mixed ^ mixed >> 29) * 0xbf58476d1ce4e5b9;
    hash += mixed ^ mixed >> 32;
  }
  return hash >> 1;
}

}  // namespace spbench
