"""`argmax`, `argmin` and `top_k`: the best of a line's entries and of its first unstored places."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ....kernels.operands.layouts import flattened
from ...jaxprs import JaxprEqn, out_aval
from ..entries import every_position, fits, fits_flat, merge, placed, values_on
from ..interpreter import Result, Results, Sparsifier
from ..values import Held, Sparse
from .elementwise import fill_of
from .positions.shapes import with_axes


def _arg_extreme(interpreter: Sparsifier, eqn: JaxprEqn, x: Held) -> Result:
    def key(values: jax.Array) -> jax.Array:
        """Both zeros are equal, and a NaN wins."""
        keys = _ordered(_unsigned_zeros(values))
        keys = keys if eqn.primitive.name == "argmax" else ~keys
        return jnp.where(values != values, np.iinfo(keys.dtype).max, keys)

    if (lines := _lines(interpreter, eqn, x, eqn.params["axes"][0], 1)) is None:
        return NotImplemented
    return _best(lines, 1, key)[..., 0].astype(out_aval(eqn).dtype)


def _top_k(interpreter: Sparsifier, eqn: JaxprEqn, x: Held) -> Results:
    axis, k = eqn.params.get("axis", len(x.shape) - 1), eqn.params["k"]
    if (lines := _lines(interpreter, eqn, x, axis, k)) is None:
        return NotImplemented
    if lines.fill is None:  # As in the dense array, to which a stored -0 is added.
        lines = lines.holding(_unsigned_zeros(lines.values))
    places = _best(lines, k, _ordered)
    axes = [*every_position(places.shape)[:-1], places.ravel()]
    every = jnp.ones(places.size, bool)
    values = values_on(lines, placed(every, axes, every, lines.shape)).reshape(places.shape)
    return [jnp.moveaxis(array, -1, axis) for array in (values, places)]


def _lines(interpreter: Sparsifier, eqn: JaxprEqn, x: Held, axis: int, k: int) -> Sparse | None:
    """`x` in order, with the axis last. None if its background varies along that."""
    if not isinstance(x, Sparse) or 0 in (*x.shape, k) or x.dtype.kind == "c":
        return None
    others = [other for other in range(len(x.shape)) if other != axis]
    fill = fill_of(x)
    if fill is None or (np.ndim(fill) and fill.shape[axis] > 1) or not fits_flat(x.shape, others):
        return None
    if not fits(x.nse + k * math.prod(x.shape) // x.shape[axis], x):
        return None
    if len(others) > 1:
        interpreter.dense.make_room(out_aval(eqn), eqn)
    lines = with_axes(x, [*others, axis])
    return merge(lines) if isinstance(lines, Sparse) else None


def _best(x: Sparse, k: int, key: Callable[[jax.Array], jax.Array]) -> jax.Array:
    """Where the `k` greatest keys lie in each line, the first of equal ones first."""
    *outer, length = x.shape
    count, (axes, stored) = math.prod(outer), x.coordinates()
    lines = jnp.where(stored, flattened(axes, x.shape, range(len(outer)), stored), count)
    slots = jnp.arange(x.nse, dtype=np.int32)
    # An entry's place, less the entries before it in its line, is the unstored places before it.
    skipped = axes[-1] - slots + jax.ops.segment_min(slots, lines, count).at[lines].get(mode="clip")
    passed = jnp.zeros((count, k), np.int32).at[lines, skipped].add(1, mode="drop")
    unstored = (passed.cumsum(1, np.int32) + jnp.arange(k, dtype=np.int32)).ravel()
    fill = jnp.broadcast_to(jnp.asarray(fill_of(x), x.dtype), (*outer, k)).ravel()

    keys = key(lax.stop_gradient(jnp.concatenate([x.values, fill])))
    places = jnp.concatenate([axes[-1], unstored])
    own = jnp.where(unstored < length, jnp.arange(count * k, dtype=np.int32) // k, count)

    def take(lines: jax.Array, _: None) -> tuple[jax.Array, jax.Array]:
        is_best = keys == jax.ops.segment_max(keys, lines, count).at[lines].get(mode="clip")
        found = jax.ops.segment_min(jnp.where(is_best, places, length), lines, count)
        return jnp.where(places == found.at[lines].get(mode="clip"), count, lines), found

    return lax.scan(take, jnp.concatenate([lines, own]), length=k)[1].T.reshape(*outer, k)


def _unsigned_zeros(x: jax.Array) -> jax.Array:
    is_float = jnp.issubdtype(x.dtype, jnp.floating)
    return x - lax.stop_gradient(jnp.where(x == 0, x, 0)) if is_float else x


def _ordered(x: jax.Array) -> jax.Array:
    """Integers in the order in which `top_k` puts `x`."""
    if not jnp.issubdtype(x.dtype, jnp.floating):
        return x.astype(np.int32) if x.dtype == np.bool_ else x
    bits = lax.bitcast_convert_type(x, np.dtype(f"int{8 * x.dtype.itemsize}"))
    return jnp.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)


RULES = {"argmax": _arg_extreme, "argmin": _arg_extreme, "top_k": _top_k}
