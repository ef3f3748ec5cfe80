// Solves for a few right sides at once, and refines what the factors gave too roughly.
#pragma once

#include <cmath>

#include "factors.h"

namespace spbench {

template <class T, int kWidth>
class Substitution {
 public:
  using Block = std::vector<T>;  // By rows.

  Substitution(const Positions& a, const T* values, const Factors<T>& f, bool transpose)
      : a_(a), values_(values), f_(f), transpose_(transpose) {}

  // Pivots that stay on the diagonal can lose digits, which Cholesky's never do.
  Block solved(const Block& b, double rounding) const {
    Block x(b.size());
    add_solution(b, x);
    for (int step = 0; step < kMostRefinements && !f_.is_hermitian; ++step) {
      const Block residual = residual_of(b, x);
      if (!is_rough(residual, x, rounding)) break;
      add_solution(residual, x);
    }
    return x;
  }

 private:
  static constexpr int kMostRefinements = 2;

  const double* equation_scales() const { return transpose_ ? f_.col_scales : f_.row_scales; }
  const double* unknown_scales() const { return transpose_ ? f_.row_scales : f_.col_scales; }

  template <class F>
  void for_each_element(F&& f) const {
    for (int64_t i = 0; i < f_.size; ++i) {
      for (int c = 0; c < kWidth; ++c) f(i, c, i * kWidth + c);
    }
  }

  void add_solution(const Block& b, Block& x) const {
    const int32_t* equations = transpose_ ? f_.col_places : f_.row_places;
    const int32_t* unknowns = transpose_ ? f_.row_places : f_.col_places;
    Block work(b.size());
    for_each_element([&](int64_t i, int c, int64_t at) {
      work[int64_t{equations[i]} * kWidth + c] = b[at] * equation_scales()[i];
    });
    f_.template substitute<kWidth>(work.data(), transpose_);
    for_each_element([&](int64_t i, int c, int64_t at) {
      x[at] += work[int64_t{unknowns[i]} * kWidth + c] * unknown_scales()[i];
    });
  }

  Block residual_of(Block b, const Block& x) const {
    a_.for_each([&](int64_t slot, int64_t i, int64_t j) {
      if (transpose_) std::swap(i, j);
      for (int c = 0; c < kWidth; ++c) b[i * kWidth + c] -= values_[slot] * x[j * kWidth + c];
    });
    return b;
  }

  bool is_rough(const Block& residual, const Block& x, double rounding) const {
    double errors[kWidth] = {}, sizes[kWidth] = {};
    for_each_element([&](int64_t i, int c, int64_t at) {
      errors[c] = std::max(errors[c], std::abs(residual[at]) * equation_scales()[i]);
      sizes[c] = std::max(sizes[c], std::abs(x[at]) / unknown_scales()[i]);
    });
    bool found = false;
    for (int c = 0; c < kWidth; ++c) found |= errors[c] > 16 * rounding * sizes[c];
    return found;
  }

  const Positions& a_;
  const T* values_;
  const Factors<T>& f_;
  bool transpose_;
};

}  // namespace spbench
