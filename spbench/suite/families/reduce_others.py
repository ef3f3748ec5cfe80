"""Means, maxima and minima, in which unstored zeros count."""

from collections.abc import Iterator
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.sparse import BCOO
from scipy.sparse import csr_array

from ...harness import Arguments, Case, Expected, Profile
from .. import references
from ..impls import Impls, standard
from ..inputs import Source, matrices_for, single_precision, with_seeded_values
from ..under_test import spbench

PULL_REQUEST = ("reduce/max-rows/pruned",)


def _inputs(source: Source) -> Arguments:
    return (with_seeded_values(single_precision(source).real),)


def _reference(name: str, axis: int, a: csr_array) -> tuple[Expected]:
    if name != "mean":
        value = getattr(a, name)(axis).toarray().astype(float)
        return (Expected(value, np.zeros_like(value)),)
    length = a.shape[axis]
    return (references.product(a if axis == 1 else a.T, np.full(length, 1 / length)),)


def _by_hand(name: str, axis: int, a: BCOO) -> jax.Array:
    """Stock JAX has none of these. This spelling is right only without repeats."""
    if name == "mean":
        return a.sum(axis).todense() / a.shape[axis]  # type: ignore[call-arg]
    segments = (a.indices[:, 1 - axis], a.shape[1 - axis], axis == 1)
    stored = getattr(jax.ops, f"segment_{name}")(a.data, *segments)
    counts = jax.ops.segment_sum(jnp.ones(a.nse, np.int32), *segments)
    return jnp.where(counts < a.shape[axis], getattr(jnp, f"{name}imum")(stored, 0), stored)


def _impls(name: str, axis: int) -> Impls:
    return standard(
        dense=lambda a: getattr(a, name)(axis),
        bcoo=partial(_by_hand, name, axis),
        ours=lambda a: getattr(spbench, name)(a, axis),
        scipy=lambda a: a.mean(axis) if name == "mean" else getattr(a, name)(axis).toarray(),
    )


def cases(profile: Profile) -> Iterator[Case]:
    for name, along, axis in (("max", "rows", 1), ("min", "cols", 0), ("mean", "cols", 0)):
        reference, impls = partial(_reference, name, axis), _impls(name, axis)
        for matrix, source in matrices_for(profile).variants.items():
            yield Case(
                f"reduce/{name}-{along}/{matrix}", partial(_inputs, source), reference, impls
            )
