#include "analysis.h"

#include <Eigen/SparseCholesky>
#include <Eigen/SparseLU>
#include <algorithm>
#include <list>
#include <mutex>
#include <numeric>
#include <utility>

namespace spbench {
namespace {

using Structure = Eigen::SparseMatrix<double>;
using Permutation = Eigen::PermutationMatrix<Eigen::Dynamic, Eigen::Dynamic, int>;
using Pairs = std::vector<Eigen::Triplet<double>>;
constexpr size_t kKeptAnalyses = 16;

template <class Vector>
Indices copied(const Vector& v) {
  return {v.data(), v.data() + v.size()};
}

Structure structure_of(const Pairs& pairs, int size) {
  Structure a(size, size);
  a.setFromTriplets(pairs.begin(), pairs.end());
  return a;
}

// Eigen's AMD gives the inverse of what its LU expects, and puts a column with no diagonal last.
struct MinimumDegree {
  void operator()(const Structure& a, Permutation& places) const {
    Structure identity(a.rows(), a.cols());
    identity.setIdentity();
    Permutation order;
    Eigen::AMDOrdering<int>()(Structure(a + identity), order);
    places = order.inverse();
  }
};

// The entries below the diagonal of the Cholesky factor of a pattern, given by its upper triangle.
// A row's entries are the tree's paths up from its own in the matrix. Taken in postorder, each
// path ends where it meets the last, so this takes time for the matrix and not for the factor.
int64_t count_fill(const Structure& upper) {
  const int size = upper.cols();
  Eigen::VectorXi parent = Eigen::VectorXi::Constant(size, size), top = parent, post;
  for (int k = 0; k < size; ++k) {
    for (Structure::InnerIterator it(upper, k); it; ++it) {
      for (int i = it.index(); i < k; i = std::exchange(top[i], k)) {
        if (top[i] == size) parent[i] = k;
      }
    }
  }
  Eigen::internal::treePostorder(size, parent, post);
  Indices order(size), depth(size + 1), latest(size, -1), finished_into(size + 1);
  for (int k = size - 1; k >= 0; --k) order[post[k]] = k, depth[k] = depth[parent[k]] + 1;
  std::iota(finished_into.begin(), finished_into.end(), 0);
  const auto open_ancestor = [&](int i) {
    while (finished_into[i] != i) i = finished_into[i] = finished_into[finished_into[i]];
    return i;
  };
  const Structure lower = upper.transpose();
  int64_t entries = 0;
  for (const int col : order) {
    for (Structure::InnerIterator it(lower, col); it; ++it) {
      const int row = it.index(), before = std::exchange(latest[row], col);
      if (row != col) entries += depth[col] - depth[before < 0 ? row : open_ancestor(before)];
    }
    finished_into[col] = parent[col];
  }
  return entries;
}

Eigen::Triplet<double> in_upper(int i, int j) { return {std::min(i, j), std::max(i, j), 1}; }

Structure ordered_upper(const Positions& a, const Indices& places) {
  Pairs pairs;
  for (int i = 0; i < a.size; ++i) pairs.push_back(in_upper(i, i));
  a.for_each([&](int64_t, int i, int j) { pairs.push_back(in_upper(places[i], places[j])); });
  return structure_of(pairs, a.size);
}

// Whatever the pivots, the factors lie within those of a'a. There each row's columns all meet, and
// to join them to the first gives the same fill. Long rows are left out, as they are seldom pivots.
Structure normal_upper(const Positions& a, const Indices& places) {
  Indices first(a.size, a.size), lengths(a.size);
  a.for_each(
      [&](int64_t, int i, int j) { first[i] = std::min(first[i], places[j]), ++lengths[i]; });
  const double longest = 10 * std::sqrt(a.size);
  Pairs pairs;
  a.for_each([&](int64_t, int i, int j) {
    pairs.push_back(in_upper(lengths[i] > longest ? a.size - 1 : first[i], places[j]));
  });
  return structure_of(pairs, a.size);
}

bool is_nearly_symmetric(const Structure& a) {
  const int64_t diagonal = (a.diagonal().array() != 0).count();
  const Structure mirrored = a.cwiseProduct(Structure(a.transpose()));
  return diagonal >= 0.9 * a.cols() &&
         mirrored.nonZeros() - diagonal >= (a.nonZeros() - diagonal) / 2;
}

void keep_structure(const Structure& a, Analysis& out) {
  out.offsets.assign(a.outerIndexPtr(), a.outerIndexPtr() + a.cols() + 1);
  out.rows.assign(a.innerIndexPtr(), a.innerIndexPtr() + a.nonZeros());
}

int32_t entry_at(const Analysis& a, int row, int col) {
  const auto rows = a.rows.begin();
  return std::lower_bound(rows + a.offsets[col], rows + a.offsets[col + 1], row) - rows;
}

struct CholeskyAnalysis : Eigen::SimplicialLDLT<Structure, Eigen::Upper> {
  CholeskyAnalysis(const Structure& upper, Analysis& out) {
    analyzePattern_preordered(upper, true);
    out.tree = copied(m_parent);
    out.factor_offsets.assign(m_matrix.outerIndexPtr(),
                              m_matrix.outerIndexPtr() + upper.cols() + 1);
  }
};

template <class Ordering>
struct LuAnalysis : Eigen::SparseLU<Structure, Ordering> {
  LuAnalysis(const Structure& a, Analysis& out) {
    this->analyzePattern(a);
    out.tree = copied(this->m_etree), out.places = copied(this->m_perm_c.indices());
  }
};

void for_cholesky(const Positions& a, const Structure& given, int64_t most_entries, Analysis& out) {
  Permutation permutation;
  MinimumDegree()(given, permutation);
  const Indices& places = out.places = copied(permutation.indices());
  const Structure upper = ordered_upper(a, places);
  out.factor_entries = count_fill(upper);
  if (out.factor_entries > most_entries) throw TooMuchFill(out.factor_entries);
  CholeskyAnalysis{upper, out};
  keep_structure(upper, out);
  a.for_each([&](int64_t slot, int i, int j) {
    const auto at = in_upper(places[i], places[j]);
    out.targets[slot] = entry_at(out, at.row(), at.col());
  });
}

void for_lu(const Positions& a, const Structure& given, Analysis& out) {
  keep_structure(given, out);
  a.for_each([&](int64_t slot, int i, int j) { out.targets[slot] = entry_at(out, i, j); });
  std::vector<char> seen(a.size);
  a.for_each([&](int64_t, int i, int j) { seen[i] |= 1, seen[j] |= 2; });
  out.has_empty_line = std::count(seen.begin(), seen.end(), 3) < a.size;
  if (out.has_empty_line) return;  // Eigen may never return from such a matrix.
  out.keeps_diagonal = out.method == Method::kLu && is_nearly_symmetric(given);
  if (out.keeps_diagonal) {
    LuAnalysis<MinimumDegree>{given, out};
    out.factor_entries = 2 * count_fill(ordered_upper(a, out.places));
  } else {
    LuAnalysis<Eigen::COLAMDOrdering<int>>{given, out};
    out.factor_entries = 2 * count_fill(normal_upper(a, out.places));
  }
}

std::shared_ptr<const Analysis> analysed(const Positions& a, Method method, int64_t most_entries) {
  auto out = std::make_shared<Analysis>();
  out->method = method;
  out->pairs.assign(a.pairs, a.pairs + 2 * a.slots);
  out->targets.resize(a.slots);
  Pairs pairs;
  a.for_each([&](int64_t, int i, int j) { pairs.emplace_back(i, j, 1); });
  const Structure given = structure_of(pairs, a.size);
  method == Method::kCholesky ? for_cholesky(a, given, most_entries, *out) : for_lu(a, given, *out);
  return out;
}

}  // namespace

std::shared_ptr<const Analysis> analysis_of(const Positions& a, Method method,
                                            int64_t most_entries) {
  static std::mutex mutex;
  static std::list<std::shared_ptr<const Analysis>> kept;
  // It is held while analysing too, so that the items of a batch do not each do that.
  const std::lock_guard lock(mutex);
  const auto found = std::find_if(kept.begin(), kept.end(), [&](const auto& old) {
    return old->method == method && old->offsets.size() == size_t(a.size) + 1 &&
           std::equal(old->pairs.begin(), old->pairs.end(), a.pairs, a.pairs + 2 * a.slots);
  });
  if (found != kept.end()) {
    kept.splice(kept.begin(), kept, found);
  } else {
    kept.push_front(analysed(a, method, most_entries));
    if (kept.size() > kKeptAnalyses) kept.pop_back();
  }
  if (kept.front()->factor_entries > most_entries) throw TooMuchFill(kept.front()->factor_entries);
  return kept.front();
}

}  // namespace spbench
