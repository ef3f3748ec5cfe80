"""Evaluates a jaxpr on `Value`s: constants exactly, and tangents as sets of inputs."""

import math
from collections.abc import Callable, Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from ...transforms.jaxprs import Jaxpr, JaxprEqn, aval_of, interpret, is_plain, out_aval, shape_of
from . import arithmetic, indexing
from .constants import evaluated, is_self_contained
from .dependence import Dependence, union
from .moves import MOVES
from .values import Value, coupling, moved

_RULES = arithmetic.RULES | indexing.RULES
# Constants pass through these too, since indices and masks are often made with them.
_EVALUATED = {*_RULES, "iota", "sort", "top_k"}
_MAX_CONSTANT_SIZE = 2**27
# Where all their floating-point operands are zero, so are their results.
_ZERO_KEEPING = {*MOVES, "add", "add_any", "sub", "neg", "select_n", "scatter-add", "reduce_sum"}
_ZERO_KEEPING |= {"convert_element_type", "copy", "dynamic_slice", "dynamic_update_slice"}


class HiddenState(Exception):
    """A tangent reaches a mutable array, through which it can go anywhere."""


class Detector:
    """`control` has the rules for calls, branches and loops, which run jaxprs of their own."""

    def __init__(self, control: Mapping[str, Callable[..., list[Value]]]) -> None:
        self._control = control
        self.without_rule: set[str] = set()
        self.current = ""

    def run(self, jaxpr: Jaxpr, arguments: Sequence[Value]) -> list[Value]:
        return interpret(jaxpr, arguments, Value.of, self._apply)

    def _apply(self, eqn: JaxprEqn, operands: list[Value]) -> list[Value]:
        name, shapes = eqn.primitive.name, [shape_of(v.aval) for v in eqn.outvars]
        self.current = name
        if name in arithmetic.IDENTITIES:
            return operands
        reached = any(x.dependence for x in operands)
        if name in self._control and (reached or _may_reveal(eqn, operands)):
            results = self._control[name](self, eqn, *operands)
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


def _may_reveal(eqn: JaxprEqn, operands: Sequence[Value]) -> bool:
    """Whether to enter a call that no tangent reaches, for the constants that it may make."""
    if eqn.primitive.name == "scan":  # It is run as a whole, if at all.
        return False
    if eqn.primitive.name == "while":
        return all(x.known is not None for x in operands) and _gives_indices(eqn)
    return True


def _gives_indices(eqn: JaxprEqn) -> bool:
    return any(is_plain(v.aval) and v.aval.dtype.kind in "biu" for v in eqn.outvars)


def _follow(eqn: JaxprEqn, operands: Sequence[Value]) -> list[Dependence | None]:
    """The dependence of each result, or NotImplemented."""
    name = eqn.primitive.name
    if name in MOVES:
        if not eqn.primitive.multiple_results:
            return [moved(lambda *ids: np.asarray(MOVES[name](*ids, **eqn.params)), operands)]
        whole = operands[0].dependence
        assert whole is not None
        return [whole.at(ids) for ids in MOVES[name](whole.ids, **eqn.params)]
    if name not in _RULES:
        return NotImplemented
    empty = [0 in x.shape for x in operands]
    if 0 in out_aval(eqn).shape or (any(empty) and name not in indexing.RULES):
        return [None]
    steering = None
    if name in indexing.RULES:
        # In an iterative solver a tangent can decide an index.
        is_index = [aval_of(v).dtype.kind in "iu" for v in eqn.invars]
        steering = coupling(x for x, index in zip(operands, is_index, strict=True) if index)
        if not any(x.dependence for x, index in zip(operands, is_index, strict=True) if not index):
            return [steering]
    found = _RULES[name](eqn, *operands)
    return found if found is NotImplemented else [union([found, steering])]


def _untouched(eqn: JaxprEqn, operands: Sequence[Value]) -> list[Value]:
    """The results of an equation that no tangent reaches."""
    name, avals = eqn.primitive.name, [aval_of(v) for v in eqn.outvars]
    unknown = [Value(shape_of(aval)) for aval in avals]
    if not all(is_plain(v.aval) for v in (*eqn.invars, *eqn.outvars)):
        return unknown
    arrays = [x.known for x in operands if x.known is not None]
    if len(arrays) < len(operands):
        supports = _supports(eqn, operands)
        pairs = zip(avals, supports, strict=False)
        return [Value(aval.shape, nonzero=support) for aval, support in pairs] or unknown
    if name in MOVES:
        out = MOVES[name](*arrays, **eqn.params)
        results: Sequence[jax.Array | np.ndarray] = out if isinstance(out, list) else [out]
    elif _is_worth_evaluating(eqn):
        results = evaluated(eqn, arrays)
    else:
        return unknown
    return [Value.of(x, aval) for x, aval in zip(results, avals, strict=True)]


def _is_worth_evaluating(eqn: JaxprEqn) -> bool:
    if any(math.prod(aval_of(v).shape) > _MAX_CONSTANT_SIZE for v in eqn.outvars):
        return False
    if eqn.primitive.name == "scan":  # As in searchsorted.
        return _gives_indices(eqn) and is_self_contained(eqn.params["jaxpr"])
    return eqn.primitive.name in _EVALUATED


def _supports(eqn: JaxprEqn, operands: Sequence[Value]) -> list[np.ndarray]:
    """Where each result may be nonzero, or nothing if that is everywhere."""
    name = eqn.primitive.name
    if name not in _ZERO_KEEPING and name not in ("mul", "div"):
        return []
    floats = [jnp.issubdtype(aval_of(v).dtype, jnp.inexact) for v in eqn.invars]
    supports = [x.support if floats[i] else None for i, x in enumerate(operands)]
    if name in ("mul", "div"):
        factors = [mask for mask in supports[: 2 if name == "mul" else 1] if mask is not None]
        shape = out_aval(eqn).shape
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
    return [np.broadcast_to(d is not None and d.sizes() > 0, aval_of(v).shape) for d, v in pairs]
