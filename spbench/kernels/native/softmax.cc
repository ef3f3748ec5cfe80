// The handlers for the softmax of stored entries, and for the repeats in its derivative.
#include <limits>

#include "call.h"
#include "repeats.h"

namespace spbench {
namespace {

// One matrix of a batch.
template <class R>
struct Item {
  Pattern a;
  const R* values;
  R* out;
  void* scratch;
  const Workers& workers;
  const int64_t used = used_slots(a);
  const bool tidy = is_tidy(a, used, workers);

  static constexpr R kLowest = -std::numeric_limits<R>::infinity();

  // Each position's sum goes to its first copy, and other slots get `rest`.
  void to_first_copies(R rest) const {
    if (tidy) return copy(rest);
    std::fill_n(out, a.slots, rest);
    FirstCopies(a, scratch).for_each([&](int64_t slot, int64_t first) {
      out[first] = slot == first ? values[slot] : out[first] + values[slot];
    });
  }

  void from_first_copies() const {
    if (tidy) return copy(0);
    std::fill_n(out, a.slots, 0);
    FirstCopies(a, scratch).for_each([&](int64_t slot, int64_t first) {
      out[slot] = values[first];
    });
  }

  void copy(R rest) const { std::fill(std::copy_n(values, used, out), out + a.slots, rest); }

  void softmax_of_tidy_rows() const {
    const int tasks = workers.tasks_for(5 * used + 20 * std::min<int64_t>(a.rows, used));
    workers.run(tasks, [&](int task) {
      if (a.layout == Layout::kCoo) return softmax_of_coo(share(used, task, tasks));
      const Range rows = units_of(a, task, tasks);
      kernels<R>().softmax.of_rows(values, out, a.offsets + rows.begin, rows.size());
    });
    std::fill(out + used, out + a.slots, 0);
  }

  // Takes the rows that begin in `slots`.
  void softmax_of_coo(Range slots) const {
    const auto next_start = [&](int64_t slot) {
      while (0 < slot && slot < used && a.row[2 * slot] == a.row[2 * slot - 2]) ++slot;
      return slot;
    };
    constexpr int64_t kChunk = 4096;
    int32_t starts[kChunk + 1];
    for (int64_t begin = next_start(slots.begin), end; begin < slots.end; begin = end) {
      end = std::min(begin + kChunk, slots.end);
      const int count = instruction_set().indices.find_runs(a, {begin, end}, starts);
      starts[count] = end = next_start(end);
      kernels<R>().softmax.of_rows(values, out, starts, count);
    }
  }

  // For columns, and for entries in any order.
  void softmax_of_scattered(bool transpose) const {
    to_first_copies(kLowest);
    const auto for_each = [&](auto&& visit) {
      for_each_stored(a, [&](uint32_t row, uint32_t col, int64_t slot) {
        visit(transpose ? col : row, out[slot]);
      });
    };
    const int64_t lines = transpose ? a.cols : a.rows;
    R* tops = static_cast<R*>(scratch);
    std::fill_n(tops, lines, kLowest);
    for_each([&](uint32_t line, R x) { tops[line] = std::max(tops[line], x); });
    for_each([&](uint32_t line, R& x) { x -= tops[line]; });
    const int tasks = workers.tasks_for(2 * a.slots);
    workers.run(tasks, [&](int task) {
      const Range slots = share(a.slots, task, tasks);
      kernels<R>().softmax.exponentials(out + slots.begin, slots.size());
    });
    double* sums = new (scratch) double[lines]();
    for_each([&](uint32_t line, R x) { sums[line] += x; });
    for (int64_t line = 0; line < lines; ++line) sums[line] = 1 / sums[line];
    for_each([&](uint32_t line, R& x) { x *= sums[line]; });
  }
};

// Checks the operands, and calls body(item) for each matrix. `lines` need a sum each.
template <class F>
void for_each_matrix(const Call& call, int64_t lines, const F& body) {
  const Buffer &values = call.arg(0), &out = call.result(0), &workspace = call.result(1);
  const BatchAxes batch(out, 1);
  const int64_t slots = batch.size(out, 0);
  const Patterns patterns = call.patterns(batch, 1, slots);
  require(patterns.sizes().layout != Layout::kSliced, "a sliced matrix must be given by its rows");
  batch.check(values, out.element_type(), {slots});
  require(int64_t(workspace.size_bytes()) >= std::max(FirstCopies::bytes(slots), 8 * lines),
          "the workspace is too small");
  with_type_of(out, [&](auto zero) {
    using R = decltype(zero);
    require(!kIsComplex<R>, "no softmax of complex numbers");
    if constexpr (!kIsComplex<R>) {
      for (int64_t i = 0; slots && i < batch.count(); ++i) {
        body(Item<R>{patterns[i], batch.item<R>(values, i), batch.item<R>(out, i),
                     workspace.untyped_data(), call.workers});
      }
    }
  });
}

void softmax(const Call& call) {
  const bool transpose = call.attribute<bool>("transpose");
  for_each_matrix(call, call.attribute<int64_t>(transpose ? "cols" : "rows"),
                  [&](const auto& item) {
                    item.tidy && !transpose ? item.softmax_of_tidy_rows()
                                            : item.softmax_of_scattered(transpose);
                  });
}

void pool_repeats(const Call& call) {
  const bool to_first = call.attribute<bool>("to_first");
  for_each_matrix(call, 0, [&](const auto& item) {
    to_first ? item.to_first_copies(0) : item.from_first_copies();
  });
}

}  // namespace

SPBENCH_HANDLER(softmax)
SPBENCH_HANDLER(pool_repeats)

}  // namespace spbench
