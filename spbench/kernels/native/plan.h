// What `prepare` decides for a pattern, as the kernels read it. plan.cc and slices.cc write it.
// None of it is stored, so it may change freely. A wrong plan gives wrong sums, but stays in
// bounds.
#pragma once

#include "pattern.h"

namespace spbench {

// How far ahead the loops fetch the dense rows of coming entries.
inline constexpr int kEntriesAhead = 10;

// Indices below this limit are kept in 16 bits.
inline constexpr uint32_t kNarrowBelow = UINT16_MAX;

// The row plan has one of these for each row. The columns may follow, in 16 bits each.
struct Likeness {
  uint16_t shifted;    // So many rows from here on each have the columns of the one before, plus 1.
  uint8_t same;        // So many have the same columns.
  uint8_t contiguous;  // Whether most blocks of 16 entries have consecutive columns.

  static SPBENCH_INLINE bool is_known(const Pattern& a) { return a.row_plan.size >= a.rows; }
  static SPBENCH_INLINE Likeness of(const Pattern& a, int64_t row) {
    return read_as<Likeness>(a.row_plan.data + row);
  }
};

inline const uint16_t* narrow_columns(const Pattern& a) {
  if (a.row_plan.size < a.rows + (a.entries + 1) / 2) return nullptr;
  return reinterpret_cast<const uint16_t*>(a.row_plan.data + a.rows);
}

// The entries in order of their columns. Each has its row and its place among the values by rows,
// in as few bytes as will hold both. The column plan has the columns' offsets, and then these.
struct ByColumn {
  struct Item {
    uint64_t row, slot;
  };
  const char* data = nullptr;
  int64_t bytes = 8;
  int row_bits = 32, slot_bits = 32;

  static ByColumn packed_for(const Pattern& a) {
    const int rows = 32 - __builtin_clz(a.rows | 1), slots = 64 - __builtin_clzll(a.entries | 1);
    return {nullptr, (rows + slots + 7) / 8, rows, slots};
  }

  // With the offsets, and room for loops to read ahead.
  int64_t words_for(const Pattern& a) const {
    return a.cols + int64_t{2} + ((a.entries + kEntriesAhead) * bytes + 8) / 4;
  }

  SPBENCH_INLINE Item read(const char* from) const {
    const uint64_t both = read_as<uint64_t>(from), one = 1;
    return {both & ((one << row_bits) - 1), both >> row_bits & ((one << slot_bits) - 1)};
  }
};

// A unit of work, and a row of the result that it adds to.
struct Target {
  int32_t unit;
  uint32_t row;
};

// Some lanes of one step. Their columns are base + lane, or all ~base if that is negative.
struct Diagonal {
  int32_t base;
  uint16_t lanes, step;
};

// A step with a column for each lane. Those of padding are out of range.
template <class Index>
struct Gathered {
  uint32_t step;
  Index cols[kLanes];
};

// From word `at` on lie its diagonals, its gathered steps, and if they are listed, its rows.
struct Slice {
  enum Rows : uint8_t { kConsecutive, kListed, kWide };
  uint32_t first_step, at, row;
  uint16_t diagonals;  // For kWide, the number of consecutive wide rows that stand in its place.
  uint8_t gathered;
  Rows rows;
};

// The array has the numbers of slices and of targets; the running total of the slices' work; the
// slices; what they point to; and a sample of the targets that a transposed product often adds to.
class Slices {
 public:
  static constexpr int kCyclesPerWork = 4, kWordsEach = sizeof(Slice) / 4;

  explicit Slices(const Pattern& a) : words_(a.slices), last_step_(a.slots / kLanes - 1) {
    if (words_.size < 3 || last_step_ < 0) return;
    const int64_t count = uint32_t(words_.data[0]), targets = uint32_t(words_.data[1]);
    if (words_for(count) + 2 * targets <= words_.size) count_ = count, targets_ = targets;
  }

  static int64_t words_for(int64_t count) { return 3 + count * (1 + kWordsEach); }
  static bool are_narrow(const Pattern& a) { return std::max(a.rows, a.cols) < kNarrowBelow; }

  // A matrix with a row for each slice, as long as that slice's work.
  Pattern as_work() const {
    if (count_ == 0) return Pattern::csr(0, 0, nullptr, nullptr, 0);
    return Pattern::csr(count_, 0, nullptr, words_.data + 2, uint32_t(words_.data[2 + count_]));
  }

  int64_t target_count() const { return targets_; }
  Target target(int64_t i) const {
    return read_as<Target>(words_.data + words_.size - 2 * (targets_ - i));
  }

  // One that points out of bounds comes back empty.
  template <class Index>
  SPBENCH_INLINE Slice at(int64_t i) const {
    const Slice s = read_as<Slice>(words_.data + 3 + count_ + i * kWordsEach);
    const int64_t bytes = s.diagonals * sizeof(Diagonal) + s.gathered * sizeof(Gathered<Index>) +
                          (s.rows != Slice::kConsecutive) * kLanes * sizeof(Index);
    const bool fits = s.rows == Slice::kWide || s.at + bytes / 4 <= words_.size;
    return SPBENCH_LIKELY(fits) ? s : Slice{};
  }

  SPBENCH_INLINE const Diagonal* diagonals_of(Slice s) const {
    return reinterpret_cast<const Diagonal*>(words_.data + s.at);
  }
  template <class Index>
  SPBENCH_INLINE const Index* listed_rows(Slice s) const {
    const auto* gathered = reinterpret_cast<const Gathered<Index>*>(diagonals_of(s) + s.diagonals);
    return reinterpret_cast<const Index*>(gathered + s.gathered);
  }
  SPBENCH_INLINE int64_t first_slot(Slice s, int64_t step) const {
    return std::min(s.first_step + step, last_step_) * kLanes;
  }

 private:
  Words words_;
  int64_t last_step_, count_ = 0, targets_ = 0;
};

}  // namespace spbench
