"""Building, merging and searching lists of entries."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental.sparse import BCOO

from ... import kernels
from ...kernels import Prepared, SparseOperand, todense
from ...kernels.operands.conversion import arrays_of, entries_of, merges_first, to_bcoo
from ...kernels.operands.layouts import (
    MAX_SIZE,
    added_at,
    check_size,
    flattened,
    has_few_rows,
    ranked,
    unflattened,
)
from ...kernels.operands.patterns import once_for_each
from ...kernels.operands.values import memory
from ...kernels.ops.rows import values_at
from ...kernels.primitives.base import varying_over
from ...kernels.primitives.entries import merged_values, transposable
from ..jaxprs import Shape, ShapedArray
from .keys import Joined, Merged, merged_key
from .values import Held, Sparse, bare, elements_at, index_work, is_concrete, padded_with


def from_argument(a: SparseOperand) -> Sparse | jax.Array:
    """Arguments outlive the interpreter, so the identity of their indices can name a pattern."""
    if not a.shape:
        return todense(a)
    indices = tuple(map(id, arrays_of(a)[1:]))
    return from_operand(a, (indices, a.shape, getattr(a, "_transposed", False)))


def from_operand(a: SparseOperand, key: Hashable | None = None, merges: bool = True) -> Sparse:
    for size in a.shape:
        check_size("elements along an axis", size)
    key = object() if key is None else key
    with index_work(*arrays_of(a)[1:]):
        bcoo = to_bcoo(a)
        if bcoo.n_batch == bcoo.n_dense == 0 and bcoo.indices.dtype == np.int32:
            x = Sparse(bcoo.data, bcoo.indices, a.shape, key)
        else:
            values, positions, stored = entries_of(bcoo, 0)
            x = placed(values, list(positions.values()), stored, a.shape, key)
            if bcoo.n_dense and len(a.shape) > 1 and a.shape[-1]:
                x = dataclasses.replace(x, leading=x.indices[:: a.shape[-1], :-1])
    # Padding may hold NaN, which a zero cotangent would not cancel.
    is_prepared = isinstance(a, Prepared)
    is_cleared = is_prepared or x.leading is not None
    values = x.values if is_cleared else jnp.where(x.coordinates()[1], x.values, x.dtype.type(0))
    in_order = isinstance(a, Prepared) and not a._transposed
    x = dataclasses.replace(x, values=values, source=a, merged=in_order, wrapped=is_prepared)
    return merge(x) if merges and merges_first(a) else x


def placed(
    values: jax.Array,
    axes: Sequence[jax.Array | int],
    stored: jax.Array,
    shape: Shape,
    key: Hashable | None = None,
) -> Sparse:
    """Entries at the given positions. Those not `stored` become padding; no others are negative."""
    columns = [jnp.where(stored, at, size) for at, size in zip(axes, shape, strict=True)]
    indices = jnp.stack(columns, axis=1).astype(np.int32)
    # What happens to padding later, such as a root of a negative, must not reach a gradient.
    values = padded_with(0, values, stored)
    return Sparse(values, indices, tuple(shape), object() if key is None else key, wrapped=True)


def of_vectors(vectors: jax.Array, pattern: Sparse, key: Hashable | None = None) -> Sparse:
    """A vector for each of a pattern's entries, along a new last axis."""
    (count, width), shape = vectors.shape, (*pattern.shape, vectors.shape[1])
    with index_work(pattern.indices):
        axes, stored = pattern.coordinates()
        leading = placed(stored, axes, stored, pattern.shape).indices
    along = jnp.where(stored[:, None], jnp.arange(width, dtype=np.int32), width)[..., None]
    before = jnp.broadcast_to(leading[:, None], (count, width, len(axes)))
    indices = jnp.concatenate([before, along], axis=2).reshape(count * width, len(shape))
    values = padded_with(0, vectors, stored).ravel()
    key = (pattern.key, "times", width) if key is None else key
    return Sparse(values, indices, shape, key, pattern.merged, wrapped=True, leading=leading)


