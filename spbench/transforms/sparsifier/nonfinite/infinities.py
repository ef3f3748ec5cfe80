"""What an inf or a NaN in the dense operand of a product does to the result."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ...jaxprs import JaxprEqn
from ..densify import Densifier
from ..entries import merge
from ..rules.products import in_type, product, sides_of
from ..values import Held, Sparse, evaluated, is_concrete


def only_if(
    flag: jax.Array, compute: Callable[[jax.Array], jax.Array], like: jax.Array
) -> jax.Array:
    """`compute(flag)`, or zeros. Unlike a cond, a loop skips the work under vmap too.

    XLA moves out of the loop whatever does not depend on the flag that `compute` is given.
    """
    zeros = jnp.zeros_like(like)
    if is_concrete(flag):
        return lax.stop_gradient(compute(flag)) if flag else zeros

    def turn(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        return jnp.zeros_like(flag), zeros + lax.stop_gradient(compute(state[0]))

    return lax.while_loop(lambda state: state[0], turn, (flag, zeros))[1]


def with_infinities(
    densifier: Densifier, eqn: JaxprEqn, operands: Sequence[Held], out: jax.Array
) -> jax.Array:
    """`out`, a real product of a sparse and a dense operand, as if every element took part."""
    dense = functools.partial(densifier, eqn=eqn)
    way = 1 if isinstance(operands[0], Sparse) else -1
    own, other = list(sides_of(eqn, *operands))[::way]
    a, x = cast(Sparse, in_type(cast(Sparse, own.x), out.dtype)), jnp.asarray(dense(other.x))
    if not jnp.issubdtype(x.dtype, jnp.inexact):
        return out

    def times(left: Held, right: jax.Array) -> jax.Array:
        return dense(product(dense, *(own._replace(x=left), other._replace(x=right))[::way]))

    def signs(array: jax.Array) -> jax.Array:
        return jnp.sign(array).astype(np.float32)

    def nonfinite_part(flag: jax.Array) -> jax.Array:
        """The terms with an inf add up to an inf only if none is NaN and all have one sign."""
        is_odd = ~jnp.isfinite(x) & flag
        merged = merge(a.holding(jnp.where(flag, a.values, jnp.zeros_like(a.values))))
        fill = None if a.fill is None else signs(evaluated(a.fill))
        units = dataclasses.replace(merged.holding(signs(merged.values)), fill=fill, blame=a.blame)
        balance = times(units, jnp.where(is_odd, jnp.nan_to_num(signs(x)), 0))
        counts = is_odd.sum(other.contracted, np.float32, keepdims=True)
        counts = counts.transpose(other.batch + other.free + other.contracted)
        free = ([1] * len(own.free), other.sizes(other.free))[::way]
        counts = counts.reshape(*other.sizes(other.batch), *free[0], *free[1])
        nan = jnp.asarray(np.nan, out.dtype)
        finite = jnp.where(is_odd, jnp.nan_to_num(signs(x)), x).astype(out.dtype)
        rest = times(a, finite)
        infinite = jnp.where(abs(balance) == counts, (balance * np.inf).astype(out.dtype), nan)
        return jnp.where(counts > 0, infinite + rest, 0)

    with densifier.rehearsal():  # Whatever it makes dense, the product itself has reported.
        found = only_if(~jnp.isfinite(x).all(), nonfinite_part, out)
    return jnp.where(found != 0, found, out)
