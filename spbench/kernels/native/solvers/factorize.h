// Eigen's factorisations, started from a kept analysis. Each type has a source file of its own.
#pragma once

#include "factors.h"

namespace spbench {
// Pivots decide how far LU's arrays grow. Eigen lets us check each before it is first written.
inline thread_local int64_t most_elements = INT64_MAX;
}  // namespace spbench
#define EIGEN_DENSE_STORAGE_CTOR_PLUGIN \
  if (size > spbench::most_elements) throw spbench::TooMuchFill(size);

#include <Eigen/SparseCholesky>
#include <Eigen/SparseLU>
#include <numeric>

namespace spbench {

// A pivot stays on the diagonal unless it is this much smaller than the rest of its column.
inline constexpr double kPivotThreshold = 0.001;
// How far a Hermitian matrix's mirrored entries may differ, in roundings of its own type.
inline constexpr double kMostAsymmetry = 100;

// A matrix on an analysis's structure, scaled by powers of two so that its entries are at most 2.
template <class T>
struct Scaled {
  Eigen::SparseMatrix<T> matrix;
  std::vector<double> rows, cols;

  Scaled(const Analysis& analysis, int size) : matrix(size, size), rows(size), cols(size) {
    matrix.resizeNonZeros(analysis.rows.size());
    std::copy(analysis.offsets.begin(), analysis.offsets.end(), matrix.outerIndexPtr());
    std::copy(analysis.rows.begin(), analysis.rows.end(), matrix.innerIndexPtr());
    std::fill_n(matrix.valuePtr(), analysis.rows.size(), T{});
  }

