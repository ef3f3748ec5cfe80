// Threaded products. No two tasks write to the same memory, and how work is split depends only on
// the input and the thread count, so results repeat bit for bit.
#pragma once

#include <algorithm>
#include <cstring>

#include "batches.h"
#include "costs.h"
#include "isa.h"
#include "long_rows.h"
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
        cycles_(cycles_of<T>(product.a, product.columns * (product.dots ? 2 : 1), out_rows_)),
        scratch_(scratch),
        workers_(workers),
        panels_(product.dots ? kernels<T>().panels_with_dots : kernels<T>().panels),
        vector_(product.x ? kernels<T>().product : kernels<T>().sum) {
    if (transpose_ && p_.a.layout == Layout::kCoo) p_.a = p_.a.transposed(), transpose_ = false;
  }

  void run() const {
    if (p_.dots) clear_dots();
    if (p_.a.rows == 0 || p_.a.cols == 0 || p_.a.slots == 0) return clear(p_.out, {0, out_rows_});
    if (p_.a.layout != Layout::kCoo && !transpose_) return gather_rows();
    if (p_.a.layout == Layout::kCoo && looks_sorted(p_.a)) return gather_sorted_coo();
    const int threads = workers_.threads_for(cycles_);
    const int64_t copies = scratch_.bytes / (out_rows_ * p_.columns * sizeof(T));
    if (p_.dots && copies == 0 && gather_transposed()) return;
    if (p_.columns == 1 || threads <= copies + 1) {
      scatter_to_copies(std::min<int64_t>(threads, copies + 1));
    } else {
      scatter_to_owned_rows(threads);
    }
  }

 private:
  void clear(T* out, Range rows) const {
    if (rows.size() <= 0) return;
    std::memset(out + rows.begin * p_.columns, 0, rows.size() * p_.columns * sizeof(T));
  }

  void clear_dots() const {
    const int tasks = workers_.threads_for(p_.a.slots / 4);
    workers_.run(tasks, [&](int task) {
      const Range slots = share(p_.a.slots, task, tasks);
      if (slots.size() > 0) std::memset(p_.dots + slots.begin, 0, slots.size() * sizeof(T));
    });
  }

  static RunBatch batch_for(const typename PanelKernels<T>::ForRuns* by_height, const Product<T>& p,
                            bool tiles) {
    const int64_t row_bytes = p.columns * sizeof(T);
    // Narrower vectors take longer over a row than the L2 cache takes to deliver it.
    tiles &= instruction_set().vector_bytes == 64;
    const bool groups = by_height[kTallest - 1] && row_bytes >= instruction_set().vector_bytes;
    return {p.a,
            {groups ? kTallest : 1, tiles ? row_bytes : 0, p.values, sizeof(T)},
            [by_height, &p](int height, const Run* runs, int count) {
              by_height[height - 1](p, runs, count);
            }};
  }

  bool has_short_rows() const {
    return short_rows_.units && !p_.dots && p_.a.slots < kShortRow * int64_t{p_.a.rows};
  }

  void gather_rows() const {
    const int tasks = tasks_for_rows(p_.a, p_.columns, cycles_, workers_);
    const auto gather = [&](const Product<T>& p, Range units) {
      if (p.columns == 1) {
        return (p.a.layout == Layout::kCsr ? vector_.csr : vector_.sliced)(p, units);
      }
      if (has_short_rows()) return short_rows_.units(p, units);
      batch_for(panels_.gather, p, true).take([&](auto add) { for_each_run(p.a, units, add); });
    };
    workers_.run(tasks,
                 [&](int task) { gather_accurately(p_, units_of(p_.a, task, tasks), gather); });
  }

  // Each task takes a range of entries and the rows that it should hold if they are sorted.
  // Entries that turn out to lie elsewhere are added afterwards, by one thread.
  void gather_sorted_coo() const {
    const int tasks = tasks_for_rows(p_.a, p_.columns, cycles_, workers_);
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
    if (has_short_rows()) return short_rows_.coo(p_, units, owned, &strays), strays;
    int64_t unwritten = owned.begin;
    batch_for(panels_.gather, p_, true).take([&](auto add) {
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

  // Sorts the entries by their rows in the result, if there is room to. Returns whether it did.
  bool gather_transposed() const {
    Product<T> p = p_;
    if (!transpose_) p.a = p_.a.transposed();
    if (scratch_.bytes < Transposition<T>::bytes_for(p.a)) return false;
    return Transposition<T>(p, scratch_.data).run(cycles_, workers_) || (clear_dots(), false);
  }

  // Each task adds its share of the entries to an output of its own.
  void scatter_to_copies(int tasks) const {
    const int64_t size = out_rows_ * p_.columns;
    T* copies = static_cast<T*>(scratch_.data);
    workers_.run(tasks, [&](int task) {
      Product<T> part = p_;
      if (task > 0) part.out = copies + (task - 1) * size;
      clear(part.out, {0, out_rows_});
      scatter(part, units_of(p_.a, task, tasks), {0, out_rows_});
    });
    const int adders = workers_.threads_for(size * (tasks - 1) / 2);
    workers_.run(adders, [&](int adder) {
      const Range range = share(size, adder, adders);
      for (int copy = 0; copy < tasks - 1; ++copy) {
        const T* __restrict from = copies + copy * size;
        T* __restrict to = p_.out;
        for (int64_t i = range.begin; i < range.end; ++i) to[i] += from[i];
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
      const int64_t slot = (p_.a.slots * probe / kProbes + probe * 7) % p_.a.slots;
      sample[found] = targets[slot * p_.a.index_stride()];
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
    scatter_accurately(p, units, owned, [&](Range part) { scatter_part(p, part, owned); });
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
    batch_for(panels_.scatter, p, false).take([&](auto add) SPBENCH_INLINE_LAMBDA {
      if (!span_of || a.slots < kLongRun * int64_t{a.rows}) {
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
  bool transpose_;
  int64_t out_rows_, cycles_;
  Scratch scratch_;
  const Workers& workers_;
  const PanelKernels<T>& panels_;
  const ShortRowKernels<T>& short_rows_ = kernels<T>().short_rows;
  const VectorKernels<T>& vector_;
};

}  // namespace spbench
