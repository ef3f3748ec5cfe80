"""The standard implementations of a function of sparse matrices and dense arrays."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from operator import matmul
from typing import Any, TypeAlias

import jax
import numpy as np
from jax.experimental.sparse import BCOO, BCSR
from jax.sharding import Mesh
from scipy.sparse import coo_array, csr_array, issparse

from spbench_runner import Arguments, Facts, Implementation, Skipped

from ..rivals.host import aligned
from ..rivals.segment import Triplets
from .measured import spbench

Function = Callable[..., Any]
HostArray: TypeAlias = np.ndarray | csr_array
Operand = jax.Array | BCOO | BCSR  # Or a Prepared, whose class comes with the commit under test.
Impls = dict[str, Implementation]


def our_matmul(a: Operand, x: Operand) -> jax.Array:
    return spbench.matmul(a, x)


def standard(
    *,
    dense: Function | None = None,
    segment: Function | None = None,
    bcoo: Function | None = None,
    bcsr: Function | None = None,
    ours: Function,
    scipy: Function | None = None,
) -> Impls:
    """Pairs each spelling that exists with its format. `ours` is both `spbench` and `prepared`."""
    load_bcoo = partial(_on_device, _bcoo)
    found = {
        "dense": dense
        and Implementation(partial(_on_device, _dense), dense, load_bytes=_dense_bytes),
        "segment": segment and Implementation(partial(_on_device, Triplets.of), segment),
        "bcoo": bcoo and Implementation(load_bcoo, bcoo),
        "bcsr": bcsr and Implementation(partial(_on_device, _bcsr), bcsr),
        "spbench": Implementation(load_bcoo, ours),
        "prepared": Implementation(load_bcoo, ours, prepare=_prepare),
        "scipy": scipy and on_host(scipy),
    }
    return {name: impl for name, impl in found.items() if isinstance(impl, Implementation)}


def of_product(program: Function) -> Impls:
    """The sparse formats, for a `program(product, ...)` that does not care how it multiplies."""
    stock = partial(program, matmul)
    return standard(segment=stock, bcoo=stock, bcsr=stock, ours=partial(program, our_matmul))


def on_host(run: Function) -> Implementation:
    return Implementation(
        lambda *inputs: tuple(map(aligned, inputs)), run, jit=False, facts=_host_bytes
    )


def scipy_from_triplets(run: Function) -> Implementation:
    """SciPy with `tocsr` as its preparation, from the triplets that a BCOO holds."""

    def load(a: csr_array, *arrays: np.ndarray) -> Arguments:
        triplets = a.tocoo()
        return coo_array((triplets.data, triplets.coords), shape=a.shape), *map(aligned, arrays)

    return replace(on_host(run), load=load, prepare=lambda a, *arrays: (a.tocsr(), *arrays))


def with_values(a: Operand, values: jax.Array) -> Any:
    """A matrix of any format with other values, in the order of its `data`."""
    if hasattr(a, "with_values"):
        return a.with_values(values)
    leaves, structure = jax.tree.flatten(a)
    return jax.tree.unflatten(structure, [values, *leaves[1:]])


def mesh_of(devices: int) -> Mesh:
    if jax.device_count() < devices:
        raise Skipped(f"it needs {devices} devices, and there are {jax.device_count()}")
    return Mesh(np.array(jax.devices()[:devices]), ("rows",))


def _on_device(convert: Function, *inputs: HostArray) -> Arguments:
    # SciPy has no half-precision matrices, so the last input says which type is meant.
    return tuple(convert(x, inputs[-1].dtype) if issparse(x) else jax.device_put(x) for x in inputs)


def _host_bytes(*arguments: HostArray) -> Facts:
    matrices = [x.tocsr() for x in arguments if not isinstance(x, np.ndarray)]
    arrays = [array for a in matrices for array in (a.data, a.indices, a.indptr)]
    arrays += [x for x in arguments if isinstance(x, np.ndarray)]
    return {"input_bytes": sum(array.nbytes for array in arrays)}


def _dense(a: csr_array, dtype: np.dtype) -> jax.Array:
    return jax.device_put(a.toarray().astype(dtype, copy=False))


def _dense_bytes(*inputs: HostArray) -> int:
    return sum(int(a.shape[0] * a.shape[1] * a.dtype.itemsize) for a in inputs if issparse(a))


def _bcoo(a: csr_array, dtype: np.dtype) -> BCOO:
    """CSR gives a sorted BCOO. COO keeps its order and repeats, and gets some padding."""
    tidy = a.format == "csr"
    data, indices = a.data.astype(dtype), np.column_stack(a.tocoo().coords).astype(np.int32)
    if not tidy:
        extra = a.nnz // 50
        data = np.concatenate([data, np.zeros(extra, dtype)])
        indices = np.concatenate([indices, np.full((extra, 2), a.shape, np.int32)])
    buffers = jax.device_put((data, indices))
    return BCOO(buffers, shape=a.shape, indices_sorted=tidy, unique_indices=tidy)


def _bcsr(a: csr_array, dtype: np.dtype) -> BCSR:
    a = a.tocsr()
    buffers = jax.device_put((a.data.astype(dtype), a.indices, a.indptr))
    return BCSR(buffers, shape=a.shape, indices_sorted=True, unique_indices=True)


def _prepare(*arguments: Operand) -> Arguments:
    return tuple(spbench.prepare(x) if isinstance(x, BCOO) else x for x in arguments)
