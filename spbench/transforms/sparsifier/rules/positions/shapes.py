"""Operations that move elements about."""

import dataclasses
import functools
import math
from collections.abc import Callable, Hashable, Sequence
from contextlib import nullcontext
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .....kernels.operands.layouts import MAX_SIZE, flattened, has_few_rows, unflattened
from .....kernels.ops.rows import picked, room_for
from ....jaxprs import JaxprEqn, Shape, out_aval, shape_of
from ...entries import fits, joined, merge, of_vectors, placed, values_of
from ...interpreter import Result, Results, Sparsifier
from ...keys import is_square_diagonal
from ...lazy import Factors, is_elementwise, with_leaves
from ...values import (
    Dense,
    Held,
    Lazy,
    LazyProduct,
    Sparse,
    broadcast,
    compact,
    index_work,
    is_concrete,
    is_zero,
)

# For vectors this long, it costs little to merge repeats first, and much to do so later.
_WORTH_MERGING = 8
_LONGEST_CONCRETE_IOTA = 2**25
Axes = list[jax.Array]
Moved = tuple[Sequence[jax.Array | int], jax.Array]  # New positions, and which entries are stored.


def moved(
    x: Held, shape: Shape, how: Hashable, move: Callable[..., Moved], cuts: bool = False
) -> Result:
    """Gives entries new positions. `how` names a move that is the same every time, or is None.

    If it `cuts` most of a known pattern away, only the rest keeps its slots.
    """
    if not isinstance(x, Sparse) or x.fill is not None:
        return NotImplemented
    with nullcontext() if how is None else index_work(x.indices):
        axes, stored = move(*x.coordinates())
        if cuts and how and is_concrete(stored) and 0 < 2 * np.count_nonzero(stored) <= x.nse:
            kept = np.flatnonzero(stored).astype(np.int32)
            axes = [at[kept] if np.ndim(at) else at for at in axes]  # type: ignore[index]
            values = values_of(x, jnp.asarray(kept))
            return placed(values, axes, stored[kept], shape, (x.key, how, shape, "kept"))
        if shape:
            return placed(x.values, axes, stored, shape, how and (x.key, how, shape))
    return jnp.where(stored, x.values, jnp.zeros_like(x.values)).sum(dtype=x.dtype)


def with_axes(x: Held, sources: Sequence[int | None]) -> Result:
    """Reorders axes, adds unit ones (None), and drops the unit ones that are not named."""
    sources = tuple(sources)
    shape = tuple(1 if axis is None else x.shape[axis] for axis in sources)
    is_symmetric = is_square_diagonal(x) and sources == (1, 0)
    if is_symmetric or sources == tuple(range(len(x.shape))):
        return x

    def rearranged(small: jax.Array) -> jax.Array:
        if not np.ndim(small):
            return small
        kept = [axis for axis in sources if axis is not None]
        with index_work(small):
            small = jnp.transpose(small, kept + [a for a in range(small.ndim) if a not in kept])
            sizes = iter(small.shape)
            return small.reshape([1 if axis is None else next(sizes) for axis in sources])

    def move(axes: Axes, stored: jax.Array, sources: Sequence[int | None] = sources) -> Moved:
        return [0 if axis is None else axes[axis] for axis in sources], stored

    def step(old: Lazy, operands: tuple[Dense, ...]) -> Lazy:
        sizes = (
            tuple(1 if axis is None else old.shape[axis] for axis in sources) if old.shape else ()
        )
        return dataclasses.replace(old, shape=sizes, operands=operands)

    if not isinstance(x, Sparse):
        if (small := compact(x)) is not None:
            return broadcast(rearranged(small), shape)
        if sources == (1, 0) and isinstance(x, LazyProduct):
            u, v = cast(Factors, x.operands)
            return dataclasses.replace(x, shape=shape, operands=(v.T, u.T))
        return with_leaves(x, rearranged, step) if is_elementwise(x) and shape else NotImplemented
    if x.fill is not None and not is_elementwise(x.fill):
        return NotImplemented
    if sources == (*range(len(x.shape)), None):
        out: Result = of_vectors(x.values[:, None], x)
    elif x.leading is not None and len(sources) > 1 and sources[-1] == len(x.shape) - 1:
        places = x.of_vectors()
        with index_work(places.indices):
            places = placed(places.values, *move(*places.coordinates(), sources[:-1]), shape[:-1])
        out = of_vectors(x.vectors(), places, (x.key, sources, shape))
    else:
        out = moved(x.holding(x.values), shape, sources, move)
    if not isinstance(out, Sparse):  # A scalar.
        return out if x.fill is None else NotImplemented
    if x.fill is not None:
        return dataclasses.replace(
            merge(out),
            fill=with_leaves(x.fill, rearranged, step),
            blame=x.blame,
            is_added=x.is_added,
        )
    if sources == (1, 0) and len(x.shape) == 2:
        return dataclasses.replace(out, source=x.source, transposed=not x.transposed)
    return out


