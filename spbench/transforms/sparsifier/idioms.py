"""Finds the steps of a masked softmax in a jaxpr, and makes them one equation.

They stay sparse one by one too. This only saves time, since one kernel then does them all.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jax.core import Atom
from jax.extend.core import Literal, Primitive, Var

from .. import jaxprs
from ..jaxprs import Body, Jaxpr, JaxprEqn, aval_of, shape_of

# Takes the mask and the scores. It is never bound.
MASKED_SOFTMAX = Primitive("spbench_masked_softmax")


@dataclass(frozen=True)
class Softmax:
    original: Body  # The steps that it replaces.
    select: JaxprEqn  # `jnp.where` for the mask and the scores, which knows how they broadcast.
    axes: tuple[int, ...]


class _NoMatch(Exception):
    pass


def with_idioms(jaxpr: Jaxpr) -> Body:
    """The steps that an idiom replaces stay, and are left out unless something else reads them."""
    steps = _Steps(jaxpr)
    eqns = [_softmax(steps, eqn) or eqn for eqn in jaxpr.eqns]
    return Body(jaxpr.invars, jaxpr.outvars, eqns, jaxpr.constvars, jaxprs.consts_of(jaxpr))


def _softmax(steps: "_Steps", eqn: JaxprEqn) -> JaxprEqn | None:
    if not _is_where(eqn):
        return None
    try:
        select, axes = steps.softmax(eqn.outvars[0])
    except _NoMatch:
        return None
    operands: list[Any] = select.invars[:2]
    if not all(isinstance(v, Var) for v in operands):
        return None
    original = Body(operands, eqn.outvars, steps.between(operands, eqn))
    params = {"of": Softmax(original, select, axes)}
    return eqn.replace(primitive=MASKED_SOFTMAX, invars=operands, params=params)


def _is_where(eqn: JaxprEqn) -> bool:
    """Whether it is a call that does what `jnp.where` does with its three operands."""
    if eqn.primitive.name != "jit" or (len(eqn.invars), len(eqn.outvars)) != (3, 1):
        return False

    def described(step: JaxprEqn, operands: list[Any]) -> list[Any]:
        name = step.primitive.name
        is_plain = name == "pvary" or (
            name == "convert_element_type" and not shape_of(step.invars[0].aval)
        )
        if name == "broadcast_in_dim":
            kept, rank = step.params["broadcast_dimensions"], len(step.params["shape"])
            is_plain = [*kept] == [*range(rank - len(kept), rank)]
        return [operands[0] if is_plain else (name, *operands)] * len(step.outvars)

    found = jaxprs.interpret(jaxprs.called_jaxpr(eqn), [0, 1, 2], lambda *_: -1, described)
    return found == [("select_n", 0, 2, 1)]


class _Steps:
    """Reads a jaxpr backwards, from a result to what made it."""

    def __init__(self, jaxpr: Jaxpr) -> None:
        self._eqns = jaxpr.eqns
        self._makers = {id(eqn.outvars[0]): eqn for eqn in jaxpr.eqns if len(eqn.outvars) == 1}

    def softmax(self, result: Atom) -> tuple[JaxprEqn, tuple[int, ...]]:
        """The step that masks the scores, and the axes."""
        mask, shares = self._where(result, 0).invars[:2]
        terms, total = self._maker(shares, "div").invars
        (shifted,) = self._maker(terms, "exp").invars
        safe, top = self._maker(shifted, "sub").invars
        maximum = self._reduction(self._past(top, "stop_gradient"), "reduce_max")
        sum_ = self._reduction(self._past(total, "convert_element_type"), "reduce_sum")
        select, again = self._where(safe, -np.inf), self._where(maximum.invars[0], -np.inf)
        counted = self._where(sum_.invars[0], 0)
        scores = select.invars[1]
        _require(
            all(step.invars[0] is mask for step in (select, again, counted))
            and again.invars[1] is scores
            and self._past(counted.invars[1], "convert_element_type") is terms
            and maximum.params["axes"] == sum_.params["axes"]
            and aval_of(mask).dtype == np.bool_
            and aval_of(scores).shape == aval_of(result).shape
        )
        return select, tuple(map(int, sum_.params["axes"]))

    def between(self, operands: list[Var], last: JaxprEqn) -> list[JaxprEqn]:
        needed, steps = {id(last.outvars[0])}, []
        for eqn in reversed(self._eqns):
            if any(id(v) in needed and v not in operands for v in eqn.outvars):
                steps.append(eqn)
                needed.update(map(id, eqn.invars))
        return steps[::-1]

    def _reduction(self, kept: Atom, name: str) -> JaxprEqn:
        """One with `keepdims`."""
        widened = self._maker(kept, "broadcast_in_dim")
        (value,) = widened.invars
        if name == "reduce_max":
            initial, value = self._maker(value, "max").invars
            _require(self._is(initial, -np.inf))
        reduction = self._maker(value, name)
        axes, rank = reduction.params["axes"], len(aval_of(reduction.invars[0]).shape)
        places = [axis for axis in range(rank) if axis not in axes]
        _require([*widened.params["broadcast_dimensions"]] == places)
        _require(len(aval_of(kept).shape) == rank)
        return reduction

    def _where(self, v: Atom, otherwise: float) -> JaxprEqn:
        eqn = self._maker(v, "jit")
        _require(_is_where(eqn) and self._is(eqn.invars[2], otherwise))
        return eqn

    def _is(self, v: Atom, value: float) -> bool:
        v = self._past(v, "pvary")
        return isinstance(v, Literal) and float(np.real(v.val)) == value

    def _maker(self, v: Atom, name: str) -> JaxprEqn:
        eqn = self._makers.get(id(v))
        if eqn is None or eqn.primitive.name != name:
            raise _NoMatch
        return eqn

    def _past(self, v: Atom, name: str) -> Atom:
        """The operand of the step that made `v`, if it is such a step."""
        try:
            return self._maker(v, name).invars[0]
        except _NoMatch:
            return v


def _require(condition: bool) -> None:
    if not condition:
        raise _NoMatch
