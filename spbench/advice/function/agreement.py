"""Holding each function's result, dense or sparse, against that of the first that ran."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
import scipy.sparse as sp
from jax.experimental.sparse import bcoo_update_layout

from spbench_runner import Wrong
from spbench_runner.check import Output, check_same, outputs_of

from .contenders import is_sparse, to_bcoo
from .program import Program


class Agreement:
    def __init__(self, programs: Mapping[str, Program]) -> None:
        self._programs = programs
        self._outputs: list[Output] = []
        self.reference = ""

    def check(self, result: object, _: object) -> None:
        outputs = [*outputs_of([*map(_on_host, jax.tree.leaves(result, is_leaf=is_sparse))])]
        if not self.reference:
            self.reference = [name for name, each in self._programs.items() if each.loaded][-1]
            self._outputs = outputs
        elif len(outputs) != len(self._outputs):
            raise Wrong(f"{len(outputs)} outputs, where {self.reference} has {len(self._outputs)}")
        else:
            try:
                check_same(outputs, self._outputs)
            except Wrong as error:
                raise Wrong(f"{error} as in {self.reference}") from None


def _on_host(leaf: Any) -> object:
    """A sparse result stays sparse, since it may be far too large for anything else."""
    if sp.issparse(leaf) or not is_sparse(leaf):
        return leaf
    a = bcoo_update_layout(to_bcoo(leaf), n_batch=0, n_dense=0, on_inefficient=None)
    data, indices = np.asarray(a.data), np.asarray(a.indices)
    indices = np.where(indices < 0, indices + np.array(a.shape), indices)
    stored = (indices < a.shape).all(axis=1)  # The rest is padding.
    data = data.astype(np.float32) if data.dtype.itemsize == 2 else data  # SciPy has no halves.
    return sp.coo_array((data[stored], tuple(indices[stored].T)), shape=a.shape)
