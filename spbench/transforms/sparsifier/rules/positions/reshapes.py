"""Reshapes and tiling, also of arrays with more cells than 32 bits can count."""

import math
from collections.abc import Iterator, Sequence
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .....kernels.operands.layouts import MAX_SIZE, flattened, unflattened
from ....jaxprs import JaxprEqn, Shape, out_aval, shape_of
from ...entries import outer
from ...interpreter import Result, Sparsifier
from ...values import Held, Sparse
from .shapes import Axes, Moved, moved, stretched, with_axes


def _reshape(interpreter: Sparsifier, eqn: JaxprEqn, x: Held) -> Result:
    order = eqn.params.get("dimensions")
    return _reshaped(x if order is None else with_axes(x, order), out_aval(eqn).shape)


def _tile(interpreter: Sparsifier, eqn: JaxprEqn, x: Held) -> Result:
    if not isinstance(x, Sparse):
        return NotImplemented
    spaced = with_axes(x, [source for axis in range(len(x.shape)) for source in (None, axis)])
    copies = tuple(
        int(size) for pair in zip(eqn.params["reps"], x.shape, strict=True) for size in pair
    )
    return _reshaped(stretched(spaced, copies), out_aval(eqn).shape)


def _reshaped(x: Result, shape: Shape) -> Result:
    if x is NotImplemented:
        return x
    long = [axis for axis, size in enumerate(shape_of(x)) if size != 1]
    if [x.shape[axis] for axis in long] == [size for size in shape if size != 1]:
        return with_axes(x, [None if size == 1 else long.pop(0) for size in shape])
    if not math.prod(shape):
        return NotImplemented

    if isinstance(x, Sparse) and x.factors and all(len(s) == 1 for _, s in _groups(x.shape, shape)):
        # Joining axes is additive, so the factors are moved, which have far fewer entries.
        return outer(x.values, *(cast(Sparse, _reshaped(f, shape)) for f in x.factors))

    def move(axes: Axes, stored: jax.Array) -> Moved:
        new: Axes = []
        for group, sizes in _groups(x.shape, shape):
            if math.prod(sizes) <= MAX_SIZE:
                new += unflattened(flattened(axes, x.shape, group, stored), sizes)
            else:
                new += _recounted([axes[a] for a in group], [x.shape[a] for a in group], sizes)
        return new, stored

    return moved(x, shape, "reshape", move)


def _groups(old: Shape, new: Shape) -> Iterator[tuple[range, Shape]]:
    """The shortest runs of old axes, each with the new sizes that hold the same elements."""
    ends = {math.prod(old[:end]): end for end in range(len(old) + 1)}
    start = first = 0
    for last in range(1, len(new) + 1):
        if (end := ends.get(math.prod(new[:last]))) is not None:
            yield range(start, end), new[first:last]
            start, first = end, last


def _recounted(axes: Axes, old: Sequence[int], new: Shape) -> Axes:
    """Positions in the new sizes. Each bit of an old one adds a known step, with carries."""
    places, steps = [], []
    for axis, size in enumerate(old):
        for bit in range(size.bit_length()):
            step = math.prod(old[axis + 1 :]) << bit
            places.append((axis, bit))
            steps.append([step // math.prod(new[i + 1 :]) % size for i, size in enumerate(new)])
    positions = jnp.stack(axes).astype(np.uint32)

    def add(digits: Axes, item: tuple[jax.Array, jax.Array]) -> tuple[Axes, None]:
        (axis, bit), step = item
        is_set, sums = (positions[axis] >> bit) & 1, []
        carry = jnp.zeros((), np.uint32)
        for i in reversed(range(len(new))):
            total = digits[i] + is_set * step[i] + carry
            carry = (total >= new[i]).astype(np.uint32)
            sums.append(total - carry * np.uint32(new[i]))
        return sums[::-1], None

    table = jnp.array(places, np.uint32), jnp.array(steps, np.uint32)
    digits = lax.scan(add, [jnp.zeros_like(positions[0])] * len(new), table)[0]
    return [digit.astype(np.int32) for digit in digits]


RULES = {"reshape": _reshape, "tile": _tile}
