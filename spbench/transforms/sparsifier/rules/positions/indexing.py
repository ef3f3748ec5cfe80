"""Look-ups of entries, and picks of rows."""

import dataclasses
import math
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .....kernels.operands.layouts import MAX_SIZE, flattened, unflattened
from ....jaxprs import JaxprEqn, aval_of, out_aval
from ...entries import fits, fits_flat, merge, placed, values_on
from ...interpreter import Result, Sparsifier
from ...keys import steered
from ...values import Held, Lazy, Sparse, compact, index_work, is_concrete, is_zero
from .shapes import Axes, lines_of, window


def _dynamic_slice(interpreter: Sparsifier, eqn: JaxprEqn, x: Held, *starts: Held) -> Result:
    if not isinstance(x, Sparse) or x.fill is not None:
        return NotImplemented
    shape = out_aval(eqn).shape
    limits = [whole - part for whole, part in zip(x.shape, shape, strict=True)]
    corner = [clamped(start, limit)[0] for start, limit in zip(starts, limits, strict=True)]
    return window(x, [int(at) if is_concrete(at) else at for at in corner], shape)


def clamped(index: Held, limit: int) -> tuple[jax.Array, jax.Array]:
    """An index of any integer type as an int32 from 0 to `limit`, and whether it lay there."""
    with index_work(index):
        given = jnp.asarray(index)
        low, high = (
            np.array(end, given.dtype) for end in (0, min(limit, np.iinfo(given.dtype).max))
        )
        inside = jnp.clip(given, low, high)
        return inside.astype(np.int32), inside == given


def _gather(interpreter: Sparsifier, eqn: JaxprEqn, x: Held, starts: Held) -> Result:
    """Gathers in which each axis is either indexed one element at a time, or taken whole."""
    if not isinstance(x, Sparse | Lazy) or 0 in x.shape:
        return NotImplemented
    numbers, sizes = eqn.params["dimension_numbers"], eqn.params["slice_sizes"]
    out = out_aval(eqn)
    whole = [axis for axis, size in enumerate(sizes) if size != 1]
    picked = [axis for axis in range(len(sizes)) if axis not in whole]
    if any(sizes[axis] != x.shape[axis] for axis in whole) or not out.size:
        return NotImplemented
    if isinstance(x, Lazy) and (whole or not x.shape):
        return NotImplemented
    if isinstance(x, Sparse) and whole and x.fill is not None:
        return NotImplemented

    if isinstance(x, Sparse) and not whole and (crossed := _crossed(interpreter, eqn, x, starts)):
        return crossed[0]
    starts = interpreter.dense(starts, eqn)
    batch = starts.shape[:-1]
    with index_work(starts):
        wanted = {axis: jnp.zeros(batch, np.int32) for axis in picked}
        in_range = jnp.ones(batch, bool)
        for place, axis in enumerate(numbers.start_index_map):
            start, unmoved = clamped(starts[..., place], x.shape[axis] - sizes[axis])
            in_range &= unmoved
            if axis in picked:
                wanted[axis] = start
        pairs = zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True)
        for axis, along in pairs:
            wanted[axis] = lax.broadcasted_iota(np.int32, batch, along)
        fills = eqn.params["mode"] == lax.GatherScatterMode.FILL_OR_DROP
        inside = in_range if fills else jnp.ones(batch, bool)

    may_stray = not (is_concrete(in_range) and np.asarray(in_range).all())
    fill = eqn.params["fill_value"] if fills and may_stray else 0
    fill = cast(jax.Array, np.array(0 if fill is None else fill).astype(x.dtype))
    is_promised = eqn.params["mode"] == lax.GatherScatterMode.PROMISE_IN_BOUNDS

    def as_jax_picks(values: jax.Array, picks: jax.Array | slice = slice(None)) -> jax.Array:
        """JAX clamps a plain index for values and tangents, but drops it from a gradient."""
        if not (is_promised and may_stray and jnp.issubdtype(values.dtype, jnp.inexact)):
            return values
        strays = (~in_range).ravel()[picks].astype(np.int32)
        return values[None].at[strays, jnp.arange(len(values))].get(mode="promise_in_bounds")

    if not whole:
        hits = inside.ravel()
        values = values_on(x, placed(hits, [at.ravel() for at in wanted.values()], hits, x.shape))
        return jnp.where(hits, as_jax_picks(values), fill).reshape(out.shape)
    assert isinstance(x, Sparse)
    if not fits_flat(x.shape, picked):
        return NotImplemented

    with index_work(starts):
        rows = jnp.where(inside, flattened(wanted, x.shape, picked, inside), -1).ravel()
    dropped = (*numbers.collapsed_slice_dims, *numbers.operand_batching_dims)
    kept = [axis for axis in range(len(sizes)) if axis not in dropped]
    sources = dict(zip(numbers.offset_dims, kept, strict=True))

    def result(
        values: jax.Array, picks: jax.Array, axes: Axes, stored: jax.Array, room: object
    ) -> Sparse:
        along = iter(unflattened(picks, batch))
        positions = [
            next(along) if i not in sources else axes[sources[i]] if sources[i] in whole else 0
            for i in range(out.ndim)
        ]
        key = steered(starts, x.key, numbers, out.shape, eqn.params["mode"], room)
        found = placed(as_jax_picks(values, picks), positions, stored, out.shape, key)
        if is_zero(fill):
            return found
        sizes = [1 if i in sources else size for i, size in enumerate(out.shape)]
        with index_work(inside):
            background = jnp.where(inside, jnp.zeros_like(fill), fill).reshape(sizes)
        return dataclasses.replace(merge(found), fill=background, blame=interpreter.dense.site(eqn))

    # With many repeats, a bound can be far above the dense result.
    most = min(max(out.size, 8 * x.nse), MAX_SIZE)
    kind = "distinct" if eqn.params["unique_indices"] and (fills or is_promised) else "any"
    if is_concrete(x.indices) and (found := lines_of(x, picked, rows, kind, most)):
        values, axes, used, picks = found
        with index_work(picks):
            return result(values, picks, axes, used, ("known", len(values)))

    with index_work(x.indices, rows):
        axes, stored = x.coordinates()
        owners = flattened(axes, x.shape, picked, stored)
        order = jnp.argsort(rows)
        ordered = rows[order]
        first, end = (jnp.searchsorted(ordered, owners, side) for side in ("left", "right"))
        copies = jnp.where(stored, end - first, 0)
    room = _room(copies, rows, x.nse, eqn.params["unique_indices"])
    if room is not None and room <= most and fits(room, x):
        with index_work(x.indices, rows):
            entry, copy, used = _expanded(copies, room)
            picks, axes = order[first[entry] + copy], [at[entry] for at in axes]
        with index_work(picks):
            return result(x.values[entry], picks, axes, used, room)

    # A row may be picked any number of times. Each is made dense once, and then copied.
    flat = [len(rows), *(x.shape[axis] for axis in whole)]
    once = placed(x.values, [first, *(axes[axis] for axis in whole)], copies > 0, tuple(flat))
    once = dataclasses.replace(once, built=x.built)
    remedy = "" if is_concrete(x.indices) else "`prepare` the matrix, to make its rows known"
    dense = interpreter.dense(once, eqn, remedy)[jnp.searchsorted(ordered, rows)]
    dense = jnp.where(inside.reshape(-1, *[1] * len(whole)), as_jax_picks(dense), fill)
    dense = dense.reshape(*batch, *(sizes[axis] for axis in kept))
    return jnp.moveaxis(dense, range(len(batch), out.ndim), numbers.offset_dims)


