// The handlers of sparse times sparse. Index arrays come as A's columns and offsets, then B's,
// then C's.
#include "sparse_product.h"

#include <limits>
#include <new>
#include <vector>

#include "call.h"

namespace spbench {
namespace {

// The index arrays follow two of values. `rows` and `cols` name attributes.
Patterns csr_patterns(const BatchAxes& batch, const Call& call, size_t which, const char* rows,
                      const char* cols) {
  const std::vector<Buffer> arrays{call.arg(2 * which + 2), call.arg(2 * which + 3)};
  return {batch,
          arrays,
          int32_t(Layout::kCsr),
          call.attribute<int64_t>(rows),
          call.attribute<int64_t>(cols),
          batch.size(arrays[0], 0)};
}

template <class T>
SparseMultiplier<T> multiplier(const Factors& factors, const Buffer& room, const Workers& workers) {
  const int64_t bytes = room.size_bytes();
  require(bytes >= RowScratch<T>::bytes(factors.b.cols), "the workspace is too small");
  return {factors, static_cast<char*>(room.untyped_data()), bytes, workers};
}

// After the factors' index arrays come the result's offsets, or an empty array if they are unknown.
void sparse_matmul(const Call& call) {
  const Buffer &a = call.arg(0), &b = call.arg(1), &known = call.arg(6), &out = call.result(0),
               &positions = call.result(1), &offsets = call.result(2), &workspace = call.result(3);
  const BatchAxes batch(out, 1);
  const int64_t room = batch.size(out, 0);
  const Patterns as = csr_patterns(batch, call, 0, "rows", "inner");
  const Patterns bs = csr_patterns(batch, call, 1, "inner", "cols");
  const int64_t rows = as.sizes().rows, cols = bs.sizes().cols;
  require(room < INT32_MAX, "the result is too large for 32-bit indices");
  batch.check(a, out.element_type(), {as.sizes().slots});
  batch.check(b, out.element_type(), {bs.sizes().slots});
  batch.check(positions, kIndexType, {room, 2});
  batch.check(offsets, kIndexType, {rows + 1});
  const bool counted = batch.size(known, 0) > 0;
  batch.check(known, kIndexType, {counted ? rows + 1 : 0});
  with_type_of(out, [&](auto zero) {
    using T = decltype(zero);
    for (int64_t item = 0; item < batch.count(); ++item) {
      const auto product = multiplier<T>({as[item], bs[item]}, workspace, call.workers);
      int32_t *starts = batch.item<int32_t>(offsets, item),
              *at = batch.item<int32_t>(positions, item);
      T* values = batch.item<T>(out, item);
      if (counted) {
        std::copy_n(batch.item<int32_t>(known, item), rows + 1, starts);
        require(starts[0] == 0 && std::is_sorted(starts, starts + rows + 1), "bad offsets");
      } else {
        product.count(starts);
      }
      if (starts[rows] > room ||
          !product.fill(batch.item<T>(a, item), batch.item<T>(b, item), starts, values, at)) {
        // NaNs in as many rows and columns as they can reach, so that later results show them.
        for (int64_t i = 0; i < room; ++i) {
          values[i] = filled<T>(std::numeric_limits<Real<T>>::quiet_NaN());
          at[2 * i] = i % rows, at[2 * i + 1] = i % std::max<int64_t>(cols, 1);
        }
        continue;
      }
      for (int64_t i = starts[rows]; i < room; ++i) {
        values[i] = zero, at[2 * i] = rows, at[2 * i + 1] = cols;
      }
    }
  });
}

// `result` is 0, 1 or 2 for A, B or C. `first` and `second` are the other two's values, in order.
void masked_matmul(const Call& call) {
  const Buffer &first = call.arg(0), &second = call.arg(1), &out = call.result(0),
               &workspace = call.result(1);
  const int32_t result = call.attribute<int32_t>("result");
  const BatchAxes batch(out, 1);
  const Patterns all[] = {csr_patterns(batch, call, 0, "rows", "inner"),
                          csr_patterns(batch, call, 1, "inner", "cols"),
                          csr_patterns(batch, call, 2, "rows", "cols")};
  require(result >= 0 && result <= 2, "no such result");
  const auto dtype = out.element_type();
  batch.check(first, dtype, {all[result == 0].sizes().slots});
  batch.check(second, dtype, {all[result == 2 ? 1 : 2].sizes().slots});
  batch.check(out, dtype, {all[result].sizes().slots});
  with_type_of(out, [&](auto zero) {
    using T = decltype(zero);
    using M = SparseMultiplier<T>;
    const auto derive = result == 0 ? &M::for_a : result == 1 ? &M::for_b : &M::for_c;
    std::fill_n(static_cast<T*>(out.untyped_data()), out.element_count(), zero);
    for (int64_t item = 0; item < batch.count(); ++item) {
      const M product = multiplier<T>({all[0][item], all[1][item]}, workspace, call.workers);
      (product.*derive)(batch.item<T>(first, item), batch.item<T>(second, item), all[2][item],
                        batch.item<T>(out, item));
    }
  });
}

}  // namespace

SPBENCH_HANDLER(sparse_matmul)
SPBENCH_HANDLER(masked_matmul)

// Finds the row offsets of the product of two canonical patterns, on the host, and returns the
// last. Stops once past `limit`. Returns -1 if memory ran out.
SPBENCH_EXPORT int64_t spbench_count_product(int64_t rows, int64_t inner, int64_t cols,
                                             const int32_t* a_cols, const int32_t* a_offsets,
                                             const int32_t* b_cols, const int32_t* b_offsets,
                                             int32_t* offsets, int64_t limit) try {
  const Factors factors{Pattern::csr(rows, inner, a_cols, a_offsets, a_offsets[rows]),
                        Pattern::csr(inner, cols, b_cols, b_offsets, b_offsets[inner])};
  std::vector<int32_t> marks(cols, -1);
  int64_t count = offsets[0] = 0;
  for (int32_t row = 0; row < rows && count <= limit; ++row) {
    offsets[row + 1] = count += factors.count_row(row, marks.data());
  }
  return count;
} catch (const std::bad_alloc&) {
  return -1;
}

}  // namespace spbench
