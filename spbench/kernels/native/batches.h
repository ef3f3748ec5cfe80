// Collects runs and entries into batches for the panel kernels, in an order that reuses what has
// been loaded. The order depends on the indices alone, so results repeat bit for bit.
#pragma once

#include <functional>

#include "isa.h"

namespace spbench {

// How a batch of runs may be rearranged.
struct Tiling {
  int tallest = 1;        // The most rows with the same columns that the kernels take together.
  int64_t row_bytes = 0;  // Of the dense operand, or 0 for no tiles of columns.
  // Tiles read a little of each of many rows, too many for the processor to fetch ahead.
  const void* values = nullptr;
  int64_t value_bytes = 0;
};

class RunBatch {
 public:
  // Takes runs in groups of `height`.
  using Kernel = std::function<void(int height, const Run*, int count)>;

  RunBatch(const Pattern& a, Tiling tiling, Kernel kernel)
      : a_(a), tiling_(tiling), kernel_(std::move(kernel)) {}

  // Whether rows are on average well enough filled for tiles of columns.
  static bool may_tile(const Pattern& a, int64_t row_bytes);

  // Calls fill(add), and has the kernel take each run given to add(run, wanted).
  template <class F>
  SPBENCH_INLINE void take(F&& fill) const {
    Run runs[kCapacity];
    int64_t count = 0, entries = 0;
    // Without a branch on `wanted`, which may be unpredictable.
    fill([&](Run run, bool wanted = true) SPBENCH_INLINE_LAMBDA {
      // Field by field, since a wider copy would wait for the stores that made them.
      runs[count] = {run.row, run.entry, run.count, run.slot, run.stride, run.fresh};
      count += wanted, entries += run.count;
      if (count == kCapacity) flush(runs, std::exchange(count, 0), std::exchange(entries, 0));
    });
    flush(runs, count, entries);
  }

 private:
  static constexpr int kCapacity = 192;

  void flush(Run* runs, int count, int64_t entries) const;
  int without_groups(Run* runs, int count) const;
  int without_tiled(Run* runs, int count) const;
  void take_pieces_below(uint32_t bound, Run* runs, int count) const;

  Pattern a_;
  Tiling tiling_;
  Kernel kernel_;
};

}  // namespace spbench
