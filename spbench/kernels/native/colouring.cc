// Colourings for sparse Jacobians and Hessians. jacobians/colouring.py builds every argument from
// a pattern that it has put in order itself, and each `order` is a permutation of the columns.
#include <algorithm>
#include <new>
#include <vector>

#include "scalar.h"

namespace spbench {
namespace {

constexpr int32_t kNone = -1;

// Compressed lists, such as the rows of each column.
struct Lists {
  const int32_t* offsets;
  const int32_t* items;

  struct List {
    const int32_t *first, *last;
    const int32_t* begin() const { return first; }
    const int32_t* end() const { return last; }
  };
  List operator[](int32_t i) const { return {items + offsets[i], items + offsets[i + 1]}; }
};

template <class F>
int64_t unless_out_of_memory(F&& body) {
  try {
    return body();
  } catch (const std::bad_alloc&) {
    return -1;
  }
}

// Columns by how many colours their neighbours have, the most constrained first. A column is queued
// again when its count rises, and the caller passes over the stale copies.
class SaturationQueue {
 public:
  explicit SaturationQueue(bool newest_first) : newest_first_(newest_first) {}

  void push(int32_t column, int saturation) {
    levels_[saturation].push_back(column);
    top_ = std::max(top_, saturation);
  }

  int32_t pop() {
    for (; top_ >= 0; --top_) {
      auto& level = levels_[top_];
      if (taken_[top_] == level.size()) {
        level.clear(), taken_[top_] = 0;
      } else if (newest_first_) {
        const int32_t column = level.back();
        return level.pop_back(), column;
      } else {
        return level[taken_[top_]++];
      }
    }
    return kNone;
  }

 private:
  std::vector<int32_t> levels_[65];
  size_t taken_[65] = {};
  int top_ = -1;
  bool newest_first_;
};

// For each edge of a sorted symmetric graph, the place of the same edge the other way round.
std::vector<int32_t> mirrors(int64_t size, const Lists& graph) {
  std::vector<int32_t> next(graph.offsets, graph.offsets + size), mirror(graph.offsets[size]);
  for (size_t edge = 0; edge < mirror.size(); ++edge) mirror[edge] = next[graph.items[edge]]++;
  return mirror;
}

}  // namespace

// Gives each column in turn the lowest colour that none of its rows has yet. Returns the count.
// Colours are dealt 64 at a time, a word for each row, so a full row costs no pairs of columns.
SPBENCH_EXPORT int64_t spbench_colour_first_fit(int64_t rows, int64_t cols, const int32_t* offsets,
                                                const int32_t* items, const int32_t* order,
                                                int32_t* colours) {
  return unless_out_of_memory([&] {
    const Lists rows_of{offsets, items};
    std::vector<uint64_t> used(rows);
    std::vector<int32_t> waiting(order, order + cols);
    int32_t count = 0;
    for (int32_t base = 0; !waiting.empty(); base += 64) {
      size_t left = 0;
      for (const int32_t column : waiting) {
        uint64_t taken = 0;
        for (const int32_t row : rows_of[column]) taken |= used[row];
        if (!~taken) {
          waiting[left++] = column;
          continue;
        }
        const int bit = __builtin_ctzll(~taken);
        for (const int32_t row : rows_of[column]) used[row] |= uint64_t{1} << bit;
        colours[column] = base + bit;
        count = std::max(count, base + bit + 1);
      }
      waiting.resize(left);
      for (const int32_t column : waiting) {
        for (const int32_t row : rows_of[column]) used[row] = 0;
      }
    }
    return count;
  });
}

// The order in which DSATUR colours the columns, judged by the first 64 colours. Ties go to the
// column that became constrained last or first, and then by `order`.
SPBENCH_EXPORT int64_t spbench_order_by_saturation(int64_t cols, const int32_t* col_offsets,
                                                   const int32_t* col_items,
                                                   const int32_t* row_offsets,
                                                   const int32_t* row_items, const int32_t* order,
                                                   int64_t newest_first, int32_t* out) {
  return unless_out_of_memory([&] {
    const Lists rows_of{col_offsets, col_items}, cols_of{row_offsets, row_items};
    std::vector<uint64_t> forbidden(cols);
    std::vector<char> done(cols);
    SaturationQueue queue(newest_first);
    for (int64_t i = 0; i < cols; ++i) queue.push(order[newest_first ? cols - 1 - i : i], 0);
    int64_t count = 0;
    for (int32_t column; (column = queue.pop()) != kNone;) {
      if (done[column]) continue;
      done[column] = true, out[count++] = column;
      const uint64_t colour = ~forbidden[column] & (forbidden[column] + 1);
      if (!colour) continue;
      forbidden[column] = ~uint64_t{0};
      for (const int32_t row : rows_of[column]) {
        for (const int32_t other : cols_of[row]) {
          if (forbidden[other] & colour) continue;
          queue.push(other, __builtin_popcountll(forbidden[other] |= colour));
        }
      }
    }
    return count;
  });
}

// Colours a sorted symmetric graph without loops so that neighbours differ and every path of four
// vertices has three colours. Each edge is then alone in its colour at one of its ends.
SPBENCH_EXPORT int64_t spbench_colour_stars(int64_t size, const int32_t* offsets,
                                            const int32_t* items, const int32_t* order,
                                            int32_t* colours) {
  return unless_out_of_memory([&] {
    const Lists graph{offsets, items};
    const std::vector<int32_t> mirror = mirrors(size, graph);
    // For the edge from w to x: whether x has a second neighbour of w's colour.
    std::vector<char> shared(mirror.size());
    // By colour, the last vertex for which it was ruled out, seen nearby, and seen twice nearby.
    std::vector<int32_t> ruled_out(size + 1, kNone), seen(ruled_out), seen_twice(ruled_out);
    std::fill_n(colours, size, kNone);
    int32_t count = 0;
    for (const int32_t v : Lists::List{order, order + size}) {
      for (const int32_t w : graph[v]) {
        if (colours[w] == kNone) continue;
        (seen[colours[w]] == v ? seen_twice : seen)[colours[w]] = ruled_out[colours[w]] = v;
      }
      for (const int32_t w : graph[v]) {
        if (colours[w] == kNone) continue;
        // With x's colour, v would lie inside a two-coloured path, or else at the end of one.
        const bool inside = seen_twice[colours[w]] == v;
        for (int32_t edge = offsets[w]; edge < offsets[w + 1]; ++edge) {
          const int32_t x = items[edge];
          if (colours[x] != kNone && (inside || shared[edge])) ruled_out[colours[x]] = v;
        }
      }
      int32_t colour = 0;
      while (ruled_out[colour] == v) ++colour;
      for (int32_t edge = offsets[v]; edge < offsets[v + 1]; ++edge) {
        for (int32_t back = offsets[items[edge]]; back < offsets[items[edge] + 1]; ++back) {
          if (colours[items[back]] == colour) shared[edge] = shared[mirror[back]] = true;
        }
      }
      colours[v] = colour;
      count = std::max(count, colour + 1);
    }
    return count;
  });
}

}  // namespace spbench