def _crossed(interpreter: Sparsifier, eqn: JaxprEqn, x: Sparse, starts: Held) -> list[Held] | None:
    """`x[np.ix_(rows, cols)]`, where that is large, as a pick along each axis in turn."""
    numbers, out = eqn.params["dimension_numbers"], out_aval(eqn)
    is_plain = numbers.start_index_map == numbers.collapsed_slice_dims == (*range(out.ndim),)
    if not (is_plain and out.ndim == len(x.shape) and out.size > max(2**16, 8 * x.nse)):
        return None
    if (
        getattr(starts, "name", "") != "concatenate"
        or eqn.params["mode"] == lax.GatherScatterMode.FILL_OR_DROP
    ):
        return None
    picks = [compact(part) for part in cast(Lazy, starts).operands[1:]]
    if not all(
        at is not None and np.ndim(at) and at.size == at.shape[axis] == out.shape[axis]
        for axis, at in enumerate(picks)
    ):
        return None

    def in_turn(array: jax.Array, *picks: jax.Array) -> jax.Array:
        for axis, at in enumerate(picks):
            index = (*[slice(None)] * axis, at.ravel())
            array = array.at[index].get(mode=eqn.params["mode"], wrap_negative_indices=False)
        return array

    jaxpr = jax.make_jaxpr(in_turn)(aval_of(eqn.invars[0]), *picks)
    return interpreter.run(jaxpr, [x, *cast(list[jax.Array], picks)])


def _room(copies: jax.Array, rows: jax.Array, nse: int, unique: bool) -> int | None:
    """How many entries the picked rows can hold, if that is known while tracing."""
    if is_concrete(copies):
        return int(np.asarray(copies).sum(dtype=np.int64))
    if is_concrete(rows):
        return nse * int(np.unique(rows, return_counts=True)[1].max())
    return nse if unique or math.prod(rows.shape) == 1 else None


def _expanded(copies: jax.Array, room: int) -> tuple[jax.Array, jax.Array, jax.Array]:
    """For each of `room` slots: which entry it is a copy of, which copy, and whether it is used."""
    ends, slots = jnp.cumsum(copies), jnp.arange(room)
    entry = jnp.cumsum(jnp.zeros(room, np.int32).at[ends].add(1, mode="drop"))
    used = entry < len(copies)
    entry = jnp.where(used, entry, 0)
    return entry, slots - (ends - copies)[entry], used


RULES = {"dynamic_slice": _dynamic_slice, "gather": _gather}
