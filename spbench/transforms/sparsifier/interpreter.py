"""Evaluates a jaxpr on sparse, lazy and ordinary values."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from types import NotImplementedType
from typing import TypeVar, cast

import jax
import jax.numpy as jnp
from jax.extend import core, source_info_util

from ...kernels.operands.layouts import MAX_SIZE
from ...kernels.primitives.base import varying_over
from ...kernels.promotion import lenient
from .. import jaxprs
from ..jaxprs import (
    Body,
    Jaxpr,
    JaxprEqn,
    ShapedArray,
    aval_of,
    bound,
    interpret,
    out_aval,
    shape_of,
)
from .blame import culprit
from .densify import Densifier, TooLarge
from .idioms import MASKED_SOFTMAX, with_idioms
from .nonfinite.watching import Watched, watched_steps
from .values import Held, Lazy, Sparse, index_work, is_concrete, unless_shown

# What a rule gives for a primitive with one result, and with several.
Result = Held | NotImplementedType
Results = Sequence[Held] | NotImplementedType
Rules = Mapping[str, Callable[..., Result | Results]]
_H = TypeVar("_H", bound=Held)

# Rules that may act on ordinary arrays too, since they make lazy ones or find hidden sparse ones.
_STARTERS = (
    "broadcast_in_dim",
    "iota",
    "dot_general",
    "pvary",
    "random_bits",
    MASKED_SOFTMAX.name,
    jaxprs.GUARD,
    *jaxprs.STOCK_PRODUCTS,
)


@dataclasses.dataclass(frozen=True)
class Sparsifier:
    rules: Rules
    dense: Densifier
    # Takes the place of the rule for a step that is watched, or whose operand is in doubt.
    watched_step: Callable[["Sparsifier", JaxprEqn, list[Held]], Sequence[Held]]
    watched: Watched = dataclasses.field(default_factory=Watched)

    def watching(self, jaxpr: Jaxpr) -> "Sparsifier":
        """For a program that is no part of one which it has run."""
        return dataclasses.replace(self, watched=watched_steps(jaxpr, self.watched))

    @lenient()
    def run(self, jaxpr: Jaxpr | Body, arguments: Sequence[Held]) -> list[Held]:
        def in_context(eqn: JaxprEqn, operands: list[Held]) -> Sequence[Held]:
            users_line = source_info_util.user_context(eqn.source_info.traceback)
            with users_line, eqn.ctx.manager, self.dense.inside(eqn):
                results = self._step(eqn, operands)
            for x in results:
                self.dense.saw(x)
            return results

        for x in (*jaxprs.consts_of(jaxpr), *arguments):
            self.dense.saw(x)
        body = jaxpr if isinstance(jaxpr, Body) else with_idioms(jaxpr)
        return interpret(body, arguments, lambda x, _: x, in_context)

    def _step(self, eqn: JaxprEqn, operands: list[Held]) -> Sequence[Held]:
        if eqn.primitive.name in jaxprs.CALLS or not eqn.outvars:
            return self.applied(eqn, operands)
        if eqn.outvars[0] in self.watched.for_guards:
            operands = [self.dense(x, eqn) if isinstance(x, Sparse) else x for x in operands]
        is_watched = eqn.outvars[0] in self.watched
        operands = operands if is_watched else list(map(unless_shown, operands))
        sparse = [x for x in operands if isinstance(x, Sparse)]
        if any(is_watched or x.doubt for x in sparse):
            return self.watched_step(self, eqn, operands)
        return self.applied(eqn, operands)

    def applied(self, eqn: JaxprEqn, operands: list[Held]) -> Sequence[Held]:
        """By the equation's rule, or else on dense operands."""
        rule = self.rules.get(eqn.primitive.name)
        sparse = [x for x in operands if isinstance(x, Sparse)]
        if sparse:
            self._check_axes(eqn)
        if rule and (sparse or any(isinstance(x, Lazy) for x in operands) or self._may_start(eqn)):
            out = rule(self, eqn, *operands)
            if out is not NotImplemented:
                results = out if isinstance(out, Sequence) else [out]
                return [
                    _as_result(x, aval_of(v), eqn, sparse)
                    for x, v in zip(results, eqn.outvars, strict=True)
                ]
        arrays = [self.dense(x, eqn) for x in operands]
        for variable in eqn.outvars:
            self.dense.make_room(aval_of(variable), eqn)
        if rule and _is_constant(eqn, arrays):
            with index_work():
                return bound(eqn, arrays)
        alike = [conformed(x, aval_of(v)) for x, v in zip(arrays, eqn.invars, strict=True)]
        return bound(eqn, alike)

    def _check_axes(self, eqn: JaxprEqn) -> None:
        longest = max((size for v in eqn.outvars for size in shape_of(v.aval)), default=0)
        if longest > MAX_SIZE:
            blamed = culprit(self.dense.site(eqn))
            raise TooLarge(
                f"sparsify: {blamed.operation} makes an axis of {longest:,} elements{blamed.at}. "
                f"A sparse array's axis can have {MAX_SIZE:,} at most."
            )

    def _may_start(self, eqn: JaxprEqn) -> bool:
        """Whether an equation on ordinary arrays may have a sparse, lazy or huge one in it."""
        inner = [e for jaxpr in core.jaxprs_in_params(eqn.params) for e in jaxprs.equations(jaxpr)]
        if inner:
            return any(
                e.primitive.name in jaxprs.STOCK_PRODUCTS
                or (e.primitive.name == "random_bits" and self.dense.stands_for_sparse(out_aval(e)))
                or any(self.dense.is_huge(aval_of(v)) for v in e.outvars)
                for e in inner
            ) or (eqn.primitive.name in jaxprs.CALLS and _has_identity(inner))
        # Elementwise operations broadcast by themselves.
        largest = max((math.prod(shape_of(v.aval)) for v in eqn.invars), default=0)
        grows = any(math.prod(shape_of(v.aval)) > largest for v in eqn.outvars)
        return grows or eqn.primitive.name in _STARTERS


