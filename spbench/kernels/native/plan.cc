// Writes the row plan and the column plan of plan.h, on the host, for a canonical CSR matrix.
#include "transposition.h"

namespace spbench {

// `plan` has a word for each row. Returns the number of entries in rows that have a use for theirs.
SPBENCH_EXPORT int64_t spbench_plan_rows(int64_t rows, const int32_t* cols, const int32_t* offsets,
                                         int32_t* plan) {
  // A shifted row is summed term by term, so a very long one would lose digits.
  constexpr int32_t kShortest = 8, kLongestShifted = 1024;
  int64_t alike = 0;
  Likeness next{};
  for (int64_t row = rows - 1, next_length = -1; row >= 0; --row) {
    const int32_t *own = cols + offsets[row], length = offsets[row + 1] - offsets[row];
    int32_t blocks = 0;
    for (int32_t i = 0; i <= length - kLanes; i += kLanes)
      blocks += own[i + kLanes - 1] - own[i] == kLanes - 1;
    Likeness like{1, 1, length >= 2 * kLanes && 4 * blocks > 3 * (length / kLanes)};
    if (length >= kShortest && length == next_length) {
      const int32_t shift = own[length] - own[0];
      int32_t same = 0;
      while (same < length && own[length + same] - own[same] == shift) ++same;
      if (same == length && shift == 0) like.same = std::min(next.same + 1, UINT8_MAX);
      if (same == length && shift == 1 && length <= kLongestShifted) {
        like.shifted = std::min(next.shifted + 1, UINT16_MAX);
      }
    }
    alike += like.same > 1 ? length : 0;
    write_as(plan + row, next = like), next_length = length;
  }
  return alike;
}

SPBENCH_EXPORT int64_t spbench_column_plan_size(int64_t rows, int64_t cols, int64_t entries) {
  const Pattern a = Pattern::csr(rows, cols, nullptr, nullptr, entries);
  return ByColumn::packed_for(a).words_for(a);
}

// `plan` is of that size, and all zero.
SPBENCH_EXPORT int64_t spbench_plan_columns(int64_t rows, int64_t cols, const int32_t* col,
                                            const int32_t* offsets, int32_t* plan) {
  const Pattern a = Pattern::csr(rows, cols, col, offsets, offsets[rows]);
  const ByColumn packed = ByColumn::packed_for(a);
  char* const items = reinterpret_cast<char*>(plan + cols + 2);
  count_columns(a, plan);
  return sort_columns(a, {0, cols}, plan, [=](int64_t place, uint64_t row, uint64_t slot) {
    char* to = items + place * packed.bytes;
    write_as(to, read_as<uint64_t>(to) | row | slot << packed.row_bits);
  });
}

}  // namespace spbench
