"""Means, maxima and minima, in which unstored zeros count."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .. import references
from ..case import Case
from ..check import Expected
from ..impls import standard
from ..inputs import Source, matrices_for, single_precision, with_seeded_values
from ..profiles import Profile
from ..under_test import spbench

PULL_REQUEST = ("reduce/max-rows/pruned",)


def _inputs(source: Source) -> tuple[Any, ...]:
    return (with_seeded_values(single_precision(source).real),)


def _reference(name: str, axis: int, a: Any) -> tuple[Expected]:
    if name != "mean":
        value = getattr(a, name)(axis).toarray().astype(float)
        return (Expected(value, np.zeros_like(value)),)
    length = a.shape[axis]
    return (references.product(a if axis == 1 else a.T, np.full(length, 1 / length)),)


def _by_hand(name: str, axis: int, a: Any) -> Any:
    """Stock JAX has none of these. This spelling is right only without repeats."""
    if name == "mean":
        return a.sum(axis).todense() / a.shape[axis]
    segments = (a.indices[:, 1 - axis], a.shape[1 - axis], axis == 1)
    stored = getattr(jax.ops, f"segment_{name}")(a.data, *segments)
    counts = jax.ops.segment_sum(jnp.ones(a.nse, np.int32), *segments)
    return jnp.where(counts < a.shape[axis], getattr(jnp, f"{name}imum")(stored, 0), stored)


def _impls(name: str, axis: int) -> Any:
    return standard(
        dense=lambda a: getattr(a, name)(axis),
        bcoo=partial(_by_hand, name, axis),
        bcsr=None,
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
