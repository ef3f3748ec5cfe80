"""Evaluates a jaxpr on sparse, lazy and ordinary values."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from types import NotImplementedType
from typing import TypeVar, cast

import jax
import jax.numpy as jnp
from jax.extend import core, source_info_util

from ...kernels.primitives.base import varying_over
from .. import jaxprs
from ..jaxprs import Jaxpr, JaxprEqn, aval_of, bound, interpret, out_aval, shape_of, uses
from .densify import Densifier
from .values import Held, Lazy, Sparse, index_work, is_concrete

# What a rule gives for a primitive with one result, and with several.
Result = Held | NotImplementedType
Results = Sequence[Held] | NotImplementedType
Rules = Mapping[str, Callable[..., Result | Results]]
_H = TypeVar("_H", bound=Held)

# Rules that may act on ordinary arrays too, since they make lazy ones or find hidden sparse ones.
_STARTERS = ("broadcast_in_dim", "iota", "dot_general", *jaxprs.STOCK_PRODUCTS)


@dataclasses.dataclass(frozen=True)
class Sparsifier:
    rules: Rules
    dense: Densifier

    def run(self, jaxpr: Jaxpr, arguments: Sequence[Held]) -> list[Held]:
        def in_context(eqn: JaxprEqn, operands: list[Held]) -> Sequence[Held]:
            users_line = source_info_util.user_context(eqn.source_info.traceback)
            with users_line, eqn.ctx.manager, self.dense.inside(eqn):
                return self._apply(eqn, operands)

        return interpret(jaxpr, arguments, lambda x, _: x, in_context)

    def _apply(self, eqn: JaxprEqn, operands: list[Held]) -> Sequence[Held]:
        rule = self.rules.get(eqn.primitive.name)
        unusual = any(isinstance(x, Sparse | Lazy) for x in operands)
        if rule and (unusual or _may_start(eqn)):
            out = rule(self, eqn, *operands)
            if out is not NotImplemented:
                results = out if isinstance(out, Sequence) else [out]
                # Constants stay concrete, since rules need to see which of them are zero.
                return [
                    x if is_concrete(x) and not shape_of(x) else conformed(x, aval_of(v))
                    for x, v in zip(results, eqn.outvars, strict=True)
                ]
        arrays = [self.dense(x, eqn) for x in operands]
        for variable in eqn.outvars:
            self.dense.check_fits(aval_of(variable), eqn)
        if rule and _is_constant(eqn, arrays):
            with index_work():
                return bound(eqn, arrays)
        alike = [conformed(x, aval_of(v)) for x, v in zip(arrays, eqn.invars, strict=True)]
        return bound(eqn, alike)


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


def _may_start(eqn: JaxprEqn) -> bool:
    name = eqn.primitive.name
    inner = list(core.jaxprs_in_params(eqn.params))
    if inner:
        return any(uses(jaxpr, jaxprs.STOCK_PRODUCTS) for jaxpr in inner)
    # Elementwise operations broadcast by themselves.
    largest = max((math.prod(shape_of(v.aval)) for v in eqn.invars), default=0)
    return name in (*_STARTERS, "pvary") or math.prod(shape_of(eqn.outvars[0].aval)) > largest


def _is_constant(eqn: JaxprEqn, operands: Sequence[jax.Array]) -> bool:
    """Whether to compute now, because rules may want to see the result: an index or a scalar."""
    avals = map(aval_of, eqn.outvars)
    return (
        not eqn.effects
        and (out_aval(eqn).size <= 1 or not out_aval(eqn).sharding.mesh.manual_axes)
        and all(map(is_concrete, operands))
        and all(aval.size <= 1 or not jnp.issubdtype(aval.dtype, jnp.inexact) for aval in avals)
        and not any(True for _ in core.jaxprs_in_params(eqn.params) if eqn.primitive.name != "jit")
    )
