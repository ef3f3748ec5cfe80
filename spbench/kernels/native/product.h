// Threaded products. No two tasks write to the same memory, and how work is split depends only on
// the input and the thread count, so results repeat bit for bit.
#pragma once

#include <algorithm>
#include <cstring>

#include "batches.h"
#include "costs.h"
#include "isa.h"
#include "long_rows.h"
#include "rearranging.h"
#include "transposition.h"
#include "traverse.h"
#include "workers.h"

namespace spbench {

struct Scratch {
  void* data;
  int64_t bytes;
};

template <class T>
class Multiplier {
 public:
  Multiplier(const Product<T>& product, bool transpose, Scratch scratch, const Workers& workers)
      : p_(product),
        transpose_(transpose),
        out_rows_(transpose ? product.a.cols : product.a.rows),
        row_bytes_(product.columns * sizeof(T)),
        cycles_(cycles_of<T>(product.a, product.columns * (product.dots ? 2 : 1), out_rows_)),
        scratch_(scratch),
        workers_(workers.limited_to(cycles_)),
        panels_(product.dots ? kernels<T>(p_.columns).panels_with_dots
                             : kernels<T>(p_.columns).panels),
        vector_(product.x ? kernels<T>().product : kernels<T>().sum) {
    if (transpose_ && p_.a.layout == Layout::kCoo) p_.a = p_.a.transposed(), transpose_ = false;
    p_.streams = is_streamed(p_.out, out_rows_, row_bytes_);
  }

  void run() {
    const bool is_coo = p_.a.layout == Layout::kCoo;
    const bool is_empty = p_.a.rows == 0 || p_.a.cols == 0 || p_.a.entries == 0;
    if (!is_empty && transpose_ && p_.columns > 1 && follows_column_plan()) return;
    if (p_.dots) clear_in_parallel(p_.dots, p_.a.slots, workers_);
    if (is_empty) return clear(p_.out, {0, out_rows_});
    if (is_coo ? looks_sorted(p_.a) : !transpose_) {
      is_tiled_ = RunBatch::may_tile(p_.a, row_bytes_);
      has_lists_ = needs_lists();
      p_.looks_ahead = !is_tiled_ && looks_scattered(p_.a, row_bytes_);
      return is_coo ? gather_sorted_coo() : gather_rows();
    }
    const Pattern by_source = is_coo ? p_.a.transposed() : p_.a;
    const int threads = workers_.threads_for(cycles_);
    const int64_t copies = scratch_.bytes / (out_rows_ * row_bytes_);
    // Where the result's rows have few entries, to sort them costs less than to add at random.
    if (p_.dots && copies == 0 && p_.a.layout != Layout::kSliced &&
        scratch_.bytes >= 4 * ByColumn{}.words_for(by_source)) {
      int32_t* plan = static_cast<int32_t*>(scratch_.data);
      if (sort_while_running(by_source, plan, threads, workers_)) {
        return gather_by_column(p_, by_source, plan, ByColumn{});
      }
    }
    p_.looks_ahead = looks_scattered(by_source, row_bytes_);
    if (p_.columns == 1 || threads <= copies + 1) {
      scatter_to_copies(std::min<int64_t>(threads, copies + 1));
    } else {
      scatter_to_owned_rows(threads);
    }
  }

 private:
  void clear(T* out, Range rows) const {
    if (rows.size() > 0) std::memset(out + rows.begin * p_.columns, 0, rows.size() * row_bytes_);
  }

  RunBatch batch_for(const typename PanelKernels<T>::ForRuns* by_height,
                     const Product<T>& p) const {
    const bool groups =
        by_height[kTallest - 1] && row_bytes_ >= instruction_set(row_bytes_).vector_bytes;
    return {p.a,
            {groups ? kTallest : 1, is_tiled_ ? row_bytes_ : 0, p.values, sizeof(T)},
            [by_height, &p](int height, const Run* runs, int count) {
              by_height[height - 1](p, runs, count);
            }};
  }

  // Whether lists of runs repay their making: by groups, by tiles, or for COO in a narrow panel by
  // a second sum for each long row.
  bool needs_lists() const {
    const bool has_long_rows = p_.a.entries >= kShortRow * int64_t{p_.a.rows};
    if (!panels_.rows || p_.columns == 1) return true;
    if (!has_long_rows && !Likeness::is_known(p_.a)) return false;
    const bool is_narrow = row_bytes_ < 4 * instruction_set(row_bytes_).vector_bytes;
    return is_tiled_ || (is_narrow && p_.a.layout == Layout::kCoo) || looks_grouped(p_.a);
  }

  // Tiles of columns pay only where a task has many rows to use them for.
  int tasks_for_rows() const {
    constexpr int64_t kRowsPerTask = 128;
    const int threads = workers_.threads_for(cycles_), tasks = workers_.tasks_for(cycles_);
    if (!is_tiled_ || p_.columns == 1) return tasks;
    return std::clamp<int64_t>(p_.a.rows / kRowsPerTask / threads * threads,
                               std::min(2 * threads, tasks), tasks);
  }

