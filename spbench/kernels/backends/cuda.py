"""The native back end on NVIDIA GPUs: calls into the CUDA library through XLA's FFI.

These functions only name their handlers, so they lower on any machine. `register` is what loads
the library, and table.py calls it only where there is a GPU.
"""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from .. import native
from ..operands.layouts import Index, Kind, Layout, Shape, accumulator_dtype, coordinates, untiled
from . import ffi, shapes

DTYPES = tuple(np.dtype(dtype) for dtype in (np.float32, np.float64, jnp.bfloat16, np.float16))
HANDLERS = tuple(
    f"spbench_cuda_{name}" for name in ("matmul", "sum", "sampled_matmul", "row_matmul", "row_sum")
)


@functools.cache
def register() -> None:
    ffi.register(native.cuda_library(), HANDLERS, "CUDA")


def matmul(
    values: jax.Array, x: jax.Array, *index: jax.Array, layout: Layout, transpose: bool
) -> jax.Array:
    return _product("matmul", shapes.product, (values, x), index, layout, transpose)


def sum(values: jax.Array, *index: jax.Array, layout: Layout, transpose: bool) -> jax.Array:
    return _product("sum", shapes.per_row, (values,), index, layout, transpose)


def sampled_matmul(u: jax.Array, v: jax.Array, *index: jax.Array, layout: Layout) -> jax.Array:
    shape = shapes.sampled(u, v, *index, layout=layout)
    return _by_entries("sampled_matmul", shape, (u, v), index, layout)


def _product(
    name: str,
    shape_rule: Callable[..., Shape],
    valued: Index,
    index: Index,
    layout: Layout,
    transpose: bool,
) -> jax.Array:
    shape = shape_rule(*valued, *index, layout=layout, transpose=transpose)
    own = index[4:] if transpose else (*index[:4], index[0][..., :0])
    if layout.kind != Kind.TILED or not own or 0 in shape:
        return _by_entries(name, shape, valued, index, layout, transpose=transpose)
    cols, offsets, tiles, piece_rows, order = own
    sizes = layout[1:3][:: -1 if transpose else 1]
    sums = math.prod(shape) // sizes[0] * (piece_rows.shape[-1] - 1)
    return ffi.call(
        f"spbench_cuda_row_{name}",
        [shape],
        *valued,
        *(tiles, piece_rows, order, cols, offsets),
        layout=Layout(Kind.CSR, *sizes),
        workspace=sums * accumulator_dtype(valued[0].dtype).itemsize,
    )[0]


def _by_entries(
    name: str, shape: Shape, valued: Index, index: Index, layout: Layout, **flags: bool
) -> jax.Array:
    """The kernels that share the entries out evenly. They take no half precision."""
    if 0 in shape:  # XLA may refuse to record a call that enqueues nothing in a command buffer.
        return jnp.zeros_like(valued[0], shape=shape)
    layout, index = untiled(layout, index)
    if layout.kind == Kind.SLICED:  # As prepared on a CPU.
        positions = jnp.stack(coordinates(layout, index), axis=-1)
        layout, index = Layout(Kind.COO, layout.rows, layout.cols), (positions,)
    wide = (x.astype(accumulator_dtype(x.dtype)) for x in valued)
    (out,) = ffi.call(f"spbench_cuda_{name}", [shape], *wide, *index[:2], layout=layout, **flags)
    return out.astype(valued[0].dtype)
