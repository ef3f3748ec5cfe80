// Rounding seldom leaves a pivot that is exactly zero. After a small one, two solves show whether
// the rounding errors of the factors could change a solution wholly. No scaling affects that.
#pragma once

#include <limits>
#include <random>

#include "factors.h"

namespace spbench {

template <class T>
bool is_nearly_singular(const Factors<T>& f) {
  if (std::all_of(f.diagonal, f.diagonal + f.size, [](T d) { return std::abs(d) > 1e-7; })) {
    return false;
  }
  std::vector<T> right(f.size), left(f.size);
  std::minstd_rand random;
  for (T& element : right) element = double(random()) / random.max() - 0.5;
  f.template substitute<1>(right.data(), false);
  double largest = 0, squares = 0, change = 0;
  for (const T element : right) largest = std::max(largest, std::abs(element));
  for (int i = 0; i < f.size; ++i) {
    left[i] = conjugate(right[i] /= largest), squares += std::norm(right[i]);
  }
  f.template substitute<1>(left.data(), true);
  const auto size_of = [](const Triangle<T>& t, int line, const std::vector<T>& x) {
    double sum = std::abs(x[line]);
    for (int p = t.offsets[line]; p < t.offsets[line + 1]; ++p) {
      sum += std::abs(t.values[p] * x[t.indices[p]]);
    }
    return sum;
  };
  for (int i = 0; i < f.size; ++i) {
    change += size_of(f.lower, i, left) * std::abs(f.diagonal[i]) * size_of(f.upper, i, right);
  }
  return !(change * std::numeric_limits<double>::epsilon() < squares / 2);
}

}  // namespace spbench
