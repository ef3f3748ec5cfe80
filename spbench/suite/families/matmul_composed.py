"""Vector products under vmap, in batches, and in a chain."""

from collections.abc import Iterator
from functools import partial
from operator import matmul
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import sparse
from scipy.sparse import block_diag, csr_array

from .. import references
from ..case import Case, Implementation
from ..check import Expected
from ..impls import Function, standard, with_values
from ..inputs import Source, matrices_for, seeded, single_precision
from ..profiles import Profile
from ..under_test import spbench

_BATCH = 4

PULL_REQUEST = ("matmul/vmap-values/powerlaw-small",)


def _ours(a: Any, x: Any) -> Any:
    return spbench.matmul(a, x)


def _stacked(items: list[Expected]) -> tuple[Expected]:
    return (Expected(np.stack([e.value for e in items]), np.stack([e.tolerance for e in items])),)


def _vectors(count: tuple[int, ...], source: Source) -> tuple[Any, ...]:
    a = single_precision(source)
    return a, seeded((*count, a.shape[1]), a.dtype, seed=1)


def _over_vectors(product: Function, a: Any, xs: Any) -> Any:
    return jax.vmap(partial(product, a))(xs)


def _values(source: Source) -> tuple[Any, ...]:
    a, x = _vectors((), source)
    return a, seeded((_BATCH, a.nnz), a.dtype, seed=2), x


def _values_reference(a: Any, values: Any, x: Any) -> tuple[Expected]:
    matrices = (csr_array((v, a.indices, a.indptr), shape=a.shape) for v in values)
    return _stacked([references.product(matrix, x) for matrix in matrices])


def _over_values(product: Function, a: Any, values: Any, x: Any) -> Any:
    return jax.vmap(lambda v: product(with_values(a, v), x))(values)


def _batch(source: Source) -> tuple[Any, ...]:
    """Matrices with different patterns, as the blocks of one, and a vector for each."""
    a, xs = _vectors((_BATCH,), source)
    rolled = [a[np.roll(np.arange(a.shape[0]), 7 * i)] for i in range(_BATCH)]
    return csr_array(block_diag(rolled, format="csr")), xs


def _batch_reference(a: Any, xs: Any) -> tuple[Expected]:
    flat = references.product(a, xs.ravel())
    return (Expected(flat.value.reshape(_BATCH, -1), flat.tolerance.reshape(_BATCH, -1)),)


def _load_batch(a: Any, xs: Any) -> tuple[Any, ...]:
    shape = np.array(a.shape) // _BATCH
    indices = (np.column_stack(a.tocoo().coords) % shape).astype(np.int32)
    buffers = jax.device_put((a.data.reshape(_BATCH, -1), indices.reshape(_BATCH, -1, 2)))
    flags = {"indices_sorted": True, "unique_indices": True}
    return sparse.BCOO(buffers, shape=(_BATCH, *shape.tolist()), **flags), jnp.asarray(xs)


def _normal_reference(a: Any, x: Any) -> tuple[Expected]:
    inner = references.product(a, x)
    outer = references.product(a.T, inner.value)
    return (Expected(outer.value, outer.tolerance + abs(a.T) @ inner.tolerance),)


def _bcsr_normal(a: Any, x: Any) -> Any:
    return sparse.bcsr_dot_general(a, a @ x, dimension_numbers=(((0,), (0,)), ((), ())))


_TABLE: dict[str, tuple[Any, Any, Any]] = {
    "vmap-vectors": (
        partial(_vectors, (16,)),
        lambda a, xs: _stacked([references.product(a, x) for x in xs]),
        standard(
            dense=partial(_over_vectors, matmul),
            bcoo=partial(_over_vectors, matmul),
            bcsr=lambda a, xs: (a @ xs.T).T,
            ours=partial(_over_vectors, _ours),
            scipy=lambda a, xs: (a @ xs.T).T,
        ),
    ),
    "vmap-values": (
        _values,
        _values_reference,
        standard(
            dense=None,
            bcoo=partial(_over_values, matmul),
            bcsr=partial(_over_values, matmul),
            ours=partial(_over_values, _ours),
            scipy=None,
        ),
    ),
    "batched": (
        _batch,
        _batch_reference,
        {
            "bcoo": Implementation(_load_batch, lambda a, xs: jax.vmap(matmul)(a, xs)),
            "spbench": Implementation(_load_batch, lambda a, xs: jax.vmap(_ours)(a, xs)),
            "scipy": Implementation(
                lambda *inputs: inputs,
                lambda a, xs: (a @ xs.ravel()).reshape(_BATCH, -1),
                jit=False,
            ),
        },
    ),
    "normal": (
        partial(_vectors, ()),
        _normal_reference,
        standard(
            dense=lambda a, x: (a @ x) @ a,
            bcoo=lambda a, x: (a @ x) @ a,
            bcsr=_bcsr_normal,
            ours=lambda a, x: _ours(a.T, _ours(a, x)),
            scipy=lambda a, x: a.T @ (a @ x),
        ),
    ),
}


def cases(profile: Profile) -> Iterator[Case]:
    for operation, (inputs, reference, impls) in _TABLE.items():
        for name, source in matrices_for(profile).variants.items():
            yield Case(f"matmul/{operation}/{name}", partial(inputs, source), reference, impls)
