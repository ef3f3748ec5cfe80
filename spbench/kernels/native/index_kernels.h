// Loops over indices alone, which find the structure that the other kernels make use of.
#pragma once

#include "vectors.h"

namespace spbench::SPBENCH_ISA {

inline constexpr int kIndexWidth = kWidth<int32_t>;
using IndexBlock = Indices<kIndexWidth>;

// The columns of a run, as they are stored.
class ColumnsOf {
 public:
  SPBENCH_INLINE ColumnsOf(const Pattern& a, const Run& run)
      : first_(a.col + int64_t{run.entry} * a.index_stride()),
        stride_(a.index_stride()),
        count_(run.count) {}

  SPBENCH_INLINE uint32_t operator[](int64_t i) const { return first_[i * stride_]; }
  SPBENCH_INLINE bool has_blocks() const { return count_ >= kIndexWidth; }

  // The block from i, or the last one if that would overrun.
  SPBENCH_INLINE IndexBlock::V block(int64_t i) const {
    const int32_t* from = first_ + std::min(i, count_ - kIndexWidth) * stride_;
    return stride_ == 1 ? load<IndexBlock::V>(from) : IndexBlock::every_second(from);
  }

 private:
  const int32_t* first_;
  int64_t stride_, count_;
};

// Lists the COO entries in `range` that begin a run of one row. `starts` needs room for all.
inline int find_runs(const Pattern& a, Range range, int32_t* starts) {
  using I = IndexBlock;
  const int32_t* rows = a.row;
  int count = 0;
  starts[count++] = range.begin;
  int64_t i = range.begin + 1;
  for (; i + kIndexWidth <= range.end; i += kIndexWidth) {
    const unsigned same =
        I::equal(I::every_second(rows + 2 * i), I::every_second(rows + 2 * i - 2));
    count += I::list(same ^ I::kAll, i, starts + count);
  }
  for (; i < range.end; ++i) {
    if (rows[2 * i] != rows[2 * i - 2]) starts[count++] = i;
  }
  return count;
}

// Whether these COO entries or CSR rows are in range, and each position follows the one before.
inline bool ascends(const Pattern& a, Range units) {
  using I = IndexBlock;
  if (units.size() <= 0) return true;
  I::V faults{};
  bool sound = true;
  if (a.layout == Layout::kCoo) {
    const auto position = [&](int64_t i) {
      return uint64_t{uint32_t(a.row[2 * i])} << 32 | uint32_t(a.col[2 * i]);
    };
    const auto check = [&](int64_t i) {
      sound &= uint32_t(a.row[2 * i]) < a.rows && uint32_t(a.col[2 * i]) < a.cols &&
               (i == 0 || position(i - 1) < position(i));
    };
    int64_t i = units.begin;
    for (check(i++); i + kIndexWidth <= units.end; i += kIndexWidth) {
      const auto row = I::every_second(a.row + 2 * i), above = I::every_second(a.row + 2 * i - 2);
      const auto col = I::every_second(a.col + 2 * i), left = I::every_second(a.col + 2 * i - 2);
      faults |= (I::V)((row >= a.rows) | (col >= a.cols) | (row < above) |
                       ((row == above) & (col <= left)));
    }
    while (i < units.end) check(i++);
    return sound && I::equal(faults, I::V{}) == I::kAll;
  }
  // Columns may fall only where a row begins. Counting both saves a loop for each row.
  const int64_t begin = a.offsets[units.begin], end = a.offsets[units.end];
  if (begin < 0 || end < begin || end > a.slots) return false;
  int64_t falls = 0, i = begin + 1;
  for (int64_t row = units.begin; row < units.end; ++row) {
    const int64_t first = a.offsets[row], next = a.offsets[row + 1];
    if (next < first || next > end) return false;
    if (begin < first && first < next) falls -= a.col[first] <= a.col[first - 1];
  }
  for (; i + kIndexWidth <= end; i += kIndexWidth) {
    const auto col = load<I::V>(a.col + i);
    faults |= (I::V)(col >= a.cols);
    falls += __builtin_popcount(I::equal((I::V)(col > load<I::V>(a.col + i - 1)), I::V{}));
  }
  for (; i < end; ++i) sound &= uint32_t(a.col[i]) < a.cols, falls += a.col[i] <= a.col[i - 1];
  sound &= begin == end || uint32_t(a.col[begin]) < a.cols;
  return sound && falls == 0 && I::equal(faults, I::V{}) == I::kAll;
}

// Whether `count` entries from each of two have the same columns.
__attribute__((noinline)) inline bool same_columns(const Pattern& a, int32_t one, int32_t other,
                                                   int32_t count) {
  const ColumnsOf left(a, Run::of(0, one, count)), right(a, Run::of(0, other, count));
  int64_t i = 0;
  if (left.has_blocks()) {
    while (i < count && IndexBlock::equal(left.block(i), right.block(i)) == IndexBlock::kAll) {
      i += kIndexWidth;
    }
  } else {
    while (i < count && left[i] == right[i]) ++i;
  }
  return i >= count;
}

// The least range that holds a run's columns, read as unsigned and so not yet wrapped.
inline Range span_of(const Pattern& a, const Run& run) {
  const ColumnsOf cols(a, run);
  uint32_t least = UINT32_MAX, most = 0;
  if (cols.has_blocks()) {
    auto low = cols.block(0), high = low;
    for (int64_t i = kIndexWidth; i < run.count; i += kIndexWidth) {
      const auto block = cols.block(i);
      low = block < low ? block : low, high = block > high ? block : high;
    }
    least = IndexBlock::least(low), most = ~IndexBlock::least(~high);
  } else {
    for (int64_t i = 0; i < run.count; ++i) {
      least = std::min(least, cols[i]), most = std::max(most, cols[i]);
    }
  }
  return {least, int64_t{most} + 1};
}

}  // namespace spbench::SPBENCH_ISA
