"""The standard implementations of a function of one sparse matrix and some dense arrays."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.experimental.sparse import BCOO, BCSR
from scipy.sparse import csr_array

from .case import Implementation
from .under_test import spbench

Function = Callable[..., Any]


def standard(
    *, dense: Function, bcoo: Function, bcsr: Function | None, ours: Function, scipy: Function
) -> dict[str, Implementation]:
    """Pairs each spelling with its format. `ours` is both `spbench` and `prepared`."""
    load_bcoo = partial(_on_device, _bcoo)
    return {
        "dense": Implementation(partial(_on_device, _dense), dense, dense_bytes=_dense_bytes),
        "bcoo": Implementation(load_bcoo, bcoo),
        **({"bcsr": Implementation(partial(_on_device, _bcsr), bcsr)} if bcsr else {}),
        "spbench": Implementation(load_bcoo, ours),
        "prepared": Implementation(load_bcoo, ours, prepare=_prepare),
        "scipy": Implementation(_on_host, scipy, jit=False),
    }


def _on_device(convert: Function, a: csr_array, *arrays: np.ndarray) -> tuple[Any, ...]:
    return (convert(a), *jax.device_put(arrays))


def _on_host(*inputs: Any) -> tuple[Any, ...]:
    return inputs


def _dense(a: csr_array) -> jax.Array:
    return jax.device_put(a.toarray())


def _dense_bytes(a: csr_array, *arrays: np.ndarray) -> int:
    return int(a.shape[0] * a.shape[1] * a.dtype.itemsize)


def _bcoo(a: csr_array) -> BCOO:
    buffers = jax.device_put((a.data, np.column_stack(a.tocoo().coords).astype(np.int32)))
    return BCOO(buffers, shape=a.shape, indices_sorted=True, unique_indices=True)


def _bcsr(a: csr_array) -> BCSR:
    buffers = jax.device_put((a.data, a.indices, a.indptr))
    return BCSR(buffers, shape=a.shape, indices_sorted=True, unique_indices=True)


def _prepare(a: BCOO, *arrays: jax.Array) -> tuple[Any, ...]:
    return (spbench.prepare(a), *arrays)
