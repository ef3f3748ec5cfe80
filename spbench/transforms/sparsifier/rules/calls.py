"""Calls: jit, remat, and the iterative solvers."""

import functools
from collections.abc import Callable, Sequence

import jax
import numpy as np

from ...jaxprs import CALLS, Jaxpr, JaxprEqn, called_jaxpr
from ..interpreter import Results, Sparsifier
from ..values import Held, Sparse, Unfilled

_Arrays = Sequence[jax.Array]
_Values = Sequence[Unfilled]


def _inline(interpreter: Sparsifier, eqn: JaxprEqn, *operands: Held) -> Results:
    return interpreter.run(called_jaxpr(eqn), operands)


def _remat(interpreter: Sparsifier, eqn: JaxprEqn, *operands: Held) -> Results:
    def body() -> _Values:
        results = interpreter.run(eqn.params["jaxpr"], operands)
        return [x if isinstance(x, Sparse) else interpreter.dense(x, eqn) for x in results]

    prevent_cse = bool(np.any(eqn.params["prevent_cse"]))
    return jax.checkpoint(body, prevent_cse=prevent_cse, policy=eqn.params["policy"])()


def _linear_solve(interpreter: Sparsifier, eqn: JaxprEqn, *operands: Held) -> Results:
    """The iterative solvers of jax.scipy.sparse.linalg, whose functions close over the matrix."""
    remaining, jaxprs = iter(operands), eqn.params["jaxprs"]

    def run(jaxpr: Jaxpr, constants: Sequence[Held], xs: _Arrays) -> _Arrays:
        return [interpreter.dense(y, eqn) for y in interpreter.run(jaxpr, [*constants, *xs])]

    def with_extras(solver: Callable[[_Arrays], _Arrays], _: object, b: _Arrays) -> object:
        out = solver(b)
        return out[: len(b)], out[len(b) :]

    matvec, _, *solvers = (
        functools.partial(run, jaxpr, [next(remaining) for _ in range(count)])
        for jaxpr, count in zip(jaxprs, eqn.params["const_lengths"], strict=True)
    )
    b = [interpreter.dense(x, eqn) for x in remaining]
    solve, transpose_solve = (functools.partial(with_extras, solver) for solver in solvers)
    transposed = None if jaxprs.transpose_solve is None else transpose_solve
    x, extras = jax.lax.custom_linear_solve(matvec, b, solve, transposed, has_aux=True)
    return [*x, *extras]


RULES = {
    **dict.fromkeys(CALLS, _inline),
    "custom_linear_solve": _linear_solve,
    "remat2": _remat,
}
