"""Guards a sum or product over a background, which is all of it less what the entries hide.

That difference loses the entries' own digits if the background dwarfs them, as a mask's -1e9 does.
A background that was added to them has already done so in the dense program.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax import lax

from ....kernels.primitives.entries import transposable
from ...jaxprs import JaxprEqn, bound, out_aval, shape_of
from ..densify import SMALL, Densifier, exactly
from ..values import Held, Sparse, compact, elements_at, evaluated, padded_with

_MOST_MAGNIFIED = 256  # How many roundings the difference may cost.


def guarded(
    dense: Densifier, eqn: JaxprEqn, rule: Callable[..., Held], operands: Sequence[Held]
) -> Held:
    """The rule's result. Where that is in danger, small arrays go dense and large ones give NaN."""
    hidden = {
        i: padded_with(0, abs(elements_at(small, x)), x.coordinates()[1])
        for i, x in enumerate(operands)
        if isinstance(x, Sparse) and x.fill is not None and not x.is_added
        if (small := compact(x.fill)) is not None and jnp.issubdtype(x.dtype, jnp.inexact)
    }
    if not hidden or transposable.value:  # No branch may depend on a tangent.
        return rule(*operands)
    if isinstance(out := rule(*operands), Sparse) or out is NotImplemented:
        return out
    if max(math.prod(shape_of(x)) for x in operands) <= SMALL:
        safe = [(hidden[i] <= _MOST_MAGNIFIED * abs(operands[i].values)).all() for i in hidden]  # type: ignore[union-attr]
        dtype = out_aval(eqn).dtype
        with dense.rehearsal():
            return lax.cond(
                jnp.stack(safe).all(),
                lambda: dense(rule(*operands), eqn).astype(dtype),
                lambda: bound(eqn, [exactly(x, {}) for x in operands])[0],
            )
    wholes = (x.fill if isinstance(x, Sparse) else x for x in operands)
    if any(compact(x) is None for x in wholes if x is not None):  # Too large to bound.
        return NotImplemented
    sizes, out = list(map(_absolute, operands)), dense(out, eqn)
    with dense.rehearsal():
        allowed = _MOST_MAGNIFIED * abs(dense(rule(*sizes), eqn))
        for i, values in hidden.items():
            own = sizes[i].holding(values.astype(sizes[i].dtype))  # type: ignore[union-attr]
            lost = abs(dense(rule(*sizes[:i], own, *sizes[i + 1 :]), eqn))
            out = out * lax.stop_gradient(jnp.where(lost <= allowed, 1, jnp.nan)).astype(out.dtype)
    return out


def _absolute(x: Held) -> Held:
    def of(array: jax.Array) -> jax.Array:
        return jnp.abs(array).astype(x.dtype)

    if not isinstance(x, Sparse):
        return of(evaluated(x))
    fill = None if x.fill is None else of(evaluated(x.fill))
    return dataclasses.replace(x.holding(of(x.values)), fill=fill, blame=x.blame)
