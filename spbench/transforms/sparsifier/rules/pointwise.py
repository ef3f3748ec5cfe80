"""A function with its own derivative rule that treats each element by itself, as `relu` does.

It is then one elementwise step, which lazy arrays and backgrounds can go through.
"""

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from ... import jaxprs
from ...jaxprs import Jaxpr, JaxprEqn, aval_of, out_aval, shape_of
from ..interpreter import Result, Sparsifier
from ..values import Held, Lazy
from . import elementwise

_CALLS = (*jaxprs.CALLS, "custom_jvp_call")
_Arrays = Sequence[jax.Array]


def pointwise(interpreter: Sparsifier, eqn: JaxprEqn, *operands: Held) -> Result:
    shape = out_aval(eqn).shape
    has_background = any(
        isinstance(x, Lazy) or getattr(x, "fill", None) is not None for x in operands
    )
    are_alike = all(shape_of(v.aval) in ((), shape) for v in eqn.invars)
    if has_background and are_alike and len(eqn.outvars) == 1:
        # A rule that fails here fails again if it is ever used.
        with contextlib.suppress(_NotPointwise):
            _check(jaxprs.called_jaxpr(eqn), shape)
            try:
                _check(_rule(eqn), shape)
            except Exception as error:
                raise _NotPointwise from error
            return elementwise.stepped(interpreter, eqn, lambda *xs: _call(eqn, xs)[0], operands)
    return NotImplemented


class _NotPointwise(ValueError):
    pass


def _check(jaxpr: Jaxpr, shape: tuple[int, ...]) -> None:
    for body in (
        jaxpr,
        *(x for e in jaxprs.equations(jaxpr) for x in core.jaxprs_in_params(e.params)),
    ):
        is_plain = not any(np.ndim(x) for x in jaxprs.consts_of(body))
        for eqn in body.eqns:
            spreads = eqn.primitive.name == "broadcast_in_dim" and not shape_of(eqn.invars[0].aval)
            is_plain &= spreads or eqn.primitive.name in (*elementwise.RULES, *_CALLS)
            is_plain &= all(shape_of(v.aval) in ((), shape) for v in (*eqn.invars, *eqn.outvars))
            is_plain &= not any(isinstance(v, core.Literal) and np.ndim(v.val) for v in eqn.invars)
        if not is_plain:
            raise _NotPointwise(
                "sparsify: a custom derivative rule treats each element by itself, but the rule "
                "for its own derivative does not. Make its operand dense first."
            )


def _floats(eqn: JaxprEqn) -> list[int]:
    moving = range(eqn.params.get("num_consts", 0), len(eqn.invars))
    return [i for i in moving if jnp.issubdtype(aval_of(eqn.invars[i]).dtype, jnp.inexact)]


def _rule(eqn: JaxprEqn) -> Jaxpr:
    """From the operands and the tangents of the floats among them, the results' tangents."""
    places, types = _floats(eqn), list(map(aval_of, eqn.invars))

    def tangents(primals: _Arrays, changes: _Arrays) -> Any:
        def call(*floats: jax.Array) -> _Arrays:
            given = dict(zip(places, floats, strict=True))
            return jaxprs.bound(eqn, [given.get(i, x) for i, x in enumerate(primals)])

        return jax.jvp(call, [primals[i] for i in places], list(changes))[1]

    return jax.make_jaxpr(tangents)(types, [types[i] for i in places])


def _call(eqn: JaxprEqn, operands: _Arrays) -> _Arrays:
    """The equation on arrays of any shapes that broadcast."""
    shape = np.broadcast_shapes(*map(np.shape, operands))

    def run(jaxpr: Jaxpr, *arrays: jax.Array) -> _Arrays:
        return [jnp.broadcast_to(x, shape) for x in _run(jaxpr, arrays)]

    def rule(primals: _Arrays, tangents: _Arrays) -> tuple[_Arrays, _Arrays]:
        jaxpr = _rule(eqn)
        _check(jaxpr, out_aval(eqn).shape)
        return _call(eqn, primals), run(jaxpr, *primals, *(tangents[i] for i in _floats(eqn)))

    function = jax.custom_jvp(functools.partial(run, jaxprs.called_jaxpr(eqn)))
    function.defjvp(rule)
    return function(
        *(jnp.asarray(x, aval_of(v).dtype) for x, v in zip(operands, eqn.invars, strict=True))
    )


def _run(jaxpr: Jaxpr, arrays: _Arrays) -> _Arrays:
    def step(eqn: JaxprEqn, operands: _Arrays) -> _Arrays:
        if eqn.primitive.name == "broadcast_in_dim":
            return operands
        if eqn.primitive.name in jaxprs.CALLS:
            return _run(jaxprs.called_jaxpr(eqn), operands)
        return (
            _call(eqn, operands)
            if eqn.primitive.name in _CALLS
            else [elementwise.applied(eqn, *operands)]
        )

    return jaxprs.interpret(jaxpr, arrays, lambda x, _: x, step)
