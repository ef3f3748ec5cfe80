// The handler for the extremes of sets of vectors, as when a node gathers from its neighbours.
#include <limits>

#include "call.h"
#include "traverse.h"

namespace spbench {
namespace {

// Each slot holds a vector. Those with one target are summed, and a row is a range of targets.
template <class R>
struct Segments {
  const R* values;
  int64_t width, stride;        // The second is that of `wins`.
  const int32_t *first, *next;  // A target's first slot, and the slot after each, or else -1.
  R* best;
  int32_t* ties;
  uint8_t* wins;

  const R* sum_of(int64_t target, R* __restrict room) const {
    int64_t slot = first[target];
    if (slot >= 0 && next[slot] < 0) return values + slot * width;
    std::fill_n(room, width, R{});
    for (; slot >= 0; slot = next[slot]) {
      for (int64_t i = 0; i < width; ++i) room[i] += values[slot * width + i];
    }
    return room;
  }

  // A NaN wins, and stays. The inner loops have no branch, so that the compiler vectorises them.
  template <bool kLargest>
  void of_row(int64_t row, Range targets, R* room) const {
    const int64_t size = width;
    R* __restrict top = best + row * size;
    int32_t* __restrict equal = ties + row * size;
    std::fill_n(top, size, (kLargest ? -1 : 1) * std::numeric_limits<R>::infinity());
    std::fill_n(equal, size, 0);
    for (int64_t target = targets.begin; target < targets.end; ++target) {
      const R* __restrict own = sum_of(target, room);
      for (int64_t i = 0; i < size; ++i) {
        const R better = kLargest ? std::max(top[i], own[i]) : std::min(top[i], own[i]);
        top[i] = own[i] != own[i] ? own[i] : better;
      }
    }
    for (int64_t target = targets.begin; target < targets.end; ++target) {
      const R* __restrict own = sum_of(target, room);
      for (int64_t i = 0; i < size; ++i) equal[i] += own[i] == top[i];
      for (int64_t slot = first[target]; slot >= 0; slot = next[slot]) {
        uint8_t* __restrict flags = wins + slot * stride;
        for (int64_t i = 0; i < size; ++i) flags[i] = own[i] == top[i];
      }
    }
  }
};

// The vectors are flat. The last result has a byte for each element of a slot, in whole words.
void segment_extremes(const Call& call) {
  const Buffer &values = call.arg(0), &targets = call.arg(1), &offsets = call.arg(2);
  const Buffer &out = call.result(0), &ties = call.result(1), &wins = call.result(2);
  const BatchAxes batch(out, 1);
  const int64_t width = call.attribute<int64_t>("width"), words = (width + 3) / 4;
  const int64_t slots = batch.size(targets, 0), rows = batch.size(offsets, 0) - 1;
  require(std::min(width, rows) > 0 && std::max({width, rows, slots}) < INT32_MAX,
          "the segments are invalid");
  batch.check(values, out.element_type(), {slots * width});
  batch.check(targets, kIndexType, {slots});
  batch.check(offsets, kIndexType, {rows + 1});
  batch.check(out, out.element_type(), {rows * width});
  batch.check(ties, kIndexType, {rows * width});
  batch.check(wins, kIndexType, {slots * words});
  require(int64_t(call.result(3).size_bytes()) >= 8 * slots, "the workspace is too small");
  int32_t *first = static_cast<int32_t*>(call.result(3).untyped_data()), *next = first + slots;
  const bool largest = call.attribute<bool>("largest");
  with_type_of(out, [&](auto zero) {
    using R = decltype(zero);
    require(!kIsComplex<R>, "no native extremes of complex numbers");
    if constexpr (!kIsComplex<R>) {
      for (int64_t item = 0; item < batch.count(); ++item) {
        const int32_t* target = batch.item<int32_t>(targets, item);
        int32_t* flags = batch.item<int32_t>(wins, item);
        clear_in_parallel(flags, slots * words, call.workers);
        std::fill_n(first, slots, -1);
        for (int64_t slot = slots - 1; slot >= 0; --slot) {
          if (uint32_t(target[slot]) < slots) next[slot] = std::exchange(first[target[slot]], slot);
        }
        const Segments<R> segments{batch.item<R>(values, item),
                                   width,
                                   4 * words,
                                   first,
                                   next,
                                   batch.item<R>(out, item),
                                   batch.item<int32_t>(ties, item),
                                   reinterpret_cast<uint8_t*>(flags)};
        const Pattern a = Pattern::csr(rows, 0, nullptr, batch.item<int32_t>(offsets, item), slots);
        const int tasks = call.workers.tasks_for((slots + rows) * (width + 8));
        call.workers.run(tasks, [&](int task) {
          std::vector<R> room(width);
          for (auto [row, end] = units_of(a, task, tasks); row < end; ++row) {
            largest ? segments.template of_row<true>(row, a.entries_of(row), room.data())
                    : segments.template of_row<false>(row, a.entries_of(row), room.data());
          }
        });
      }
    }
  });
}

}  // namespace

SPBENCH_HANDLER(segment_extremes)

}  // namespace spbench
