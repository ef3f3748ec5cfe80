"""Rows of a `Prepared`, in time and memory that go with the rows and not with the matrix."""

import functools
from contextlib import nullcontext
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import lax
from jax.experimental.sparse import BCOO

from ..operands.known import KnownBCOO
from ..operands.layouts import LANES, WIDE_ROW, Kind, check_size, owners
from ..operands.patterns import is_concrete, once_for_each
from ..operands.prepared import Prepared
from ..operands.values import memory
from ..promotion import lenient

_BYTES_TO_PICK_ONE = 48  # With the index arrays that are made on the way.


class Picked(NamedTuple):
    """For each slot of a batch of rows."""

    picks: jax.Array  # Which of the picked rows it belongs to.
    entries: jax.Array
    is_used: jax.Array


def room_for(offsets: np.ndarray, count: int, kind: str = "any") -> int:
    """The most entries in `count` rows, which may be "any", "distinct" or "consecutive"."""
    if kind == "consecutive":
        return int((offsets[count:] - offsets[: len(offsets) - count]).max())
    lengths = np.diff(offsets).astype(np.int64)
    if kind == "distinct" and count < len(lengths):
        return int(np.partition(-lengths, count)[:count].sum() * -1)
    return int(lengths.sum() if kind == "distinct" else count * lengths.max(initial=0))


def picked(offsets: jax.Array, rows: jax.Array, room: int) -> Picked:
    """The entries of `rows`, one row after another. A negative row has none."""
    _check_room(room)
    starts, ends = (offsets.at[rows + i].get(mode="clip") for i in (0, 1))
    lengths = jnp.where(rows >= 0, ends - starts, 0)
    firsts = jnp.cumulative_sum(lengths, dtype=np.int32, include_initial=True)
    picks = _owners(firsts, room)
    is_used = picks < len(rows)
    picks = jnp.where(is_used, picks, 0)
    entries = (starts - firsts[:-1]).at[picks].get(mode="clip") + jnp.arange(room, dtype=np.int32)
    return Picked(picks, jnp.where(is_used, entries, 0), is_used)


def _check_room(entries: int) -> None:
    check_size("entries", entries)
    if entries * _BYTES_TO_PICK_ONE > memory():
        raise MemoryError(
            f"These picks need room for {entries:,} entries, which memory cannot hold."
        )


def _owners(firsts: jax.Array, room: int) -> jax.Array:
    """The room allows for the longest rows, so most batches fill little of it."""
    if room < 2**15 or is_concrete(firsts):
        return owners(firsts, room)

    def within(size: int) -> jax.Array:
        return jnp.pad(owners(firsts, size), (0, room - size), constant_values=len(firsts) - 1)

    sizes = room // 64, room // 8, room
    branches = [functools.partial(within, size) for size in sizes]
    return lax.switch(jnp.sum(firsts[-1] > np.array(sizes[:2], np.int32)), branches)


def values_at(a: Prepared, rows: jax.Array, entries: jax.Array) -> jax.Array:
    """`a.data[entries]` without the rest of `a.data`, given their rows before any transpose."""

    def at(array: jax.Array, places: jax.Array) -> jax.Array:
        return array.at[places].get(mode="clip", wrap_negative_indices=False)

    if (given := a._given()) is not None:
        return at(given, entries)
    if a._layout.kind == Kind.SLICED:
        offsets, starts = a._index[1:3]
        first = at(offsets, rows)
        stride = jnp.where(at(offsets, rows + 1) - first < WIDE_ROW, np.int32(LANES), np.int32(1))
        return at(a._values, at(starts, rows) + (entries - first) * stride)
    return at(a._values, entries if a._slots is None else at(a._slots, entries))


@lenient()
def getitem(a: Prepared, key: Any) -> BCOO:
    """`a[key]`, as an array would give it."""
    if isinstance(key, tuple):
        return _submatrix(a, key)
    rows, kind = _rows(key, a.shape[0])
    offsets, cols, order = _by_rows(a)
    room = room_for(np.asarray(offsets), rows.size, kind)
    if is_concrete(rows):
        # The same size for every batch saves compilations, unless most of it would be padding.
        needed = int(np.diff(offsets)[rows].sum())
        room = room if room <= 4 * needed else min(room, 1 << needed.bit_length())
    shape = rows.size, a.shape[1]
    if not room:
        with jax.ensure_compile_time_eval():
            arrays = jnp.zeros(0, a.dtype), jnp.zeros((0, 1 + rows.ndim), np.int32)
        return KnownBCOO(arrays, shape=shape[1 - rows.ndim :])
    with jax.ensure_compile_time_eval() if is_concrete(rows) else nullcontext():
        rows, indices, entries, is_used = _pattern(offsets, cols, rows, room, shape)
        if order is not None:
            rows, entries = jnp.minimum(indices[:, -1], shape[1] - 1), order[entries]
    values = jnp.where(is_used, values_at(a, rows, entries), a.dtype.type(0))
    sizes = shape[2 - indices.shape[1] :]
    return KnownBCOO((values, indices), shape=sizes, indices_sorted=True, unique_indices=True)


