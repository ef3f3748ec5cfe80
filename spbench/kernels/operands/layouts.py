"""The layouts that the kernels read.

A matrix is an array of values, one per *slot*, and int32 index arrays. All have the same number
of leading batch axes, and an axis of size 1 is shared by the whole batch.

COO     indices[slots, 2]
CSR     cols[slots], offsets[rows + 1]
SLICED  cols[entries], offsets[rows + 1], starts[rows], slices[words]
TILED   as CSR, and then the arrays of tiling.py
DENSE   stored[slots], for all the elements in row-major order
BLOCKS  stored[slots], block_rows[blocks], block_cols[blocks], by_column[blocks]

SLICED is CSR with the values in another order. A slice holds 16 rows of like length side by side,
so that each *step* of 16 slots advances them all by one vector operation. A row's values thus lie
16 apart from its start, unless it has 128 or more, which lie together. Slots in no row are padding.

For a product on a CPU, CSR and SLICED may be followed by the two arrays of plans.py.

In these a slot with an index out of range is padding, whatever its value.

Blocks are dense squares of 128 x 128 slots, sorted by row; `by_column` lists them by column. In
these two, a slot that is not `stored` is padding, whatever its value.
"""

import enum
import math
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

Backend = Literal["auto", "native", "pallas", "xla"]
Index = tuple[jax.Array, ...]
Shape = tuple[int, ...]
ByAxis = Sequence[jax.Array] | Mapping[int, jax.Array]

LANES = 16
WIDE_ROW = 128
BLOCK = 128
MAX_SIZE = 2**31 - 1 - LANES


class Kind(enum.IntEnum):
    COO = 0
    CSR = 1
    SLICED = 2
    DENSE = 3  # Only for the products and sums of a Prepared.
    BLOCKS = 4
    TILED = 5  # Only for the products of a Prepared, whose own layout is CSR.


class Layout(NamedTuple):
    kind: Kind
    rows: int
    cols: int
    slots: int = 0  # Only for SLICED, whose index arrays do not show their number.


class Matrix(NamedTuple):
    """A batch of matrices as the kernels take it. `layout` is that of the untransposed matrix."""

    values: jax.Array
    index: Index  # type: ignore[assignment]
    layout: Layout
    transposed: bool = False

    @property
    def shape(self) -> tuple[int, int]:
        rows, cols = self.layout.rows, self.layout.cols
        return (cols, rows) if self.transposed else (rows, cols)

    @property
    def T(self) -> "Matrix":
        return self._replace(transposed=not self.transposed)


def check_backend(backend: str) -> None:
    if backend not in get_args(Backend):
        choices = ", ".join(map(repr, get_args(Backend)))
        raise ValueError(f"There is no back end {backend!r}. Choose from {choices}.")


def check_size(what: str, size: int) -> None:
    if size > MAX_SIZE:
        raise ValueError(f"{size:,} {what} are more than the {MAX_SIZE:,} that spbench can index.")


def accumulator_dtype(dtype: np.dtype) -> np.dtype:
    """The type in which sums of `dtype` are made."""
    if dtype == np.bool_:
        return np.dtype(np.int32)
    if jnp.issubdtype(dtype, jnp.floating) and dtype.itemsize < 4:
        return np.dtype(np.float32)
    return dtype


def lowest(dtype: np.dtype, largest: bool = True) -> np.ndarray:
    """What no value is below, or unless the `largest` is sought, above."""
    if dtype == np.bool_:
        return np.array(not largest)
    if jnp.issubdtype(dtype, jnp.integer):
        return np.array(jnp.iinfo(dtype).min if largest else jnp.iinfo(dtype).max, dtype)
    return np.array(-np.inf if largest else np.inf, dtype)


def batch_shape(layout: Layout, index: Index) -> tuple[int, ...]:
    """The batch axes along which the pattern varies."""
    rank = index[0].ndim - (2 if layout.kind == Kind.COO else 1)
    return np.broadcast_shapes(*(array.shape[:rank] for array in index))


def slot_count(layout: Layout, index: Index) -> int:
    return layout.slots or index[0].shape[-2 if layout.kind == Kind.COO else -1]


def untiled(layout: Layout, index: Index) -> tuple[Layout, Index]:
    """For the kernels that make no use of tiles."""
    if layout.kind != Kind.TILED:
        return layout, index
    return layout._replace(kind=Kind.CSR), index[:2]


def wrapped(indices: jax.Array, size: int) -> jax.Array:
    """Wraps negative indices, and turns all those out of range into `size`."""
    if indices.dtype.itemsize < 4:
        indices = indices.astype(np.int32)
    if size > np.iinfo(indices.dtype).max:
        indices = indices.astype(jax.dtypes.canonicalize_dtype(np.int64))
    limit = indices.dtype.type(size)
    indices = jnp.where(indices < 0, indices + limit, indices)
    return jnp.where((indices < 0) | (indices > limit), limit, indices)


