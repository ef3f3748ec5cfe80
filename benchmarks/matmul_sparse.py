"""Sparse times sparse: `a @ a` for a square matrix, and `a @ a.T` for any other."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from spbench_runner import Arguments, Case, Expected, Implementation, Profile, Skipped

from .common import references
from .common.family import family
from .common.impls import Function, Operand, standard
from .common.inputs import Source, matrices_for, single_precision, with_seeded_values
from .common.measured import spbench
from .rivals import pytorch

_MOST_RESULT_ENTRIES = 3 * 10**7
_MOST_DENSE_TERMS = 2 * 10**10
_MOST_STOCK_PAIRS = 3 * 10**7


def _inputs(source: Source) -> Arguments:
    """The factors, and an empty array whose length tells jitted code the result's entry count."""
    a = with_seeded_values(single_precision(source))
    b = a if a.shape[0] == a.shape[1] else csr_array(a.T)
    step = a.shape[0] // 1000 + 1
    if (abs(a[::step]) @ abs(b)).nnz * step > _MOST_RESULT_ENTRIES:
        raise Skipped(f"the result would have over {_MOST_RESULT_ENTRIES:,} entries")
    return a, b, np.empty(((abs(a) @ abs(b)).nnz, 0), a.dtype)


def _limited(impl: Implementation, cost: Function, most: int, what: str) -> Implementation:
    def load(a: csr_array, b: np.ndarray, room: np.ndarray) -> Arguments:
        if cost(a, b) > most:
            raise Skipped(f"it would work through {cost(a, b):,} {what}")
        return impl.load(a, b, room)

    return replace(impl, load=load)


def _plain(a: Operand, b: Operand, room: Operand) -> Any:
    return a @ b


_IMPLS = standard(
    dense=_plain,
    bcoo=_plain,
    ours=lambda a, b, room: spbench.matmul(a, b, nse=max(len(room), 1)),
    scipy=_plain,
) | {"torch": pytorch.sparse_product()}
_IMPLS["dense"] = _limited(
    _IMPLS["dense"], lambda a, b: a.shape[0] * a.shape[1] * b.shape[1], _MOST_DENSE_TERMS, "terms"
)
_IMPLS["bcoo"] = _limited(
    _IMPLS["bcoo"], lambda a, b: a.nnz * b.nnz, _MOST_STOCK_PAIRS, "pairs of entries"
)


def _reference(a: csr_array, b: csr_array, room: np.ndarray) -> tuple[Expected]:
    return (references.sparse_product(a, b),)


@family
def cases(profile: Profile) -> Iterator[Case]:
    for name, source in matrices_for(profile).structured.items():
        yield Case(f"matmul/sparse/{name}", partial(_inputs, source), _reference, _IMPLS)
