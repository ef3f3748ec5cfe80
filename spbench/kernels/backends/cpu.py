"""The native back end on CPU: calls into the C++ library through XLA's FFI."""

import functools
import os
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from .. import native
from ..operands.layouts import Index, Kind, Layout
from . import ffi, shapes

_HANDLERS = (
    "spbench_matmul",
    "spbench_sum",
    "spbench_sampled_matmul",
    "spbench_canonical",
    "spbench_extreme",
    "spbench_sparse_matmul",
    "spbench_masked_matmul",
)

# Threads that add to the same rows each get a copy of the result, but only if the copies together
# are no larger than the values, and the product is long enough to be threaded.
_MAX_COPIES = 15
_MIN_THREADED_TERMS = 2**14


@functools.cache
def register() -> None:
    ffi.register(native.library(), _HANDLERS, "cpu")


def matmul(
    values: jax.Array, x: jax.Array, *index: jax.Array, layout: Layout, transpose: bool
) -> jax.Array:
    shape = shapes.product(values, x, *index, layout=layout, transpose=transpose)
    return _product("spbench_matmul", (values, x), index, layout, transpose, shape, x.shape[-1])


def sum(values: jax.Array, *index: jax.Array, layout: Layout, transpose: bool) -> jax.Array:
    shape = shapes.per_row(values, *index, layout=layout, transpose=transpose)
    return _product("spbench_sum", (values,), index, layout, transpose, shape, 1)


def sampled_matmul(u: jax.Array, v: jax.Array, *index: jax.Array, layout: Layout) -> jax.Array:
    result = jax.ShapeDtypeStruct(shapes.sampled(u, v, *index, layout=layout), u.dtype)
    return _handler("spbench_sampled_matmul", layout, result)(u, v, *index)


def canonical(
    values: jax.Array, *index: jax.Array, layout: Layout, transpose: bool
) -> list[jax.Array]:
    merged, *others = shapes.canonical(values, *index, layout=layout, transpose=transpose)
    results = (
        jax.ShapeDtypeStruct(merged, values.dtype),
        *(jax.ShapeDtypeStruct(shape, np.int32) for shape in others),
        _workspace(8 * values.shape[-1]),
    )
    return _handler("spbench_canonical", layout, results)(values, *index, transpose=transpose)[:-1]


def extreme(
    values: jax.Array, *index: jax.Array, layout: Layout, transpose: bool, largest: bool
) -> jax.Array:
    shape = shapes.per_row(values, *index, layout=layout, transpose=transpose)
    out = jax.ShapeDtypeStruct(shape, values.dtype)
    handler = _handler("spbench_extreme", layout, (out, _workspace(4 * layout.cols * transpose)))
    return handler(values, *index, transpose=transpose, largest=largest)[0]


def sparse_matmul(*operands: jax.Array, sizes: tuple[int, int, int], nse: int) -> list[jax.Array]:
    own_shapes = (nse,), (nse, 2), (sizes[0] + 1,)
    return _sparse_product("spbench_sparse_matmul", operands, sizes, own_shapes)


def masked_matmul(*operands: jax.Array, sizes: tuple[int, int, int], result: int) -> jax.Array:
    own_shapes = (operands[2 + 2 * result].shape[-1:],)
    attributes = {"result": np.int32(result)}
    return _sparse_product("spbench_masked_matmul", operands, sizes, own_shapes, **attributes)[0]


def _sparse_product(
    name: str,
    operands: tuple[jax.Array, ...],
    sizes: tuple[int, int, int],
    own_shapes: tuple[tuple[int, ...], ...],
    **attributes: np.integer,
) -> list[jax.Array]:
    register()
    batch = np.broadcast_shapes(*(operand.shape[:-1] for operand in operands))
    dtype, cols = operands[0].dtype, sizes[2]
    # Each thread needs a RowScratch. Together they should not outweigh the matrices.
    slots = operands[0].shape[-1] + operands[1].shape[-1] + own_shapes[0][0]
    threads = min(os.cpu_count() or 1, max(slots // max(cols, 1), 1))
    results = [
        jax.ShapeDtypeStruct((*batch, *shape), np.int32 if position else dtype)
        for position, shape in enumerate(own_shapes)
    ]
    results.append(_workspace(threads * (cols * (dtype.itemsize + 9) + 256)))
    attributes |= dict(zip(("rows", "inner", "cols"), map(np.int64, sizes), strict=True))
    return list(jax.ffi.ffi_call(name, results)(*operands, **attributes)[:-1])


def _workspace(size: int) -> jax.ShapeDtypeStruct:
    """Scratch bytes. They are a discarded result, so that XLA's memory analysis sees them."""
    return jax.ShapeDtypeStruct((size,), np.uint8)


def _product(
    name: str,
    operands: tuple[jax.Array, ...],
    index: Index,
    layout: Layout,
    transpose: bool,
    shape: shapes.Shape,
    width: int,
) -> jax.Array:
    slots, dtype = operands[0].shape[-1], operands[0].dtype
    rows = layout.cols if transpose else layout.rows
    may_scatter = transpose or layout.kind == Kind.COO
    threaded = slots * width >= _MIN_THREADED_TERMS
    copies = min(slots // max(rows * width, 1), _MAX_COPIES) if may_scatter and threaded else 0
    results = (
        jax.ShapeDtypeStruct(shape, dtype),
        _workspace(copies * rows * width * dtype.itemsize),
    )
    return _handler(name, layout, results)(*operands, *index, transpose=transpose)[0]


def _handler(name: str, layout: Layout, results: ffi.Results) -> Callable[..., Any]:
    register()
    return ffi.handler(name, layout, results)
