"""The sum of each row, and of each column."""

from collections.abc import Iterator
from functools import partial

import jax.numpy as jnp
import numpy as np
from jax.experimental import sparse
from scipy.sparse import csr_array

from ...harness import Arguments, Case, Expected, Profile
from .. import references
from ..impls import Impls, standard
from ..inputs import Source, matrices_for, single_precision, with_seeded_values
from ..under_test import spbench

PULL_REQUEST = tuple(
    f"reduce/{operation}/{name}"
    for operation in ("rows", "cols")
    for name in ("powerlaw-small", "stencil", "pruned")
)


def _inputs(source: Source) -> Arguments:
    # Rows of stiffness matrices add up to zero, which a kernel could get right by doing nothing.
    return (with_seeded_values(single_precision(source)),)


def _reference(axis: int, a: csr_array) -> tuple[Expected]:
    return (references.product(a if axis == 1 else a.T, np.ones(a.shape[axis])),)


def _impls(axis: int) -> Impls:
    over_axis = (((axis,), (0,)), ((), ()))
    return standard(
        dense=lambda a: a.sum(axis),
        bcoo=lambda a: a.sum(axis).todense(),
        # BCSR has no sum of its own.
        bcsr=lambda a: sparse.bcsr_dot_general(
            a, jnp.ones(a.shape[axis], a.dtype), dimension_numbers=over_axis
        ),
        ours=lambda a: spbench.sum(a, axis),
        scipy=lambda a: a.sum(axis),
    )


# The reference and implementations of each operation, which `spbench bench` runs too.
SUMS = {
    name: (partial(_reference, axis), _impls(axis)) for name, axis in (("rows", 1), ("cols", 0))
}


def cases(profile: Profile) -> Iterator[Case]:
    sources = matrices_for(profile).structured
    for operation, (reference, impls) in SUMS.items():
        for name, source in sources.items():
            yield Case(f"reduce/{operation}/{name}", partial(_inputs, source), reference, impls)
