// Threaded products. No two tasks write to the same memory, and how work is split depends only on
// the input and the thread count, so results repeat bit for bit.
#pragma once

#include <algorithm>
#include <cstring>

#include "isa.h"
#include "traverse.h"
#include "workers.h"

namespace spbench {

// A rough cost of one pass over the entries and `dense_rows` rows of output.
template <class T>
int64_t cycles_of(const Pattern& a, int64_t columns, int64_t dense_rows) {
  const int64_t cache_lines = (columns * sizeof(T) + 63) / 64;
  const int64_t per_entry = columns == 1 ? 1 + kIsComplex<T> : 2 + cache_lines;
  return (a.slots + dense_rows) * per_entry * (columns == 1 && a.layout != Layout::kSliced ? 2 : 1);
}

template <class T>
class Multiplier {
 public:
  // `workspace` has room for `copies` more outputs.
  Multiplier(const Product<T>& product, bool transpose, T* workspace, int64_t copies,
             const Workers& workers)
      : p_(product),
        transpose_(transpose),
        out_rows_(transpose ? product.a.cols : product.a.rows),
        cycles_(cycles_of<T>(product.a, product.columns, out_rows_)),
        workspace_(workspace),
        copies_(copies),
        workers_(workers),
        kernels_(kernels<T>()),
        vector_(product.x ? kernels_.product : kernels_.sum) {
    if (transpose_ && p_.a.layout == Layout::kCoo) p_.a = p_.a.transposed(), transpose_ = false;
  }

  void run() const {
    if (p_.a.rows == 0 || p_.a.cols == 0 || p_.a.slots == 0) return clear(p_.out, {0, out_rows_});
    if (p_.a.layout != Layout::kCoo && !transpose_) return gather_rows();
    if (p_.a.layout == Layout::kCoo && looks_sorted(p_.a)) return gather_sorted_coo();
    const int threads = workers_.threads_for(cycles_);
    if (p_.columns == 1 || threads <= copies_ + 1) {
      scatter_to_copies(std::min<int64_t>(threads, copies_ + 1));
    } else {
      scatter_to_owned_rows(threads);
    }
  }

 private:
  void clear(T* out, Range rows) const {
    if (rows.size() <= 0) return;
    std::memset(out + rows.begin * p_.columns, 0, rows.size() * p_.columns * sizeof(T));
  }

  void gather_rows() const {
    const int tasks = workers_.tasks_for(cycles_);
    workers_.run(tasks, [&](int task) {
      const Range units = units_of(p_.a, task, tasks);
      if (p_.columns == 1) {
        return (p_.a.layout == Layout::kCsr ? vector_.csr : vector_.sliced)(p_, units);
      }
      in_batches(kernels_.gather, p_,
                 [&](auto add) { for_each_run(p_.a, units, [&](Run run) { add(run); }); });
    });
  }

  // Each task takes a range of entries and the rows that it should hold if they are sorted.
  // Entries that turn out to lie elsewhere are added afterwards, by one thread.
  void gather_sorted_coo() const {
    const int tasks = workers_.tasks_for(cycles_);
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
    int64_t unwritten = owned.begin;
    in_batches(kernels_.gather, p_, [&](auto add) {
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
    workers_.run(tasks, [&](int task) {
      Product<T> part = p_;
      if (task > 0) part.out = workspace_ + (task - 1) * size;
      clear(part.out, {0, out_rows_});
      scatter(part, units_of(p_.a, task, tasks), {0, out_rows_});
    });
    const int adders = workers_.threads_for(size * (tasks - 1) / 2);
    workers_.run(adders, [&](int adder) {
      const Range range = share(size, adder, adders);
      for (int copy = 0; copy < tasks - 1; ++copy) {
        const T* __restrict from = workspace_ + copy * size;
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
      clear(p_.out, owned);
      scatter(p_, {0, p_.a.units}, owned);
    });
  }

  // Adds the entries in `units` to the `owned` rows of p.out. With one column and a layout other
  // than COO, all rows must be owned.
  void scatter(const Product<T>& p, Range units, Range owned) const {
    const Pattern a = p.a;
    if (p.columns == 1) {
      if (a.layout == Layout::kCoo) return void(vector_.coo(p, units, owned));
      return (a.layout == Layout::kCsr ? vector_.csr_transposed : vector_.sliced_transposed)(p,
                                                                                             units);
    }
    const Pattern by_source = a.layout == Layout::kCoo ? a.transposed() : a;
    if (a.layout != Layout::kCoo || looks_sorted(by_source)) {
      const Scattering<T> task{{by_source, p.values, p.x, p.out, p.columns}, owned};
      return in_batches(kernels_.scatter, task, [&](auto add) {
        for_each_run(by_source, units, [&](Run run) { add(run, run.count > 0); });
      });
    }
    in_batches(kernels_.gather, p, [&](auto add) {
      for (int64_t slot = units.begin; slot < units.end; ++slot) {
        uint32_t row = a.row[2 * slot];
        if (wrap(row, a.rows)) add({row, int32_t(slot), 1, 1, false}, owned.contains(row));
      }
    });
  }

  Product<T> p_;
  bool transpose_;
  int64_t out_rows_, cycles_;
  T* workspace_;
  int64_t copies_;
  const Workers& workers_;
  const Kernels<T>& kernels_;
  const VectorKernels<T>& vector_;
};

template <class T>
void sample(Sampling<T> s, const Workers& workers) {
  if (s.a.layout == Layout::kCoo && !looks_sorted(s.a)) {
    s.a = s.a.transposed();
    std::swap(s.u, s.v);
  }
  const Pattern& a = s.a;
  const auto first_slot = [&](int64_t unit) -> int64_t {
    if (a.layout == Layout::kCoo) return unit;
    return std::min<int64_t>(uint32_t(a.offsets[unit]), a.slots);
  };
  const auto clear = [&](int64_t begin, int64_t end) {
    if (begin < end) std::memset(s.out + begin, 0, (end - begin) * sizeof(T));
  };
  clear(0, first_slot(0));
  clear(first_slot(a.units), a.slots);
  const int tasks = workers.tasks_for(cycles_of<T>(a, s.columns + 1, 0));
  workers.run(tasks, [&](int task) {
    const Range units = units_of(a, task, tasks);
    clear(first_slot(units.begin), first_slot(units.end));
    in_batches(kernels<T>().sample, s, [&](auto add) {
      for_each_run(a, units, [&](Run run) { add(run, run.count > 0); });
    });
  });
}

}  // namespace spbench
