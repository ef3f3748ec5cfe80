"""The native back end on CPU: calls into the C++ library through XLA's FFI."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from . import native
from .formats import Index, Kind, Layout, batch_shape, slot_count

_HANDLERS = ("spbench_matmul", "spbench_sum", "spbench_sampled_matmul")

# Threads that add to the same rows each get a copy of the result, but only if the copies together
# are no larger than the values, and the product is long enough to be threaded.
_MAX_COPIES = 15
_MIN_THREADED_TERMS = 2**14


@functools.cache
def register() -> None:
    """Makes the handlers known to XLA. Starts no back end."""
    for name in _HANDLERS:
        handler = jax.ffi.pycapsule(getattr(native.library(), name))
        jax.ffi.register_ffi_target(name, handler, platform="cpu")


def matmul(
    values: jax.Array, x: jax.Array, *index: jax.Array, layout: Layout, transpose: bool
) -> jax.Array:
    batch = np.broadcast_shapes(values.shape[:-1], x.shape[:-2], batch_shape(layout, index))
    return _product("spbench_matmul", (values, x), index, layout, transpose, batch, x.shape[-1:])


def sum(values: jax.Array, *index: jax.Array, layout: Layout, transpose: bool) -> jax.Array:
    batch = np.broadcast_shapes(values.shape[:-1], batch_shape(layout, index))
    return _product("spbench_sum", (values,), index, layout, transpose, batch, ())


def sampled_matmul(u: jax.Array, v: jax.Array, *index: jax.Array, layout: Layout) -> jax.Array:
    batch = np.broadcast_shapes(u.shape[:-2], v.shape[:-2], batch_shape(layout, index))
    result = jax.ShapeDtypeStruct((*batch, slot_count(layout, index)), u.dtype)
    return _handler("spbench_sampled_matmul", layout, result)(u, v, *index)


def _product(
    name: str,
    operands: tuple[jax.Array, ...],
    index: Index,
    layout: Layout,
    transpose: bool,
    batch: tuple[int, ...],
    columns: tuple[int, ...],
) -> jax.Array:
    slots, dtype = operands[0].shape[-1], operands[0].dtype
    rows = layout.cols if transpose else layout.rows
    width = columns[0] if columns else 1
    may_scatter = transpose or layout.kind == Kind.COO
    threaded = slots * width >= _MIN_THREADED_TERMS
    copies = min(slots // max(rows * width, 1), _MAX_COPIES) if may_scatter and threaded else 0
    # The workspace is a discarded result, so that XLA's memory analysis sees it.
    results = (
        jax.ShapeDtypeStruct((*batch, rows, *columns), dtype),
        jax.ShapeDtypeStruct((copies * rows * width,), dtype),
    )
    return _handler(name, layout, results)(*operands, *index, transpose=transpose)[0]


def _handler(name: str, layout: Layout, results: Any) -> Callable[..., Any]:
    register()
    return functools.partial(
        jax.ffi.ffi_call(name, results),
        layout=np.int32(layout.kind),
        rows=np.int64(layout.rows),
        cols=np.int64(layout.cols),
    )