def fits(entries: int, like: Held | ShapedArray) -> bool:
    """Whether so many entries of an array like this can be held."""
    return entries <= min(MAX_SIZE, memory() // (like.dtype.itemsize + 4 * len(like.shape)))


def each_by_each(apply: Callable[..., jax.Array], a: jax.Array, b: jax.Array) -> jax.Array:
    def pairs(a: jax.Array, b: jax.Array) -> jax.Array:
        return apply(a[:, None], b[None]).reshape(len(a) * len(b), *a.shape[1:])

    if transposable.value:  # No branch may depend on a tangent.
        return pairs(a, b)
    # XLA would work an operand out again for each of its pairs. It fuses through a barrier, but
    # not into a branch.
    return lax.cond(a.ravel()[:1].any(), pairs, lambda a, b: pairs(a, b), a, b)


def outer(values: jax.Array, a: Sparse, b: Sparse) -> Sparse:
    """Values at each position of `a` plus each of `b`. Both are `placed` in the full shape."""
    with index_work(a.indices, b.indices):
        sums = each_by_each(jnp.add, a.indices, b.indices)
        if max(a.shape) >= 2**30:  # Padding plus padding would wrap round.
            sums = jnp.where(sums < 0, np.array(a.shape, np.int32), sums)
    return Sparse(
        values, sums, a.shape, (a.key, "by", b.key, a.shape), wrapped=True, factors=(a, b)
    )


def nothing(shape: Shape, dtype: np.dtype) -> Sparse:
    with index_work():
        values, indices = jnp.zeros(0, dtype), jnp.zeros((0, len(shape)), np.int32)
    return Sparse(values, indices, shape, ("nothing", shape), merged=True, built=True)


def every_position(shape: Shape) -> list[jax.Array]:
    """The position of each element along each axis, in row-major order."""
    with index_work():
        return unflattened(jnp.arange(math.prod(shape), dtype=np.int32), shape)


def merge(x: Sparse) -> Sparse:
    """The same array with its repeats added up, as anything that is not linear needs."""
    if x.merged:
        return x
    if x.leading is not None:
        places = x.of_vectors()
        targets, indices = _sorting(places)
        pattern = dataclasses.replace(places, indices=indices, merged=True)
        found = of_vectors(_moved(x.vectors(), targets), pattern)
        x, values, indices = (
            dataclasses.replace(x, leading=found.leading),
            found.values,
            found.indices,
        )
    elif len(x.shape) == 2 and has_few_rows(x.shape[0], x.nse) and not _is_known(x):
        values, targets = merged_values(x.values, x.indices, x.shape)
        indices = _reordered(_tidy(x), targets, x.shape)
    else:
        targets, indices = _sorting(x)
        values = _moved(x.values, targets)
    return dataclasses.replace(
        x, values=values, indices=indices, key=merged_key(x), merged=True, factors=None
    )


def at_first_copies(values: jax.Array, x: Sparse) -> jax.Array:
    """Values for the entries of `merge(x)`, in x's own slots: each at its position's first copy."""
    places = x if x.leading is None else x.of_vectors()
    targets, slots = _sorting(places)[0], jnp.arange(places.nse, dtype=np.int32)
    if not places.nse:
        return values
    firsts = (
        jax.ops.segment_min(slots, targets, places.nse).at[targets].get(mode="fill", fill_value=-1)
    )
    own = values.reshape(places.nse, -1).at[targets].get(mode="clip")
    return jnp.where((firsts == slots)[:, None], own, jnp.zeros_like(own)).ravel()


def _is_known(x: Sparse) -> bool:
    return is_concrete(x.indices) and getattr(x.indices, "is_fully_addressable", True)


def _tidy(x: Sparse) -> jax.Array:
    with index_work(x.indices):
        axes, stored = x.coordinates()
        return placed(stored, axes, stored, x.shape).indices


def _sorting(x: Sparse) -> tuple[jax.Array, jax.Array]:
    """The slot that each entry has once merged, and the indices then. A known pattern stays so."""
    if _is_known(x):
        return _known_sorting(x.indices, x.shape)
    tidy = _tidy(x)
    if len(x.shape) == 2 and has_few_rows(x.shape[0], x.nse):
        targets = merged_values(jnp.zeros(x.nse, np.float32), x.indices, x.shape)[1]
    else:
        targets = jnp.where(x.coordinates()[1], ranked(list(tidy.T)), x.nse)
    return targets, _reordered(tidy, targets, x.shape)


@once_for_each
def _known_sorting(indices: jax.Array, shape: Shape) -> tuple[jax.Array, jax.Array]:
    given, sizes = np.asarray(indices, np.int64), np.array(shape)
    given = np.where(given < 0, given + sizes, given)
    order = np.flatnonzero(((given >= 0) & (given < sizes)).all(axis=1))
    is_flat = math.prod(shape) < 2**63
    keys = (
        [np.ravel_multi_index(given[order].T, shape)]
        if is_flat and order.size
        else given[order].T[::-1]
    )
    order = order[np.lexsort(keys)]
    ranks = np.diff(given[order], axis=0, prepend=-1).any(axis=1).cumsum() - 1
    targets, merged = (
        np.full(len(given), len(given), np.int32),
        np.full(given.shape, shape, np.int32),
    )
    targets[order], merged[ranks] = ranks, given[order]
    with index_work():
        return jnp.asarray(targets), jnp.asarray(merged)


def _moved(values: jax.Array, targets: jax.Array) -> jax.Array:
    is_in_order = is_concrete(targets) and (np.asarray(targets) == np.arange(len(targets))).all()
    return values if is_in_order else added_at(targets, values, values.shape)


@functools.partial(jax.jit, static_argnums=2, inline=True)
def _reordered(indices: jax.Array, targets: jax.Array, shape: Shape) -> jax.Array:
    def scattered() -> jax.Array:
        padding = jnp.zeros_like(indices) + np.array(shape, np.int32)
        return padding.at[targets].set(indices, mode="drop")

    indices = varying_over(indices, jax.typeof(targets).manual_axis_type.varying)
    # Most operands are in order already.
    in_order = (targets == jnp.arange(len(targets))).all()
    return lax.cond(in_order, lambda: indices, scattered)


def joined(parts: Sequence[Sparse]) -> Sparse:
    """The sum of arrays without a fill, as all of their entries together."""
    parts = [part for part in parts if part.nse] or parts[:1]
    if len(parts) == 1:
        return cast(Sparse, bare(parts[0]))
    check_size("entries", sum(part.nse for part in parts))
    values = jnp.concatenate([part.values for part in parts])
    with index_work(*(part.indices for part in parts)):
        indices = _joined_indices(parts)
    return Sparse(values, indices, parts[0].shape, Joined(tuple(part.key for part in parts)))


def _joined_indices(parts: Sequence[Sparse]) -> jax.Array:
    lead = max(range(len(parts)), key=lambda i: parts[i].nse)
    a = parts[lead].prepared()
    if a is None or is_concrete(parts[lead].indices):
        return jnp.concatenate([part.indices for part in parts])
    # A Prepared's positions have to be listed, so they go straight to their place in the result.
    starts = [0, *itertools.accumulate(part.nse for part in parts)]
    indices = a._positions((starts[lead], starts[-1] - starts[lead + 1]))
    for i, part in enumerate(parts):
        if i != lead:
            indices = lax.dynamic_update_slice_in_dim(indices, part.indices, starts[i], 0)
    return indices


def union(parts: Sequence[Sparse]) -> Sparse:
    """A merged pattern that covers them all. Its values mean nothing."""
    distinct = list({merged_key(x): x for x in parts}.values())
    if len(distinct) > 1 and all(x.leading is not None for x in distinct):
        places = union([x.of_vectors() for x in distinct])
        zeros = jnp.zeros((places.nse, distinct[0].shape[-1]), np.float32)
        return of_vectors(
            zeros, places, Merged(("as vectors", Joined(tuple(x.key for x in distinct))))
        )
    if len(distinct) > 1:
        distinct = [joined([x.holding(jnp.zeros(x.nse, np.float32)) for x in distinct])]
    return merge(distinct[0])


def stored_at(x: Sparse, wanted: Sequence[jax.Array]) -> tuple[jax.Array, jax.Array]:
    """The values stored at positions in range, or zero, and whether there was an entry."""
    x = merge(x)
    if not x.nse:
        return jnp.zeros_like(wanted[0], x.dtype), jnp.zeros_like(wanted[0], bool)

    def position(slot: jax.Array) -> list[jax.Array]:
        return [x.indices[:, axis].at[slot].get(mode="clip") for axis in range(len(wanted))]

    # Bisection, unrolled: `slot` ends as the number of entries that come before the wanted one.
    slot = jnp.zeros(wanted[0].shape, np.int32)
    for bit in reversed(range(x.nse.bit_length())):
        before = jnp.zeros(slot.shape, bool)
        for have, want in reversed(list(zip(position(slot + (2**bit - 1)), wanted, strict=True))):
            before = (have < want) | ((have == want) & before)
        slot = lax.optimization_barrier(jnp.where(before, jnp.minimum(slot + 2**bit, x.nse), slot))
    found = jnp.ones(slot.shape, bool)
    for have, want, size in zip(position(slot), wanted, x.shape, strict=True):
        found &= (have == want) & (have < size)
    values = x.values.at[slot].get(mode="clip")
    return jnp.where(found, values, jnp.zeros_like(values)), found


def values_of(x: Sparse, entries: jax.Array) -> jax.Array:
    """`x.values[entries]`. A `Prepared` gives them without putting all of its values in order."""
    if (a := x.prepared()) is None:
        return x.values.at[entries].get(mode="clip")
    with index_work(x.indices, entries):
        rows = x.indices.at[entries, 0].get(mode="clip")
    return values_at(a, rows, entries)


def values_on(x: Held, pattern: Sparse) -> jax.Array:
    """The elements of any kind of array, which may broadcast, at a pattern's entries."""
    if not isinstance(x, Sparse):
        return elements_at(x, pattern)
    if pattern.merged and merged_key(x) == pattern.key:
        return merge(x).values
    if pattern.leading is not None and x.leading is not None and x.nse:
        x = merge(x)
        places = pattern.of_vectors()
        numbers = values_on(x.of_vectors().holding(x.of_vectors().values + 1), places)[:, None]
        found, values = numbers > 0, x.vectors().at[numbers[:, 0] - 1].get(mode="clip")
        size = places.nse, pattern.shape[-1]
        found, values = (jnp.broadcast_to(array, size).ravel() for array in (found, values))
        others = jnp.zeros_like(values) if x.fill is None else elements_at(x.fill, pattern, found)
        return jnp.where(found, values, others)
    axes, stored = pattern.coordinates()
    wanted = [
        jnp.zeros_like(at) if size == 1 else at for at, size in zip(axes, x.shape, strict=True)
    ]
    values, found = stored_at(x, wanted)
    values = jnp.where(stored, values, jnp.zeros_like(values))
    return (
        values if x.fill is None else jnp.where(found, values, elements_at(x.fill, pattern, found))
    )


def reduced(name: str, x: Sparse, axes: Sequence[int]) -> jax.Array:
    """`name` is that of one of the kernels' reductions. The fill is ignored."""
    if x.source is None:
        return getattr(kernels, name)(x.operand(), axes)
    return getattr(kernels, name)(x.source, [1 - axis for axis in axes] if x.transposed else axes)


def unstored(x: Sparse, axes: Sequence[int]) -> jax.Array:
    """How many elements along these axes have no entry. The axes are kept."""
    if x.leading is not None and len(x.shape) - 1 not in axes:
        return unstored(x.of_vectors(), axes)[..., None]
    length = math.prod([x.shape[axis] for axis in axes])
    stored = jnp.expand_dims(reduced("sum", x.holding(jnp.ones(x.nse, np.int32)), axes), axes)
    return length - stored if length < 2**31 else float(length) - stored


def fits_flat(shape: Shape, *groups: Sequence[int]) -> bool:
    return all(math.prod([shape[axis] for axis in group]) <= MAX_SIZE for group in groups)


def as_matrix(x: Sparse, rows: Sequence[int], cols: Sequence[int]) -> tuple[SparseOperand, bool]:
    """A 2-D operand over two groups of axes, and whether it is the transpose of what was asked."""
    if len(x.shape) == 2 and sorted([[*rows], [*cols]]) == [[0], [1]]:
        if x.source is None:
            return x.bcoo(), rows[0] == 1
        return x.source, (rows[0] == 1) != x.transposed
    with index_work(x.indices):
        axes, stored = x.coordinates()
        flat = [flattened(axes, x.shape, group, stored) for group in (rows, cols)]
        shape = tuple(math.prod([x.shape[axis] for axis in group]) for group in (rows, cols))
        matrix = placed(x.values, flat, stored, shape)
    return matrix.bcoo(), False


def transposed(a: SparseOperand) -> SparseOperand:
    if isinstance(a, Prepared):
        return a.T
    a = to_bcoo(a)
    if a.n_sparse != 2:
        a = from_operand(a).bcoo()
    with index_work(a.indices):
        indices = jnp.flip(a.indices, 1)
    return BCOO((a.data, indices), shape=a.shape[::-1])
