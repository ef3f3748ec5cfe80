"""The shape of each kernel's result, from its operands and parameters."""

import jax
import numpy as np

from ..operands.layouts import Layout, Shape, batch_shape, slot_count


def product(
    values: jax.Array, x: jax.Array, *index: jax.Array, layout: Layout, transpose: bool, **_: object
) -> Shape:
    *batch, rows = per_row(values, *index, layout=layout, transpose=transpose)
    rank = len(batch)
    return (*np.broadcast_shapes(tuple(batch), x.shape[:rank]), rows, *x.shape[rank + 1 :])


def sampled(u: jax.Array, v: jax.Array, *index: jax.Array, layout: Layout, **_: object) -> Shape:
    own = batch_shape(layout, index)
    batch = np.broadcast_shapes(u.shape[: len(own)], v.shape[: len(own)], own)
    return (*batch, slot_count(layout, index))


def gradients(
    dy: jax.Array, values: jax.Array, x: jax.Array, *index: jax.Array, layout: Layout, **_: object
) -> list[Shape]:
    """Those of the values and of x, each for the whole batch."""
    rank = values.ndim - 1
    batches = dy.shape[:rank], values.shape[:rank], x.shape[:rank], batch_shape(layout, index)
    batch = np.broadcast_shapes(*batches)
    return [(*batch, values.shape[-1]), (*batch, *x.shape[rank:])]


def reordered(
    values: jax.Array, *index: jax.Array, layout: Layout, to_slices: bool, **_: object
) -> Shape:
    batch = np.broadcast_shapes(values.shape[:-1], batch_shape(layout, index))
    return (*batch, layout.slots if to_slices else index[0].shape[-1])


def positions(*index: jax.Array, layout: Layout, margins: tuple[int, int], **_: object) -> Shape:
    return (*batch_shape(layout, index), slot_count(layout, index) + sum(margins), 2)


def per_row(
    values: jax.Array, *index: jax.Array, layout: Layout, transpose: bool, **_: object
) -> Shape:
    batch = np.broadcast_shapes(values.shape[:-1], batch_shape(layout, index))
    return (*batch, layout.cols if transpose else layout.rows)


def per_segment(*operands: jax.Array, width: int, **_: object) -> list[Shape]:
    """The extremes and their ties, and for each slot's elements a byte, in words of four."""
    batch = np.broadcast_shapes(*(x.shape[:-1] for x in operands))
    slots, rows = operands[1].shape[-1], operands[2].shape[-1] - 1
    return [(*batch, rows * width), (*batch, rows * width), (*batch, slots * -(-width // 4))]


def per_slot(values: jax.Array, *index: jax.Array, layout: Layout, **_: object) -> Shape:
    return (*np.broadcast_shapes(values.shape[:-1], batch_shape(layout, index)), values.shape[-1])


def canonical(
    values: jax.Array, *index: jax.Array, layout: Layout, transpose: bool, **_: object
) -> list[Shape]:
    """The values, columns and offsets, and the new slot of each old one."""
    *batch, rows = per_row(values, *index, layout=layout, transpose=transpose)
    per_slot = (*batch, values.shape[-1])
    return [per_slot, per_slot, (*batch, rows + 1), per_slot]


def sparse_product(*operands: jax.Array, sizes: Shape, nse: int, **_: object) -> list[Shape]:
    """The values, positions and row offsets."""
    batch = np.broadcast_shapes(*(operand.shape[:-1] for operand in operands))
    return [(*batch, nse), (*batch, nse, 2), (*batch, sizes[0] + 1)]


def masked_product(*operands: jax.Array, result: int, **_: object) -> Shape:
    batch = np.broadcast_shapes(*(operand.shape[:-1] for operand in operands))
    return (*batch, operands[2 + 2 * result].shape[-1])
