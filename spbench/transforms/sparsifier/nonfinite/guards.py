"""Whether the backward rule of a `custom_vjp` tests for NaN, which its forward program hides."""

from contextlib import suppress
from typing import NamedTuple

import jax
from jax.extend.core import Var

from ... import jaxprs
from ...jaxprs import Jaxpr, JaxprEqn, aval_of

_LOOPS = ("scan", "while")


class Guard(NamedTuple):
    of_operands: bool = False
    of_cotangents: bool = False


def guard_of(eqn: JaxprEqn) -> Guard:
    """A solver's adjoint is left out: its tests are about convergence."""
    if eqn.primitive.name != "custom_vjp_call" or any(
        step.primitive.name in _LOOPS for step in jaxprs.with_inner(eqn)
    ):
        return Guard()
    backward: list[Jaxpr] = []

    def trace(*operands: jax.Array) -> None:
        results, pull_back = jax.vjp(lambda *xs: jaxprs.bound(eqn, xs), *operands)
        backward.append(jax.make_jaxpr(pull_back)(results).jaxpr)

    with suppress(Exception):  # Then nobody can differentiate it.
        jax.make_jaxpr(trace)(*map(aval_of, eqn.invars))
    guard = Guard()
    for rule in backward:
        from_cotangents = set(rule.invars)
        for step in rule.eqns:
            if meets := any(isinstance(x, Var) and x in from_cotangents for x in step.invars):
                from_cotangents.update(step.outvars)
            if any(map(_tests_for_nan, jaxprs.with_inner(step))):
                guard = Guard(guard.of_operands or not meets, guard.of_cotangents or meets)
    return guard


def _tests_for_nan(eqn: JaxprEqn) -> bool:
    name = eqn.primitive.name
    return name == "is_finite" or (name in ("eq", "ne") and eqn.invars[0] is eqn.invars[1])