  template <class F>
  void for_each(F&& f) {
    for (int col = 0; col < matrix.cols(); ++col) {
      for (typename Eigen::SparseMatrix<T>::InnerIterator it(matrix, col); it; ++it) {
        f(it.index(), col, it.valueRef());
      }
    }
  }
};

inline double scale_for(double size) {
  return std::ldexp(1.0, -std::clamp(std::ilogb(size), -1000, 1000));
}

template <class T>
Factors<T> allocated(const Allocate& allocate, int size, int64_t lower, int64_t upper,
                     bool is_hermitian) {
  auto* header = new (allocate(Factors<T>::bytes_for(size, lower + upper))) Header;
  header->has_factors = true, header->lower_entries = lower, header->upper_entries = upper;
  return {header, size, is_hermitian};
}

template <class T>
Header completed(const Factors<T>& f, double sign) {
  T phase = sign;
  for (int i = 0; i < f.size; ++i) {
    const double size = std::abs(f.diagonal[i]);
    phase *= f.diagonal[i] / size;
    const int exponent = std::ilogb(f.row_scales[i]) + std::ilogb(f.col_scales[i]);
    f.header->log_determinant += std::log(size) - exponent * M_LN2;
  }
  f.header->sign = phase / std::abs(phase);
  return *f.header;
}

template <class T>
struct Cholesky : Eigen::SimplicialLDLT<Eigen::SparseMatrix<T>, Eigen::Upper> {
  Header of(const Positions& a, const T* values, double rounding, int64_t most_entries,
            const Allocate& allocate) {
    const auto analysis = analysis_of(a, Method::kCholesky, most_entries);
    const Indices& places = analysis->places;
    Scaled<T> upper(*analysis, a.size);
    T* above = upper.matrix.valuePtr();
    std::vector<T> below(analysis->rows.size());
    a.for_each([&](int64_t slot, int i, int j) {
      if (places[i] <= places[j]) above[analysis->targets[slot]] += values[slot];
      if (places[i] >= places[j]) below[analysis->targets[slot]] += conjugate(values[slot]);
    });
    std::vector<double>& scales = upper.cols;
    for (int i = 0; i < a.size; ++i) {
      const double diagonal = std::real(above[analysis->offsets[i + 1] - 1]);
      if (!(diagonal > 0)) return {Fault::kNotPositive};
      scales[i] = scale_for(std::sqrt(diagonal));
    }
    bool is_hermitian = true;
    upper.for_each([&](int i, int j, T& value) {
      const T half = (below[&value - above] - value) * scales[i] * scales[j] / 2.0;
      is_hermitian &= std::abs(half) <= kMostAsymmetry * rounding;
      value = value * scales[i] * scales[j] + half;
    });
    if (!is_hermitian) return {Fault::kNotHermitian};

    auto& lower = this->m_matrix;
    const int64_t entries = analysis->factor_offsets.back();
    lower.resize(a.size, a.size), lower.resizeNonZeros(entries);
    std::copy_n(analysis->factor_offsets.data(), a.size + 1, lower.outerIndexPtr());
    this->m_parent = Eigen::VectorXi::Map(analysis->tree.data(), a.size);
    this->m_nonZerosPerCol.resize(a.size), this->m_analysisIsOk = true;
    this->template factorize_preordered<true>(upper.matrix);
    if (this->m_info != Eigen::Success || !(this->m_diag.real().array() > 0).all()) {
      return {Fault::kNotPositive};
    }

    const Factors<T> f = allocated<T>(allocate, a.size, entries, 0, true);
    std::copy_n(lower.outerIndexPtr(), a.size + 1, f.lower.offsets);
    std::copy_n(lower.innerIndexPtr(), entries, f.lower.indices);
    std::copy_n(lower.valuePtr(), entries, f.lower.values);
    for (int i = 0; i < a.size; ++i) {
      f.diagonal[i] = this->m_diag[i];
      f.row_places[i] = f.col_places[i] = places[i];
      f.row_scales[i] = f.col_scales[i] = scales[places[i]];
    }
    return completed(f, 1);
  }
};

// How far the sizes of these numbers lie apart, in powers of two.
inline double spread_of(const std::vector<double>& scales) {
  double sum = 0, squares = 0;
  for (const double scale : scales) {
    const double exponent = std::ilogb(scale);
    sum += exponent, squares += exponent * exponent;
  }
  return squares - sum * sum / scales.size();
}

// Pivots are chosen by the rows' scales, and columns of unlike sizes would make those meaningless.
// So whichever differ more, rows or columns, are scaled first.
template <class T>
void equilibrate(Scaled<T>& a) {
  const auto find_scales = [&](bool of_rows) -> const std::vector<double>& {
    std::vector<double>& scales = of_rows ? a.rows : a.cols;
    std::fill(scales.begin(), scales.end(), 0);
    a.for_each([&](int i, int j, T x) {
      double& size = scales[of_rows ? i : j];
      size = std::max({size, std::abs(std::real(x)), std::abs(std::imag(x))});
    });
    for (double& scale : scales) scale = scale_for(scale);
    return scales;
  };
  const auto apply = [&](bool to_rows) {
    a.for_each([&](int i, int j, T& x) { x *= to_rows ? a.rows[i] : a.cols[j]; });
  };
  const bool rows_first = spread_of(find_scales(true)) >= spread_of(find_scales(false));
  apply(rows_first), find_scales(!rows_first), apply(!rows_first);
}

template <class T>
struct Lu : Eigen::SparseLU<Eigen::SparseMatrix<T>> {
  Header of(const Positions& a, const Scaled<T>& scaled, const Analysis& analysis,
            int64_t most_entries, const Allocate& allocate) {
    this->setPivotThreshold(analysis.keeps_diagonal ? kPivotThreshold : 1);
    this->m_perm_c.indices() = Eigen::VectorXi::Map(analysis.places.data(), a.size);
    this->m_etree = Eigen::VectorXi::Map(analysis.tree.data(), analysis.tree.size());
    this->m_analysisIsOk = true;
    this->m_perfv.panel_size = kPanelColumns;
    // The first size of each array, as a multiple of the matrix's entries.
    this->m_perfv.fillfactor = 2 + analysis.factor_entries / scaled.matrix.nonZeros();
    most_elements = most_entries + (kPanelColumns + 1) * (a.size + this->m_perfv.maxsuper);
    this->factorize(scaled.matrix);
    if (!this->m_factorizationIsOk) {
      if (this->m_lastError.find("SINGULAR") == std::string::npos) throw std::bad_alloc();
      return {Fault::kSingular};
    }
    const Factors<T> f = exported(a.size, allocate);
    std::copy_n(scaled.rows.data(), a.size, f.row_scales);
    std::copy_n(scaled.cols.data(), a.size, f.col_scales);
    std::copy_n(this->m_perm_r.indices().data(), a.size, f.row_places);
    std::copy_n(this->m_perm_c.indices().data(), a.size, f.col_places);
    return completed(f, this->m_detPermR * this->m_detPermC);
  }

