"""Vector products under vmap, in batches, and in a chain."""

from collections.abc import Iterator
from functools import partial
from operator import matmul

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import sparse
from scipy.sparse import block_diag, csr_array

from spbench_runner import Arguments, Case, Expected, Implementation, Profile

from .common import references
from .common.family import family
from .common.impls import (
    Function,
    Impls,
    Operand,
    of_product,
    on_host,
    our_matmul,
    standard,
    with_values,
)
from .common.inputs import Source, matrices_for, seeded, single_precision

_BATCH = 4


def _stacked(items: list[Expected]) -> tuple[Expected]:
    return (Expected(np.stack([e.value for e in items]), np.stack([e.tolerance for e in items])),)


def _vectors(count: tuple[int, ...], source: Source) -> Arguments:
    a = single_precision(source)
    return a, seeded((*count, a.shape[1]), a.dtype, seed=1)


def _over_vectors(product: Function, a: Operand, xs: jax.Array) -> jax.Array:
    return jax.vmap(partial(product, a))(xs)


def _values(source: Source) -> Arguments:
    a, x = _vectors((), source)
    return a, seeded((_BATCH, a.nnz), a.dtype, seed=2), x


def _values_reference(a: csr_array, values: np.ndarray, x: np.ndarray) -> tuple[Expected]:
    matrices = (csr_array((v, a.indices, a.indptr), shape=a.shape) for v in values)
    return _stacked([references.product(matrix, x) for matrix in matrices])


def _over_values(product: Function, a: Operand, values: jax.Array, x: jax.Array) -> jax.Array:
    return jax.vmap(lambda v: product(with_values(a, v), x))(values)


def _batch(source: Source) -> Arguments:
    """Matrices with different patterns, as the blocks of one, and a vector for each."""
    a, xs = _vectors((_BATCH,), source)
    rolled = [a[np.roll(np.arange(a.shape[0]), 7 * i)] for i in range(_BATCH)]
    return csr_array(block_diag(rolled, format="csr")), xs


def _batch_reference(a: csr_array, xs: np.ndarray) -> tuple[Expected]:
    flat = references.product(a, xs.ravel())
    return (Expected(flat.value.reshape(_BATCH, -1), flat.tolerance.reshape(_BATCH, -1)),)


def _load_batch(a: csr_array, xs: np.ndarray) -> Arguments:
    shape = np.array(a.shape) // _BATCH
    indices = (np.column_stack(a.tocoo().coords) % shape).astype(np.int32)
    buffers = jax.device_put((a.data.reshape(_BATCH, -1), indices.reshape(_BATCH, -1, 2)))
    flags = {"indices_sorted": True, "unique_indices": True}
    return sparse.BCOO(buffers, shape=(_BATCH, *shape.tolist()), **flags), jnp.asarray(xs)


def _normal_reference(a: csr_array, x: np.ndarray) -> tuple[Expected]:
    inner = references.product(a, x)
    outer = references.product(a.T, inner.value)
    return (Expected(outer.value, outer.tolerance + abs(a.T) @ inner.tolerance),)


def _bcsr_normal(a: sparse.BCSR, x: jax.Array) -> jax.Array:
    return sparse.bcsr_dot_general(a, a @ x, dimension_numbers=(((0,), (0,)), ((), ())))


_TABLE: dict[str, tuple[Function, Function, Impls]] = {
    "vmap-vectors": (
        partial(_vectors, (16,)),
        lambda a, xs: _stacked([references.product(a, x) for x in xs]),
        standard(
            dense=partial(_over_vectors, matmul),
            segment=lambda a, xs: (a @ xs.T).T,
            bcoo=partial(_over_vectors, matmul),
            bcsr=lambda a, xs: (a @ xs.T).T,
            ours=partial(_over_vectors, our_matmul),
            scipy=lambda a, xs: (a @ xs.T).T,
        ),
    ),
    "vmap-values": (_values, _values_reference, of_product(_over_values)),
    "batched": (
        _batch,
        _batch_reference,
        {
            "bcoo": Implementation(_load_batch, lambda a, xs: jax.vmap(matmul)(a, xs)),
            "spbench": Implementation(_load_batch, lambda a, xs: jax.vmap(our_matmul)(a, xs)),
            "scipy": on_host(lambda a, xs: (a @ xs.ravel()).reshape(_BATCH, -1)),
        },
    ),
    "normal": (
        partial(_vectors, ()),
        _normal_reference,
        standard(
            dense=lambda a, x: (a @ x) @ a,
            segment=lambda a, x: a.T @ (a @ x),
            bcoo=lambda a, x: (a @ x) @ a,
            bcsr=_bcsr_normal,
            ours=lambda a, x: our_matmul(a.T, our_matmul(a, x)),
            scipy=lambda a, x: a.T @ (a @ x),
        ),
    ),
}


@family
def cases(profile: Profile) -> Iterator[Case]:
    for operation, (inputs, reference, impls) in _TABLE.items():
        for name, source in matrices_for(profile).variants.items():
            yield Case(f"matmul/{operation}/{name}", partial(inputs, source), reference, impls)
