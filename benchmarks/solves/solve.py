"""One solve with new values on a known pattern, in double precision, at several sizes."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.experimental.sparse import BCSR
from jax.experimental.sparse.linalg import spsolve
from scipy.sparse import csr_array
from scipy.sparse.linalg import splu

from spbench_runner import Arguments, Case, Expected, Profile

from ..common import programs
from ..common.family import family
from ..common.impls import Function, Impls, standard
from ..common.inputs import seeded
from ..common.measured import spbench
from ..rivals import pardiso
from . import grids

_SIDES = {"smoke": (10,), "default": (4, 10, 30, 100), "full": (4, 10, 30, 100, 170, 300)}
_ACCURACY = 1e-8


def _system(matrix: Function, side: int) -> Arguments:
    return matrix(side), seeded((side * side,), np.float64, 1)


def _by_splu(a: csr_array, b: np.ndarray) -> np.ndarray:
    """The transpose of a CSR matrix is the CSC that SuperLU takes, without a copy."""
    return splu(a.T).solve(b, "T")


def _reference(a: csr_array, b: np.ndarray) -> tuple[Expected, ...]:
    return programs.within(splu(a.tocsc()).solve(b), share=_ACCURACY)


def _stock(a: BCSR, b: jax.Array) -> jax.Array:
    return spsolve(a.data, a.indices, a.indptr, b)


def _conjugate_gradients(a: Any, b: jax.Array) -> jax.Array:
    return jax.scipy.sparse.linalg.cg(lambda x: a @ x, b, tol=_ACCURACY / 10)[0]


def _impls(assume_a: str) -> Impls:
    is_positive = assume_a == "pos"
    found = standard(
        dense=partial(jax.scipy.linalg.solve, assume_a=assume_a),
        segment=_conjugate_gradients if is_positive else None,
        bcsr=_stock,
        ours=lambda a, b: spbench.solve(a, b, assume_a=assume_a),
        scipy=_by_splu,
    )
    found["spsolve"], found["mkl"] = found.pop("bcsr"), pardiso.solve(is_positive)
    if is_positive:
        found["cg"] = found.pop("segment")
    return found


_KINDS = {"positive": (grids.poisson, _impls("pos")), "general": (grids.convection, _impls("gen"))}


@family
def cases(profile: Profile) -> Iterator[Case]:
    for kind, (matrix, impls) in _KINDS.items():
        for side in _SIDES[profile.name]:
            inputs = partial(_system, matrix, side)
            yield Case(f"solve/{kind}/{side * side}", inputs, _reference, impls, x64=True)
