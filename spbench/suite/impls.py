"""The standard implementations of a function of sparse matrices and dense arrays."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.experimental.sparse import BCOO, BCSR
from scipy.sparse import coo_array, issparse

from .case import Implementation
from .under_test import spbench

Function = Callable[..., Any]


def standard(
    *,
    dense: Function | None,
    bcoo: Function | None,
    bcsr: Function | None,
    ours: Function,
    scipy: Function | None,
) -> dict[str, Implementation]:
    """Pairs each spelling that exists with its format. `ours` is both `spbench` and `prepared`."""
    load_bcoo = partial(_on_device, _bcoo)
    found = {
        "dense": dense
        and Implementation(partial(_on_device, _dense), dense, dense_bytes=_dense_bytes),
        "bcoo": bcoo and Implementation(load_bcoo, bcoo),
        "bcsr": bcsr and Implementation(partial(_on_device, _bcsr), bcsr),
        "spbench": Implementation(load_bcoo, ours),
        "prepared": Implementation(load_bcoo, ours, prepare=_prepare),
        "scipy": scipy and Implementation(_on_host, scipy, jit=False),
    }
    return {name: impl for name, impl in found.items() if isinstance(impl, Implementation)}


def scipy_from_triplets(run: Function) -> Implementation:
    """SciPy with `tocsr` as its preparation, from the triplets that a BCOO holds."""

    def load(a: Any, *arrays: np.ndarray) -> tuple[Any, ...]:
        triplets = a.tocoo()
        return coo_array((triplets.data, triplets.coords), shape=a.shape), *arrays

    return Implementation(load, run, prepare=lambda a, *arrays: (a.tocsr(), *arrays), jit=False)


def with_values(a: Any, values: jax.Array) -> Any:
    """A BCOO, BCSR or Prepared with other values, in the order of its `data`."""
    if hasattr(a, "with_values"):
        return a.with_values(values)
    leaves, structure = jax.tree.flatten(a)
    return jax.tree.unflatten(structure, [values, *leaves[1:]])


def _on_device(convert: Function, *inputs: Any) -> tuple[Any, ...]:
    # SciPy has no half-precision matrices, so the last input says which type is meant.
    return tuple(convert(x, inputs[-1].dtype) if issparse(x) else jax.device_put(x) for x in inputs)


def _on_host(*inputs: Any) -> tuple[Any, ...]:
    return inputs


def _dense(a: Any, dtype: np.dtype) -> jax.Array:
    return jax.device_put(a.toarray().astype(dtype, copy=False))


def _dense_bytes(*inputs: Any) -> int:
    return sum(int(a.shape[0] * a.shape[1] * a.dtype.itemsize) for a in filter(issparse, inputs))


def _bcoo(a: Any, dtype: np.dtype) -> BCOO:
    """CSR gives a sorted BCOO. COO keeps its order and repeats, and gets some padding."""
    tidy = a.format == "csr"
    data, indices = a.data.astype(dtype), np.column_stack(a.tocoo().coords).astype(np.int32)
    if not tidy:
        extra = a.nnz // 50
        data = np.concatenate([data, np.zeros(extra, dtype)])
        indices = np.concatenate([indices, np.full((extra, 2), a.shape, np.int32)])
    buffers = jax.device_put((data, indices))
    return BCOO(buffers, shape=a.shape, indices_sorted=tidy, unique_indices=tidy)


def _bcsr(a: Any, dtype: np.dtype) -> BCSR:
    a = a.tocsr()
    buffers = jax.device_put((a.data.astype(dtype), a.indices, a.indptr))
    return BCSR(buffers, shape=a.shape, indices_sorted=True, unique_indices=True)


def _prepare(*arguments: Any) -> tuple[Any, ...]:
    return tuple(spbench.prepare(x) if isinstance(x, BCOO) else x for x in arguments)
