"""What the calls into the CPU and CUDA libraries share."""

import ctypes
from collections.abc import Iterable, Sequence

import jax
import numpy as np

from ..operands.layouts import Layout, Shape


def register(library: ctypes.CDLL, names: Iterable[str], platform: str) -> None:
    """Makes a library's handlers known to XLA. Starts no back end."""
    for name in names:
        jax.ffi.register_ffi_target(
            name, jax.ffi.pycapsule(getattr(library, name)), platform=platform
        )


def call(
    name: str,
    shapes: Sequence[Shape],
    *operands: jax.Array,
    layout: Layout | None = None,
    workspace: int | None = None,
    valued: int = 1,
    **attributes: bool | np.integer,
) -> list[jax.Array]:
    """Calls a handler. Its first `valued` results have the first operand's type, others int32."""
    dtype = operands[0].dtype
    results = [
        jax.ShapeDtypeStruct(shape, dtype if i < valued else np.int32)
        for i, shape in enumerate(shapes)
    ]
    if workspace is not None:
        # Scratch bytes are a discarded result, so that XLA's memory analysis sees them.
        results.append(jax.ShapeDtypeStruct((workspace,), np.uint8))
    if layout is not None:
        kind, rows, cols, _ = layout
        attributes.update(layout=np.int32(kind), rows=np.int64(rows), cols=np.int64(cols))
    return list(jax.ffi.ffi_call(name, results)(*operands, **attributes)[: len(shapes)])