@jax.jit(static_argnums=(3, 4), inline=True)
def _pattern(
    offsets: jax.Array, cols: jax.Array, rows: jax.Array, room: int, shape: tuple[int, int]
) -> tuple[jax.Array, ...]:
    picks, entries, is_used = picked(offsets, rows.ravel(), room)
    positions = jnp.stack([picks, cols.at[entries].get(mode="clip")], axis=1)
    indices = jnp.where(is_used[:, None], positions, np.array(shape, np.int32))
    return rows.ravel()[picks], indices[:, 1 - rows.ndim :], entries, is_used


def _rows(key: Any, size: int) -> tuple[Any, str]:
    """Rows in range, and their kind for `room_for`."""
    if isinstance(key, slice):
        kind = "consecutive" if key.step in (None, 1) else "distinct"
        return np.arange(*key.indices(size), dtype=np.int32), kind
    rows: Any = key if isinstance(key, jax.core.Tracer) else np.asarray(key)
    is_mask = rows.dtype == np.bool_ and is_concrete(rows) and rows.shape == (size,)
    if is_mask:
        return np.flatnonzero(rows).astype(np.int32), "distinct"
    if rows.ndim > 1 or not (jnp.issubdtype(rows.dtype, np.integer) or rows.shape == (0,)):
        raise TypeError(
            "A Prepared takes a row, a slice, a vector of rows or a concrete mask of them, not "
            f"{rows.dtype} of shape {rows.shape}. Use spbench.sparsify for other indices."
        )
    if is_concrete(rows) or not size:
        if rows.size and not (size and -size <= int(rows.min()) and int(rows.max()) < size):
            raise IndexError(f"A row is out of range for a matrix of {size} rows.")
        return (rows.astype(np.int64) % max(size, 1)).astype(np.int32), "any"
    # As for a JAX array, a traced row wraps if it is negative, and is then clamped.
    limits = np.iinfo(rows.dtype)
    rows = rows.clip(max(-size, limits.min), min(size - 1, limits.max)).astype(np.int32)
    return jnp.where(rows < 0, rows + size, rows), "any"


def _by_rows(a: Prepared) -> tuple[jax.Array, jax.Array, jax.Array | None]:
    """Offsets and columns, and for a transpose each entry's number."""
    cols, offsets = a._csr
    return _of_transpose(cols, offsets, a.shape[::-1]) if a._transposed else (offsets, cols, None)


@once_for_each
def _of_transpose(cols: jax.Array, offsets: jax.Array, shape: tuple[int, int]) -> Any:
    numbered = scipy.sparse.csr_array((np.arange(len(cols)), cols, offsets), shape).tocsc()
    with jax.ensure_compile_time_eval():
        arrays = numbered.indptr, numbered.indices, numbered.data
        return tuple(jnp.asarray(x.astype(np.int32)) for x in arrays)


def _submatrix(a: Prepared, key: tuple[Any, ...]) -> BCOO:
    if len(key) == 2 and isinstance(key[1], slice) and key[1] == slice(None):
        return getitem(a, key[0])
    is_known = not any(isinstance(x, jax.core.Tracer) for x in key)
    ranks = [1 if isinstance(x, slice) else np.ndim(x) for x in key]
    is_crossed = is_known and ranks == [2, 2] and np.shape(key[0])[1] == np.shape(key[1])[0] == 1
    has_slice = is_known and ranks == [1, 1] and any(isinstance(x, slice) for x in key)
    if not (is_crossed or has_slice):
        raise TypeError(
            "A Prepared takes two indices only if they are concrete, and are from np.ix_ or "
            "include a slice. Use spbench.sparsify for others."
        )
    flat = (x if isinstance(x, slice) else np.ravel(x) for x in key)
    rows, cols = (_rows(x, size)[0] for x, size in zip(flat, a.shape, strict=True))
    numbered = _scipy(a, np.arange(a.nse))
    picks = (np.bincount(x, minlength=size) for x, size in zip((rows, cols), a.shape, strict=True))
    row_picks, col_picks = picks
    # Columns that are not picked go first, so that repeated rows do not copy them.
    kept = np.flatnonzero(col_picks)
    copies = _scipy(a, np.ones(a.nse)) @ col_picks
    _check_room(int(row_picks @ copies))
    part = numbered[:, kept][rows][:, np.searchsorted(kept, cols)].sorted_indices().tocoo()
    with jax.ensure_compile_time_eval():
        indices = jnp.asarray(np.stack(part.coords, axis=1).astype(np.int32))
    values = a.data[part.data.astype(np.int32)] if part.nnz else jnp.zeros(0, a.dtype)
    return KnownBCOO((values, indices), shape=part.shape, indices_sorted=True, unique_indices=True)


def toscipy(a: Prepared) -> scipy.sparse.csr_array:
    if not is_concrete(data := a.data):
        raise TypeError("toscipy needs concrete values, so call it outside jit, grad and vmap.")
    # SciPy has no half precision.
    is_half = jnp.issubdtype(a.dtype, jnp.floating) and a.dtype.itemsize < 4
    return _scipy(a, np.array(data, np.float32 if is_half else a.dtype))


def _scipy(a: Prepared, data: np.ndarray) -> scipy.sparse.csr_array:
    shape = a._layout.rows, a._layout.cols
    matrix = scipy.sparse.csr_array((data, *map(np.array, a._csr)), shape)
    return matrix.T.tocsr() if a._transposed else matrix
