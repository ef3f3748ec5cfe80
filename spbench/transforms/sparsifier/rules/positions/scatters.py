"""Writing entries, rows and blocks: `.at[].set`, `.at[].add` and `segment_sum`."""

import dataclasses
import math
from collections.abc import Hashable
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .....kernels.operands.layouts import flattened, ranked
from ....jaxprs import JaxprEqn, Shape, aval_of, out_aval
from ...entries import every_position, joined, nothing, placed, stored_at
from ...interpreter import Result, Sparsifier
from ...keys import steered
from ...values import Held, Sparse, index_work, is_concrete, is_zero
from .indexing import clamped


@dataclasses.dataclass(frozen=True)
class _Windows:
    """Equal blocks of an array. Those not `inside` it are dropped."""

    corners: dict[int, jax.Array]  # By axis, where each begins. Along other axes they begin at 0.
    inside: jax.Array
    sizes: Shape
    sources: dict[int, int]  # The axis of the updates that runs along each of the array's.
    key: Hashable | None


def _scatter(
    interpreter: Sparsifier, eqn: JaxprEqn, x: Held, starts: Held, updates: Held
) -> Result:
    if not _is_worth_it(interpreter, eqn, x, updates):
        return NotImplemented
    numbers, shape = eqn.params["dimension_numbers"], out_aval(eqn).shape
    dropped = (*numbers.inserted_window_dims, *numbers.operand_batching_dims)
    kept = [axis for axis in range(len(shape)) if axis not in dropped]
    sources = dict(zip(kept, numbers.update_window_dims, strict=True))
    given = aval_of(eqn.invars[2]).shape
    sizes = tuple(given[sources[axis]] if axis in kept else 1 for axis in range(len(shape)))

    starts = interpreter.dense(starts, eqn)
    batch = starts.shape[:-1]
    with index_work(starts):
        corners, inside = {}, jnp.ones(math.prod(batch), bool)
        for place, axis in enumerate(numbers.scatter_dims_to_operand_dims):
            wanted = jnp.ravel(starts[..., place])
            corners[axis], unmoved = clamped(wanted, shape[axis] - sizes[axis])
            if eqn.params["mode"] != lax.GatherScatterMode.CLIP:
                inside &= unmoved
        pairs = numbers.operand_batching_dims, numbers.scatter_indices_batching_dims
        corners |= {axis: every_position(batch)[along] for axis, along in zip(*pairs, strict=True)}
    key = steered(starts, numbers, given, shape, eqn.params["mode"])
    return _written(interpreter, eqn, x, updates, _Windows(corners, inside, sizes, sources, key))


def _update_slice(
    interpreter: Sparsifier, eqn: JaxprEqn, x: Held, update: Held, *starts: Held
) -> Result:
    if not _is_worth_it(interpreter, eqn, x, update):
        return NotImplemented
    with index_work(*starts):
        limits = np.subtract(x.shape, update.shape).tolist()
        corner = jnp.stack([clamped(*pair)[0] for pair in zip(starts, limits, strict=True)])
        corners, inside = dict(enumerate(corner[:, None])), jnp.ones(1, bool)
    key = steered(corner, update.shape, x.shape)
    windows = _Windows(corners, inside, update.shape, {axis: axis for axis in corners}, key)
    return _written(interpreter, eqn, x, update, windows)


def _is_worth_it(interpreter: Sparsifier, eqn: JaxprEqn, x: Held, updates: Held) -> bool:
    out = out_aval(eqn)
    if not out.ndim or not out.size:
        return False
    if isinstance(x, Sparse):
        return x.fill is None
    if isinstance(updates, Sparse):
        return is_zero(x) or eqn.primitive.name in _SIGNS
    return is_zero(x) and interpreter.dense.is_huge(out)


