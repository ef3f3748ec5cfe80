"""What `prepare` works out for the CPU's kernels, on the host. native/plan.h describes it."""

from typing import NamedTuple

import jax
import numpy as np

from ... import native
from ...native import empty
from ..layouts import LANES, MAX_SIZE, WIDE_ROW, Kind

# Slices are used only while they hold at most this many slots for each entry. Checkpoints hold the
# values in their layout's order, so these two limits must never change.
_MAX_FILL = 1.5
# With longer rows on average, CSR fills a vector register as well, unless slices need no gather.
_SLICED_BELOW = 24
_NARROW_BELOW = 2**16 - 1  # As in native/plan.h.
# Of 32 bits each: a matrix in float32 has at most 20 bytes an entry, or no column plan.
_MOST_WORDS = 5
_NONE = np.zeros(0, np.int32)


class Rows(NamedTuple):
    """A canonical CSR pattern."""

    cols: np.ndarray
    offsets: np.ndarray
    shape: tuple[int, int]


class Slices(NamedTuple):
    slots: int
    starts: np.ndarray
    words: np.ndarray


def slices_of(a: Rows) -> Slices | None:
    """The sliced layout, or None where CSR serves as well."""
    rows, entries = a.shape[0], len(a.cols)
    room = rows // LANES + entries // WIDE_ROW + 2
    lane_rows, ends = empty((room, LANES), np.int32), empty(room + 1, np.int64)
    starts = empty(rows, np.int32)
    count = native.call("spbench_order_slices", rows, a.offsets, lane_rows, ends, starts)
    slots = int(ends[count])
    if not 0 < slots <= min(_MAX_FILL * entries, MAX_SIZE):
        return None
    ordered = a.cols, a.offsets, count, lane_rows
    has_long_rows = entries >= _SLICED_BELOW * np.count_nonzero(np.diff(a.offsets))
    steps = slots // LANES
    if has_long_rows and 2 * native.call("spbench_count_regular_steps", rows, *ordered) < steps:
        return None
    words = empty(21 * count + 18 * steps + 8, np.int32)
    used = native.call("spbench_describe_slices", *a.shape, *ordered, ends, words)
    owned = empty(used, np.int32)
    owned[...] = words[:used]
    return Slices(slots, starts, owned)


def plans_of(a: Rows, kind: Kind, slots: int, held: object) -> tuple[np.ndarray, np.ndarray]:
    """The row plan and the column plan, for a layout that has the index arrays `held`."""
    (rows, cols), entries = a.shape, len(a.cols)
    by_row = _row_plan(a)
    spare = (
        _MOST_WORDS * entries - slots - sum(x.nbytes for x in jax.tree.leaves((held, by_row))) // 4
    )
    by_column = _NONE
    size = native.call("spbench_column_plan_size", rows, cols, entries)
    # A few long columns would each pass over the whole dense operand. To go by rows is then faster.
    is_tall = cols <= 1024 and rows >= 4096
    if size <= spare and not is_tall:
        by_column = empty(size, np.int32)
        by_column.fill(0)
        native.call("spbench_plan_columns", rows, cols, a.cols, a.offsets, by_column)
    if kind == Kind.CSR and len(by_row) and cols < _NARROW_BELOW:
        likeness, by_row = by_row, empty(rows + (entries + 1) // 2, np.int32)
        by_row[:rows], by_row[-1] = likeness, 0
        by_row[rows:].view(np.uint16)[:entries] = a.cols
    return by_row, by_column


def _row_plan(a: Rows) -> np.ndarray:
    """Short rows have one only if many of them share their columns."""
    rows, entries = a.shape[0], len(a.cols)
    if entries < 8 * rows or not entries:
        return _NONE
    plan = empty(rows, np.int32)
    alike = native.call("spbench_plan_rows", rows, a.cols, a.offsets, plan)
    return plan if entries >= _SLICED_BELOW * rows or 2 * alike >= entries else _NONE
