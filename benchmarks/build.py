"""Making one sparse matrix from others: a graph's Laplacian, and a Kronecker product."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp
from jax.experimental import sparse

from spbench import matrices
from spbench_runner import Arguments, Case, Expected, Profile

from .common import references
from .common.check import tolerance
from .common.family import family
from .common.impls import standard
from .common.inputs import BUILT_IN, Source, matrices_for, single_precision, with_seeded_values
from .common.measured import spbench

# Factors of like size, as for a grid in two dimensions, and a large one with a tiny block.
_FACTORS: dict[str, tuple[Source, Source]] = {
    "alike": (partial(matrices.stencil_2d, 16), partial(matrices.uniform, 256, 256, 0.01)),
    "block": (BUILT_IN["pruned"], partial(matrices.uniform, 2, 2, 0.75)),
}


def _graph(source: Source) -> Arguments:
    a = with_seeded_values(single_precision(source).real)
    return (a[: min(a.shape), : min(a.shape)],)


def _laplacian(w: jax.Array) -> jax.Array:
    return jnp.diag(w.sum(1)) - w


def _laplacian_by_hand(w: sparse.BCOO) -> sparse.BCOO:
    places = jnp.arange(w.shape[0], dtype=np.int32)
    degrees = jax.ops.segment_sum(w.data, w.indices[:, 0], len(places), indices_are_sorted=True)
    indices = jnp.concatenate([jnp.stack([places, places], axis=1), w.indices])
    return sparse.BCOO((jnp.concatenate([degrees, -w.data]), indices), shape=w.shape)


def _laplacian_by_scipy(w: sp.csr_array) -> sp.csr_array:
    return sp.diags_array(w.sum(1), format="csr") - w


def _laplacian_reference(w: sp.csr_array) -> tuple[Expected]:
    value = _laplacian_by_scipy(w.astype(float)).sorted_indices()
    rows, cols = value.tocoo().coords
    of_sums = references.product(w, np.ones(w.shape[1])).tolerance
    return (Expected(value, np.where(rows == cols, 2 * of_sums[rows], 0)),)


def _factors(left: Source, right: Source) -> Arguments:
    return tuple(with_seeded_values(single_precision(source).real) for source in (left, right))


def _kron_by_hand(a: sparse.BCOO, b: sparse.BCOO) -> sparse.BCOO:
    """This spelling is right only without padding or negative indices."""
    indices = a.indices[:, None] * np.array(b.shape, np.int32) + b.indices
    shape = a.shape[0] * b.shape[0], a.shape[1] * b.shape[1]
    return sparse.BCOO((jnp.outer(a.data, b.data).ravel(), indices.reshape(-1, 2)), shape=shape)


def _kron_reference(a: sp.csr_array, b: sp.csr_array) -> tuple[Expected]:
    value = sp.kron(a.astype(float), b, "csr").sorted_indices()
    return (Expected(value, tolerance(value.data, value.data**2, 1)),)


def _sparsified(function: Any, *operands: Any) -> Any:
    return spbench.sparsify(function, on_dense="error")(*operands)


_LAPLACIAN = standard(
    bcoo=_laplacian_by_hand, ours=partial(_sparsified, _laplacian), scipy=_laplacian_by_scipy
)
_KRON = standard(
    bcoo=_kron_by_hand,
    ours=partial(_sparsified, jnp.kron),
    scipy=lambda a, b: sp.kron(a, b, "coo"),
)


@family
def cases(profile: Profile) -> Iterator[Case]:
    sources = matrices_for(profile)
    for name, source in (sources.variants or sources.few).items():
        inputs = partial(_graph, source)
        yield Case(f"build/laplacian/{name}", inputs, _laplacian_reference, _LAPLACIAN)
    for name in ("alike",) if profile.name == "smoke" else _FACTORS:
        yield Case(f"build/kron/{name}", partial(_factors, *_FACTORS[name]), _kron_reference, _KRON)