def flattened(positions: ByAxis, shape: Shape, axes: Sequence[int], like: jax.Array) -> jax.Array:
    """Positions along `axes` as int32 positions along one. With no axes, zeros shaped as `like`."""
    check_size("elements along the flattened axes", math.prod([shape[axis] for axis in axes]))
    flat = jnp.zeros(like.shape, np.int32)
    for axis in axes:
        flat = flat * shape[axis] + positions[axis].astype(np.int32)
    return flat


def unflattened(flat: jax.Array, sizes: Sequence[int]) -> list[jax.Array]:
    axes = []
    for size in reversed(sizes[1:]):
        flat, positions = jnp.divmod(flat, max(size, 1))
        axes.append(positions)
    return [flat, *axes[::-1]] if sizes else []


def has_few_rows(rows: int, entries: int) -> bool:
    """Whether an offset for each row, which the kernels keep to merge, would cost little."""
    return rows <= 8 * entries + 2**16


def ranked(axes: Sequence[jax.Array]) -> jax.Array:
    """For each position, how many distinct ones come before it in row-major order."""
    *columns, order = lax.sort(
        (*axes, jnp.arange(len(axes[0]), dtype=np.int32)), num_keys=len(axes)
    )
    begins = jnp.stack([column != jnp.roll(column, 1) for column in columns]).any(axis=0)
    ranks = jnp.cumsum(begins.at[:1].set(False), dtype=np.int32)
    return jnp.zeros_like(ranks).at[order].set(ranks)


def coordinates(layout: Layout, index: Index) -> tuple[jax.Array, jax.Array]:
    """The row and the column of each slot. Padding lies at (layout.rows, layout.cols)."""
    layout, index = untiled(layout, index)
    if layout.kind == Kind.COO:
        rows = wrapped(index[0][..., 0], layout.rows)
        cols = wrapped(index[0][..., 1], layout.cols)
    elif layout.kind == Kind.DENSE:
        rows, cols = jnp.divmod(jnp.arange(index[0].shape[-1], dtype=np.int32), layout.cols)
        cols = jnp.where(index[0], cols, layout.cols)
    elif layout.kind == Kind.BLOCKS:
        rows, cols = (
            (blocks[..., None] * BLOCK + within).reshape(*blocks.shape[:-1], index[0].shape[-1])
            for blocks, within in zip(index[1:3], divmod(jnp.arange(BLOCK**2), BLOCK), strict=True)
        )
        rows = rows.astype(np.int32)
        cols = jnp.where(index[0] & (cols >= 0), cols, layout.cols).astype(np.int32)
    else:
        cols = wrapped(index[0], layout.cols)
        rows = owners(index[1], cols.shape[-1])
        if layout.kind == Kind.SLICED:
            slots = entry_slots(index)
            rows, cols = (placed(x, slots, layout.slots, -1) for x in (rows, cols))
    stored = (rows >= 0) & (rows < layout.rows) & (cols < layout.cols)
    return jnp.where(stored, rows, layout.rows), jnp.where(stored, cols, layout.cols)


def entry_slots(index: Index) -> jax.Array:
    """The slot of each entry of a sliced matrix."""
    cols, offsets, starts = index[:3]
    rows = owners(offsets, cols.shape[-1])
    first, end, start = (
        jnp.take_along_axis(x, rows, -1, mode="clip") for x in (offsets, offsets[..., 1:], starts)
    )
    entries = lax.broadcasted_iota(np.int32, rows.shape, rows.ndim - 1)
    return start + (entries - first) * jnp.where(
        end - first < WIDE_ROW, np.int32(LANES), np.int32(1)
    )


def placed(values: jax.Array, slots: jax.Array, size: int, padding: int) -> jax.Array:
    """`size` slots, of which those that are named get `values`."""

    def one(values: jax.Array, slots: jax.Array) -> jax.Array:
        target = jnp.full_like(values, padding, shape=(size,)).at[slots]
        return target.set(values, mode="drop", wrap_negative_indices=False)

    return jnp.vectorize(one, signature="(e),(e)->(s)")(values, slots)


def owners(offsets: jax.Array, count: int) -> jax.Array:
    """For each of `count` items, the last i for which offsets[i] is not beyond it."""

    def one(offsets: jax.Array) -> jax.Array:
        # Where the offsets are constants, XLA would take minutes to fold this.
        offsets = lax.optimization_barrier(offsets)
        return jnp.cumsum(jnp.zeros(count, np.int32).at[offsets].add(1, mode="drop")) - 1

    return jnp.vectorize(one, signature="(n)->(m)")(offsets).astype(np.int32)


def added_at(positions: jax.Array | Index, values: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """Zeros with `values` added at those of `positions` that are in range."""
    if 0 in shape:
        return jnp.zeros_like(values, shape=shape)
    target = jnp.zeros_like(values, shape=shape).at[positions]
    return (target.max if values.dtype == jnp.bool_ else target.add)(values, mode="drop")