def _has_identity(equations: Sequence[JaxprEqn]) -> bool:
    planar = {e.primitive.name for e in equations if e.outvars and len(shape_of(out_aval(e))) == 2}
    return {"iota", "eq"} <= planar


def _as_result(x: Held, aval: ShapedArray, eqn: JaxprEqn, sparse: Sequence[Sparse]) -> Held:
    if is_concrete(x) and not shape_of(x):  # Rules need to see which constants are zero.
        return x
    if isinstance(x, Sparse):
        # A call's results may each come from other operands.
        is_call = any(True for _ in core.jaxprs_in_params(eqn.params))
        x = dataclasses.replace(x, built=all(y.built for y in sparse) or (is_call and x.built))
    return conformed(x, aval)


def conformed(x: _H, aval: jax.core.ShapedArray) -> _H:
    """Gives a result the type under a mesh that the rest of the jaxpr expects of it."""
    if isinstance(x, Lazy) or not hasattr(aval, "manual_axis_type"):
        return x
    wanted = aval.manual_axis_type.varying
    if isinstance(x, Sparse):
        return dataclasses.replace(x, values=varying_over(x.values, wanted)) if wanted else x
    array = cast(jax.Array, x)
    if any(aval.sharding.spec) and jax.typeof(array).sharding.spec != aval.sharding.spec:
        array = jax.sharding.reshard(array, aval.sharding)
    return cast(_H, varying_over(array, wanted) if wanted else array)


def _is_constant(eqn: JaxprEqn, operands: Sequence[jax.Array]) -> bool:
    """Whether to compute now, because rules may want to see the result: an index or a scalar."""
    avals = map(aval_of, eqn.outvars)
    return (
        not eqn.effects
        and (out_aval(eqn).size <= 1 or not out_aval(eqn).manual_axis_type.varying)
        and all(map(is_concrete, operands))
        and all(aval.size <= 1 or not jnp.issubdtype(aval.dtype, jnp.inexact) for aval in avals)
        and not any(True for _ in core.jaxprs_in_params(eqn.params) if eqn.primitive.name != "jit")
    )
