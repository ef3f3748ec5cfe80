// The handlers for the dense layout.
#include <atomic>

#include "call.h"
#include "isa.h"

namespace spbench {
namespace {

constexpr int64_t kElementsPerCycle = 2;

void dense_product(const Call& call) {
  const Buffer &values = call.arg(0), &x = call.arg(1), &stored = call.arg(2),
               &out = call.result(0);
  const int64_t rows = call.attribute<int64_t>("rows"), cols = call.attribute<int64_t>("cols");
  const bool transpose = call.attribute<bool>("transpose");
  require(std::min(rows, cols) >= 0 && std::max(rows, cols) <= INT32_MAX, "the shape is invalid");
  const BatchAxes batch(out, 2);
  const int64_t length = transpose ? cols : rows, cycles = rows * cols / kElementsPerCycle;
  batch.check(values, out.element_type(), {rows * cols});
  batch.check(stored, ffi::DataType::PRED, {rows * cols});
  batch.check(x, out.element_type(), {transpose ? rows : cols, 1});
  batch.check(out, out.element_type(), {length, 1});
  with_type_of(out, [&](auto zero) {
    using T = decltype(zero);
    const auto kernel = transpose ? kernels<T>().dense.transposed : kernels<T>().dense.product;
    const auto multiply = [&](int64_t item, const Workers& workers, bool) {
      const DenseProduct<T> p{batch.item<T>(values, item),
                              batch.item<uint8_t>(stored, item),
                              batch.item<T>(x, item),
                              batch.item<T>(out, item),
                              rows,
                              cols};
      // Narrow strips of columns would be read slowly.
      const int tasks = transpose ? workers.threads_for(cycles) : workers.tasks_for(cycles);
      workers.run(tasks, [&](int task) { kernel(p, share(length, task, tasks)); });
    };
    for_each_item(batch.count(), cycles, call.workers, multiply);
  });
}

// For each matrix, 1 if all of its unstored elements hold zero, and otherwise 0.
void is_zero_elsewhere(const Call& call) {
  const Buffer &values = call.arg(0), &stored = call.arg(1), &out = call.result(0);
  const BatchAxes batch(out, 0);
  const int64_t slots = batch.size(values, 0), cycles = slots / kElementsPerCycle;
  batch.check(values, values.element_type(), {slots});
  batch.check(stored, ffi::DataType::PRED, {slots});
  batch.check(out, kIndexType, {});
  with_type_of(values, [&](auto zero) {
    using T = decltype(zero);
    const auto check = [&](int64_t item, const Workers& workers, bool) {
      const T* own = batch.item<T>(values, item);
      const uint8_t* flags = batch.item<uint8_t>(stored, item);
      const int tasks = workers.tasks_for(cycles);
      std::atomic<bool> holds{true};
      workers.run(tasks, [&](int task) {
        const Range part = share(slots, task, tasks);
        if (!kernels<T>().dense.is_zero_elsewhere(own, flags, part)) holds = false;
      });
      *batch.item<int32_t>(out, item) = holds;
    };
    for_each_item(batch.count(), cycles, call.workers, check);
  });
}

}  // namespace

SPBENCH_HANDLER(dense_product)
SPBENCH_HANDLER(is_zero_elsewhere)

}  // namespace spbench
