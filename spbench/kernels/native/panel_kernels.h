// Inner loops for a dense operand of several columns. Each `run` does one panel of them.
//
// With kDots a loop also makes Product::dots, from the rows that it has loaded anyway. With a
// kHeight above 1, that many runs with the same columns share each load.
#pragma once

#include "panel.h"

namespace spbench::SPBENCH_ISA {

// out[run.row] (+)= the sum over the run of value * x[col].
template <class T, int kHeight, bool kDots>
struct Gather : PanelKernel<T, kHeight> {
  template <int N, int kVectors>
  static void run(const Product<T>& p, const Run* runs, int count, int64_t from, int width) {
    using P = Panel<T, N, kVectors>;
    const int64_t columns = p.columns, index_stride = p.a.index_stride();
    const uint32_t limit = p.a.cols;
    const int32_t* cols = p.a.col;
    const T *values = p.values, *x = p.x + from;
    T* out = p.out + from;
    const Lookahead ahead(p.a);
    const bool looks_ahead = kHeight == 1 && P::kFillsLine && p.looks_ahead;
    PendingDots<T, N> dots;
    int waiting = 0;
    for (const Run* run = runs; run < runs + count; run += kHeight) {
      P sums[kHeight], partner;
      int64_t apart[kHeight];
      SPBENCH_UNROLL for (int h = 0; h < kHeight; ++h) {
        sums[h].clear();
        apart[h] = run[h].slot - run->slot;
      }
      if constexpr (kDots) partner.read(p.partner + from + run->row * columns, width);
      const int32_t *at = cols + run->entry * index_stride, *end = at + run->count * index_stride;
      int64_t slot = run->slot;
      const int64_t step = run->stride;
      const auto add_next = [&](P* to) SPBENCH_INLINE_LAMBDA {
        if (SPBENCH_ASIDE(looks_ahead)) P::fetch(x, ahead.after(at), columns);
        if (uint32_t col = *at; wrap(col, limit)) {
          const T* source = opaque(x + col * columns);
          typename P::V dot{};
          SPBENCH_UNROLL for (int i = P::kCount - 1; i >= 0; --i) {
            const T* next = source + P::offset(i, width);
            const auto part =
                kDots || kHeight > 1 ? load_once<typename P::V>(next) : load<typename P::V>(next);
            SPBENCH_UNROLL for (int h = 0; h < kHeight; ++h) {
              to[h].part[i] = P::S::add_scaled(to[h].part[i], values[slot + apart[h]], part);
            }
            if constexpr (kDots) dot = partner.add_to_dot(dot, i, part, width);
          }
          if constexpr (kDots) dots.add(waiting, slot, dot, p.dots);
        }
        slot += step, at += index_stride;
      };
      if constexpr (kHeight == 1 && !kDots && P::kCount <= 4) {
        if (run->count >= kVectors * kTwoSumsFrom) {
          P second;
          second.clear();
          while (at + index_stride < end) add_next(sums), add_next(&second);
          sums[0].add(second);
        }
      }
      while (at < end) add_next(sums);
      SPBENCH_UNROLL for (int h = 0; h < kHeight; ++h) {
        if (!run->fresh) sums[h].add_earlier(out + run[h].row * columns, width);
        sums[h].write(out + run[h].row * columns, width);
      }
    }
    if constexpr (kDots) dots.flush(waiting, p.dots);
  }
};

// out[col] += value * x[run.row].
template <class T, int kHeight, bool kDots>
struct Scatter : PanelKernel<T, kHeight> {
  template <int N, int kVectors>
  static void run(const Product<T>& p, const Run* runs, int count, int64_t from, int width) {
    using P = Panel<T, N, kVectors>;
    const int64_t columns = p.columns, index_stride = p.a.index_stride();
    const uint32_t limit = p.a.cols;
    const int32_t* cols = p.a.col;
    const T *values = p.values, *x = p.x + from, *partners = kDots ? p.partner + from : nullptr;
    T* out = p.out + from;
    const Range owned = p.owned;
    const Lookahead ahead(p.a);
    const bool looks_ahead = kHeight == 1 && P::kFillsLine && p.looks_ahead;
    PendingDots<T, N> dots[kHeight];
    int waiting = 0;
    const auto flush = [&]() SPBENCH_INLINE_LAMBDA {
      for (int h = 0; kDots && h < kHeight; ++h) dots[h].flush(waiting, p.dots);
      waiting = 0;
    };
    for (const Run* run = runs; run < runs + count; run += kHeight) {
      P sources[kHeight];
      int64_t apart[kHeight];
      SPBENCH_UNROLL for (int h = 0; h < kHeight; ++h) {
        sources[h].read(x + run[h].row * columns, width);
        apart[h] = run[h].slot - run->slot;
      }
      const int32_t *at = cols + run->entry * index_stride, *end = at + run->count * index_stride;
      for (int64_t slot = run->slot, step = run->stride; at < end;
           slot += step, at += index_stride) {
        if (SPBENCH_ASIDE(looks_ahead)) {
          uint32_t coming = ahead.after(at);
          coming = owned.contains(coming) ? coming : owned.begin;
          P::fetch(out, coming, columns);
          if constexpr (kDots) P::fetch(partners, coming, columns);
        }
        uint32_t col = *at;
        if (!wrap(col, limit) || !owned.contains(col)) continue;
        T scales[kHeight];
        typename P::V lanes[kHeight];
        SPBENCH_UNROLL for (int h = 0; h < kHeight; ++h) {
          scales[h] = values[slot + apart[h]];
          if constexpr (kDots) lanes[h] = sources[h].dot(partners + col * columns, width);
        }
        if constexpr (kDots) {
          SPBENCH_UNROLL for (int h = 0; h < kHeight; ++h) dots[h].put(waiting, slot + apart[h],
                                                                       lanes[h]);
        }
        P::add_to(out + col * columns, scales, sources, width);
        if (SPBENCH_RARE(kDots && ++waiting == dots[0].kCapacity)) flush();
      }
    }
    flush();
  }
};

// out[entry.to] += value * x[entry.from], for entries whose rows are in range.
template <class T, bool kDots>
struct AddEntries : PanelKernel<T> {
  static constexpr int kAhead = 6;

