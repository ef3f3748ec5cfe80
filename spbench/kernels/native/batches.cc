#include "batches.h"

namespace spbench {
namespace {

// In shorter runs, looking for structure costs more than it saves.
constexpr int kLeastRun = 16;
// Tiles take runs in pieces of one length, so that the kernel's loop always ends as predicted.
constexpr int32_t kPiece = 32;
// The dense rows that a piece spans should be about the L1 cache's size, and each be used this
// often.
constexpr int64_t kTileBytes = 64 << 10, kLeastReuse = 3;

}  // namespace

bool RunBatch::may_tile(const Pattern& a, int64_t row_bytes) {
  const int64_t bytes = a.cols * row_bytes;
  // Narrower vectors take longer over a row than the L2 cache takes to deliver it.
  const int64_t least = instruction_set().vector_bytes == 64 ? 2 * kTileBytes : kCachedBytes;
  return row_bytes >= 2 * kCacheLine && bytes >= least &&
         a.entries / std::max(a.rows, 1u) >= kPiece * bytes / kTileBytes;
}

// Only fresh runs move ahead of others, so each row is still started before it is added to.
void RunBatch::flush(Run* runs, int count, int64_t entries) const {
  if (entries >= kLeastRun * count) count = without_tiled(runs, without_groups(runs, count));
  if (count > 0) kernel_(1, runs, count);
}

// Has the kernel take neighbours with the same columns together. Returns how many runs are left.
int RunBatch::without_groups(Run* runs, int count) const {
  if (tiling_.tallest == 1) return count;
  const auto same_columns = instruction_set().indices.same_columns;
  const bool is_planned = Likeness::is_known(a_);
  const auto last_column = [&](const Run& run) {
    return a_.col[(run.entry + int64_t{run.count - 1}) * a_.index_stride()];
  };
  const auto are_alike = [&](const Run& a, const Run& b) {
    const bool may_be = (a.count == b.count) & (a.count >= kLeastRun) & (a.stride == b.stride);
    if (!may_be || !a.fresh || !b.fresh) return false;
    if (is_planned) return b.row - a.row < Likeness::of(a_, a.row).same;
    return last_column(a) == last_column(b) && same_columns(a_, a.entry, b.entry, a.count);
  };
  Run grouped[kTallest - 1][kCapacity];
  int sizes[kTallest - 1] = {}, left = 0;
  for (int i = 0, end; i < count; i = end) {
    for (end = i + 1; end < count && are_alike(runs[i], runs[end]);) ++end;
    if (end == i + 1) runs[left++] = runs[i++];
    for (int height; i < end; i += height) {
      height = std::min(end - i, kTallest);
      if (end - i == height + 1) --height;  // Leaves no row by itself.
      std::copy_n(runs + i, height, grouped[height - 2] + sizes[height - 2]);
      sizes[height - 2] += height;
    }
  }
  for (int height = 2; height <= kTallest; ++height) {
    if (sizes[height - 2] > 0) kernel_(height, grouped[height - 2], sizes[height - 2]);
  }
  return left;
}

// Has the kernel take well-filled runs a tile of columns at a time. Returns how many runs are left.
int RunBatch::without_tiled(Run* runs, int count) const {
  const int64_t cols = a_.cols, bytes = cols * tiling_.row_bytes,
                least = kPiece * bytes / kTileBytes;
  if (bytes < 2 * kTileBytes) return count;
  const auto is_filled = [&](const Run& run) { return run.fresh & (run.count >= least); };
  int64_t entries = 0;
  for (int i = 0; i < count; ++i) entries += is_filled(runs[i]) * runs[i].count;
  if (entries < kLeastReuse * cols) return count;

  Run filled[kCapacity];
  int size = 0, left = 0;
  for (int i = 0; i < count; ++i) (is_filled(runs[i]) ? filled[size++] : runs[left++]) = runs[i];
  // A tile takes about one piece of each run.
  const int64_t tiles = entries / size / kPiece + 1;
  for (int64_t tile = 1; tile <= tiles; ++tile)
    take_pieces_below(cols * tile / tiles, filled, size);
  kernel_(1, filled, size);
  return left;
}

// Cuts off the leading pieces whose middle column is below `bound`. Any cut gives the right result.
void RunBatch::take_pieces_below(uint32_t bound, Run* runs, int count) const {
  const int32_t* cols = a_.col;
  const int64_t index_stride = a_.index_stride();
  const uintptr_t values = reinterpret_cast<uintptr_t>(tiling_.values);
  Run pieces[kCapacity];
  Run* behind[kCapacity];
  for (int i = 0; i < count; ++i) behind[i] = runs + i;
  while (count > 0) {
    int cut = 0;
    for (int i = 0; i < count; ++i) {
      Run& run = *behind[i];
      if (run.count <= kPiece) continue;
      const int64_t middle = run.entry + kPiece / 2, coming = run.slot + 5 * kPiece / 2;
      const bool is_due = uint32_t(cols[middle * index_stride]) < bound;
      __builtin_prefetch(reinterpret_cast<const void*>(values + coming * tiling_.value_bytes));
      __builtin_prefetch(cols + std::min(middle + 2 * kPiece, a_.entries - 1) * index_stride);
      pieces[cut] = {run.row, run.entry, kPiece, run.slot, run.stride, run.fresh},
      behind[cut] = &run;
      run.entry += is_due * kPiece, run.slot += is_due * kPiece * run.stride;
      run.count -= is_due * kPiece, run.fresh &= !is_due;
      cut += is_due;
    }
    if ((count = cut) > 0) kernel_(1, pieces, cut);
  }
}

}  // namespace spbench
