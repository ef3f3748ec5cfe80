"""Evaluates a jaxpr on `Value`s: constants exactly, and tangents as sets of inputs."""

import dataclasses
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from ...transforms.jaxprs import live_equations, uses
from ..evaluation import REFUSALS, product
from ..flat import Flat
from ..pattern import Pattern
from . import arithmetic, control, indexing
from .dependence import MAX_ENTRIES, Dependence, TooDense, moved
from .moves import MOVES
from .values import Value, coupling, is_plain, shape_of

_RULES: dict[str, Any] = arithmetic.RULES | indexing.RULES
# Constants pass through these too, since indices and masks are often made with them.
_EVALUATED = {*_RULES, "iota", "sort", "top_k"}
_MAX_CONSTANT_SIZE = 2**27
# Where all their floating-point operands are zero, so are their results.
_ZERO_KEEPING = {*MOVES, "add", "add_any", "sub", "neg", "select_n", "scatter-add", "reduce_sum"}
_ZERO_KEEPING |= {"convert_element_type", "copy", "dynamic_slice", "dynamic_update_slice"}


class _HiddenState(Exception):
    """A tangent reaches a mutable array, through which it can go anywhere."""


def detect(caller: str, flat: Flat) -> Pattern:
    """A pattern that holds for every value of the argument and of `flat.others`."""
    jaxpr, reverse = _derivative_jaxpr(caller, flat)
    interpreter = _Interpreter()
    outputs, inputs = flat.shape[::-1] if reverse else flat.shape
    seed = Value((inputs,), Dependence.identity(inputs))
    unknown = [Value(shape_of(aval)) for aval in jaxpr.in_avals[1:]]
    try:
        try:
            found = interpreter.run(jaxpr, [seed, *unknown])[0].dependence
        except _HiddenState:
            found = coupling([seed])
        if found is None:
            found = Dependence.identity(inputs).at(np.zeros((), np.int32))
        matrix = found.broadcast((outputs,)).matrix()
    except TooDense:
        blamed = ", ".join(sorted(interpreter.without_rule)) or interpreter.current
        raise ValueError(
            f"{caller}: the pattern grows past {MAX_ENTRIES:,} entries, by way of {blamed}. If the "
            "derivative is sparse, pass its pattern. Indices must not be traced to be followed."
        ) from None
    if interpreter.without_rule:
        warnings.warn(
            f"{caller}: there is no sparsity rule for {', '.join(sorted(interpreter.without_rule))}"
            ", so each result of it is taken to depend on all its operands. The values are right, "
            "but a given pattern may need fewer passes.",
            stacklevel=4,
        )
    return Pattern.of(matrix.T.tocsr() if reverse else matrix)


def _derivative_jaxpr(caller: str, flat: Flat) -> tuple[Any, bool]:
    """A jaxpr of the seed, the argument and the other arrays, and whether it runs in reverse."""

    def apply(reverse: bool, seed: jax.Array, x: jax.Array, others: Sequence[Any]) -> jax.Array:
        by = product(dataclasses.replace(flat, x=x, others=others), reverse)
        return by.apply(by.seed(seed))

    refusal = None
    for reverse in (False, True):
        seed = jax.ShapeDtypeStruct((flat.shape[not reverse],), flat.x.dtype)
        try:
            jaxpr = jax.make_jaxpr(apply, static_argnums=0)(reverse, seed, flat.x, flat.others)
            # JAX traces a custom_vjp forwards, and refuses only to run this primitive.
            if reverse or not uses(jaxpr.jaxpr, ["custom_lin"]):
                return jaxpr, reverse
        except jax.errors.ConcretizationTypeError as error:
            raise TypeError(
                f"{caller}: the function looks at the values of its arrays in Python, so no one "
                "pattern can be detected for them. Use jnp.where or lax.cond, or pass a pattern."
            ) from error
        except REFUSALS as error:
            refusal = refusal or error
    assert refusal is not None
    raise refusal


class _Interpreter:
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
            raise _HiddenState
        found = _follow(eqn, operands)
        if found is NotImplemented:
            self.without_rule.add(name)
            found = [coupling(operands)] * len(shapes)
        return [Value(s, d and d.broadcast(s)) for s, d in zip(shapes, found, strict=True)]


def _may_reveal(eqn: Any, operands: Sequence[Value]) -> bool:
    """Whether to enter a call that no tangent reaches, for the constants that it may make."""
    if eqn.primitive.name in ("scan", "while"):
        return all(x.known is not None for x in operands) and any(
            is_plain(v.aval) and v.aval.dtype.kind in "biu" for v in eqn.outvars
        )
    return True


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
    found = _RULES[name](eqn, *operands)
    return found if found is NotImplemented else [found]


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
    elif name in _EVALUATED and all(math.prod(a.shape) <= _MAX_CONSTANT_SIZE for a in avals):
        with jax.ensure_compile_time_eval(), eqn.ctx.manager:
            results = eqn.primitive.bind(*arrays, **eqn.primitive.get_bind_params(eqn.params))
    else:
        return unknown
    results = results if eqn.primitive.multiple_results else [results]
    return [Value.of(x, aval) for x, aval in zip(results, avals, strict=True)]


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
