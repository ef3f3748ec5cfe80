// Lays a canonical CSR matrix out in slices, on the host. layouts.py describes the result.
#include <array>
#include <new>

#include "long_rows.h"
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

// Describes the ordered slices as plan.h reads them.
template <class Index>
class Describer {
 public:
  Describer(const Pattern& a, int32_t* words) : a_(a), words_(words) {}

  // Returns the number of words.
  int64_t describe(int64_t count, const int32_t* lane_rows, const int64_t* offsets) {
    at_ = Slices::words_for(count);
    std::fill_n(words_, at_, 0);
    std::vector<Target> sample;
    int64_t unit = -1, work = 0, samples = 0, passed = 0;
    Slice slice{};
    for (const int32_t i : by_rows(count, lane_rows)) {
      const int32_t* rows = lane_rows + int64_t{i} * kLanes;
      const int64_t slots = offsets[i + 1] - offsets[i];
      const bool is_wide = rows[0] == rows[1];
      // Wide rows go together, since they may have the same columns.
      const bool goes_on = is_wide && slice.rows == Slice::kWide && slice.diagonals < kMostWide &&
                           slice.row + slice.diagonals == uint32_t(rows[0]) &&
                           slots < kWindowEntries / kMostWide;
      if (!goes_on) {
        slice =
            {uint32_t(offsets[i] / kLanes), uint32_t(at_), uint32_t(rows[0]), 0, 0, Slice::kWide},
        ++unit;
      }
      if (is_wide) {
        ++slice.diagonals, work += slots / Slices::kCyclesPerWork;
      } else {
        add_steps(slice, rows, slots / kLanes);
        work += slice.diagonals + 4 * slice.gathered + 5 * (slice.rows == Slice::kListed);
      }
      words_[3 + unit] = std::min<int64_t>(work, INT32_MAX);
      write_as(words_ + 3 + count + unit * Slices::kWordsEach, slice);
      for (int64_t slot; (slot = sampled(samples) - passed) < slots; ++samples) {
        const uint32_t col =
            is_wide ? col_at(rows[0], slot) : col_at(rows[slot % kLanes], slot / kLanes);
        if (col < a_.cols) sample.push_back({int32_t(unit), col});
      }
      passed += slots;
    }
    // The slices move up to follow the totals of as many as there now are.
    const int64_t units = unit + 1;
    std::memmove(words_ + 3 + units, words_ + 3 + count, units * sizeof(Slice));
    keep_frequent(sample);
    for (const Target target : sample) append(target);
    words_[0] = units, words_[1] = sample.size();
    return at_;
  }

 private:
  static constexpr int kMostWide = 12, kMostDiagonals = 3;

  // The slices in order of the band that holds their middle row. Threads then share few cache
  // lines of the result, even in a matrix of one window, and values are still read in long streams.
  std::vector<int32_t> by_rows(int64_t count, const int32_t* lane_rows) const {
    constexpr int kBands = 32;
    std::vector<int32_t> bands[kBands + 1], all;
    for (int64_t i = 0; i < count; ++i) {
      bands[a_.offsets[lane_rows[i * kLanes + kLanes / 2]] * int64_t{kBands} / a_.entries]
          .push_back(i);
    }
    for (const auto& band : bands) all.insert(all.end(), band.begin(), band.end());
    return all;
  }

  uint32_t col_at(uint32_t row, int64_t k) const {
    const bool is_stored = row < a_.rows && k < a_.offsets[row + 1] - a_.offsets[row];
    return is_stored ? a_.col[a_.offsets[row] + k] : Index(-1);
  }

  template <class Record>
  void append(const Record& record) {
    write_as(words_ + at_, record), at_ += sizeof record / 4;
  }

  void add_steps(Slice& slice, const int32_t* rows, int steps) {
    Gathered<Index> all[kWideRow];
    std::array<Index, kLanes> listed;
    slice.rows = Slice::kConsecutive;
    for (int lane = 0; lane < kLanes; ++lane) {
      const uint32_t row = listed[lane] = rows[lane];
      if (row != slice.row + lane || row >= a_.rows) slice.rows = Slice::kListed;
      const Range own = row < a_.rows ? a_.entries_of(row) : Range{0, 0};
      for (int k = 0; k < steps; ++k)
        all[k].cols[lane] = k < own.size() ? a_.col[own.begin + k] : -1;
    }
    for (int step = 0; step < steps; ++step) {
      all[step].step = step;
      if (!add_diagonals(slice, all[step])) all[slice.gathered++] = all[step];
    }
    for (int i = 0; i < slice.gathered; ++i) append(all[i]);
    if (slice.rows == Slice::kListed) append(listed);
  }

  // Returns whether a few diagonals cover the step, and then adds them.
  bool add_diagonals(Slice& slice, const Gathered<Index>& step) {
    const Index* cols = step.cols;
    int breaks = 0;
    for (int lane = 1; lane < kLanes; ++lane) breaks += Index(cols[lane] - cols[lane - 1]) > 1;
    if (breaks > 2 * kMostDiagonals) return false;
    const auto lanes_on = [&](int64_t base, int slope) {
      unsigned lanes = 0;
      for (int lane = 0; lane < kLanes; ++lane)
        lanes |= (cols[lane] == base + slope * lane) << lane;
      return lanes;
    };
    Diagonal found[kMostDiagonals];
    int count = 0;
    for (unsigned left = lanes_on(Index(-1), 0) ^ UINT16_MAX; left; left ^= found[count++].lanes) {
      if (count == kMostDiagonals) return false;
      const int lane = __builtin_ctz(left);
      const int64_t col = cols[lane], base = col - lane;
      const unsigned along = base >= 0 && base + kLanes <= a_.cols ? lanes_on(base, 1) & left : 0;
      const unsigned shared = along == left ? 0 : lanes_on(col, 0) & left;
      const bool is_along = __builtin_popcount(along) >= __builtin_popcount(shared);
      found[count] = {int32_t(is_along ? base : ~col), uint16_t(is_along ? along : shared),
                      uint16_t(step.step)};
    }
    for (int i = 0; i < count; ++i) append(found[i]), ++slice.diagonals;
    return true;
  }

  Pattern a_;
  int32_t* words_;
  int64_t at_ = 0;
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

// `words` needs room for 21 a slice, 18 a step and 8 more. Returns their number, or -1 if memory
// ran out.
SPBENCH_EXPORT int64_t spbench_describe_slices(int64_t rows, int64_t cols, const int32_t* col,
                                               const int32_t* offsets, int64_t count,
                                               const int32_t* lane_rows, const int64_t* slots,
                                               int32_t* words) try {
  const Pattern a = Pattern::csr(rows, cols, col, offsets, offsets[rows]);
  if (Slices::are_narrow(a)) return Describer<uint16_t>(a, words).describe(count, lane_rows, slots);
  return Describer<uint32_t>(a, words).describe(count, lane_rows, slots);
} catch (const std::bad_alloc&) {
  return -1;
}

// Moves values from the order of the rows to that of the slices.
SPBENCH_EXPORT int64_t spbench_fill_slices(int64_t dtype, int64_t rows, const int32_t* offsets,
                                           const int32_t* starts, int64_t slots, const void* from,
                                           void* to) {
  Pattern a = Pattern::csr(rows, 0, nullptr, offsets, offsets[rows]);
  a.layout = Layout::kSliced, a.starts = starts, a.slots = slots;
  return with_type(Dtype(dtype), [&](auto zero) {
    using T = decltype(zero);
    reorder_values(a, static_cast<const T*>(from), static_cast<T*>(to), true, {});
  });
}

}  // namespace spbench
