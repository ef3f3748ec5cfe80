"""Reductions, whose results are dense."""

import functools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from .... import kernels
from ...jaxprs import JaxprEqn, out_aval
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
    axes, out = tuple(eqn.params["axes"]), out_aval(eqn)
    if not axes:
        return x
    if not isinstance(x, Sparse):
        small = compact(x)
        return NotImplemented if small is None else _sum_of_broadcast(small, x, axes)
    if x.fill is not None and x.blame[0].primitive.name in DENSE:
        return NotImplemented
    total = reduce("sum", x, axes).astype(out.dtype)
    if x.fill is None:
        return total
    fill = jnp.reshape(x.fill, np.shape(x.fill) or (1,) * len(x.shape))
    # Counting what each element of the fill covers avoids the cancellation in all minus stored.
    shared = [axis for axis in axes if fill.shape[axis] == 1]
    length = math.prod([x.shape[axis] for axis in shared])
    if not shared:  # The counts would be as large as the dense array.
        covered = reduce("sum", x.holding(elements_at(fill, x)), axes).astype(out.dtype)
        return total + _sum_of_broadcast(fill, x, axes) - covered
    stored = reduce("sum", x.holding(jnp.ones(x.nse, np.int32)), shared)
    unstored = length - stored if length < 2**31 else float(length) - stored
    unstored = jnp.expand_dims(unstored, shared)
    # A fill that no element shows may be anything, even NaN.
    rest = jnp.where(unstored > 0, fill, 0) * unstored.astype(out.dtype)
    return total + rest.sum(axes, dtype=out.dtype)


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
    groups = (range(len(x.shape) - 1),) if len(axes) == len(x.shape) else (axes,)
    return NotImplemented if bitwise or not fits_flat(x.shape, *groups) else reduce(name, x, axes)


RULES = {
    "reduce_and": functools.partial(_extreme, "min"),
    "reduce_max": functools.partial(_extreme, "max"),
    "reduce_min": functools.partial(_extreme, "min"),
    "reduce_or": functools.partial(_extreme, "max"),
    "reduce_sum": _sum,
}