  template <int N, int kVectors>
  static void run(const Product<T>& p, const Entry* entries, int count, int64_t from, int width) {
    using P = Panel<T, N, kVectors>;
    const int64_t columns = p.columns;
    const T *values = p.values, *x = p.x + from, *partners = kDots ? p.partner + from : nullptr;
    T* out = p.out + from;
    PendingDots<T, N> dots;
    int waiting = 0;
    for (int i = 0; i < count; ++i) {
      if constexpr (P::kFillsLine) {
        const uint32_t coming = entries[std::min(i + kAhead, count - 1)].to;
        P::fetch(out, coming, columns);
        if constexpr (kDots) P::fetch(partners, coming, columns);
      }
      const Entry entry = entries[i];
      P source;
      source.read(x + entry.from * columns, width);
      P::add_to(out + entry.to * columns, {values[entry.slot]}, &source, width);
      if constexpr (kDots) {
        dots.add(waiting, entry.slot, source.dot(partners + entry.to * columns, width), p.dots);
      }
    }
    if constexpr (kDots) dots.flush(waiting, p.dots);
  }
};

// out[slot] += u[run.row] . v[col].
template <class T>
struct Sample : PanelKernel<T> {
  template <int N, int kVectors>
  static void run(const Sampling<T>& s, const Run* runs, int count, int64_t from, int width) {
    using P = Panel<T, N, kVectors>;
    const int64_t columns = s.columns, index_stride = s.a.index_stride();
    const uint32_t limit = s.a.cols;
    const int32_t* cols = s.a.col;
    const T* v = s.v + from;
    T* out = s.out;
    const Lookahead ahead(s.a);
    const bool looks_ahead = P::kFillsLine && s.looks_ahead;
    PendingDots<T, N> dots;
    int waiting = 0;
    for (const Run* run = runs; run < runs + count; ++run) {
      P u;
      u.read(s.u + run->row * columns + from, width);
      const int32_t *at = cols + run->entry * index_stride, *end = at + run->count * index_stride;
      for (int64_t slot = run->slot, step = run->stride; at < end;
           slot += step, at += index_stride) {
        if (SPBENCH_ASIDE(looks_ahead)) P::fetch(v, ahead.after(at), columns);
        uint32_t col = *at;
        if (!wrap(col, limit)) continue;
        const auto lanes = u.dot(v + col * columns, width);
        if constexpr (N <= 2) {
          out[slot] += Simd<T, N>::total(lanes);
        } else {
          dots.add(waiting, slot, lanes, out);
        }
      }
    }
    if constexpr (N > 2) dots.flush(waiting, out);
  }
};

}  // namespace spbench::SPBENCH_ISA
