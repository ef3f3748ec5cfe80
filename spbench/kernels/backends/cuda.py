"""The native back end on NVIDIA GPUs: calls into the CUDA library through XLA's FFI.

These functions only name their handlers, so they lower on any machine. `register` is what loads
the library, and table.py calls it only where there is a GPU.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from .. import native
from ..operands.layouts import Layout, Shape
from . import ffi, shapes

DTYPES = (np.dtype(np.float32), np.dtype(np.float64))
HANDLERS = ("spbench_cuda_matmul", "spbench_cuda_sum", "spbench_cuda_sampled_matmul")


@functools.cache
def register() -> None:
    ffi.register(native.cuda_library(), HANDLERS, "CUDA")


def _call(
    name: str, shape_rule: Callable[..., Shape], *operands: jax.Array, layout: Layout, **flags: bool
) -> jax.Array:
    shape = shape_rule(*operands, layout=layout, **flags)
    if 0 in shape:  # XLA may refuse to record a call that enqueues nothing in a command buffer.
        return jnp.zeros_like(operands[0], shape=shape)
    return ffi.call(name, [shape], *operands, layout=layout, **flags)[0]


matmul = functools.partial(_call, "spbench_cuda_matmul", shapes.product)
sum = functools.partial(_call, "spbench_cuda_sum", shapes.per_row)
sampled_matmul = functools.partial(_call, "spbench_cuda_sampled_matmul", shapes.sampled)
