"""Evaluates a jaxpr on sparse, lazy and ordinary values."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core, source_info_util

from ...kernels.primitives.base import varying_over
from ..jaxprs import live_equations, uses
from .densify import Densifier
from .rules import RULES
from .values import Lazy, Sparse, index_work, is_concrete

# Rules that may act on ordinary arrays too, since they make lazy ones or find hidden sparse ones.
_STARTERS = ("broadcast_in_dim", "iota", "dot_general", "bcoo_dot_general", "bcsr_dot_general")
_HIDDEN = _STARTERS[3:]


@dataclasses.dataclass(frozen=True)
class Interpreter:
    dense: Densifier

    def run(self, jaxpr: Any, arguments: Sequence[Any]) -> list[Any]:
        """`jaxpr` may be open or closed."""
        consts, jaxpr = getattr(jaxpr, "consts", ()), getattr(jaxpr, "jaxpr", jaxpr)
        scope = dict(zip(jaxpr.constvars, consts, strict=True))
        scope.update(zip(jaxpr.invars, arguments, strict=True))

        def read(variable: Any) -> Any:
            return variable.val if isinstance(variable, core.Literal) else scope[variable]

        for eqn, last_uses in live_equations(jaxpr):
            with (
                source_info_util.user_context(eqn.source_info.traceback),
                eqn.ctx.manager,
                self.dense.inside(eqn),
            ):
                results = self._apply(eqn, [read(variable) for variable in eqn.invars])
            scope.update(zip(eqn.outvars, results, strict=True))
            for variable in last_uses:
                del scope[variable]
        return [read(variable) for variable in jaxpr.outvars]

    def call(self, function: Callable[..., Any], avals: Any, arguments: Sequence[Any]) -> list[Any]:
        """Traces `function` on dense arrays of these types, and runs it on `arguments`."""
        return self.run(jax.make_jaxpr(function)(*avals), arguments)

    def bind(self, eqn: Any, operands: Sequence[Any]) -> list[Any]:
        """The equation as it stands, on ordinary arrays."""
        out = eqn.primitive.bind(*operands, **eqn.primitive.get_bind_params(eqn.params))
        return list(out) if eqn.primitive.multiple_results else [out]

    @staticmethod
    def conformed(x: Any, aval: Any) -> Any:
        """Gives a result the type under a mesh that the rest of the jaxpr expects of it."""
        if isinstance(x, Lazy) or not hasattr(aval, "manual_axis_type"):
            return x
        wanted = aval.manual_axis_type.varying
        if isinstance(x, Sparse):
            return dataclasses.replace(x, values=varying_over(x.values, wanted)) if wanted else x
        if any(aval.sharding.spec) and jax.typeof(x).sharding.spec != aval.sharding.spec:
            x = jax.sharding.reshard(x, aval.sharding)
        return varying_over(x, wanted) if wanted else x

    def _apply(self, eqn: Any, operands: list[Any]) -> list[Any]:
        rule = RULES.get(eqn.primitive.name)
        unusual = any(isinstance(x, Sparse | Lazy) for x in operands)
        if rule and (unusual or _may_start(eqn)):
            out = rule(self, eqn, *operands)
            if out is not NotImplemented:
                results = out if eqn.primitive.multiple_results else [out]
                # Constants stay concrete, since rules need to see which of them are zero.
                pairs = zip(results, eqn.outvars, strict=True)
                return [
                    x if _is_scalar_constant(x) else self.conformed(x, v.aval) for x, v in pairs
                ]
        operands = [self.dense(x, eqn) for x in operands]
        for variable in eqn.outvars:
            self.dense.check_fits(variable.aval, eqn)
        if _is_constant(eqn, operands):
            with index_work():
                return self.bind(eqn, operands)
        alike = [self.conformed(x, v.aval) for x, v in zip(operands, eqn.invars, strict=True)]
        return self.bind(eqn, alike)


def _is_scalar_constant(x: Any) -> bool:
    return is_concrete(x) and jnp.ndim(x) == 0


def _may_start(eqn: Any) -> bool:
    name = eqn.primitive.name
    inner = list(core.jaxprs_in_params(eqn.params))
    if inner:
        return any(uses(jaxpr, _HIDDEN) for jaxpr in inner)
    # Elementwise operations broadcast by themselves.
    largest = max((math.prod(getattr(v.aval, "shape", ())) for v in eqn.invars), default=0)
    return (
        name in (*_STARTERS, "pvary")
        or math.prod(getattr(eqn.outvars[0].aval, "shape", ())) > largest
    )


def _is_constant(eqn: Any, operands: Sequence[Any]) -> bool:
    """Whether to compute now, because rules may want to see the result: an index or a scalar."""
    return (
        eqn.primitive.name in RULES
        and not eqn.effects
        and (eqn.outvars[0].aval.size <= 1 or not eqn.outvars[0].aval.sharding.mesh.manual_axes)
        and all(map(is_concrete, operands))
        and all(
            v.aval.size <= 1 or not jnp.issubdtype(v.aval.dtype, jnp.inexact) for v in eqn.outvars
        )
        and not any(True for _ in core.jaxprs_in_params(eqn.params) if eqn.primitive.name != "jit")
    )
