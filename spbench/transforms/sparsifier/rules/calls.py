"""Calls: jit, remat, and functions with derivative rules of their own."""

import functools
from collections.abc import Callable, Sequence
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np

from ...jaxprs import CALLS, Jaxpr, JaxprEqn, ShapedArray, aval_of, bound, called_jaxpr, shape_of
from ..entries import merge, values_on
from ..interpreter import Results, Sparsifier
from ..values import Held, Sparse, Unfilled, bare, is_concrete, is_zero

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


class _Custom:
    """A call with a rule of its own, as a function of those operands that are traced or sparse.

    The rule is reached by differentiating the dense call, and is then itself run sparsely.
    """

    def __init__(self, interpreter: Sparsifier, eqn: JaxprEqn, operands: Sequence[Held]) -> None:
        self.interpreter, self.eqn = interpreter, eqn
        self.operands = [self._plain(x) for x in operands]
        self.places = [i for i, x in enumerate(self.operands) if not is_concrete(x)]
        self.arguments = [self.operands[i] for i in self.places]
        self.avals = [aval_of(eqn.invars[i]) for i in self.places]

    def _plain(self, x: Held) -> Unfilled:
        x = self.interpreter.dense.unfilled(x, self.eqn)
        return bare(merge(x)) if isinstance(x, Sparse) else x

    def _all(self, arguments: _Values) -> list[Unfilled]:
        given = dict(zip(self.places, arguments, strict=True))
        return [given.get(i, x) for i, x in enumerate(self.operands)]

    def sparsely(self, *arguments: Unfilled) -> _Values:
        results = self.interpreter.run(called_jaxpr(self.eqn), self._all(arguments))
        return [self._plain(x) for x in results]

    def densely(self, *arguments: jax.Array) -> _Arrays:
        # The sparse operands are all among the arguments, and so have been replaced.
        return bound(self.eqn, cast(_Arrays, self._all(arguments)))

    def like(self, primal: Unfilled, change: Held | None) -> Unfilled:
        """A tangent or cotangent in the form of its primal. None stands for that of integers."""
        if isinstance(primal, Sparse):
            values = _no_tangent(primal.values) if change is None else values_on(change, primal)
            leaves = [values, _no_tangent(primal.indices)]
            return jax.tree.unflatten(jax.tree.structure(primal), leaves)
        return _no_tangent(primal) if change is None else self.interpreter.dense(change, self.eqn)


def _floats(xs: Sequence[ShapedArray]) -> list[int]:
    return [i for i, x in enumerate(xs) if jnp.issubdtype(x.dtype, jnp.inexact)]


def _no_tangent(x: jax.Array | ShapedArray) -> jax.Array:
    if isinstance(x, jax.Array):  # Inside shard_map, its type must vary as x's does.
        return jax.custom_derivatives.zero_from_primal(x)
    return cast(jax.Array, np.zeros(shape_of(x), jax.dtypes.float0))


def _on_pattern(primal: Unfilled, change: Unfilled) -> Unfilled:
    return primal.holding(cast(Sparse, change).values) if isinstance(primal, Sparse) else change


def _custom_jvp(interpreter: Sparsifier, eqn: JaxprEqn, *operands: Held) -> Results:
    custom = _Custom(interpreter, eqn, operands)
    function = jax.custom_jvp(custom.sparsely)
    inputs, outputs = _floats(custom.avals), _floats([aval_of(v) for v in eqn.outvars])

    def dense_tangents(primals: _Arrays, changes: _Arrays) -> _Arrays:
        given = dict(zip(inputs, changes, strict=True))
        tangents = [given.get(i, _no_tangent(x)) for i, x in enumerate(primals)]
        out = jax.jvp(custom.densely, list(primals), tangents)[1]
        return [out[i] for i in outputs]

    @function.defjvp
    def rule(primals: _Values, tangents: _Values) -> tuple[_Values, _Values]:
        results = function(*primals)
        jaxpr = jax.make_jaxpr(dense_tangents)(custom.avals, [custom.avals[i] for i in inputs])
        changes = [_on_pattern(primals[i], tangents[i]) for i in inputs]
        by_place = dict(zip(outputs, interpreter.run(jaxpr, [*primals, *changes]), strict=True))
        for i, change in by_place.items():
            if isinstance(results[i], Sparse) and not is_zero(change):
                raise ValueError(
                    "sparsify: a custom_jvp rule gives a derivative where its function's sparse "
                    "result stores nothing. Make that function's operand dense."
                )
        return results, [custom.like(x, by_place.get(i)) for i, x in enumerate(results)]

    return function(*custom.arguments)


def _custom_vjp(interpreter: Sparsifier, eqn: JaxprEqn, *operands: Held) -> Results:
    custom = _Custom(interpreter, eqn, operands)
    function = jax.custom_vjp(custom.sparsely)
    out_avals = [aval_of(v) for v in eqn.outvars]
    inputs, outputs = _floats(custom.avals), _floats(out_avals)

    def dense_cotangents(primals: _Arrays, changes: _Arrays) -> _Arrays:
        given = dict(zip(outputs, changes, strict=True))

        def call(*xs: jax.Array) -> _Arrays:
            # JAX refuses to differentiate what a custom_vjp function closes over.
            closed = (place < eqn.params["num_consts"] for place in custom.places)
            triples = zip(closed, primals, xs, strict=True)
            return custom.densely(*(p if c else x for c, p, x in triples))

        pull = jax.vjp(call, *primals)[1]
        out = pull([given.get(i, _no_tangent(aval)) for i, aval in enumerate(out_avals)])
        return [out[i] for i in inputs]

    def forward(*primals: Unfilled) -> tuple[_Values, tuple[_Values, _Values]]:
        results = function(*primals)
        return results, (primals, results)

    def backward(saved: tuple[_Values, _Values], cotangents: _Values) -> tuple[Unfilled, ...]:
        primals, results = saved
        jaxpr = jax.make_jaxpr(dense_cotangents)(custom.avals, [out_avals[i] for i in outputs])
        changes = [_on_pattern(results[i], cotangents[i]) for i in outputs]
        by_place = dict(zip(inputs, interpreter.run(jaxpr, [*primals, *changes]), strict=True))
        return tuple(custom.like(x, by_place.get(i)) for i, x in enumerate(primals))

    function.defvjp(forward, backward)
    return function(*custom.arguments)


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
    "custom_jvp_call": _custom_jvp,
    "custom_linear_solve": _linear_solve,
    "custom_vjp_call": _custom_vjp,
    "remat2": _remat,
}
