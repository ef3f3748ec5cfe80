"""The native back end on CPU: calls into the C++ library through XLA's FFI."""

import functools
import os
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from .. import native
from ..operands.layouts import Index, Kind, Layout, Shape
from . import ffi, shapes

# Threads that add to the same rows each get a copy of the result, but only if the copies together
# are no larger than the values, and the product is long enough to be threaded.
_MAX_COPIES = 15
_MIN_THREADED_TERMS = 2**14
_SPARE_SORTING_BYTES = 96  # See ByColumn::words_for in native/plan.h.


@functools.cache
def register() -> None:
    kernels = *KERNELS, dense_product, is_zero_elsewhere
    ffi.register(native.library(), (f"spbench_{kernel.__name__}" for kernel in kernels), "cpu")


def matmul(
    values: jax.Array, x: jax.Array, *index: jax.Array, layout: Layout, transpose: bool
) -> jax.Array:
    shape = shapes.product(values, x, *index, layout=layout, transpose=transpose)
    if transpose and _goes_by_columns(layout, index, x):
        workspace = _room_for_rows(values, layout)
    else:
        index = _without_column_plan(layout, index)
        workspace = _room_for_copies(values, x.shape[-1], layout, transpose)
    handler = _handler("matmul", [shape], workspace)
    return handler(values, x, *index, layout=layout, transpose=transpose)[0]


def matmul_gradients(
    dy: jax.Array,
    values: jax.Array,
    x: jax.Array,
    *index: jax.Array,
    layout: Layout,
    transpose: bool,
) -> list[jax.Array]:
    if not transpose and _goes_by_columns(layout, index, x):
        workspace = 2 * _room_for_rows(values, layout)
    else:
        index = _without_column_plan(layout, index)
        workspace = _room_for_copies(values, x.shape[-1], layout, not transpose)
        # Entries are sorted by column while it runs, if that takes little room beside the result.
        sorting = 8 * values.shape[-1] + 4 * x.shape[-2] + _SPARE_SORTING_BYTES
        may_sort = layout.kind == Kind.COO or (layout.kind == Kind.CSR and not transpose)
        if may_sort and 2 * sorting <= x.shape[-2] * x.shape[-1] * x.dtype.itemsize:
            workspace = sorting
    results = shapes.gradients(dy, values, x, *index, layout=layout)
    handler = _handler("matmul_gradients", results, workspace)
    return handler(dy, values, x, *index, layout=layout, transpose=transpose, valued=2)


def sum(values: jax.Array, *index: jax.Array, layout: Layout, transpose: bool) -> jax.Array:
    shape = shapes.per_row(values, *index, layout=layout, transpose=transpose)
    handler = _handler("sum", [shape], _room_for_copies(values, 1, layout, transpose))
    return handler(
        values, *_without_column_plan(layout, index), layout=layout, transpose=transpose
    )[0]


def sampled_matmul(u: jax.Array, v: jax.Array, *index: jax.Array, layout: Layout) -> jax.Array:
    shape = shapes.sampled(u, v, *index, layout=layout)
    index = _without_column_plan(layout, index)
    return _handler("sampled_matmul", [shape])(u, v, *index, layout=layout)[0]


def canonical(
    values: jax.Array, *index: jax.Array, layout: Layout, transpose: bool
) -> list[jax.Array]:
    results = shapes.canonical(values, *index, layout=layout, transpose=transpose)
    handler = _handler("canonical", results, workspace=8 * values.shape[-1])
    return handler(values, *index, layout=layout, transpose=transpose)


def extreme(
    values: jax.Array, *index: jax.Array, layout: Layout, transpose: bool, largest: bool
) -> jax.Array:
    shape = shapes.per_row(values, *index, layout=layout, transpose=transpose)
    handler = _handler("extreme", [shape], workspace=4 * layout.cols * transpose)
    return handler(values, *index, layout=layout, transpose=transpose, largest=largest)[0]


def segment_extremes(*operands: jax.Array, width: int, largest: bool) -> list[jax.Array]:
    results = shapes.per_segment(*operands, width=width)
    handler = _handler("segment_extremes", results, workspace=8 * operands[1].shape[-1])
    return handler(*operands, width=np.int64(width), largest=largest)


def softmax(
    values: jax.Array, *index: jax.Array, layout: Layout, transpose: bool, **_: bool
) -> jax.Array:
    sums = 8 * (layout.cols if transpose else layout.rows)
    shape = shapes.per_slot(values, *index, layout=layout)
    handler = _handler("softmax", [shape], max(_room_for_repeats(values), sums))
    return handler(values, *index, layout=layout, transpose=transpose)[0]


