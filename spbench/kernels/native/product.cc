// The handlers of the products.
#include "product.h"

#include "call.h"
#include "sampling.h"

namespace spbench {
namespace {

// The other operand of a product that is being differentiated, and room for the values' gradient.
struct Dots {
  const Buffer &partner, &out;
};

template <class T>
void multiply_item(Product<T> p, bool transpose, Scratch scratch, const Workers& workers) {
  if (p.dots && (p.columns == 1 || kIsComplex<T>)) {
    const T *u = transpose ? p.x : p.partner, *v = transpose ? p.partner : p.x;
    sample<T>({p.a, u, v, std::exchange(p.dots, nullptr), p.columns}, workers);
  }
  Multiplier<T>(p, transpose, scratch, workers).run();
}

// `x` is null for a sum, whose result has no axis of columns. The last two results are the product
// and its scratch.
void multiply(const Call& call, const Buffer& values, const Buffer* x, const Dots* dots) {
  const Buffer &out = call.result(dots ? 1 : 0), &workspace = call.results.back();
  const bool transpose = call.attribute<bool>("transpose") != bool(dots);
  const BatchAxes batch(out, x ? 2 : 1);
  const Patterns patterns = call.patterns(batch, 1 + bool(x) + bool(dots), batch.size(values, 0));
  check_product(batch, patterns.sizes(), values, x, out, transpose);
  const int64_t columns = x ? batch.size(out, 1) : 1, out_rows = batch.size(out, 0);
  if (dots) {
    batch.check(dots->partner, out.element_type(), {out_rows, columns});
    batch.check(dots->out, out.element_type(), {patterns.sizes().slots});
    require(BatchAxes(dots->out, 1).count() == batch.count(), "the batch axes differ");
    require(out.element_count() > 0, "there are no gradients to make");
  }
  if (out.element_count() == 0) return;
  const Scratch scratch{workspace.untyped_data(), int64_t(workspace.size_bytes())};
  with_type_of(out, [&](auto zero) {
    using T = decltype(zero);
    for_each_item(batch.count(), cycles_of<T>(patterns[0], columns, out_rows), call.workers,
                  [&](int64_t item, const Workers& workers, bool alone) {
                    const Product<T> product{patterns[item],
                                             batch.item<T>(values, item),
                                             x ? batch.item<T>(*x, item) : nullptr,
                                             batch.item<T>(out, item),
                                             columns,
                                             dots ? batch.item<T>(dots->partner, item) : nullptr,
                                             dots ? batch.item<T>(dots->out, item) : nullptr};
                    multiply_item(product, transpose, alone ? scratch : Scratch{}, workers);
                  });
  });
}

void matmul(const Call& call) { multiply(call, call.arg(0), &call.arg(1), nullptr); }

void sum(const Call& call) { multiply(call, call.arg(0), nullptr, nullptr); }

// For y = A x, or its transpose, the gradients of A's values and of x, from that of y.
void matmul_gradients(const Call& call) {
  const Buffer &dy = call.arg(0), &values = call.arg(1);
  const Dots dots{call.arg(2), call.result(0)};
  multiply(call, values, &dy, &dots);
}

void sampled_matmul(const Call& call) {
  const Buffer &u = call.arg(0), &v = call.arg(1), &out = call.result(0);
  const BatchAxes batch(out, 1);
  const int64_t columns = batch.size(u, 1);
  const Patterns patterns = call.patterns(batch, 2, batch.size(out, 0));
  check_sample(batch, patterns.sizes(), u, v, out);
  if (out.element_count() == 0) return;
  with_type_of(out, [&](auto zero) {
    using T = decltype(zero);
    for_each_item(batch.count(), cycles_of<T>(patterns.sizes(), columns + 1, 0), call.workers,
                  [&](int64_t item, const Workers& workers, bool) {
                    sample<T>({patterns[item], batch.item<T>(u, item), batch.item<T>(v, item),
                               batch.item<T>(out, item), columns},
                              workers);
                  });
  });
}

}  // namespace

SPBENCH_HANDLER(matmul)
SPBENCH_HANDLER(sum)
SPBENCH_HANDLER(matmul_gradients)
SPBENCH_HANDLER(sampled_matmul)

}  // namespace spbench
