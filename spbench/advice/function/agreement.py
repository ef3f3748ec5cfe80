"""Holding each function's result, dense or sparse, against that of the first that ran."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp
from jax.experimental.sparse import bcoo_update_layout

from spbench_runner import Wrong
from spbench_runner.check import Output, check_same, largest_difference, outputs_of

from .contenders import is_sparse, to_bcoo
from .program import Program

_MOST_ROUNDINGS = 10  # A program rounds at every step, and not only its arguments.


class Agreement:
    def __init__(self, programs: Mapping[str, Program]) -> None:
        self._programs = programs
        self._outputs: list[Output] = []
        self.reference = ""

    def check(self, result: object, _: object) -> None:
        outputs, name = (
            _outputs(result),
            [x for x, each in self._programs.items() if each.loaded][-1],
        )
        if not self.reference:
            self.reference = name
            self._outputs = outputs
        elif len(outputs) != len(self._outputs):
            raise Wrong(f"{len(outputs)} outputs, where {self.reference} has {len(self._outputs)}")
        else:
            try:
                check_same(outputs, self._outputs)
            except Wrong as error:
                difference = largest_difference(outputs, self._outputs)
                if not (
                    difference < 1
                    and difference <= _MOST_ROUNDINGS * self._effect_of_rounding < np.inf
                ):
                    raise Wrong(f"{error} as in {self.reference}") from None
                self._programs[name].notes.append(
                    f"it differs from {self.reference} by {difference:.2g} of the largest element; "
                    f"rounding the arguments moves that result by {self._effect_of_rounding:.2g}"
                )

    @cached_property
    def _effect_of_rounding(self) -> float:
        """How far the reference's result moves when its arguments do, by one rounding each.

        A solver's steps can magnify that beyond half of the digits, in right programs too.
        """
        program, rng = self._programs[self.reference], np.random.default_rng(0)

        def rounded(x: Any) -> Any:
            if not (isinstance(x, jax.Array | np.ndarray) and jnp.issubdtype(x.dtype, jnp.inexact)):
                return x
            signs = rng.integers(-1, 2, x.shape, np.int8)
            return x + x * jnp.finfo(x.dtype).eps * signs.astype(x.dtype)

        results = (program.call(jax.tree.map(rounded, program.arguments())) for _ in range(3))
        return max(largest_difference(_outputs(result), self._outputs) for result in results)


def _outputs(result: object) -> list[Output]:
    return [*outputs_of([*map(_on_host, jax.tree.leaves(result, is_leaf=is_sparse))])]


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
