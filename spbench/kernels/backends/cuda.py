"""The native back end on NVIDIA GPUs: calls into the CUDA library through XLA's FFI.

These functions only name their handlers, so they lower on any machine. `register` is what loads
the library, and table.py calls it only where there is a GPU.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from .. import native
from ..operands.layouts import Layout
from . import ffi, shapes

DTYPES = (np.dtype(np.float32), np.dtype(np.float64))
HANDLERS = ("spbench_cuda_matmul", "spbench_cuda_sum", "spbench_cuda_sampled_matmul")


@functools.cache
def register() -> None:
    ffi.register(native.cuda_library(), HANDLERS, "CUDA")


def matmul(
    values: jax.Array, x: jax.Array, *index: jax.Array, layout: Layout, transpose: bool
) -> jax.Array:
    shape = shapes.product(values, x, *index, layout=layout, transpose=transpose)
    return _call("spbench_cuda_matmul", layout, shape, values, x, *index, transpose=transpose)


def sum(values: jax.Array, *index: jax.Array, layout: Layout, transpose: bool) -> jax.Array:
    shape = shapes.per_row(values, *index, layout=layout, transpose=transpose)
    return _call("spbench_cuda_sum", layout, shape, values, *index, transpose=transpose)


def sampled_matmul(u: jax.Array, v: jax.Array, *index: jax.Array, layout: Layout) -> jax.Array:
    shape = shapes.sampled(u, v, *index, layout=layout)
    return _call("spbench_cuda_sampled_matmul", layout, shape, u, v, *index)


def _call(
    name: str, layout: Layout, shape: shapes.Shape, *operands: jax.Array, **attributes: bool
) -> jax.Array:
    if 0 in shape:  # XLA may refuse to record a call that enqueues nothing in a command buffer.
        return jnp.zeros_like(operands[0], shape=shape)
    result = jax.ShapeDtypeStruct(shape, operands[0].dtype)
    return ffi.handler(name, layout, result)(*operands, **attributes)
