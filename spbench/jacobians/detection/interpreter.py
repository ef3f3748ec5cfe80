"""Evaluates a jaxpr on `Value`s: constants exactly, and tangents as sets of inputs."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from ...transforms.jaxprs import live_equations
from . import arithmetic, control, indexing
from .constants import evaluated, is_self_contained
from .dependence import Dependence, moved, union
from .moves import MOVES
from .values import Value, coupling, is_plain, shape_of

_RULES: dict[str, Any] = arithmetic.RULES | indexing.RULES
# Constants pass through these too, since indices and masks are often made with them.
_EVALUATED = {*_RULES, "iota", "sort", "top_k"}
_MAX_CONSTANT_SIZE = 2**27
# Where all their floating-point operands are zero, so are their results.
_ZERO_KEEPING = {*MOVES, "add", "add_any", "sub", "neg", "select_n", "scatter-add", "reduce_sum"}
_ZERO_KEEPING |= {"convert_element_type", "copy", "dynamic_slice", "dynamic_update_slice"}


class HiddenState(Exception):
    """A tangent reaches a mutable array, through which it can go anywhere."""


class Interpreter:
    def __init__(self) -> None:
        self.without_rule: set[str] = set()
        self.current = ""

    def run(self, jaxpr: Any, arguments: Sequence[Value]) -> list[Value]:
        """`jaxpr` may be open or closed."""
        consts, jaxpr = getattr(jaxpr, "consts", ()), getattr(jaxpr, "jaxpr", jaxpr)
        scope = {v: Value.of(x, v.aval) for v, x in zip(jaxpr.constvars, consts, strict=True)}
        scope.update(zip(jaxpr.invars, arguments, strict=True))

        def read(v: Any) -> Value:
            return Value.of(v.val, v.aval) if isinstance(v, core.Literal) else scope[v]

        for eqn, last_uses in live_equations(jaxpr):
            self.current = eqn.primitive.name
            results = self._apply(eqn, [read(v) for v in eqn.invars])
            scope.update(zip(eqn.outvars, results, strict=True))
            for variable in last_uses:
                del scope[variable]
        return [read(v) for v in jaxpr.outvars]

    def call(self, function: Callable[..., Any], eqn: Any, operands: Sequence[Value]) -> Any:
        """Runs a function that does what the equation does."""
        return self.run(jax.make_jaxpr(function)(*(v.aval for v in eqn.invars)), operands)

    def _apply(self, eqn: Any, operands: list[Value]) -> list[Value]:
        name, shapes = eqn.primitive.name, [shape_of(v.aval) for v in eqn.outvars]
        if name in arithmetic.IDENTITIES:
            return operands
        reached = any(x.dependence for x in operands)
        if name in control.RULES and (reached or _may_reveal(eqn, operands)):
            results = control.RULES[name](self, eqn, *operands)
            if results is not NotImplemented:
                return results
        if not reached:
            return _untouched(eqn, operands)
        if not all(isinstance(v.aval, jax.core.ShapedArray) for v in (*eqn.invars, *eqn.outvars)):
            self.without_rule.add(name)
            raise HiddenState
        found = _follow(eqn, operands)
        if found is NotImplemented:
            self.without_rule.add(name)
            found = [coupling(operands)] * len(shapes)
        return [Value(s, d and d.broadcast(s)) for s, d in zip(shapes, found, strict=True)]


def _may_reveal(eqn: Any, operands: Sequence[Value]) -> bool:
    """Whether to enter a call that no tangent reaches, for the constants that it may make."""
    if eqn.primitive.name == "scan":  # It is run as a whole, if at all.
        return False
    if eqn.primitive.name == "while":
        return all(x.known is not None for x in operands) and _gives_indices(eqn)
    return True


def _gives_indices(eqn: Any) -> bool:
    return any(is_plain(v.aval) and v.aval.dtype.kind in "biu" for v in eqn.outvars)


def _follow(eqn: Any, operands: Sequence[Value]) -> Any:
    """The dependence of each result, or NotImplemented."""
    name = eqn.primitive.name
    if name in MOVES:
        parts, shapes = [x.dependence for x in operands], [x.shape for x in operands]
        if not eqn.primitive.multiple_results:
            return [moved(lambda *ids: MOVES[name](*ids, **eqn.params), parts, shapes)]
        assert parts[0] is not None
        return [parts[0].at(ids) for ids in MOVES[name](parts[0].ids, **eqn.params)]
    if name not in _RULES:
        return NotImplemented
    empty = [0 in x.shape for x in operands]
    if 0 in eqn.outvars[0].aval.shape or (any(empty) and name not in indexing.RULES):
        return [None]
    steering = None
    if name in indexing.RULES:
        # In an iterative solver a tangent can decide an index.
        is_index = [v.aval.dtype.kind in "iu" for v in eqn.invars]
        steering = coupling(x for x, index in zip(operands, is_index, strict=True) if index)
        if not any(x.dependence for x, index in zip(operands, is_index, strict=True) if not index):
            return [steering]
    found = _RULES[name](eqn, *operands)
    return found if found is NotImplemented else [union([found, steering])]


def _untouched(eqn: Any, operands: Sequence[Value]) -> list[Value]:
    """The results of an equation that no tangent reaches."""
    name, avals = eqn.primitive.name, [v.aval for v in eqn.outvars]
    unknown = [Value(shape_of(aval)) for aval in avals]
    if not all(is_plain(v.aval) for v in (*eqn.invars, *eqn.outvars)):
        return unknown
    if any(x.known is None for x in operands):
        supports = _supports(eqn, operands)
        pairs = zip(avals, supports, strict=False)
        return [Value(aval.shape, nonzero=support) for aval, support in pairs] or unknown
    arrays = [x.known for x in operands]
    if name in MOVES:
        results = MOVES[name](*arrays, **eqn.params)
    elif _is_worth_evaluating(eqn):
        results = evaluated(eqn, arrays)
    else:
        return unknown
    results = results if eqn.primitive.multiple_results else [results]
    return [Value.of(x, aval) for x, aval in zip(results, avals, strict=True)]


def _is_worth_evaluating(eqn: Any) -> bool:
    if any(math.prod(v.aval.shape) > _MAX_CONSTANT_SIZE for v in eqn.outvars):
        return False
    if eqn.primitive.name == "scan":  # As in searchsorted.
        return _gives_indices(eqn) and is_self_contained(eqn.params["jaxpr"])
    return eqn.primitive.name in _EVALUATED


def _supports(eqn: Any, operands: Sequence[Value]) -> list[np.ndarray]:
    """Where each result may be nonzero, or nothing if that is everywhere."""
    name = eqn.primitive.name
    if name not in _ZERO_KEEPING and name not in ("mul", "div"):
        return []
    floats = [jnp.issubdtype(v.aval.dtype, jnp.inexact) for v in eqn.invars]
    supports = [
        x.support if is_float else None for x, is_float in zip(operands, floats, strict=True)
    ]
    if name in ("mul", "div"):
        factors = [mask for mask in supports[: 2 if name == "mul" else 1] if mask is not None]
        shape = eqn.outvars[0].aval.shape
        return [np.broadcast_to(factors[0] & factors[-1], shape)] if factors else []
    if all(mask is None for mask in supports):
        return []
    # To be nonzero spreads just as to depend on one input does.
    one = Dependence.identity(1).at(np.ones((), np.int32))
    stand_ins = [
        Value(x.shape, one.broadcast(x.shape).where(mask)) if is_float else x
        for x, mask, is_float in zip(operands, supports, floats, strict=True)
    ]
    found = _follow(eqn, stand_ins)
    pairs = zip(found, eqn.outvars, strict=True)
    return [np.broadcast_to(d is not None and d.sizes() > 0, v.aval.shape) for d, v in pairs]
