// Puts the values of a canonical CSR matrix in slices, on the host. layouts.py describes them.
#include <array>
#include <new>
#include <vector>

#include "rearranging.h"

namespace spbench {
namespace {

// Rows are sorted by length only within a window, to keep the matrix's locality.
constexpr int64_t kWindowRows = 4096, kWindowEntries = 32768;

// Decides which rows share a slice, and so the order of the values. Checkpoints hold them in that
// order, so for a given pattern it must never change.
class Order {
 public:
  Order(const int32_t* indptr, int32_t rows, int32_t* lane_rows, int64_t* offsets)
      : indptr_(indptr), rows_(rows), lane_rows_(lane_rows), offsets_(offsets) {
    offsets_[0] = 0;
  }

  int64_t plan() {
    int64_t pooled_entries = 0;
    for (int32_t first = 0; first < rows_; first += kLanes) {
      const int32_t end = std::min(first + kLanes, rows_);
      if (end - first == kLanes && add_if_even(first)) continue;
      for (int32_t row = first; row < end; ++row) {
        if (length(row) >= kWideRow) {
          add_wide(row);
        } else {
          pool_.push_back(row), pooled_entries += length(row);
        }
      }
      if (int64_t(pool_.size()) >= kWindowRows || pooled_entries >= kWindowEntries) {
        add_pool(false), pooled_entries = 0;
      }
    }
    add_pool(true);
    return slices_;
  }

 private:
  int32_t length(int32_t row) const { return indptr_[row + 1] - indptr_[row]; }

  int32_t* add_slice(int64_t steps) {
    offsets_[slices_ + 1] = offsets_[slices_] + steps * kLanes;
    return lane_rows_ + slices_++ * kLanes;
  }

  void add_wide(int32_t row) {
    std::fill_n(add_slice((length(row) + kLanes - 1) / kLanes), kLanes, row);
  }

  // Neighbouring rows of like length stay together, as their columns are often neighbours too.
  bool add_if_even(int32_t first) {
    int64_t longest = 0;
    for (int lane = 0; lane < kLanes; ++lane) {
      longest = std::max<int64_t>(longest, length(first + lane));
    }
    const int64_t entries = indptr_[first + kLanes] - indptr_[first];
    if (longest >= kWideRow || longest * kLanes > entries + entries / 16) return false;
    int32_t* lanes = add_slice(longest);
    for (int lane = 0; lane < kLanes; ++lane) lanes[lane] = first + lane;
    return true;
  }

  // Slices the pooled rows, longest first. Those short of a full slice wait for the next window.
  void add_pool(bool last) {
    std::array<int32_t, kWideRow + 1> starts{};
    for (int32_t row : pool_) ++starts[kWideRow - length(row)];
    for (int i = 0; i < kWideRow; ++i) starts[i + 1] += starts[i];
    sorted_.resize(pool_.size());
    for (int32_t row : pool_) sorted_[starts[kWideRow - 1 - length(row)]++] = row;
    auto next = sorted_.begin();
    while (sorted_.end() - next >= (last ? 1 : kLanes)) {
      const int count = std::min<int64_t>(kLanes, sorted_.end() - next);
      int32_t* lanes = add_slice(length(*next));
      std::fill(std::copy_n(next, count, lanes), lanes + kLanes, rows_);
      if (!std::is_sorted(lanes, lanes + count)) std::sort(lanes, lanes + count);
      next += count;
    }
    pool_.assign(next, sorted_.end());
  }

  const int32_t* indptr_;
  int32_t rows_;
  int32_t* lane_rows_;
  int64_t* offsets_;
  int64_t slices_ = 0;
  std::vector<int32_t> pool_, sorted_;
};

}  // namespace

// `lane_rows` and `slots` need room for rows / 16 + entries / 128 + 2 slices. Gives each slice's
// rows and first slot, and each row's first slot. Returns the number of slices, or -1 if memory ran
// out.
SPBENCH_EXPORT int64_t spbench_order_slices(int64_t rows, const int32_t* offsets,
                                            int32_t* lane_rows, int64_t* slots,
                                            int32_t* starts) try {
  const int64_t count = Order(offsets, rows, lane_rows, slots).plan();
  // Backwards, so that a wide row starts at its first lane.
  for (int64_t i = count * kLanes - 1; i >= 0; --i) {
    if (lane_rows[i] < rows) starts[lane_rows[i]] = slots[i / kLanes] + i % kLanes;
  }
  return count;
} catch (const std::bad_alloc&) {
  return -1;
}

// The number of steps whose 16 columns are all consecutive or all equal.
SPBENCH_EXPORT int64_t spbench_count_regular_steps(int64_t rows, const int32_t* cols,
                                                   const int32_t* offsets, int64_t count,
                                                   const int32_t* lane_rows) {
  int64_t regular = 0;
  for (const int32_t* own = lane_rows; own < lane_rows + count * kLanes; own += kLanes) {
    if (own[kLanes - 1] >= rows) continue;
    const int64_t stride = own[0] == own[1] ? kLanes : 1;
    int64_t first[kLanes], steps = INT32_MAX;
    for (int lane = 0; lane < kLanes; ++lane) {
      first[lane] = offsets[own[lane]] + (stride > 1) * lane;
      steps = std::min(steps, (offsets[own[lane] + 1] - offsets[own[lane]]) / stride);
    }
    for (int64_t k = 0; k < steps * stride; k += stride) {
      const int64_t base = cols[first[0] + k], slope = cols[first[1] + k] != base;
      int lane = 1;
      while (lane < kLanes && cols[first[lane] + k] == base + slope * lane) ++lane;
      regular += lane == kLanes;
    }
  }
  return regular;
}

// Moves values from the order of the rows to that of the slices.
SPBENCH_EXPORT int64_t spbench_fill_slices(int64_t dtype, int64_t rows, int64_t cols,
                                           const int32_t* offsets, int64_t slots,
                                           const int32_t* starts, const int32_t* words,
                                           int64_t size, const void* from, void* to) {
  Pattern a = Pattern::csr(rows, cols, nullptr, offsets, offsets[rows]);
  a.layout = Layout::kSliced, a.starts = starts, a.slots = slots, a.slices = {words, size};
  return with_type(Dtype(dtype), [&](auto zero) {
    using T = decltype(zero);
    reorder_values(a, static_cast<const T*>(from), static_cast<T*>(to), true, {});
  });
}

}  // namespace spbench
