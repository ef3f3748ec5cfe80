"""Reductions, whose results are dense."""

import functools
import math
from collections.abc import Sequence
from typing import TypeGuard

import jax
import jax.numpy as jnp
import numpy as np

from .... import kernels
from ...jaxprs import JaxprEqn
from ..entries import fits_flat
from ..interpreter import Result, Sparsifier
from ..values import Held, Sparse, compact, elements_at
from .elementwise import DENSE


def reduce(name: str, x: Sparse, axes: Sequence[int]) -> jax.Array:
    """`name` is that of one of the kernels' reductions. The fill is ignored."""
    if x.source is None:
        return getattr(kernels, name)(x.bcoo(), axes)
    return getattr(kernels, name)(x.source, [1 - axis for axis in axes] if x.transposed else axes)


def _sum(interpreter: Sparsifier, eqn: JaxprEqn, x: Held) -> Result:
    axes = tuple(eqn.params["axes"])
    if not axes:
        return x
    if not isinstance(x, Sparse):
        small = compact(x)
        return NotImplemented if small is None else _sum_of_broadcast(small, x, axes)
    return summed(x, axes) if x.fill is None or is_shifted(x) else NotImplemented


def is_shifted(x: Held) -> TypeGuard[Sparse]:
    """Whether it has a fill that sums and products take apart from its entries."""
    return isinstance(x, Sparse) and x.fill is not None and x.blame[0].primitive.name not in DENSE


def summed(x: Sparse, axes: Sequence[int]) -> jax.Array:
    total = reduce("sum", x, axes).astype(x.dtype)
    if x.fill is None:
        return total
    fill = jnp.reshape(x.fill, np.shape(x.fill) or (1,) * len(x.shape))
    # Counting what each element of the fill covers avoids the cancellation in all minus stored.
    shared = [axis for axis in axes if fill.shape[axis] == 1]
    if not shared:  # The counts would be as large as the dense array.
        entries, fill = apart(x)
        return summed(entries, axes) + _sum_of_broadcast(fill, x, tuple(axes))
    unstored = _unstored(x, shared)
    rest = jnp.where(unstored > 0, fill, jnp.zeros_like(fill)) * unstored.astype(x.dtype)
    return total + rest.sum(axes, dtype=x.dtype)


def apart(x: Sparse) -> tuple[Sparse, jax.Array]:
    """An array without a fill, and one that broadcasts, which add up to `x`."""
    assert x.fill is not None
    fill = jnp.reshape(jnp.asarray(x.fill, x.dtype), np.shape(x.fill) or (1,) * len(x.shape))
    # A fill that no element shows may be anything, even NaN.
    shared = [axis for axis, size in enumerate(fill.shape) if size == 1]
    fill = jnp.where(_unstored(x, shared) > 0, fill, jnp.zeros_like(fill))
    return x.mapped(x.values - elements_at(fill, x)), fill


def _unstored(x: Sparse, axes: Sequence[int]) -> jax.Array:
    """How many elements along these axes have no entry. The axes are kept."""
    length = math.prod([x.shape[axis] for axis in axes])
    stored = jnp.expand_dims(reduce("sum", x.holding(jnp.ones(x.nse, np.int32)), axes), axes)
    return length - stored if length < 2**31 else float(length) - stored


def _sum_of_broadcast(small: jax.Array, x: Held, axes: tuple[int, ...]) -> jax.Array:
    small = jnp.reshape(small, np.shape(small) or (1,) * len(x.shape))
    copies = math.prod([x.shape[axis] for axis in axes if small.shape[axis] == 1])
    total = small.sum(axes, dtype=x.dtype) * np.array(copies).astype(x.dtype)
    return jnp.broadcast_to(total, [n for axis, n in enumerate(x.shape) if axis not in axes])


def _extreme(name: str, interpreter: Sparsifier, eqn: JaxprEqn, x: Held) -> Result:
    axes = tuple(eqn.params["axes"])
    if not isinstance(x, Sparse) or x.fill is not None or 0 in x.shape:
        return NotImplemented
    bitwise = eqn.primitive.name in ("reduce_or", "reduce_and") and x.dtype != np.bool_
    groups = () if len(axes) == len(x.shape) else (axes,)
    return NotImplemented if bitwise or not fits_flat(x.shape, *groups) else reduce(name, x, axes)


RULES = {
    "reduce_and": functools.partial(_extreme, "min"),
    "reduce_max": functools.partial(_extreme, "max"),
    "reduce_min": functools.partial(_extreme, "min"),
    "reduce_or": functools.partial(_extreme, "max"),
    "reduce_sum": _sum,
}
