// Products with several columns that walk a layout themselves. Short rows do not repay the lists of
// runs that panel_kernels.h takes.
#pragma once

#include "panel.h"

namespace spbench::SPBENCH_ISA {

// A smaller result is better left in the cache, for whatever reads it next.
inline constexpr uint64_t kStreamedFrom = 8 << 20;

// Whether the result is too large for the caches, and made of whole cache lines.
template <class T>
SPBENCH_INLINE bool streams(const Product<T>& p) {
  const uint64_t row_bytes = p.columns * sizeof(T), start = reinterpret_cast<uintptr_t>(p.out);
  return p.a.rows * row_bytes >= kStreamedFrom && (start | row_bytes) % kCacheLine == 0;
}

// Writes the rows in a range of CSR rows or of slices.
template <class T>
struct GatherUnits : PanelKernel<T> {
  template <int N, int kVectors>
  static void run(const Product<T>& p, Range units, int64_t from, int width) {
    using P = Panel<T, N, kVectors>;
    const Pattern a = p.a;
    const int64_t columns = p.columns;
    const T *values = p.values, *x = p.x + from;
    T* out = p.out + from;
    const bool is_streamed = streams(p);
    const Lookahead<P> ahead(a, x, columns);
    const bool looks_ahead = ahead.pays_for_far_columns(a, columns);
    const auto write_row = [&](int64_t row, Range slots, int step) SPBENCH_INLINE_LAMBDA {
      P sum;
      sum.clear();
      for (int64_t slot = slots.begin; slot < slots.end; slot += step) {
        if (looks_ahead) ahead.after(slot, step);
        uint32_t col = a.col[slot];
        if (wrap(col, a.cols)) sum.add_scaled(values[slot], x + col * columns, width);
      }
      sum.write(out + row * columns, width, is_streamed);
    };
    if (a.layout == Layout::kCsr) {
      for (int64_t row = units.begin; row < units.end; ++row) write_row(row, a.slots_of(row), 1);
      return finish_streaming();
    }
    for (int64_t slice = units.begin; slice < units.end; ++slice) {
      const Range steps = a.steps_of(slice);
      const int32_t* rows = a.row + slice * kLanes;
      const int lanes = a.is_wide(slice) ? 1 : kLanes;
      for (int lane = 0; lane < lanes; ++lane) {
        const uint32_t row = rows[lane];
        if (row < a.rows) write_row(row, {steps.begin * kLanes + lane, steps.end * kLanes}, lanes);
      }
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
    const bool is_streamed = streams(p);
    const Lookahead<P> ahead(a, x, columns);
    const bool looks_ahead = ahead.pays_for_far_columns(a, columns);
    P zeros;
    zeros.clear();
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
      const int64_t end = std::min(slot + kPiece, slots.end);
      do {
        if (looks_ahead) ahead.after(slot, 1);
        uint32_t col = a.col[2 * slot];
        if (wrap(col, a.cols)) sum.add_scaled(values[slot], x + col * columns, width);
      } while (++slot < end && a.row[2 * slot] == stored);
      if (SPBENCH_RARE(row < unwritten)) {
        sum.add_earlier(out + row * columns, width);
      } else {
        for (; unwritten < row; ++unwritten)
          zeros.write(out + unwritten * columns, width, is_streamed);
        ++unwritten;
      }
      sum.write(out + row * columns, width, is_streamed);
    }
    for (; unwritten < owned.end; ++unwritten)
      zeros.write(out + unwritten * columns, width, is_streamed);
    finish_streaming();
  }
};

// Takes a chunk of a Transposition's entries, for which the offsets are where rows end. If it
// `goes_on`, the first row was begun earlier. The dots are counted from the start of the chunk.
template <class T>
struct GatherSorted : PanelKernel<T> {
  template <int N, int kVectors>
  static void run(const Product<T>& p, const Sorted* entries, Range rows, Range chunk, bool goes_on,
                  int64_t from, int width) {
    using P = Panel<T, N, kVectors>;
    const int64_t columns = p.columns;
    const int32_t* ends = p.a.offsets;
    const T *values = p.values, *x = p.x + from, *partners = p.partner + from;
    T *out = p.out + from, *chunk_dots = p.dots;
    const bool is_streamed = streams(p);
    const int64_t ahead_until = Lookahead<P>::pays(p.a, columns) ? chunk.end - kEntriesAhead : 0;
    PendingDots<T, N> dots;
    int waiting = 0;
    for (int64_t row = rows.begin, i = chunk.begin; row < rows.end; ++row) {
      P sum;
      sum.clear();
      if (const int64_t end = std::min<int64_t>(ends[row], chunk.end); i < end) {
        P partner;
        partner.read(partners + row * columns, width);
        for (; i < end; ++i) {
          if (i < ahead_until) P::prefetch(x, entries[i + kEntriesAhead].col, columns);
          const T* source = x + entries[i].col * columns;
          typename P::V dot{};
          SPBENCH_UNROLL for (int v = kVectors - 1; v >= 0; --v) {
            const auto part = load<typename P::V>(source + P::offset(v, width));
            sum.part[v] = P::S::add_scaled(sum.part[v], values[entries[i].slot], part);
            dot = partner.add_to_dot(dot, v, part, width);
          }
          dots.add(waiting, i - chunk.begin, dot, chunk_dots);
        }
      }
      if (SPBENCH_RARE(goes_on && row == rows.begin)) sum.add_earlier(out + row * columns, width);
      sum.write(out + row * columns, width, is_streamed);
    }
    dots.flush(waiting, chunk_dots);
    finish_streaming();
  }
};

}  // namespace spbench::SPBENCH_ISA
