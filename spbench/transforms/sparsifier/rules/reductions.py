"""Reductions, whose results are dense unless they only take vectors to numbers."""

import functools
import math
from collections.abc import Sequence
from typing import TypeGuard, cast

import jax
import jax.numpy as jnp
import numpy as np

from ....kernels.operands.layouts import lowest
from ....kernels.ops import aggregation
from ...jaxprs import JaxprEqn, out_aval
from ..entries import fits_flat, merge, reduced, unstored
from ..interpreter import Result, Sparsifier
from ..lazy import Factors, factors_of
from ..nonfinite.cancellation import guarded
from ..values import Dense, Held, Lazy, Sparse, compact, elements_at, is_concrete
from .elementwise import DENSE, fill_of


def _sum(interpreter: Sparsifier, eqn: JaxprEqn, x: Held) -> Result:
    axes = tuple(eqn.params["axes"])
    if not axes:
        return x
    if (found := _within_vectors(eqn, x)) is not None:
        return found
    _make_room(interpreter, eqn)
    is_watched = eqn.outvars[0] in interpreter.watched.for_nans
    if isinstance(x, Sparse) and (x.fill is None or is_shifted(x, is_watched)):
        fill = fill_of(x)
        if fill is None or not np.ndim(fill) or any(fill.shape[axis] == 1 for axis in axes):
            return summed(x, axes)
        return guarded(interpreter.dense, eqn, lambda x: summed(x, axes), [x])
    if (small := None if isinstance(x, Sparse) else compact(x)) is not None:
        return _sum_of_broadcast(small, x, axes)
    is_thin = not isinstance(x, Sparse) and not is_watched and factors_of(x)
    return _sum_of_product(x, axes) if is_thin else NotImplemented  # type: ignore[arg-type]


def _make_room(interpreter: Sparsifier, eqn: JaxprEqn) -> None:
    interpreter.dense.make_room(
        out_aval(eqn), eqn, is_expected=sum(n > 1024 for n in out_aval(eqn).shape) < 2
    )


def _within_vectors(eqn: JaxprEqn, x: Held) -> Sparse | None:
    """A reduction of each entry's own vector keeps the pattern."""
    if not isinstance(x, Sparse) or x.leading is None or x.fill is not None or len(x.shape) < 3:
        return None
    if tuple(eqn.params["axes"]) != (len(x.shape) - 1,):
        return None
    x = x if eqn.primitive.name == "reduce_sum" else merge(x)
    params = {name: None if "sharding" in name else value for name, value in eqn.params.items()}
    return x.of_vectors().holding(eqn.primitive.bind(x.vectors(), **params | {"axes": (1,)}))


def is_shifted(x: Held, is_watched: bool = False) -> TypeGuard[Sparse]:
    """Whether it has a fill that sums and products take apart from its entries."""
    if not isinstance(x, Sparse) or x.fill is None:
        return False
    if isinstance(x.fill, Lazy):  # Where that was added, it is finite wherever the array is.
        return x.is_added and not is_watched and factors_of(x.fill) is not None
    return x.blame[0].primitive.name not in DENSE


def _sum_of_product(x: Lazy, axes: Sequence[int]) -> jax.Array:
    u, v = cast(Factors, factors_of(x))
    return jnp.matmul(
        u.sum(0) if 0 in axes else u, v.sum(1) if 1 in axes else v, precision="highest"
    )


def summed(x: Sparse, axes: Sequence[int]) -> jax.Array:
    total = reduced("sum", x, axes).astype(x.dtype)
    if x.fill is None:
        return total
    if isinstance(x.fill, Lazy):
        return summed(apart(x)[0], axes) + _sum_of_product(x.fill, axes)
    fill = jnp.reshape(x.fill, np.shape(x.fill) or (1,) * len(x.shape))
    # Counting what each element of the fill covers avoids the cancellation in all minus stored.
    shared = [axis for axis in axes if fill.shape[axis] == 1]
    if not shared:  # The counts would be as large as the dense array.
        entries, small = apart(x)
        return summed(entries, axes) + _sum_of_broadcast(cast(jax.Array, small), x, tuple(axes))
    count = unstored(x, shared)
    rest = jnp.where(count > 0, fill, jnp.zeros_like(fill)) * count.astype(x.dtype)
    return total + rest.sum(axes, dtype=x.dtype)


def apart(x: Sparse) -> tuple[Sparse, Dense]:
    """An array without a fill, and one that broadcasts, which add up to `x`."""
    assert x.fill is not None
    if isinstance(x.fill, Lazy):
        return x.mapped(x.values - elements_at(x.fill, x)), x.fill
    fill = jnp.reshape(jnp.asarray(x.fill, x.dtype), np.shape(x.fill) or (1,) * len(x.shape))
    # A fill that no element shows may be anything, even NaN.
    shared = [axis for axis, size in enumerate(fill.shape) if size == 1]
    fill = jnp.where(unstored(x, shared) > 0, fill, jnp.zeros_like(fill))
    return x.mapped(x.values - elements_at(fill, x)), fill


def _sum_of_broadcast(small: jax.Array, x: Held, axes: tuple[int, ...]) -> jax.Array:
    small = jnp.reshape(small, np.shape(small) or (1,) * len(x.shape))
    copies = math.prod([x.shape[axis] for axis in axes if small.shape[axis] == 1])
    total = small.sum(axes, dtype=x.dtype) * np.array(copies).astype(x.dtype)
    return jnp.broadcast_to(total, [n for axis, n in enumerate(x.shape) if axis not in axes])


def _extreme(name: str, interpreter: Sparsifier, eqn: JaxprEqn, x: Held) -> Result:
    axes = tuple(eqn.params["axes"])
    if not isinstance(x, Sparse) or 0 in x.shape:
        return NotImplemented
    bitwise = eqn.primitive.name in ("reduce_or", "reduce_and") and x.dtype != np.bool_
    if (found := _within_vectors(eqn, x)) is not None and not bitwise:
        return found
    groups = () if len(axes) == len(x.shape) else (axes,)
    if bitwise or not fits_flat(x.shape, *groups):
        return NotImplemented
    _make_room(interpreter, eqn)
    if x.fill is None:
        return reduced(name, x, axes)
    fill = fill_of(x)
    if (
        fill is None
        or x.dtype.kind == "c"
        or any(np.ndim(fill) and fill.shape[axis] > 1 for axis in axes)
    ):
        return NotImplemented
    own = aggregation.stored_extremes(x.operand(), tuple(sorted(axes)), name == "max", "auto")
    if is_concrete(fill) and (np.asarray(fill) == lowest(x.dtype, name == "max")).all():
        return own.values
    fill = jnp.asarray(fill, x.dtype).squeeze(axes if np.ndim(fill) else ())
    return aggregation.with_background(
        own, fill, math.prod(x.shape[axis] for axis in axes), name == "max"
    )


RULES = {
    "reduce_and": functools.partial(_extreme, "min"),
    "reduce_max": functools.partial(_extreme, "max"),
    "reduce_min": functools.partial(_extreme, "min"),
    "reduce_or": functools.partial(_extreme, "max"),
    "reduce_sum": _sum,
}
