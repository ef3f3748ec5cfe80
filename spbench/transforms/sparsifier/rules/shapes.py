"""Operations that move elements about."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from ....kernels.operands.layouts import MAX_SIZE, unflattened
from ..entries import flat_positions, joined, merge, placed
from ..values import Shape, Sparse, broadcast, compact, index_work, is_zero

Axes = list[Any]


def moved(x: Any, shape: Shape, how: Any, move: Callable[[Axes, Any], tuple[Axes, Any]]) -> Any:
    """Gives entries new positions. `how` names a move that is the same every time, or is None."""
    if not isinstance(x, Sparse) or x.fill is not None:
        return NotImplemented
    with nullcontext() if how is None else index_work(x.indices):
        axes, stored = move(*x.coordinates())
        if shape:
            return placed(x.values, axes, stored, shape, how and (x.key, how, shape))
    return jnp.where(stored, x.values, jnp.zeros_like(x.values)).sum(dtype=x.dtype)


def with_axes(x: Any, sources: Sequence[int | None]) -> Any:
    """Reorders axes, adds unit ones (None), and drops the unit ones that are not named."""
    sources = tuple(sources)
    shape = tuple(1 if axis is None else x.shape[axis] for axis in sources)
    if sources == tuple(range(len(x.shape))):
        return x

    def rearranged(small: Any) -> Any:
        if not np.ndim(small):
            return small
        kept = [axis for axis in sources if axis is not None]
        with index_work(small):
            small = jnp.transpose(small, kept + [a for a in range(small.ndim) if a not in kept])
            sizes = iter(small.shape)
            return small.reshape([1 if axis is None else next(sizes) for axis in sources])

    if not isinstance(x, Sparse):
        return NotImplemented if compact(x) is None else broadcast(rearranged(compact(x)), shape)
    if x.fill is not None and not shape:
        return NotImplemented
    out = moved(
        x.holding(x.values),
        shape,
        sources,
        lambda axes, stored: ([0 if axis is None else axes[axis] for axis in sources], stored),
    )
    if x.fill is not None:
        return dataclasses.replace(merge(out), fill=rearranged(x.fill), blame=x.blame)
    if sources == (1, 0) and len(x.shape) == 2:
        return dataclasses.replace(out, source=x.source, transposed=not x.transposed)
    return out


def stretched(x: Any, shape: Shape) -> Any:
    """Broadcasts an array of the same rank. Each entry of a sparse one is copied."""
    if x is NotImplemented or np.shape(x) == shape:
        return x
    if not isinstance(x, Sparse):
        return NotImplemented if compact(x) is None else broadcast(jnp.asarray(compact(x)), shape)
    grown = [axis for axis, size in enumerate(shape) if size != x.shape[axis]]
    copies = math.prod([shape[axis] for axis in grown])
    if x.fill is not None or x.nse * copies > MAX_SIZE:
        return NotImplemented
    axes, stored = x.coordinates()
    axes, stored = [jnp.tile(at, copies) for at in axes], jnp.tile(stored, copies)
    copy = jnp.repeat(jnp.arange(copies), x.nse)
    for axis, at in zip(grown, unflattened(copy, [shape[axis] for axis in grown]), strict=True):
        axes[axis] = at
    return placed(jnp.tile(x.values, copies), axes, stored, shape, (x.key, "stretched", shape))


def window(x: Any, starts: Sequence[Any], shape: Shape, strides: Any = None) -> Any:
    """The block of this shape from `starts`, which may be negative or traced."""
    steps = strides or [1] * len(shape)

    def move(axes: Axes, stored: Any) -> tuple[Axes, Any]:
        shifted = [at - start for at, start in zip(axes, starts, strict=True)]
        for at, step, size in zip(shifted, steps, shape, strict=True):
            stored &= (at >= 0) & (at % step == 0) & (at // step < size)
        return [at // step for at, step in zip(shifted, steps, strict=True)], stored

    static = all(isinstance(start, int) for start in starts)
    return moved(x, shape, ("window", *starts, *steps) if static else None, move)


def _broadcast_in_dim(interpreter: Any, eqn: Any, x: Any) -> Any:
    shape, kept = eqn.outvars[0].aval.shape, eqn.params["broadcast_dimensions"]
    if not isinstance(x, Sparse) and compact(x) is not None and not np.ndim(compact(x)):
        with index_work(compact(x)):
            scalar = jnp.asarray(compact(x), eqn.outvars[0].aval.dtype)
            return broadcast(scalar if math.prod(shape) > 1 else jnp.full(shape, scalar), shape)
    sources = [kept.index(axis) if axis in kept else None for axis in range(len(shape))]
    return stretched(with_axes(x, sources), shape)


def _iota(interpreter: Any, eqn: Any) -> Any:
    out, axis = eqn.outvars[0].aval, eqn.params["dimension"]
    if out.size == out.shape[axis]:
        return NotImplemented
    along = [size if i == axis else 1 for i, size in enumerate(out.shape)]
    return broadcast(lax.broadcasted_iota(out.dtype, along, axis), out.shape)


def _reshape(interpreter: Any, eqn: Any, x: Any) -> Any:
    shape = eqn.outvars[0].aval.shape
    if eqn.params.get("dimensions") is not None:
        return NotImplemented
    long = [axis for axis, size in enumerate(np.shape(x)) if size != 1]
    if [x.shape[axis] for axis in long] == [size for size in shape if size != 1]:
        return with_axes(x, [None if size == 1 else long.pop(0) for size in shape])
    # Axes that stay at either end need no flat position, which might not fit in 32 bits.
    pairs = (
        list(zip(x.shape, shape, strict=False)),
        list(zip(x.shape[::-1], shape[::-1], strict=False)),
    )
    head, tail = (next((i for i, (a, b) in enumerate(p) if a != b), 0) for p in pairs)
    old, new = (sizes[head : len(sizes) - tail] for sizes in (x.shape, shape))
    if math.prod(old) > MAX_SIZE or not math.prod(shape):
        return NotImplemented

    def move(axes: Axes, stored: Any) -> tuple[Axes, Any]:
        flat = flat_positions(axes[head : head + len(old)], old, stored)
        return [*axes[:head], *unflattened(flat, new), *axes[head + len(old) :]], stored

    return moved(x, shape, "reshape", move)


def _squeeze(interpreter: Any, eqn: Any, x: Any) -> Any:
    return with_axes(x, [a for a in range(len(x.shape)) if a not in eqn.params["dimensions"]])


def _slice(interpreter: Any, eqn: Any, x: Any) -> Any:
    starts = [int(start) for start in eqn.params["start_indices"]]
    return window(x, starts, eqn.outvars[0].aval.shape, eqn.params["strides"])


def _rev(interpreter: Any, eqn: Any, x: Any) -> Any:
    flipped = tuple(eqn.params["dimensions"])

    def move(axes: Axes, stored: Any) -> tuple[Axes, Any]:
        return [x.shape[i] - 1 - at if i in flipped else at for i, at in enumerate(axes)], stored

    return moved(x, x.shape, ("rev", flipped), move)


def _pad(interpreter: Any, eqn: Any, x: Any, value: Any) -> Any:
    config, shape = tuple(eqn.params["padding_config"]), eqn.outvars[0].aval.shape

    def move(axes: Axes, stored: Any) -> tuple[Axes, Any]:
        axes = [low + at * (gap + 1) for at, (low, _, gap) in zip(axes, config, strict=True)]
        return axes, functools.reduce(jnp.logical_and, (at >= 0 for at in axes), stored)

    return moved(x, shape, ("pad", config), move) if is_zero(value) else NotImplemented


def _concatenate(interpreter: Any, eqn: Any, *parts: Any) -> Any:
    return _end_to_end(parts, eqn.params["dimension"], eqn.outvars[0].aval.shape)


def _stack(interpreter: Any, eqn: Any, *parts: Any) -> Any:
    sources: list[Any] = list(range(len(np.shape(parts[0]))))
    sources.insert(eqn.params["axis"], None)
    if not all(isinstance(part, Sparse) for part in parts):
        return NotImplemented
    slabs = [with_axes(part, sources) for part in parts]
    return _end_to_end(slabs, eqn.params["axis"], eqn.outvars[0].aval.shape)


def _end_to_end(parts: Sequence[Any], axis: int, shape: Shape) -> Any:
    if not all(map(is_zero, parts)) or not any(isinstance(part, Sparse) for part in parts):
        return NotImplemented
    starts = np.cumsum([0, *(part.shape[axis] for part in parts)]).tolist()
    return joined(
        [
            window(part, [-start * (i == axis) for i in range(len(shape))], shape)
            for part, start in zip(parts, starts, strict=False)
            if isinstance(part, Sparse)
        ]
    )


def _split(interpreter: Any, eqn: Any, x: Any) -> Any:
    if not isinstance(x, Sparse) or x.fill is not None:
        return NotImplemented
    starts, axis = np.cumsum([0, *eqn.params["sizes"]]).tolist(), eqn.params["axis"]
    return [
        window(x, [start * (i == axis) for i in range(len(x.shape))], out.aval.shape)
        for start, out in zip(starts, eqn.outvars, strict=False)
    ]


def _unstack(interpreter: Any, eqn: Any, x: Any) -> Any:
    if not isinstance(x, Sparse) or x.fill is not None:
        return NotImplemented
    axis, axes = eqn.params["axis"], range(len(x.shape))
    shape = tuple(1 if i == axis else x.shape[i] for i in axes)
    slabs = (window(x, [at * (i == axis) for i in axes], shape) for at in range(x.shape[axis]))
    return [with_axes(slab, [i for i in axes if i != axis]) for slab in slabs]


RULES = {
    "broadcast_in_dim": _broadcast_in_dim,
    "concatenate": _concatenate,
    "iota": _iota,
    "pad": _pad,
    "reshape": _reshape,
    "rev": _rev,
    "slice": _slice,
    "split": _split,
    "squeeze": _squeeze,
    "stack": _stack,
    "transpose": lambda interpreter, eqn, x: with_axes(x, eqn.params["permutation"]),
    "unstack": _unstack,
}
