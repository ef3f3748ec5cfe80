// The handlers that are not products: merging repeats, extremes and changes of layout.
#include <limits>

#include "call.h"
#include "canonical.h"
#include "rearranging.h"
#include "traverse.h"

namespace spbench {
namespace {

void canonical(const Call& call) {
  const Buffer &values = call.arg(0), &out = call.result(0), &out_cols = call.result(1),
               &offsets = call.result(2), &targets = call.result(3), &workspace = call.result(4);
  const bool transpose = call.attribute<bool>("transpose");
  const BatchAxes batch(out, 1);
  const Patterns patterns = call.patterns(batch, 1, batch.size(out, 0));
  const int64_t slots = patterns.sizes().slots, rows = patterns.sizes().rows,
                cols = patterns.sizes().cols, out_rows = transpose ? cols : rows;
  require(patterns.sizes().layout != Layout::kSliced, "a sliced matrix has no repeats to merge");
  batch.check(values, out.element_type(), {slots});
  batch.check(out_cols, kIndexType, {slots});
  batch.check(targets, kIndexType, {slots});
  batch.check(offsets, kIndexType, {out_rows + 1});
  require(workspace.size_bytes() >= slots * sizeof(uint64_t), "the workspace is too small");
  with_type_of(out, [&](auto zero) {
    using T = decltype(zero);
    for (int64_t item = 0; item < batch.count(); ++item) {
      const Canonical<T> to{batch.item<int32_t>(offsets, item), batch.item<int32_t>(out_cols, item),
                            batch.item<T>(out, item), batch.item<int32_t>(targets, item),
                            static_cast<uint64_t*>(workspace.untyped_data())};
      const T* from = batch.item<T>(values, item);
      std::fill_n(to.targets, slots, slots);
      Pattern a = patterns[item];
      int64_t count;
      if (a.layout == Layout::kCoo) {
        if (transpose) a = a.transposed();
        count = canonicalize(Triplets{a.row, a.col, slots, 2, 2, a.rows, a.cols}, a.rows, from, to);
      } else if (transpose) {
        const auto swapped = [&](auto&& visit) {
          return CsrEntries{a}(
              [&](auto row, auto col, auto slot) { return visit(col, row, slot); });
        };
        count = canonicalize(swapped, a.cols, from, to);
      } else {
        count = canonicalize(CsrEntries{a}, a.rows, from, to);
      }
      std::fill(to.cols + count, to.cols + slots, transpose ? rows : cols);
      std::fill(to.values + count, to.values + slots, zero);
    }
  });
}

// The largest of sign * value in each row or column. No position may repeat.
template <class R>
struct Extremes {
  Pattern a;
  const R* values;
  R sign;
  R* out;

  static constexpr R kLowest = -std::numeric_limits<R>::infinity();

  // A NaN wins, and stays.
  static SPBENCH_INLINE R larger(R best, R value) {
    return value != value ? value : std::max(best, value);
  }

  R finished(R best, int64_t stored, int64_t length) const {
    // Adding zero turns the minimum's -0 into 0.
    return sign * (stored < length ? larger(best, 0) : best) + R{0};
  }

  void of_rows(const Workers& workers) const {
    const int tasks = workers.tasks_for(3 * (a.slots + a.rows));
    workers.run(tasks, [&](int task) {
      for_each_run(a, units_of(a, task, tasks), [&](Run run) {
        R best = kLowest;
        int64_t stored = 0;
        for_each_entry(run, [&](uint32_t, R value) { best = larger(best, value), ++stored; });
        out[run.row] = finished(best, stored, a.cols);
      });
    });
  }

  void of_columns(int32_t* stored) const {
    std::fill_n(out, a.cols, kLowest);
    std::fill_n(stored, a.cols, 0);
    for_each_run(a, {0, a.units}, [&](Run run) {
      for_each_entry(
          run, [&](uint32_t col, R value) { out[col] = larger(out[col], value), ++stored[col]; });
    });
    for (uint32_t col = 0; col < a.cols; ++col) out[col] = finished(out[col], stored[col], a.rows);
  }

