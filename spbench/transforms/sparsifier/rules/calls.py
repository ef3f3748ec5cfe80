"""Calls: jit, remat, and functions with derivative rules of their own."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ...jaxprs import CALLS, called_jaxpr
from ..entries import merge, values_on
from ..values import Sparse, bare, is_concrete, is_zero


def _inline(interpreter: Any, eqn: Any, *operands: Any) -> Any:
    return interpreter.run(called_jaxpr(eqn), operands)


def _remat(interpreter: Any, eqn: Any, *operands: Any) -> Any:
    def body() -> list[Any]:
        results = interpreter.run(eqn.params["jaxpr"], operands)
        return [x if isinstance(x, Sparse) else interpreter.dense(x, eqn) for x in results]

    prevent_cse = bool(np.any(eqn.params["prevent_cse"]))
    return jax.checkpoint(body, prevent_cse=prevent_cse, policy=eqn.params["policy"])()


class _Custom:
    """A call with a rule of its own, as a function of those operands that are traced or sparse.

    The rule is reached by differentiating the dense call, and is then itself run sparsely.
    """

    def __init__(self, interpreter: Any, eqn: Any, operands: Sequence[Any]) -> None:
        self.interpreter, self.eqn = interpreter, eqn
        self.operands = [self._plain(x) for x in operands]
        self.places = [i for i, x in enumerate(self.operands) if not is_concrete(x)]
        self.arguments = [self.operands[i] for i in self.places]
        self.avals = [eqn.invars[i].aval for i in self.places]

    def _plain(self, x: Any) -> Any:
        x = self.interpreter.dense.unfilled(x, self.eqn)
        return bare(merge(x)) if isinstance(x, Sparse) else x

    def _all(self, arguments: Sequence[Any]) -> list[Any]:
        given = dict(zip(self.places, arguments, strict=True))
        return [given.get(i, x) for i, x in enumerate(self.operands)]

    def sparsely(self, *arguments: Any) -> list[Any]:
        results = self.interpreter.run(self.eqn.params["call_jaxpr"], self._all(arguments))
        return [self._plain(x) for x in results]

    def densely(self, *arguments: Any) -> list[Any]:
        return self.interpreter.bind(self.eqn, self._all(arguments))

    def like(self, primal: Any, change: Any) -> Any:
        """A tangent or cotangent in the form of its primal. None stands for that of integers."""
        if not isinstance(primal, Sparse):
            return (
                _no_tangent(primal) if change is None else self.interpreter.dense(change, self.eqn)
            )
        values = _no_tangent(primal.values) if change is None else values_on(change, primal)
        return jax.tree.unflatten(jax.tree.structure(primal), [values, _no_tangent(primal.indices)])


def _floats(xs: Sequence[Any]) -> list[int]:
    return [i for i, x in enumerate(xs) if jnp.issubdtype(x.dtype, jnp.inexact)]


def _no_tangent(x: Any) -> Any:
    if isinstance(x, jax.Array):  # Inside shard_map, its type must vary as x's does.
        return jax.custom_derivatives.zero_from_primal(x)
    return np.zeros(np.shape(x), jax.dtypes.float0)


def _on_pattern(primal: Any, change: Any) -> Any:
    return primal.holding(change.values) if isinstance(primal, Sparse) else change


def _custom_jvp(interpreter: Any, eqn: Any, *operands: Any) -> Any:
    custom = _Custom(interpreter, eqn, operands)
    function = jax.custom_jvp(custom.sparsely)
    inputs, outputs = _floats(custom.avals), _floats([v.aval for v in eqn.outvars])

    def dense_tangents(primals: Sequence[Any], changes: Sequence[Any]) -> list[Any]:
        given = dict(zip(inputs, changes, strict=True))
        tangents = [given.get(i, _no_tangent(x)) for i, x in enumerate(primals)]
        out = jax.jvp(custom.densely, list(primals), tangents)[1]
        return [out[i] for i in outputs]

    @function.defjvp
    def rule(primals: Sequence[Any], tangents: Sequence[Any]) -> Any:
        results = function(*primals)
        avals = custom.avals, [custom.avals[i] for i in inputs]
        changes = [_on_pattern(primals[i], tangents[i]) for i in inputs]
        found = interpreter.call(dense_tangents, avals, [*primals, *changes])
        by_place = dict(zip(outputs, found, strict=True))
        for i, change in by_place.items():
            if isinstance(results[i], Sparse) and not is_zero(change):
                raise ValueError(
                    "sparsify: a custom_jvp rule gives a derivative where its function's sparse "
                    "result stores nothing. Make that function's operand dense."
                )
        return results, [custom.like(x, by_place.get(i)) for i, x in enumerate(results)]

    return function(*custom.arguments)


def _custom_vjp(interpreter: Any, eqn: Any, *operands: Any) -> Any:
    custom = _Custom(interpreter, eqn, operands)
    function = jax.custom_vjp(custom.sparsely)
    out_avals = [v.aval for v in eqn.outvars]
    inputs, outputs = _floats(custom.avals), _floats(out_avals)
    constants = eqn.params["num_consts"]

    def dense_cotangents(primals: Sequence[Any], changes: Sequence[Any]) -> list[Any]:
        given = dict(zip(outputs, changes, strict=True))

        def call(*xs: Any) -> list[Any]:
            # JAX refuses to differentiate what a custom_vjp function closes over.
            closed = (place < constants for place in custom.places)
            return custom.densely(
                *(p if c else x for c, p, x in zip(closed, primals, xs, strict=True))
            )

        pull = jax.vjp(call, *primals)[1]
        out = pull([given.get(i, _no_tangent(aval)) for i, aval in enumerate(out_avals)])
        return [out[i] for i in inputs]

    def forward(*primals: Any) -> Any:
        results = function(*primals)
        return results, (primals, results)

    def backward(saved: Any, cotangents: Sequence[Any]) -> tuple[Any, ...]:
        primals, results = saved
        avals = custom.avals, [out_avals[i] for i in outputs]
        changes = [_on_pattern(results[i], cotangents[i]) for i in outputs]
        found = interpreter.call(dense_cotangents, avals, [*primals, *changes])
        by_place = dict(zip(inputs, found, strict=True))
        return tuple(custom.like(x, by_place.get(i)) for i, x in enumerate(primals))

    function.defvjp(forward, backward)
    return function(*custom.arguments)


def _linear_solve(interpreter: Any, eqn: Any, *operands: Any) -> Any:
    """The iterative solvers of jax.scipy.sparse.linalg, whose functions close over the matrix."""
    remaining = iter(operands)
    functions: list[Any] = []
    for jaxpr, count in zip(eqn.params["jaxprs"], eqn.params["const_lengths"], strict=True):
        constants = [next(remaining) for _ in range(count)]

        def function(xs: Sequence[Any], jaxpr: Any = jaxpr, constants: Any = constants) -> Any:
            return [interpreter.dense(y, eqn) for y in interpreter.run(jaxpr, [*constants, *xs])]

        functions.append(function if jaxpr is not None else None)
    b = [interpreter.dense(x, eqn) for x in remaining]
    matvec, _, solve, transpose_solve = functions

    def with_extras(solver: Any) -> Any:
        def run(_: Any, b: Sequence[Any]) -> Any:
            out = solver(b)
            return out[: len(b)], out[len(b) :]

        return solver and run

    x, extras = jax.lax.custom_linear_solve(
        matvec, b, with_extras(solve), with_extras(transpose_solve), has_aux=True
    )
    return [*x, *extras]


RULES = {
    **dict.fromkeys(CALLS, _inline),
    "custom_jvp_call": _custom_jvp,
    "custom_linear_solve": _linear_solve,
    "custom_vjp_call": _custom_vjp,
    "remat2": _remat,
}
