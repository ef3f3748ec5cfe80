// Keeps the sum of a long row accurate. Added one by one, five million equal terms are 1% off in
// single precision, so such a row is summed in pieces whose totals are added without loss.
#pragma once

#include <algorithm>
#include <cmath>
#include <unordered_map>
#include <vector>

#include "isa.h"

namespace spbench {

// Moves a row of partial sums into `totals`, and leaves in it what rounding would have lost.
template <class T>
void move_to_totals(T* partial, T* totals, int64_t columns) {
  Real<T>*from = reinterpret_cast<Real<T>*>(partial), *to = reinterpret_cast<Real<T>*>(totals);
  for (int64_t i = 0; i < columns * (1 + kIsComplex<T>); ++i) {
    const Real<T> sum = to[i] + from[i];
    from[i] = std::isfinite(sum) ? from[i] - (sum - to[i]) : 0;
    to[i] = sum;
  }
}

// The last unit in the range that begins at or before `slot`, or the first if none does.
inline int64_t unit_at(const Pattern& a, Range units, int64_t slot) {
  if (a.layout == Layout::kCoo) return slot;
  while (units.size() > 1) {
    const int64_t middle = (units.begin + units.end) / 2;
    (a.offsets[middle] <= slot ? units.begin : units.end) = middle;
  }
  return units.begin;
}

inline Range slots_in(const Pattern& a, Range units) {
  if (a.layout == Layout::kCoo || units.size() <= 0) return {units.begin, units.end};
  return {a.slots_of(units.begin).begin, a.slots_of(units.end - 1).end};
}

// Writes one long CSR row or wide slice. Each piece goes to `gather` as a matrix of one row.
template <class T, class F>
void gather_long_row(const Product<T>& p, int64_t unit, int64_t piece, const F& gather) {
  static constexpr int32_t kFirstRow[kLanes] = {};
  const uint32_t row = p.a.layout == Layout::kCsr ? unit : p.a.row[unit * kLanes];
  if (row >= p.a.rows) return;
  std::vector<T> partial(p.columns), rest(p.columns);
  T* totals = p.out + row * p.columns;
  std::fill_n(totals, p.columns, T{});
  int32_t offsets[2];
  Product<T> part = p;
  part.out = partial.data(), part.a.offsets = offsets, part.a.row = kFirstRow;
  part.a.rows = part.a.units = 1;
  if (p.partner) part.partner += row * p.columns;
  for (auto [slot, end] = p.a.slots_of(unit); slot < end; slot += piece) {
    offsets[0] = slot, offsets[1] = std::min(slot + piece, end);
    gather(part, Range{0, 1});
    for (int64_t i = 0; i < p.columns; ++i) rest[i] += partial[i];
    move_to_totals(rest.data(), totals, p.columns);
  }
}

// For a kernel that overwrites the rows in a range of CSR rows or slices.
template <class T, class F>
void gather_accurately(const Product<T>& p, Range units, const F& gather) {
  // With one column, a register's lanes share the terms.
  const int64_t piece = p.columns == 1 ? 8192 : 2048;
  // A row of two pieces or more cannot lie between two probes.
  for (auto [probe, end] = slots_in(p.a, units); (probe += 2 * piece) <= end && units.size() > 0;) {
    const int64_t unit = unit_at(p.a, units, probe - 1);
    const bool is_one_row = p.a.layout == Layout::kCsr || p.a.is_wide(unit);
    if (!is_one_row || p.a.slots_of(unit).size() < 2 * piece) continue;
    gather(p, Range{units.begin, unit});
    gather_long_row(p, unit, piece, gather);
    units.begin = unit + 1;
  }
  gather(p, units);
}

// A slot, and the row of the result that it adds to.
struct Target {
  int32_t slot;
  uint32_t row;
};

// A sample of about one slot in a thousand, of which those remain whose row came up repeatedly.
inline std::vector<Target> frequent_targets(const Pattern& a, Range slots, Range owned) {
  constexpr int kApartBits = 10, kLeastHits = 3;
  const auto scrambled = [](uint32_t x, int bits) { return x * 0x9e3779b9u >> (32 - bits); };
  const int64_t count = slots.size() >> kApartBits;
  if (count <= kLeastHits) return {};
  const bool is_coo = a.layout == Layout::kCoo;
  const int32_t* rows = is_coo ? a.row : a.col;
  std::vector<Target> sample(count);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t slot = slots.begin + (i << kApartBits) + scrambled(i * i, kApartBits);
    sample[i] = {int32_t(slot), uint32_t(rows[slot * a.index_stride()])};
  }
  // Rows that share a counter are only summed with more care than they need.
  const int bits = 68 - __builtin_clzll(count);
  std::vector<uint8_t> hits(size_t{1} << bits);
  for (Target& target : sample) {
    if (!wrap(target.row, is_coo ? a.rows : a.cols)) target.row = UINT32_MAX;
    uint8_t& counter = hits[scrambled(target.row, bits)];
    counter += counter < kLeastHits;
  }
  const auto is_rare = [&](Target target) {
    return !owned.contains(target.row) || hits[scrambled(target.row, bits)] < kLeastHits;
  };
  sample.erase(std::remove_if(sample.begin(), sample.end(), is_rare), sample.end());
  return sample;
}

// For a kernel that adds a range of units to the `owned` rows of p.out: the columns of CSR or
// slices, or the rows of COO. It pauses at each frequent target to set that row's sum aside.
template <class T, class F>
void scatter_accurately(const Product<T>& p, Range units, Range owned, const F& scatter) {
  std::unordered_map<uint32_t, std::vector<T>> totals;
  for (const Target target : frequent_targets(p.a, slots_in(p.a, units), owned)) {
    const int64_t unit = unit_at(p.a, units, target.slot);
    if (unit > units.begin) scatter(Range{std::exchange(units.begin, unit), unit});
    T* total = totals.try_emplace(target.row, p.columns).first->second.data();
    move_to_totals(p.out + target.row * p.columns, total, p.columns);
  }
  scatter(units);
  for (const auto& [row, total] : totals) {
    for (int64_t i = 0; i < p.columns; ++i) p.out[row * p.columns + i] += total[i];
  }
}

}  // namespace spbench