  bool goes_by_slices() const { return p_.columns == 1 && p_.a.layout == Layout::kSliced; }

  Range share_of(int task, int tasks) const {
    return units_of(goes_by_slices() ? Slices(p_.a).as_work() : p_.a, task, tasks);
  }

  void gather_rows() const {
    const int tasks = tasks_for_rows();
    const auto gather = [&](const Product<T>& p, Range rows) {
      if (!has_lists_) return panels_.rows(p, rows);
      batch_for(panels_.gather, p).take([&](auto add) {
        for (int64_t row = rows.begin; row < rows.end; ++row) add(p.a.run_of(row));
      });
    };
    workers_.run(tasks, [&](int task) {
      if (p_.columns > 1) return gather_accurately(p_, share_of(task, tasks), gather);
      (goes_by_slices() ? vector_.sliced : vector_.csr)(p_, share_of(task, tasks));
    });
  }

  // Returns whether it could. The plan knows the values by rows, so slices go by way of scratch.
  bool follows_column_plan() const {
    const Pattern& a = p_.a;
    const ByColumn items = ByColumn::packed_for(a);
    if (a.column_plan.size < items.words_for(a)) return false;
    if (a.layout == Layout::kCsr) return gather_by_column(p_, a, a.column_plan.data, items), true;
    if (scratch_.bytes < a.entries * int64_t{sizeof(T)} * (p_.dots ? 2 : 1)) return false;
    T* by_rows = static_cast<T*>(scratch_.data);
    Product<T> p = p_;
    p.values = by_rows, p.dots = p_.dots ? by_rows + a.entries : nullptr;
    reorder_values(a, p_.values, by_rows, false, workers_);
    gather_by_column(p, a, a.column_plan.data, items);
    if (p.dots) reorder_values<T>(a, p.dots, p_.dots, true, workers_);
    return true;
  }

  // For a's transpose.
  void gather_by_column(Product<T> p, const Pattern& a, const int32_t* plan, ByColumn items) const {
    items.data = reinterpret_cast<const char*>(plan + a.cols + 2);
    p.a = Pattern::csr(a.cols, a.rows, nullptr, plan,
                       std::min<int64_t>(uint32_t(plan[a.cols]), a.entries));
    p.a.slots = a.entries;
    const int tasks = workers_.tasks_for(cycles_);
    workers_.run(tasks, [&](int task) {
      gather_accurately(p, units_of(p.a, task, tasks), [&](const Product<T>& part, Range rows) {
        panels_.by_column(part, items, rows);
      });
    });
  }

  // Each task takes a range of entries and the rows that it should hold if they are sorted.
  // Entries that turn out to lie elsewhere are added afterwards, by one thread.
  void gather_sorted_coo() const {
    const int tasks = tasks_for_rows();
    int64_t first_entry[Workers::kMaxTasks + 1], first_row[Workers::kMaxTasks + 1];
    first_entry[0] = first_row[0] = 0;
    first_entry[tasks] = p_.a.slots, first_row[tasks] = out_rows_;
    for (int task = 1; task < tasks; ++task) {
      const int64_t row = uint32_t(p_.a.row[2 * share(p_.a.slots, task, tasks).begin]);
      first_row[task] = std::clamp(row, first_row[task - 1], out_rows_);
      first_entry[task] = first_entry_from(first_row[task], first_entry[task - 1]);
    }
    bool strays[Workers::kMaxTasks];
    workers_.run(tasks, [&](int task) {
      strays[task] = gather_owned({first_entry[task], first_entry[task + 1]},
                                  {first_row[task], first_row[task + 1]});
    });
    for (int task = 0; task < tasks; ++task) {
      if (!strays[task]) continue;
      const Range units{first_entry[task], first_entry[task + 1]};
      scatter(p_, units, {0, first_row[task]});
      scatter(p_, units, {first_row[task + 1], out_rows_});
    }
  }

  int64_t first_entry_from(int64_t row, int64_t low) const {
    for (int64_t high = p_.a.slots; low < high;) {
      const int64_t middle = (low + high) / 2;
      uint32_t(p_.a.row[2 * middle]) < row ? low = middle + 1 : high = middle;
    }
    return low;
  }

  // Writes the `owned` rows from the COO entries in `units`. Returns whether any lay elsewhere.
  bool gather_owned(Range units, Range owned) const {
    if (p_.columns == 1) return clear(p_.out, owned), vector_.coo(p_, units, owned);
    bool strays = false;
    if (!has_lists_) return panels_.coo(p_, units, owned, &strays), strays;
    int64_t unwritten = owned.begin;
    batch_for(panels_.gather, p_).take([&](auto add) {
      for_each_run(p_.a, units, [&](Run run) {
        if (!owned.contains(run.row)) return void(strays = true);
        run.fresh = run.row >= unwritten;
        if (run.fresh) clear(p_.out, {unwritten, run.row}), unwritten = run.row + 1;
        add(run);
      });
    });
    clear(p_.out, {unwritten, owned.end});
    return strays;
  }