def pool_repeats(values: jax.Array, *index: jax.Array, layout: Layout, to_first: bool) -> jax.Array:
    shape = shapes.per_slot(values, *index, layout=layout)
    handler = _handler("pool_repeats", [shape], _room_for_repeats(values))
    return handler(values, *index, layout=layout, to_first=to_first)[0]


def reorder(*operands: jax.Array, layout: Layout, to_slices: bool) -> jax.Array:
    shape = shapes.reordered(*operands, layout=layout, to_slices=to_slices)
    return _handler("reorder", [shape])(*operands, layout=layout, to_slices=to_slices)[0]


def positions(*index: jax.Array, layout: Layout, margins: tuple[int, int]) -> jax.Array:
    shape = shapes.positions(*index, layout=layout, margins=margins)
    return _handler("positions", [shape])(*index, layout=layout, start=np.int64(margins[0]))[0]


def sparse_matmul(*operands: jax.Array, sizes: Shape, nse: int) -> list[jax.Array]:
    results = shapes.sparse_product(*operands, sizes=sizes, nse=nse)
    return _sparse_product("sparse_matmul", results, sizes, *operands)


def masked_matmul(*operands: jax.Array, sizes: Shape, result: int) -> jax.Array:
    shape = shapes.masked_product(*operands, result=result)
    return _sparse_product("masked_matmul", [shape], sizes, *operands, result=np.int32(result))[0]


def dense_product(
    values: jax.Array, x: jax.Array, stored: jax.Array, *, layout: Layout, transpose: bool
) -> jax.Array:
    """For the dense layout and one column."""
    shape = shapes.product(values, x, stored, layout=layout, transpose=transpose)
    handler = _handler("dense_product", [shape])
    return handler(values, x, stored, layout=layout, transpose=transpose)[0]


def is_zero_elsewhere(values: jax.Array, stored: jax.Array) -> jax.Array:
    """For each matrix in the dense layout, whether its unstored elements all hold zero."""
    batch = np.broadcast_shapes(values.shape[:-1], stored.shape[:-1])
    return _handler("is_zero_elsewhere", [batch])(values, stored, valued=0)[0]


# The library has a handler for each, under its name with "spbench_" in front.
KERNELS: tuple[Callable[..., Any], ...] = (
    *(matmul, matmul_gradients, sampled_matmul, sum, softmax, pool_repeats),
    *(canonical, extreme, segment_extremes, reorder, positions, sparse_matmul, masked_matmul),
)


def _sparse_product(
    kernel: str, results: list[Shape], sizes: Shape, *operands: jax.Array, **attributes: np.integer
) -> list[jax.Array]:
    dtype, cols = operands[0].dtype, sizes[2]
    # Each thread needs a RowScratch. Together they should not outweigh the matrices.
    slots = operands[0].shape[-1] + operands[1].shape[-1] + results[0][-1]
    threads = min(os.cpu_count() or 1, max(slots // max(cols, 1), 1))
    handler = _handler(kernel, results, workspace=threads * (cols * (dtype.itemsize + 9) + 256))
    attributes |= dict(zip(("rows", "inner", "cols"), map(np.int64, sizes), strict=True))
    return handler(*operands, **attributes)


def _has_column_plan(layout: Layout, index: Index) -> bool:
    return len(index) == (6 if layout.kind == Kind.SLICED else 4) and index[-1].shape[-1] > 0


def _goes_by_columns(layout: Layout, index: Index, x: jax.Array) -> bool:
    """With one column, to add to the result at random costs less than to read the values so."""
    return _has_column_plan(layout, index) and x.shape[-1] > 1


def _without_column_plan(layout: Layout, index: Index) -> Index:
    """So that a program which has no use for it need not hold it."""
    return (*index[:-1], index[-1][..., :0]) if _has_column_plan(layout, index) else index


def _room_for_rows(values: jax.Array, layout: Layout) -> int:
    """For a sliced matrix's values by rows, which is how the column plan knows them."""
    return layout.slots * values.dtype.itemsize


def _room_for_copies(values: jax.Array, width: int, layout: Layout, transpose: bool) -> int:
    slots = values.shape[-1]
    rows = layout.cols if transpose else layout.rows
    may_scatter = transpose or layout.kind == Kind.COO
    threaded = slots * width >= _MIN_THREADED_TERMS
    copies = min(slots // max(rows * width, 1), _MAX_COPIES) if may_scatter and threaded else 0
    return copies * rows * width * values.dtype.itemsize


def _room_for_repeats(values: jax.Array) -> int:
    """For the hash table of native/repeats.h, which entries in order never touch."""
    return 12 * values.shape[-1] + 8


def _handler(
    kernel: str, results: list[Shape], workspace: int | None = None
) -> functools.partial[list[jax.Array]]:
    register()
    return functools.partial(ffi.call, f"spbench_{kernel}", results, workspace=workspace)
