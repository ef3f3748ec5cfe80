"""Sums, means, maxima and minima of rows and columns, in which unstored zeros count."""

from collections.abc import Iterator
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import sparse
from scipy.sparse import csr_array

from spbench_runner import Arguments, Case, Expected, Profile

from .common import references
from .common.family import family
from .common.impls import Impls, standard
from .common.inputs import Source, matrices_for, single_precision, with_seeded_values
from .common.measured import spbench
from .rivals import plain
from .rivals.segment import Triplets


def _inputs(source: Source) -> Arguments:
    # Rows of stiffness matrices add up to zero, which a kernel could get right by doing nothing.
    return (with_seeded_values(single_precision(source)),)


def _reference(axis: int, a: csr_array) -> tuple[Expected]:
    return (references.product(a if axis == 1 else a.T, np.ones(a.shape[axis])),)


def _impls(axis: int) -> Impls:
    over_axis = (((axis,), (0,)), ((), ()))
    return standard(
        dense=lambda a: a.sum(axis),
        segment=lambda a: a.sum(axis),
        bcoo=lambda a: a.sum(axis).todense(),
        # BCSR has no sum of its own.
        bcsr=lambda a: sparse.bcsr_dot_general(
            a, jnp.ones(a.shape[axis], a.dtype), dimension_numbers=over_axis
        ),
        ours=lambda a: spbench.sum(a, axis),
        scipy=lambda a: a.sum(axis),
    ) | {"plain": plain.sums(axis)}


# The reference and implementations of each operation, which `spbench bench` runs too.
SUMS = {
    name: (partial(_reference, axis), _impls(axis)) for name, axis in (("rows", 1), ("cols", 0))
}


def _real_inputs(source: Source) -> Arguments:
    return (with_seeded_values(single_precision(source).real),)


def _other_reference(name: str, axis: int, a: csr_array) -> tuple[Expected]:
    if name != "mean":
        value = getattr(a, name)(axis).toarray().astype(float)
        return (Expected(value, np.zeros_like(value)),)
    length = a.shape[axis]
    return (references.product(a if axis == 1 else a.T, np.full(length, 1 / length)),)


def _by_segments(name: str, axis: int, a: Triplets) -> jax.Array:
    """This spelling is right only without repeats."""
    if name == "mean":
        return a.sum(axis) / a.shape[axis]
    a = a if axis == 1 else a.T
    stored, counts = a.by_row(name, a.data), a.by_row("sum", jnp.ones(len(a.data), np.int32))
    return jnp.where(counts < a.shape[1], getattr(jnp, f"{name}imum")(stored, 0), stored)


def _by_hand(name: str, axis: int, a: sparse.BCOO) -> jax.Array:
    """Stock JAX has none of these."""
    if name == "mean":
        return a.sum(axis).todense() / a.shape[axis]  # type: ignore[call-arg]
    rows, cols = a.shape
    return _by_segments(
        name, axis, Triplets(a.data, a.indices[:, 0], a.indices[:, 1], (rows, cols), 0)
    )


def _other_impls(name: str, axis: int) -> Impls:
    return standard(
        dense=lambda a: getattr(a, name)(axis),
        segment=partial(_by_segments, name, axis),
        bcoo=partial(_by_hand, name, axis),
        ours=lambda a: getattr(spbench, name)(a, axis),
        scipy=lambda a: a.mean(axis) if name == "mean" else getattr(a, name)(axis).toarray(),
    )


@family
def cases(profile: Profile) -> Iterator[Case]:
    sources = matrices_for(profile).structured
    for operation, (reference, impls) in SUMS.items():
        for name, source in sources.items():
            yield Case(f"reduce/{operation}/{name}", partial(_inputs, source), reference, impls)
    for name, along, axis in (("max", "rows", 1), ("min", "cols", 0), ("mean", "cols", 0)):
        reference, impls = partial(_other_reference, name, axis), _other_impls(name, axis)
        for matrix, source in matrices_for(profile).variants.items():
            inputs = partial(_real_inputs, source)
            yield Case(f"reduce/{name}-{along}/{matrix}", inputs, reference, impls)
