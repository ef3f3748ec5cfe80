// Products with several columns that walk a layout themselves. The lists of runs that
// panel_kernels.h takes repay their making only for groups of rows and for tiles.
#pragma once

#include "panel.h"

namespace spbench::SPBENCH_ISA {

// Writes a range of rows of CSR or of a sliced matrix.
template <class T>
struct GatherRows : PanelKernel<T> {
  template <int N, int kVectors>
  static void run(const Product<T>& p, Range rows, int64_t from, int width) {
    using P = Panel<T, N, kVectors>;
    const Pattern a = p.a;
    const int64_t columns = p.columns;
    const T *values = p.values, *x = p.x + from;
    T* out = p.out + from + rows.begin * columns;
    const bool streams = p.streams, looks_ahead = P::kFillsLine && p.looks_ahead;
    const Lookahead ahead(a);
    for (int64_t row = rows.begin; row < rows.end; ++row, out += columns) {
      const Run run = a.run_of(row);
      const T* value = values + uint32_t(run.slot);
      P sum;
      sum.clear();
      const int32_t *at = a.col + run.entry, *end = at + run.count;
      const auto add_next = [&](P& to) SPBENCH_INLINE_LAMBDA {
        if (SPBENCH_ASIDE(looks_ahead)) P::fetch(x, ahead.after(at), columns);
        if (uint32_t col = *at++; wrap(col, a.cols))
          to.add_scaled(*value, x + col * columns, width);
        value += run.stride;
      };
      if (kVectors <= 4 && run.count >= kVectors * kTwoSumsFrom) {
        P second = sum;
        while (at + 1 < end) add_next(sum), add_next(second);
        sum.add(second);
      }
      while (at < end) add_next(sum);
      sum.write(out, width, streams);
    }
    finish_streaming();
  }
};

// Writes the `owned` rows from a range of COO entries, and notes whether any lie in other rows.
template <class T>
struct GatherCoo : PanelKernel<T> {
  static constexpr int64_t kPiece = 2048;  // Of a long row.

  template <int N, int kVectors>
  static void run(const Product<T>& p, Range slots, Range owned, bool* strays, int64_t from,
                  int width) {
    using P = Panel<T, N, kVectors>;
    const Pattern a = p.a;
    const int64_t columns = p.columns;
    const T *values = p.values, *x = p.x + from;
    T* out = p.out + from;
    const bool streams = p.streams, looks_ahead = P::kFillsLine && p.looks_ahead;
    const Lookahead ahead(a);
    P zeros;
    zeros.clear();
    const int64_t to_col = a.col - a.row;
    int64_t unwritten = owned.begin;
    for (int64_t slot = slots.begin; slot < slots.end;) {
      const int32_t stored = a.row[2 * slot];
      uint32_t row = stored;
      if (const bool is_valid = wrap(row, a.rows);
          SPBENCH_RARE(!is_valid || !owned.contains(row))) {
        *strays |= is_valid, ++slot;
        continue;
      }
      P sum = zeros;
      const T *value = opaque(values + slot), *end = values + std::min(slot + kPiece, slots.end);
      const int32_t* at = opaque(a.row + 2 * slot);
      do {
        if (SPBENCH_ASIDE(looks_ahead)) P::fetch(x, ahead.after(at + to_col), columns);
        uint32_t col = at[to_col];
        if (wrap(col, a.cols)) sum.add_scaled(*value, x + col * columns, width);
      } while (SPBENCH_LIKELY(++value < end) && SPBENCH_LIKELY(*(at += 2) == stored));
      slot = value - values;
      if (SPBENCH_RARE(row < unwritten)) {
        sum.add_earlier(out + row * columns, width);
      } else {
        for (; unwritten < row; ++unwritten) zeros.write(out + unwritten * columns, width, streams);
        ++unwritten;
      }
      sum.write(out + row * columns, width, streams);
    }
    for (; unwritten < owned.end; ++unwritten)
      zeros.write(out + unwritten * columns, width, streams);
    finish_streaming();
  }
};

// Writes rows of a transposed product. p.a has the offsets of the transpose, and `items` the rest.
// The dots are overwritten, each as it is made, since their slots lie far apart anyway.
template <class T, bool kDots>
struct GatherByColumn : PanelKernel<T> {
  template <int N, int kVectors>
  static void run(const Product<T>& p, const ByColumn items, Range rows, int64_t from, int width) {
    using P = Panel<T, N, kVectors>;
    const Pattern a = p.a;
    const uint64_t columns = p.columns, limit = a.cols, slots = a.slots;
    const T *values = p.values, *x = p.x + from, *partners = kDots ? p.partner + from : nullptr;
    T *out = p.out + from, *dots = p.dots;
    const bool streams = p.streams;
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const Range own = a.entries_of(row);
      const char *at = items.data + own.begin * items.bytes, *end = at + own.size() * items.bytes;
      P sum, partner;
      sum.clear();
      if (at < end) {
        if constexpr (kDots) partner.read(partners + row * columns, width);
        do {
          if constexpr (P::kFillsLine) {
            const ByColumn::Item coming = items.read(at + kEntriesAhead * items.bytes);
            P::fetch(x, coming.row, columns), prefetch(values, coming.slot);
          }
          const ByColumn::Item item = items.read(at);
          if (SPBENCH_RARE(item.row >= limit) || SPBENCH_RARE(item.slot >= slots)) continue;
          const T *source = opaque(x + item.row * columns), value = values[item.slot];
          typename P::V dot[2] = {};
          SPBENCH_UNROLL for (int v = kVectors - 1; v >= 0; --v) {
            const auto part = load_once<typename P::V>(source + P::offset(v, width));
            sum.part[v] = P::S::add_scaled(sum.part[v], value, part);
            auto& chain = dot[kVectors > 4 && v % 2];
            if constexpr (kDots) chain = partner.add_to_dot(chain, v, part, width);
          }
          if constexpr (kDots) {
            const T total = P::S::total(kVectors > 4 ? dot[0] + dot[1] : dot[0]);
            dots[item.slot] = from == 0 ? total : dots[item.slot] + total;
          }
        } while ((at += items.bytes) < end);
      }
      sum.write(out + row * columns, width, streams);
    }
    finish_streaming();
  }
};

}  // namespace spbench::SPBENCH_ISA