  // Each task adds its share of the entries to an output of its own.
  void scatter_to_copies(int tasks) const {
    const int64_t size = out_rows_ * p_.columns;
    T* copies = static_cast<T*>(scratch_.data);
    workers_.run(tasks, [&](int task) {
      Product<T> part = p_;
      if (task > 0) part.out = copies + (task - 1) * size;
      clear(part.out, {0, out_rows_});
      scatter(part, share_of(task, tasks), {0, out_rows_});
    });
    const int adders = workers_.threads_for(size * (tasks - 1) / 2);
    workers_.run(adders, [&](int adder) {
      const Range range = share(size, adder, adders);
      for (int copy = 0; copy < tasks - 1; ++copy) {
        kernels<T>().add(p_.out + range.begin, copies + copy * size + range.begin, range.size());
      }
    });
  }

  // Each task reads all the indices, and does the far costlier arithmetic for its own rows only.
  void scatter_to_owned_rows(int tasks) const {
    constexpr int kProbes = 128;
    const int32_t* targets = transpose_ ? p_.a.col : p_.a.row;
    uint32_t sample[kProbes];
    int found = 0;
    for (int probe = 0; probe < kProbes; ++probe) {
      // The odd offset keeps the probes from falling in step with a regular pattern.
      const int64_t entry = (p_.a.entries * probe / kProbes + probe * 7) % p_.a.entries;
      sample[found] = targets[entry * p_.a.index_stride()];
      found += wrap(sample[found], out_rows_);
    }
    std::sort(sample, sample + found);
    const auto first_row = [&](int task) -> int64_t {
      if (task == tasks) return out_rows_;
      return task == 0 || found == 0 ? 0 : sample[found * task / tasks];
    };
    workers_.run(tasks, [&](int task) {
      const Range owned{first_row(task), first_row(task + 1)};
      // Tasks start far apart, or they would fight over the cache lines of the dots.
      const int64_t start = p_.dots ? first_unit(p_.a, task, tasks) : 0;
      clear(p_.out, owned);
      scatter(p_, {start, p_.a.units}, owned);
      scatter(p_, {0, start}, owned);
    });
  }

  // Adds the entries in `units` to the `owned` rows of p.out. With one column and a layout other
  // than COO, all rows must be owned.
  void scatter(const Product<T>& p, Range units, Range owned) const {
    const auto frequent = goes_by_slices() ? frequent_targets(Slices(p.a), units, p.a.cols)
                                           : frequent_targets(p.a, units, owned);
    scatter_accurately(p, units, frequent, [&](Range part) { scatter_part(p, part, owned); });
  }

  void scatter_part(Product<T> p, Range units, Range owned) const {
    const bool is_coo = p.a.layout == Layout::kCoo;
    if (p.columns == 1) {
      if (is_coo) return void(vector_.coo(p, units, owned));
      return (p.a.layout == Layout::kCsr ? vector_.csr_transposed : vector_.sliced_transposed)(
          p, units);
    }
    if (is_coo && !looks_sorted(p.a.transposed())) return scatter_unsorted(p, units, owned);
    if (is_coo) p.a = p.a.transposed();
    p.owned = owned;
    const Pattern a = p.a;
    const auto span_of = owned.size() < out_rows_ ? instruction_set().indices.span_of : nullptr;
    batch_for(panels_.scatter, p).take([&](auto add) SPBENCH_INLINE_LAMBDA {
      if (!span_of || a.entries < kLongRun * int64_t{a.rows}) {
        return for_each_run(a, units,
                            [&](Run run) SPBENCH_INLINE_LAMBDA { add(run, run.count > 0); });
      }
      for_each_run(a, units, [&](Run run) SPBENCH_INLINE_LAMBDA {
        if (run.count >= kLongRun) {
          const Range span = span_of(a, run);
          if (span.end <= owned.begin || (owned.end <= span.begin && span.end <= a.cols)) return;
        }
        add(run, run.count > 0);
      });
    });
  }

  void scatter_unsorted(const Product<T>& p, Range slots, Range owned) const {
    const Pattern a = p.a;
    Entry entries[kEntriesPerBatch];
    int count = 0;
    for (int64_t slot = slots.begin; slot < slots.end; ++slot) {
      uint32_t row = a.row[2 * slot], col = a.col[2 * slot];
      if (!wrap(row, a.rows) || !wrap(col, a.cols)) continue;
      entries[count] = {row, col, int32_t(slot)};
      count += owned.contains(row);  // A branch here would be unpredictable.
      if (count == kEntriesPerBatch) panels_.entries(p, entries, std::exchange(count, 0));
    }
    panels_.entries(p, entries, count);
  }

  static constexpr int kEntriesPerBatch = 512, kLongRun = 48, kShortRow = 24;

  Product<T> p_;
  bool transpose_, is_tiled_ = false, has_lists_ = true;
  int64_t out_rows_, row_bytes_, cycles_;
  Scratch scratch_;
  const Workers workers_;
  const PanelKernels<T>& panels_;
  const VectorKernels<T>& vector_;
};

}  // namespace spbench
