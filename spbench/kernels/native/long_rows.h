// Keeps the sum of a long row accurate. Added one by one, five million equal terms are 1% off in
// single precision, so such a row is summed in pieces whose totals are added without loss.
#pragma once

#include <map>
#include <vector>

#include "isa.h"

namespace spbench {

// The last unit in the range that begins at or before `entry`, or the first if none does.
inline int64_t unit_at(const Pattern& a, Range units, int64_t entry) {
  if (a.layout == Layout::kCoo) return entry;
  while (units.size() > 1) {
    const int64_t middle = (units.begin + units.end) / 2;
    (a.offsets[middle] <= entry ? units.begin : units.end) = middle;
  }
  return units.begin;
}

inline Range entries_in(const Pattern& a, Range units) {
  if (a.layout == Layout::kCoo || units.size() <= 0) return {units.begin, units.end};
  return {a.entries_of(units.begin).begin, a.entries_of(units.end - 1).end};
}

// Writes one long row. Each piece goes to `gather` as a matrix of one row.
template <class T, class F>
void gather_long_row(const Product<T>& p, Run run, int64_t piece, const F& gather) {
  std::vector<T> partial(p.columns), rest(p.columns);
  T* totals = p.out + run.row * p.columns;
  std::fill_n(totals, p.columns, T{});
  int32_t offsets[2], start;
  Product<T> part = p;
  part.out = partial.data(), part.streams = false;
  part.a.offsets = offsets, part.a.starts = &start, part.a.row_plan = {};
  part.a.rows = part.a.units = 1;
  if (p.partner) part.partner += run.row * p.columns;
  // No piece is so short that a sliced matrix would keep it in a slice.
  for (int pieces = run.count / piece, i = 0; i < pieces; ++i) {
    const Range own = share(run.count, i, pieces);
    offsets[0] = run.entry + own.begin, offsets[1] = run.entry + own.end;
    start = run.slot + own.begin;
    gather(part, Range{0, 1});
    for (int64_t c = 0; c < p.columns; ++c) rest[c] += partial[c];
    move_to_totals(rest.data(), totals, p.columns);
  }
}

// For a kernel that overwrites a range of rows, with several columns.
template <class T, class F>
void gather_accurately(const Product<T>& p, Range rows, const F& gather) {
  constexpr int64_t kPiece = 2048;
  // A row of two pieces or more cannot lie between two probes.
  for (auto [probe, end] = entries_in(p.a, rows); (probe += 2 * kPiece) <= end && rows.size();) {
    const Run run = p.a.run_of(unit_at(p.a, rows, probe - 1));
    if (run.count < 2 * kPiece) continue;
    gather(p, Range{rows.begin, run.row});
    gather_long_row(p, run, kPiece, gather);
    rows.begin = run.row + 1;
  }
  gather(p, rows);
}

inline constexpr int kSampleBits = 10;

inline uint32_t scrambled(uint32_t x, int bits) { return x * 0x9e3779b9u >> (32 - bits); }

// A sample takes about one entry in a thousand, out of step with any regular pattern.
inline int64_t sampled(int64_t i) { return (i << kSampleBits) + scrambled(i * i, kSampleBits); }

// Leaves those targets in a sample whose row came up repeatedly.
inline void keep_frequent(std::vector<Target>& sample) {
  constexpr int kLeastHits = 3;
  // Rows that share a counter are only summed with more care than they need.
  const int bits = 68 - __builtin_clzll(sample.size() | 1);
  std::vector<uint8_t> hits(size_t{1} << bits);
  for (const Target target : sample) {
    uint8_t& counter = hits[scrambled(target.row, bits)];
    counter += counter < kLeastHits;
  }
  const auto is_rare = [&](Target target) {
    return hits[scrambled(target.row, bits)] < kLeastHits;
  };
  sample.erase(std::remove_if(sample.begin(), sample.end(), is_rare), sample.end());
}

// The `owned` rows of the result that a range of units often adds to: a COO's rows, or else
// columns.
inline std::vector<Target> frequent_targets(const Pattern& a, Range units, Range owned) {
  const bool is_coo = a.layout == Layout::kCoo;
  const Range entries = entries_in(a, units);
  std::vector<Target> sample;
  for (int64_t i = 0; i < entries.size() >> kSampleBits; ++i) {
    const int64_t entry = entries.begin + sampled(i);
    uint32_t row = is_coo ? a.row[2 * entry] : a.col[entry];
    const bool is_owned = wrap(row, is_coo ? a.rows : a.cols) && owned.contains(row);
    if (is_owned) sample.push_back({int32_t(entry), row});
  }
  keep_frequent(sample);
  for (Target& target : sample) target.unit = unit_at(a, units, target.unit);
  return sample;
}

inline std::vector<Target> frequent_targets(const Slices& slices, Range units, uint32_t cols) {
  std::vector<Target> sample;
  for (int64_t i = 0; i < slices.target_count(); ++i) {
    const Target target = slices.target(i);
    if (units.contains(target.unit) && target.row < cols) sample.push_back(target);
  }
  return sample;
}

// For a kernel that adds a range of units to p.out. It pauses at each frequent target, to set that
// row's sum aside.
template <class T, class F>
void scatter_accurately(const Product<T>& p, Range units, const std::vector<Target>& frequent,
                        const F& scatter) {
  std::map<uint32_t, std::vector<T>> totals;
  for (const auto [unit, row] : frequent) {
    if (unit > units.begin) scatter(Range{std::exchange(units.begin, unit), unit});
    T* total = totals.try_emplace(row, p.columns).first->second.data();
    move_to_totals(p.out + row * p.columns, total, p.columns);
  }
  scatter(units);
  for (const auto& [row, total] : totals) {
    for (int64_t i = 0; i < p.columns; ++i) p.out[row * p.columns + i] += total[i];
  }
}

}  // namespace spbench