  ~Lu() { most_elements = INT64_MAX; }

 private:
  static constexpr int kPanelColumns = 8;

  // A supernode's column has a part of U, then the diagonal, and then L.
  struct Column {
    const int32_t* rows;
    const T* values;
    int above, below;
  };

  Column column(int col) const {
    const auto& own = this->m_glu;
    const int first = own.xsup[own.supno[col]], length = own.xlsub[first + 1] - own.xlsub[first];
    return {&own.lsub[own.xlsub[first]], &own.lusup[own.xlusup[col]], col - first,
            length - (col - first) - 1};
  }

  // Calls f(row, value) for a column of U.
  template <class F>
  void for_each_above(int col, F&& f) const {
    const auto& own = this->m_glu;
    for (int p = own.xusub[col]; p < own.xusub[col + 1]; ++p) f(own.usub[p], own.ucol[p]);
    const Column c = column(col);
    for (int p = 0; p < c.above; ++p) f(c.rows[p], c.values[p]);
  }

  Factors<T> exported(int size, const Allocate& allocate) const {
    std::vector<int64_t> below(size + 1), beside(size + 1);
    for (int col = 0; col < size; ++col) {
      below[col + 1] = below[col] + column(col).below;
      for_each_above(col, [&](int row, const T&) { ++beside[row + 1]; });
    }
    std::partial_sum(beside.begin(), beside.end(), beside.begin());
    if (beside.back() > INT32_MAX) throw TooMuchFill(beside.back());
    const Factors<T> f = allocated<T>(allocate, size, below.back(), beside.back(), false);
    std::copy(below.begin(), below.end(), f.lower.offsets);
    std::copy(beside.begin(), beside.end(), f.upper.offsets);
    std::vector<T> reciprocals(size);
    for (int col = 0; col < size; ++col) {
      const Column c = column(col);
      f.diagonal[col] = c.values[c.above], reciprocals[col] = 1.0 / c.values[c.above];
      std::copy_n(c.rows + c.above + 1, c.below, f.lower.indices + below[col]);
      std::copy_n(c.values + c.above + 1, c.below, f.lower.values + below[col]);
      for_each_above(col, [&](int row, T value) {
        f.upper.indices[beside[row]] = col,
        f.upper.values[beside[row]++] = value * reciprocals[row];
      });
    }
    return f;
  }
};

template <class T>
Header by_lu(const Positions& a, const T* values, int64_t most_entries, const Allocate& allocate) {
  auto analysis = analysis_of(a, Method::kLu, most_entries);
  if (analysis->has_empty_line) return {Fault::kSingular};
  Scaled<T> scaled(*analysis, a.size);
  T* sums = scaled.matrix.valuePtr();
  a.for_each([&](int64_t slot, int, int) { sums[analysis->targets[slot]] += values[slot]; });
  equilibrate(scaled);
  if (analysis->keeps_diagonal) {
    // This ordering fills in badly if many pivots have to leave the diagonal. Then it is given up.
    const auto strong = (scaled.matrix.diagonal().array().abs() >= kPivotThreshold).count();
    const int64_t expected = analysis->factor_entries + 2 * (analysis->rows.size() + 1);
    try {
      if (strong >= 0.9 * a.size) {
        return Lu<T>().of(a, scaled, *analysis, std::min(2 * expected, most_entries), allocate);
      }
    } catch (const TooMuchFill&) {
    }
    analysis = analysis_of(a, Method::kLuWithAnyPivots, most_entries);
  }
  return Lu<T>().of(a, scaled, *analysis, most_entries, allocate);
}

template <class T>
Header factorized(const Positions& a, const T* values, bool is_hermitian, double rounding,
                  int64_t most_entries, const Allocate& allocate) {
  bool is_finite = true;
  a.for_each([&](int64_t slot, int, int) { is_finite &= Eigen::numext::isfinite(values[slot]); });
  if (!is_finite) return {Fault::kNotFinite};
  return is_hermitian ? Cholesky<T>().of(a, values, rounding, most_entries, allocate)
                      : by_lu(a, values, most_entries, allocate);
}

}  // namespace spbench
