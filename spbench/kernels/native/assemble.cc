// Sorts and merges triplets into CSR, on the host.
#include <algorithm>
#include <cstring>
#include <new>
#include <vector>

#include "pattern.h"

namespace spbench {
namespace {

template <class T>
struct Triplets {
  const int32_t *row, *col;
  const T* values;
  int64_t count, row_stride, col_stride;
  uint32_t rows, cols;

  // Calls visit(row, col, value) for each entry that is not padding.
  template <class F>
  SPBENCH_INLINE void for_each(F&& visit) const {
    for (int64_t i = 0; i < count; ++i) {
      uint32_t r = row[i * row_stride], c = col[i * col_stride];
      if (wrap(r, rows) && wrap(c, cols)) visit(r, c, values[i]);
    }
  }
};

// Copies triplets that are already in order, without repeats. Returns false if they are not.
template <class T>
bool copy_canonical(const Triplets<T> in, int32_t* offsets, int32_t* cols, T* values) {
  int64_t last = -1;
  int32_t count = 0;
  std::fill_n(offsets, size_t{in.rows} + 1, 0);
  for (int64_t i = 0; i < in.count; ++i) {
    uint32_t row = in.row[i * in.row_stride], col = in.col[i * in.col_stride];
    if (!wrap(row, in.rows) || !wrap(col, in.cols)) continue;
    const int64_t position = int64_t{row} << 32 | col;
    if (position <= last) return false;
    last = position;
    cols[count] = col, values[count] = in.values[i];
    offsets[row + 1] = ++count;
  }
  for (uint32_t row = 0; row < in.rows; ++row) {
    offsets[row + 1] = std::max(offsets[row + 1], offsets[row]);
  }
  return true;
}

// Sorts one row by column. Repeats keep their order, so that their sum does not vary.
template <class T>
void sort_row(int32_t* cols, T* values, int32_t count, std::vector<uint64_t>& keys,
              std::vector<T>& unsorted) {
  keys.resize(count);
  unsorted.assign(values, values + count);
  for (int32_t i = 0; i < count; ++i) keys[i] = uint64_t(cols[i]) << 32 | i;
  std::sort(keys.begin(), keys.end());
  for (int32_t i = 0; i < count; ++i) {
    cols[i] = keys[i] >> 32;
    values[i] = unsorted[uint32_t(keys[i])];
  }
}

template <class T>
int64_t assemble(const Triplets<T> in, int32_t* offsets, int32_t* cols, T* values) {
  if (copy_canonical(in, offsets, cols, values)) return offsets[in.rows];

  std::vector<int32_t> ends(size_t{in.rows} + 1);
  in.for_each([&](uint32_t row, uint32_t, T) { ++ends[row + 1]; });
  for (uint32_t row = 0; row < in.rows; ++row) ends[row + 1] += ends[row];
  in.for_each([&](uint32_t row, uint32_t col, T value) {
    const int32_t slot = ends[row]++;
    cols[slot] = col, values[slot] = value;
  });

  std::vector<uint64_t> keys;
  std::vector<T> unsorted;
  int32_t count = 0, begin = 0;
  for (uint32_t row = 0; row < in.rows; begin = ends[row++]) {
    const int32_t end = ends[row];
    if (!std::is_sorted(cols + begin, cols + end)) {
      sort_row(cols + begin, values + begin, end - begin, keys, unsorted);
    }
    offsets[row] = count;
    for (int32_t slot = begin, last = -1; slot < end; ++slot) {
      if (cols[slot] == last) {
        values[count - 1] += values[slot];
      } else {
        last = cols[count] = cols[slot];
        values[count++] = values[slot];
      }
    }
  }
  return offsets[in.rows] = count;
}

}  // namespace

// `offsets` has room for rows + 1, and the other outputs for `count`. Strides are in elements.
// Returns the number of entries, or -1 if memory ran out.
SPBENCH_EXPORT int64_t spbench_assemble(int64_t dtype, int64_t rows, int64_t cols, int64_t count,
                                        const int32_t* row, int64_t row_stride, const int32_t* col,
                                        int64_t col_stride, const void* values, int32_t* offsets,
                                        int32_t* out_cols, void* out_values) try {
  int64_t entries = -1;
  with_type(Dtype(dtype), [&](auto zero) {
    using T = decltype(zero);
    const Triplets<T> in{row,
                         col,
                         static_cast<const T*>(values),
                         count,
                         row_stride,
                         col_stride,
                         uint32_t(rows),
                         uint32_t(cols)};
    entries = assemble(in, offsets, out_cols, static_cast<T*>(out_values));
  });
  return entries;
} catch (const std::bad_alloc&) {
  return -1;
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

}  // namespace spbench