def stretched(x: Result, shape: Shape) -> Result:
    """Broadcasts an array of the same rank. Each entry of a sparse one is copied."""
    if x is NotImplemented or shape_of(x) == shape:
        return x
    if not isinstance(x, Sparse):
        small = compact(x)
        return (
            Lazy(shape, x.dtype, None, (x,))
            if small is None
            else broadcast(jnp.asarray(small), shape)
        )
    grown = [axis for axis, size in enumerate(shape) if size != x.shape[axis]]
    copies = math.prod([shape[axis] for axis in grown])
    if not fits(x.nse * copies, x):
        return NotImplemented
    if x.fill is not None:
        whole = stretched(x.holding(x.values), shape)
        return dataclasses.replace(merge(cast(Sparse, whole)), fill=x.fill, blame=x.blame)
    if grown == [len(shape) - 1] and len(shape) > 1 and copies:
        if copies >= _WORTH_MERGING:
            x = merge(x)
        own = x if x.leading is None else x.of_vectors()
        with index_work(own.indices):
            axes, stored = own.coordinates()
            places = placed(stored, axes[: len(shape) - 1], stored, shape[:-1])
        places = dataclasses.replace(places, merged=x.merged)
        vectors = jnp.broadcast_to(x.values[:, None], (x.nse, copies))
        key = x.key, "stretched", shape
        return of_vectors(vectors, places, key)
    axes, stored = x.coordinates()
    axes, stored = [jnp.tile(at, copies) for at in axes], jnp.tile(stored, copies)
    copy = jnp.repeat(jnp.arange(copies), x.nse)
    for axis, at in zip(grown, unflattened(copy, [shape[axis] for axis in grown]), strict=True):
        axes[axis] = at
    return placed(jnp.tile(x.values, copies), axes, stored, shape, (x.key, "stretched", shape))


