"""What the calls into the CPU and CUDA libraries share."""

import ctypes
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import numpy as np

from ..operands.layouts import Layout

Results = jax.ShapeDtypeStruct | Sequence[jax.ShapeDtypeStruct]


def register(library: ctypes.CDLL, names: Iterable[str], platform: str) -> None:
    """Makes a library's handlers known to XLA. Starts no back end."""
    for name in names:
        jax.ffi.register_ffi_target(
            name, jax.ffi.pycapsule(getattr(library, name)), platform=platform
        )


def handler(name: str, layout: Layout, results: Results) -> Callable[..., Any]:
    """A call to the handler `name`, with the attributes that describe a pattern."""
    return functools.partial(
        jax.ffi.ffi_call(name, results),
        layout=np.int32(layout.kind),
        rows=np.int64(layout.rows),
        cols=np.int64(layout.cols),
    )
