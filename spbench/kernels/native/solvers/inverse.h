// The inverse on the pattern of the factors alone, by the recurrences of Erisman and Tinney.
#pragma once

#include "factors.h"

namespace spbench {

// The transpose of the inverse, which is the gradient of the determinant's logarithm.
template <class T>
class SelectedInverse {
 public:
  explicit SelectedInverse(const Factors<T>& f)
      : f_(f),
        lower_(f.header->lower_entries),
        upper_(f.is_hermitian ? 0 : f.header->upper_entries),
        diagonal_(f.size) {
    // Column i of L and row i of U as dense vectors, and the sums for that column and row.
    std::vector<T> l(f.size), u(f.size), down(f.size), across(f.size);
    for (int i = f.size - 1; i >= 0; --i) {
      each(f.lower, i, [&](int p, int j) { l[j] = f.lower.values[p], down[j] = 0; });
      each(f.upper, i, [&](int p, int k) { u[k] = upper_factor(p), across[k] = 0; });
      // Sums at other places than those just cleared mean nothing, and are never read.
      each(f.upper, i, [&](int, int k) {
        const T sum = passed_over(f.lower, k, lower_, l, u[k], down);
        down[k] += u[k] * diagonal_[k] + (f.is_hermitian ? conjugate(sum) : T{});
        across[k] += sum + diagonal_[k] * l[k];
      });
      if (!f.is_hermitian) {
        each(f.lower, i,
             [&](int, int j) { down[j] += passed_over(f.upper, j, upper_, u, l[j], across); });
        each(f.upper, i, [&](int p, int k) { upper_[p] = -across[k]; });
      }
      diagonal_[i] = 1.0 / f.diagonal[i];
      each(f.lower, i,
           [&](int p, int j) { lower_[p] = -down[j], diagonal_[i] += down[j] * l[j], l[j] = 0; });
      each(f.upper, i, [&](int, int k) { u[k] = 0; });
    }
  }

  // At one of the matrix's own positions.
  T at(int row, int col) const {
    const int i = f_.row_places[row], j = f_.col_places[col];
    const T value = i == j            ? diagonal_[i]
                    : i > j           ? found(f_.lower, lower_, j, i)
                    : f_.is_hermitian ? conjugate(found(f_.lower, lower_, i, j))
                                      : found(f_.upper, upper_, i, j);
    return value * f_.row_scales[row] * f_.col_scales[col];
  }

 private:
  using Values = std::vector<T>;

  template <class F>
  static void each(const Triangle<T>& t, int line, F&& f) {
    for (int p = t.offsets[line], end = t.offsets[line + 1]; p < end; ++p) f(p, t.indices[p]);
  }

  // Adds a finished line times `factor` to `sums`, and returns its product with `weights`.
  static T passed_over(const Triangle<T>& t, int line, const Values& values, const Values& weights,
                       T factor, Values& sums) {
    T product = 0;
    each(t, line,
         [&](int p, int j) { product += values[p] * weights[j], sums[j] += factor * values[p]; });
    return product;
  }

  static T found(const Triangle<T>& t, const Values& values, int line, int index) {
    const int32_t* end = t.indices + t.offsets[line + 1];
    const int32_t* place = std::find<const int32_t*>(t.indices + t.offsets[line], end, index);
    return place == end ? T{} : values[place - t.indices];
  }

  T upper_factor(int p) const {
    return f_.is_hermitian ? conjugate(f_.lower.values[p]) : f_.upper.values[p];
  }

  const Factors<T>& f_;
  Values lower_, upper_, diagonal_;
};

}  // namespace spbench
