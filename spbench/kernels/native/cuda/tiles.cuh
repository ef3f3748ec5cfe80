// Shares the slots out among warps in equal tiles, and reads a tile of any layout as entries.
#pragma once

#include "job.h"
#include "warp.cuh"

namespace spbench::cuda {

inline constexpr int kBlockWarps = 4;
inline constexpr int kBlock = kBlockWarps * kWarp;
// Each lane reads this many consecutive slots of a tile.
inline constexpr int kDepth = 4;
inline constexpr int kTile = kDepth * kWarp;

// A job and its split. The tiles of each panel of columns of each item are numbered in turn, and
// every warp takes an equal range of those numbers.
struct Plan : Job {
  uint32_t tiles;  // In one matrix.
  int64_t panels, total_tiles, tiles_per_warp;
  int group;  // The lanes that share an entry, a power of two.
};

// Consecutive tiles of one panel of one item.
struct Span {
  uint32_t item;
  int64_t panel;
  uint32_t first, last;  // Not including the last.

  // The slots, where each tile has kTile.
  SPBENCH_DEVICE uint32_t begin() const { return first * kTile; }
  SPBENCH_DEVICE uint32_t end() const { return last * kTile; }
};

// Calls visit(span) for this warp's share. All its lanes get the same spans.
template <class F>
SPBENCH_DEVICE void for_each_span(const Plan& plan, F&& visit) {
  int64_t next = (int64_t{blockIdx.x} * kBlockWarps + threadIdx.x / kWarp) * plan.tiles_per_warp;
  const int64_t end = min(next + plan.tiles_per_warp, plan.total_tiles);
  while (next < end) {
    const int64_t sheet = plan.total_tiles == plan.tiles ? 0 : next / plan.tiles;
    const uint32_t item = plan.panels == 1 ? sheet : sheet / plan.panels;
    const uint32_t first = next - sheet * plan.tiles;
    const uint32_t count = min(end - next, int64_t{plan.tiles - first});
    visit(Span{item, sheet - item * plan.panels, first, first + count});
    next += count;
  }
}

// The part of `array` that belongs to one item of the batch.
template <class T>
SPBENCH_DEVICE T* item_of(const Job& job, const Array& array, uint32_t item) {
  uint32_t position = 0, stride = 1;
#pragma unroll 1
  for (uint32_t axis = 0, varies = array.varies; varies; ++axis, varies >>= 1) {
    const uint32_t size = job.batch_sizes[axis];
    if (varies & 1) position += item % size * stride, stride *= size;
    item /= size;
  }
  return static_cast<T*>(array.data) + position * array.length;
}

using Indices = Pack<uint32_t, kDepth>;

// A lane's slots, with the transpose applied. Padding has kNone for `col`, but keeps a `row` that
// is in range, so that a bad column does not split its row.
struct Entries {
  Indices row, col;
};

// Turns -size..-1 into 0..size-1, and whatever is out of range into kNone.
SPBENCH_DEVICE uint32_t wrapped(uint32_t index, uint32_t size) {
  index = min(index, index + size);  // Sizes are below 2^31, so only a negative index comes round.
  return index < size ? index : kNone;
}

// Reads the tiles of a span in order. Whatever the offsets hold, a unit never exceeds their last
// position, and every search ends.
class Reader {
 public:
  SPBENCH_DEVICE Reader(const Job& job, uint32_t item)
      : job_(job),
        indices_(item_of<const uint32_t>(job, job.indices, item)),
        offsets_(item_of<const uint32_t>(job, job.offsets, item)) {}

  // The whole warp must call this, with the first slot of the tile.
  SPBENCH_DEVICE Entries read(uint32_t tile) {
    const uint32_t first = tile + lane() * kDepth;
    Indices rows, cols;
    if (job_.layout == Layout::kCoo) {
      const auto pairs =
          load_some<2 * kDepth>(indices_, 2 * uint64_t{first}, 2 * uint64_t{job_.slots}, kOutside);
#pragma unroll
      for (int i = 0; i < kDepth; ++i) rows[i] = pairs[2 * i], cols[i] = pairs[2 * i + 1];
    } else {
      cols = load_some<kDepth>(indices_, first, job_.slots, kOutside);
      rows = rows_of(tile, first);
    }
    Entries entries;
#pragma unroll
    for (int i = 0; i < kDepth; ++i) {
      const uint32_t row = wrapped(rows[i], job_.rows), col = wrapped(cols[i], job_.cols);
      entries.row[i] = job_.transpose ? col : row;
      entries.col[i] = entries.row[i] == kNone ? kNone : job_.transpose ? row : col;
    }
    return entries;
  }

 private:
  static constexpr uint32_t kOutside = INT32_MAX;

  // The warp finds the units at both ends of the tile, and each lane then searches between them.
  SPBENCH_DEVICE Indices rows_of(uint32_t tile, uint32_t first) {
    const uint32_t start = __ldg(offsets_);
    if (last_unit_ == kNone) {
      int shift = 0;
      while (job_.units >> shift >= kWarp) shift += 5;
      last_unit_ = search_together(0, tile, shift, false);
    }
    uint32_t unit = last_unit_;
    last_unit_ = search_together(unit, tile + kTile - 1, 0, true);
    unit = bisect(unit, first);
    uint32_t end = end_of(unit);
    Indices rows;
#pragma unroll
    for (int i = 0; i < kDepth; ++i) {
      const uint32_t slot = first + i;
      if (slot >= end) {
        end = end_of(++unit);
        if (slot >= end) unit = bisect(unit, slot), end = end_of(unit);  // Over empty rows.
      }
      rows[i] = slot >= start && unit < job_.units ? unit : kOutside;
    }
    return rows;
  }

  // The last unit from `low` on that starts at or before `slot`. Each round makes 32 probes,
  // 2^shift apart. While `widening`, a round that falls short is followed by a coarser one.
  SPBENCH_DEVICE uint32_t search_together(uint32_t low, uint32_t slot, int shift,
                                          bool widening) const {
#pragma unroll 1
    while (shift >= 0) {
      const uint64_t probe = low + (uint64_t(lane() + 1) << shift);
      const bool before = probe <= job_.units && __ldg(offsets_ + probe) <= slot;
      const uint32_t count = __popc(__ballot_sync(kAllLanes, before));
      low += count << shift;
      widening = widening && count == kWarp;
      shift += widening ? 5 : -5;
    }
    return low;
  }

  // The same for one lane, within the tile's units.
  SPBENCH_DEVICE uint32_t bisect(uint32_t low, uint32_t slot) const {
#pragma unroll 1
    for (uint32_t high = last_unit_; low < high;) {
      const uint32_t middle = (low + high + 1) / 2;
      __ldg(offsets_ + middle) <= slot ? low = middle : high = middle - 1;
    }
    return low;
  }

  SPBENCH_DEVICE uint32_t end_of(uint32_t unit) const {
    return unit < last_unit_ ? __ldg(offsets_ + unit + 1) : kNone;
  }

  const Job& job_;
  const uint32_t *indices_, *offsets_;
  uint32_t last_unit_ = kNone;  // That of the last slot read.
};

}  // namespace spbench::cuda