def _written(
    interpreter: Sparsifier, eqn: JaxprEqn, x: Held, updates: Held, windows: _Windows
) -> Result:
    out, sign = out_aval(eqn), _SIGNS.get(eqn.primitive.name)
    if not isinstance(x, Sparse):
        x = nothing(out.shape, out.dtype) if is_zero(x) else interpreter.dense(x, eqn)
    if not len(windows.inside) or 0 in windows.sizes:
        return x
    if sign is None:
        assert isinstance(x, Sparse)
        if (covered := _covered(x, windows)) is None:
            return NotImplemented
        x = x.holding(jnp.where(covered, jnp.zeros_like(x.values), x.values))
        windows = windows if eqn.params.get("unique_indices") else _last_of_each(windows)
    if is_zero(updates) and not isinstance(updates, Sparse):
        return x
    new = _entries(interpreter.dense.unfilled(updates, eqn), windows, out.shape, out.dtype)
    new = new if sign is None else new.holding(sign(new.values))
    if isinstance(x, Sparse):
        return joined([x, new])
    target = jnp.asarray(x).at[tuple(new.indices.T)]
    return (target.max if out.dtype == np.bool_ else target.add)(new.values, mode="drop")


def _entries(
    updates: Sparse | jax.Array, windows: _Windows, shape: Shape, dtype: np.dtype
) -> Sparse:
    """The updates, at their places in the array."""
    given = np.shape(updates) if not isinstance(updates, Sparse) else updates.shape
    if isinstance(updates, Sparse):
        values, (axes, stored), own = updates.values, updates.coordinates(), updates.key
    else:
        values, axes, own = jnp.asarray(updates, dtype).ravel(), every_position(given), None
        stored = cast(jax.Array, np.ones(len(values), bool))
    with index_work(windows.inside, *windows.corners.values(), stored, *axes):
        batch = [axis for axis in range(len(given)) if axis not in windows.sources.values()]
        window = flattened(axes, given, batch, stored)
        places = [
            (windows.corners[axis].at[window].get(mode="clip") if axis in windows.corners else 0)
            + (axes[windows.sources[axis]] if axis in windows.sources else 0)
            for axis in range(len(shape))
        ]
        stored &= windows.inside.at[window].get(mode="clip")
        return placed(values, places, stored, shape, windows.key and (windows.key, own))


def _covered(x: Sparse, windows: _Windows) -> jax.Array | None:
    """Which entries lie in a window. None if windows might overlap in part."""
    axes, covered = x.coordinates()
    picked = [axis for axis in windows.corners if windows.sizes[axis] == 1]
    for axis in (axis for axis in range(len(axes)) if axis not in picked):
        if windows.sizes[axis] < x.shape[axis]:
            corners = windows.corners[axis] if axis in windows.corners else np.zeros(1, np.int32)
            if len(corners) > 1 and not (is_concrete(corners) and not np.ptp(np.asarray(corners))):
                return None
            covered &= (axes[axis] >= corners[0]) & (axes[axis] - corners[0] < windows.sizes[axis])
    if not picked:
        return covered & windows.inside.any()
    places, shape = [windows.corners[a] for a in picked], tuple(x.shape[a] for a in picked)
    table = placed(jnp.ones(len(windows.inside), np.float32), places, windows.inside, shape)
    return covered & stored_at(table, [axes[axis] for axis in picked])[1]


def _last_of_each(windows: _Windows) -> _Windows:
    """Of the windows that are set at one place, the last stays."""
    if len(windows.inside) == 1:
        return windows
    with index_work(windows.inside, *windows.corners.values()):
        ranks = ranked([windows.inside, *windows.corners.values()])
        order = jnp.arange(len(ranks), dtype=np.int32)
        is_last = jnp.zeros_like(order).at[ranks].max(order)[ranks] == order
        key = windows.key and (windows.key, "last")
        return dataclasses.replace(windows, inside=windows.inside & is_last, key=key)


_SIGNS = {"scatter-add": lambda values: values, "scatter-sub": lax.neg}
RULES = {
    **dict.fromkeys(("scatter", *_SIGNS), _scatter),
    "dynamic_update_slice": _update_slice,
}