  template <class F>
  SPBENCH_INLINE void for_each_entry(Run run, F&& visit) const {
    const Extremes self = *this;
    for (int64_t i = 0, slot = run.slot; i < run.count; ++i, slot += run.stride) {
      uint32_t col = self.a.col[run.entry + i];
      if (wrap(col, self.a.cols)) visit(col, self.sign * self.values[slot]);
    }
  }
};

void extreme(const Call& call) {
  const Buffer &values = call.arg(0), &out = call.result(0), &workspace = call.result(1);
  const bool transpose = call.attribute<bool>("transpose"),
             largest = call.attribute<bool>("largest");
  const BatchAxes batch(out, 1);
  const Patterns patterns = call.patterns(batch, 1, batch.size(values, 0));
  const Pattern& sizes = patterns.sizes();
  require(sizes.layout != Layout::kCoo, "COO may have repeats, which must be merged first");
  check_product(batch, sizes, values, nullptr, out, transpose);
  require(!transpose || workspace.size_bytes() >= sizes.cols * sizeof(int32_t),
          "the workspace is too small");
  with_type_of(out, [&](auto zero) {
    using R = decltype(zero);
    require(!kIsComplex<R>, "no native extremes of complex numbers");
    if constexpr (!kIsComplex<R>) {
      for (int64_t item = 0; item < batch.count(); ++item) {
        const Extremes<R> task{patterns[item], batch.item<R>(values, item), R(largest ? 1 : -1),
                               batch.item<R>(out, item)};
        transpose ? task.of_columns(static_cast<int32_t*>(workspace.untyped_data()))
                  : task.of_rows(call.workers);
      }
    }
  });
}

void reorder(const Call& call) {
  const Buffer &values = call.arg(0), &out = call.result(0);
  const bool to_slices = call.attribute<bool>("to_slices");
  const BatchAxes batch(out, 1);
  const Patterns patterns = call.patterns(batch, 1, batch.size(to_slices ? out : values, 0));
  const Pattern& sizes = patterns.sizes();
  require(sizes.layout == Layout::kSliced, "only a sliced matrix has an order of its own");
  batch.check(values, out.element_type(), {to_slices ? sizes.entries : sizes.slots});
  batch.check(out, out.element_type(), {to_slices ? sizes.slots : sizes.entries});
  with_type_of(out, [&](auto zero) {
    using T = decltype(zero);
    for_each_item(batch.count(), 2 * sizes.slots, call.workers,
                  [&](int64_t item, const Workers& workers, bool) {
                    reorder_values(patterns[item], batch.item<const T>(values, item),
                                   batch.item<T>(out, item), to_slices, workers);
                  });
  });
}

void positions(const Call& call) {
  const Buffer& out = call.result(0);
  const BatchAxes batch(out, 2);
  const int64_t room = batch.size(out, 0), slots = batch.size(call.arg(0), 0),
                start = call.attribute<int64_t>("start");
  const Patterns patterns = call.patterns(batch, 0, slots);
  require(patterns.sizes().layout == Layout::kCsr, "only CSR's positions are listed");
  batch.check(out, kIndexType, {room, 2});
  require(0 <= start && start <= room - slots, "the positions do not fit in the result");
  for (int64_t item = 0; item < batch.count(); ++item) {
    int32_t* pairs = batch.item<int32_t>(out, item);
    std::fill_n(pairs, 2 * start, 0);
    list_positions(patterns[item], pairs + 2 * start, call.workers);
    std::fill(pairs + 2 * (start + slots), pairs + 2 * room, 0);
  }
}

}  // namespace

SPBENCH_HANDLER(canonical)
SPBENCH_HANDLER(extreme)
SPBENCH_HANDLER(reorder)
SPBENCH_HANDLER(positions)

}  // namespace spbench
