// What is worked out once for a pattern: its ordering, its elimination tree, and the size of its
// factors.
#pragma once

#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

namespace spbench {

using Indices = std::vector<int32_t>;

// A square matrix's positions as a BCOO lists them, with repeats, padding and negative indices.
struct Positions {
  int32_t size;
  int64_t slots;
  const int32_t* pairs;

  // Calls f(slot, row, col) for each slot that is not padding.
  template <class F>
  void for_each(F&& f) const {
    const auto wrapped = [&](int32_t i) { return uint32_t(i < 0 ? i + size : i); };
    for (int64_t slot = 0; slot < slots; ++slot) {
      const uint32_t row = wrapped(pairs[2 * slot]), col = wrapped(pairs[2 * slot + 1]);
      if (row < uint32_t(size) && col < uint32_t(size)) f(slot, int32_t(row), int32_t(col));
    }
  }
};

enum class Method {
  kCholesky,
  kLu,  // Ordered for pivots on the diagonal, if the pattern is nearly symmetric.
  kLuWithAnyPivots,
};

struct Analysis {
  Method method;
  Indices pairs;  // As they were given.
  // By columns. For Cholesky, the upper triangle after ordering. For LU, the matrix as it is.
  Indices offsets, rows;
  Indices targets;  // Each slot's entry there.
  Indices places;   // Each column's place after ordering.
  Indices tree;
  Indices factor_offsets;  // For Cholesky.
  bool keeps_diagonal = false, has_empty_line = false;
  int64_t factor_entries = 0;  // Exact for Cholesky. For LU it depends on the pivots.
};

struct TooMuchFill : std::runtime_error {
  int64_t entries;
  explicit TooMuchFill(int64_t entries)
      : std::runtime_error("the factors would have about " + std::to_string(entries) +
                           " entries, which is more than memory can hold"),
        entries(entries) {}
};

// The latest analyses are kept, and shared between threads.
std::shared_ptr<const Analysis> analysis_of(const Positions& a, Method method,
                                            int64_t most_entries);

}  // namespace spbench
