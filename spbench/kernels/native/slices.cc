// Describes ordered slices as plan.h reads them, on the host.
#include <array>
#include <new>

#include "long_rows.h"

namespace spbench {
namespace {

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
                           slots < kLongestJoined;
      if (!goes_on) {
        slice = {
            uint32_t(offsets[i] / kLanes), uint32_t(at_), uint32_t(rows[0]), 0, 0, Slice::kWide};
        ++unit;
      }
      if (is_wide) {
        ++slice.diagonals, work += slots / Slices::kCyclesPerWork;
      } else {
        add_steps(slice, rows, slots / kLanes);
        work += 2 * slice.diagonals + 4 * slice.gathered + 5 * (slice.rows == Slice::kListed);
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
  static constexpr int kMostWide = 12, kLongestJoined = 2048, kMostDiagonals = 3;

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

}  // namespace spbench