def window(x: Held, starts: Sequence[jax.Array | int], shape: Shape, strides: Shape = ()) -> Result:
    """The block of this shape from `starts`, which may be negative or traced."""
    steps = strides or [1] * len(shape)

    def move(axes: Axes, stored: jax.Array) -> Moved:
        shifted = [at - start for at, start in zip(axes, starts, strict=True)]
        for at, step, size in zip(shifted, steps, shape, strict=True):
            stored &= (at >= 0) & (at % step == 0) & (at // step < size)
        return [at // step for at, step in zip(shifted, steps, strict=True)], stored

    static = all(isinstance(start, int) for start in starts)
    cut = [i for i, at in enumerate(starts) if not isinstance(at, int) and shape[i] < x.shape[i]]
    if cut and isinstance(x, Sparse) and x.fill is None and x.nse and is_concrete(x.indices):
        rows = starts[cut[0]] + jnp.arange(shape[cut[0]], dtype=np.int32)
        if (found := lines_of(x, cut[:1], rows, "consecutive")) is not None:
            x = placed(*found[:3], x.shape)
    return moved(x, shape, ("window", *starts, *steps) if static else None, move, cuts=True)


def lines_of(
    x: Sparse, axes: Sequence[int], rows: jax.Array, kind: str, most: int = MAX_SIZE
) -> tuple[jax.Array, Axes, jax.Array, jax.Array] | None:
    """The entries of some rows of a known pattern, where a row is a position along `axes`.

    It gives their values and positions, which slots are used, and the place of each one's row in
    `rows`. Their number comes from the rows' lengths; None if that is above `most`.
    """
    with index_work():
        positions, stored = x.coordinates()
        owners = np.asarray(flattened(positions, x.shape, axes, stored))[np.asarray(stored)]
    count = math.prod([x.shape[axis] for axis in axes])
    if not has_few_rows(count, x.nse) or not owners.size:
        return None
    offsets = np.append(0, np.bincount(owners, minlength=count).cumsum()).astype(np.int32)
    known = is_concrete(rows)
    room = (
        int((np.diff(offsets)[rows] * (np.asarray(rows) >= 0)).sum())
        if known
        else room_for(offsets, len(rows), kind)
    )
    if room > most or not fits(room, x):
        return None
    order = np.flatnonzero(stored)[np.argsort(owners, kind="stable")].astype(np.int32)
    with index_work():
        table, in_order = jnp.asarray(offsets), (order == np.arange(len(order))).all()
    with index_work(rows):
        picks, entries, is_used = picked(table, rows, room)
        entries = entries if in_order else jnp.asarray(order)[entries]
        pairs = x.indices.at[entries].get(mode="clip")
        positions = Sparse(entries, pairs, x.shape, wrapped=x.wrapped or x.merged).coordinates()[0]
    return values_of(x, entries), positions, is_used, picks


def _slab(x: Sparse, axis: int, start: jax.Array | int, size: int) -> Sparse:
    """A window along one axis of an array without a fill."""
    starts = [start if i == axis else 0 for i in range(len(x.shape))]
    return cast(Sparse, window(x, starts, (*x.shape[:axis], size, *x.shape[axis + 1 :])))


def item_at(x: Sparse, axis: int, index: jax.Array | int) -> Result:
    return with_axes(_slab(x, axis, index, 1), [i for i in range(len(x.shape)) if i != axis])


def _broadcast_in_dim(interpreter: Sparsifier, eqn: JaxprEqn, x: Held) -> Result:
    shape, kept = out_aval(eqn).shape, eqn.params["broadcast_dimensions"]
    if not isinstance(x, Sparse) and (small := compact(x)) is not None and not np.ndim(small):
        with index_work(small):
            scalar = jnp.asarray(small, out_aval(eqn).dtype)
            return broadcast(scalar if math.prod(shape) > 1 else jnp.full(shape, scalar), shape)
    sources = [kept.index(axis) if axis in kept else None for axis in range(len(shape))]
    return stretched(with_axes(x, sources), shape)


def _iota(interpreter: Sparsifier, eqn: JaxprEqn) -> Result:
    out, axis = out_aval(eqn), eqn.params["dimension"]
    if out.size == out.shape[axis]:
        return NotImplemented
    along = [size if i == axis else 1 for i, size in enumerate(out.shape)]
    # Concrete, it can be seen to make a diagonal.
    is_seen = out.shape[axis] <= _LONGEST_CONCRETE_IOTA
    with index_work() if is_seen else nullcontext():
        return broadcast(lax.broadcasted_iota(out.dtype, along, axis), out.shape)


def _squeeze(interpreter: Sparsifier, eqn: JaxprEqn, x: Held) -> Result:
    return with_axes(x, [a for a in range(len(x.shape)) if a not in eqn.params["dimensions"]])


def _slice(interpreter: Sparsifier, eqn: JaxprEqn, x: Held) -> Result:
    starts = [int(start) for start in eqn.params["start_indices"]]
    return window(x, starts, out_aval(eqn).shape, eqn.params["strides"] or ())


def _rev(interpreter: Sparsifier, eqn: JaxprEqn, x: Held) -> Result:
    flipped = tuple(eqn.params["dimensions"])

    def move(axes: Axes, stored: jax.Array) -> Moved:
        return [x.shape[i] - 1 - at if i in flipped else at for i, at in enumerate(axes)], stored

    return moved(x, x.shape, ("rev", flipped), move)


def _pad(interpreter: Sparsifier, eqn: JaxprEqn, x: Held, value: Held) -> Result:
    config, shape = tuple(eqn.params["padding_config"]), out_aval(eqn).shape

    def move(axes: Axes, stored: jax.Array) -> Moved:
        axes = [low + at * (gap + 1) for at, (low, _, gap) in zip(axes, config, strict=True)]
        return axes, functools.reduce(jnp.logical_and, (at >= 0 for at in axes), stored)

    return moved(x, shape, ("pad", config), move) if is_zero(value) else NotImplemented


def _concatenate(interpreter: Sparsifier, eqn: JaxprEqn, *parts: Held) -> Result:
    axis, out = eqn.params["dimension"], out_aval(eqn)
    if all(isinstance(x, Lazy) and x.shape[axis] == 1 for x in parts) and out.size > 2**16:
        # As for the indices of `np.ix_`, each part of which is a broadcast.
        along = [size if i == axis else 1 for i, size in enumerate(out.shape)]
        which = lax.broadcasted_iota(np.int32, along, axis)
        return Lazy(
            out.shape, out.dtype, lax.select_n, cast(tuple[Dense], (which, *parts)), "concatenate"
        )
    return _end_to_end(parts, eqn.params["dimension"])


def _stack(interpreter: Sparsifier, eqn: JaxprEqn, *parts: Held) -> Result:
    sources: list[int | None] = list(range(len(shape_of(parts[0]))))
    sources.insert(eqn.params["axis"], None)
    if not all(isinstance(part, Sparse) for part in parts):
        return NotImplemented
    return _end_to_end([with_axes(part, sources) for part in parts], eqn.params["axis"])


def _end_to_end(parts: Sequence[Held], axis: int) -> Result:
    if not all(map(is_zero, parts)) or not any(isinstance(part, Sparse) for part in parts):
        return NotImplemented
    starts = np.cumsum([0, *(part.shape[axis] for part in parts)]).tolist()
    pairs = zip(parts, starts, strict=False)
    return joined([_slab(x, axis, -at, starts[-1]) for x, at in pairs if isinstance(x, Sparse)])


def _split(interpreter: Sparsifier, eqn: JaxprEqn, x: Held) -> Results:
    if not isinstance(x, Sparse) or x.fill is not None:
        return NotImplemented
    sizes, axis = [int(size) for size in eqn.params["sizes"]], eqn.params["axis"]
    return [_slab(x, axis, sum(sizes[:i]), size) for i, size in enumerate(sizes)]


def _unstack(interpreter: Sparsifier, eqn: JaxprEqn, x: Held) -> Results:
    if not isinstance(x, Sparse) or x.fill is not None:
        return NotImplemented
    return [item_at(x, eqn.params["axis"], index) for index in range(len(eqn.outvars))]


RULES = {
    "broadcast_in_dim": _broadcast_in_dim,
    "concatenate": _concatenate,
    "iota": _iota,
    "pad": _pad,
    "rev": _rev,
    "slice": _slice,
    "split": _split,
    "squeeze": _squeeze,
    "stack": _stack,
    "transpose": lambda interpreter, eqn, x: with_axes(x, eqn.params["permutation"]),
    "unstack": _unstack,
}
