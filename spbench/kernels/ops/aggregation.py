"""Reductions over the stored entries alone, which may be vectors, as a graph's messages are."""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_derivatives import zero_from_primal
from jax.experimental.sparse import BCOO

from ..operands.conversion import SparseOperand, as_matrix, to_bcoo
from ..operands.layouts import (
    MAX_SIZE,
    Backend,
    Kind,
    Layout,
    Matrix,
    accumulator_dtype,
    added_at,
    coordinates,
    lowest,
    ranked,
)
from ..primitives import entries, linear
from ..promotion import lenient


class Extremes(NamedTuple):
    """Each has the shape of the result."""

    values: jax.Array  # Where there is no entry, what any entry would beat.
    ties: jax.Array  # How many entries equal them.
    counts: jax.Array  # How many entries there are.


def has_vectors(a: SparseOperand, axes: tuple[int, ...]) -> bool:
    """Whether the entries have dense axes that a reduction over `axes` keeps."""
    return isinstance(a, BCOO) and a.n_dense > 0 and max(axes, default=a.ndim) < a.ndim - a.n_dense


def vector_sums(a: BCOO, axes: tuple[int, ...], backend: Backend) -> jax.Array:
    """As the product of the vectors with a matrix of ones."""
    vectors, pattern = _by_rows(a, axes)
    wide, count = vectors.astype(accumulator_dtype(vectors.dtype)), len(vectors)
    rows = coordinates(pattern.layout, pattern.index)[0]
    indices = jnp.stack([rows, jnp.arange(count, dtype=np.int32)], axis=1)
    layout = Layout(Kind.COO, pattern.shape[0], count)
    return linear.multiply(Matrix(jnp.ones(count, wide.dtype), (indices,), layout), wide, backend)


def stored_counts(a: SparseOperand, axes: tuple[int, ...], backend: Backend) -> jax.Array:
    vectors, pattern = _by_rows(a, axes)
    return _counts(a, axes, entries.sorting(pattern, backend)[0], vectors.shape[1])


@lenient()
def stored_extremes(
    a: SparseOperand, axes: tuple[int, ...], largest: bool, backend: Backend
) -> Extremes:
    vectors, pattern = _by_rows(a, axes)
    offsets, targets = entries.sorting(pattern, backend)
    # Integers add up in their own type, so True + True is True.
    is_float = jnp.issubdtype(a.dtype, jnp.floating)
    wide = vectors.astype(accumulator_dtype(a.dtype)) if is_float else vectors
    rows = coordinates(pattern.layout, pattern.index)[0]
    values, ties = _extremes(wide, targets, offsets, rows, largest, backend)
    counts = _counts(a, axes, offsets, vectors.shape[1])
    values = values.reshape(counts.shape).astype(a.dtype)
    values = jnp.where(counts > 0, values, lowest(a.dtype, largest))
    return Extremes(values, ties.reshape(counts.shape), counts)


@lenient()
def with_background(own: Extremes, fill: jax.Array, length: int, largest: bool) -> jax.Array:
    """The extremes of `length` elements each, of which those that are not stored hold `fill`."""
    others = jnp.where(own.counts < min(length, MAX_SIZE), fill, lowest(own.values.dtype, largest))
    best = (jnp.maximum if largest else jnp.minimum)(own.values, others)
    if not jnp.issubdtype(best.dtype, jnp.floating):
        return best
    weights = own.ties * (own.values == best), (float(length) - own.counts) * (others == best)
    share = lax.stop_gradient(weights[0] / jnp.maximum(sum(weights), 1)).astype(best.dtype)
    return _shared(lax.stop_gradient(best), own.values, others, share)


@jax.custom_jvp
def _shared(best: jax.Array, *_: jax.Array) -> jax.Array:
    """As for a dense array, tied elements share the derivative equally."""
    return best


@_shared.defjvp
def _shared_jvp(primals: tuple[jax.Array, ...], tangents: tuple[jax.Array, ...]) -> tuple:
    share, (_, own, others, _) = primals[-1], tangents
    mixed = jnp.where(share > 0, share * own, 0) + jnp.where(share < 1, (1 - share) * others, 0)
    return _shared(*primals), mixed


def _by_rows(a: SparseOperand, axes: tuple[int, ...]) -> tuple[jax.Array, Matrix]:
    """The entries' vectors, and their pattern with a row for each vector of the result."""
    width = 1
    if has_vectors(a, axes):
        assert isinstance(a, BCOO)
        width, first = math.prod(a.data.shape[a.n_batch + 1 :]), a.ndim - a.n_dense
        data = jnp.broadcast_to(a.data, (*a.shape[: a.n_batch], *a.data.shape[a.n_batch :]))
        a = BCOO(
            (jnp.zeros(data.shape[: a.n_batch + 1], np.float32), a.indices), shape=a.shape[:first]
        )
    else:
        a, data = to_bcoo(a), None
    kept = [axis for axis in range(a.ndim) if axis not in axes]
    if math.prod(a.shape[axis] for axis in axes) <= MAX_SIZE:
        pattern = as_matrix(a, 0, kept, axes)
    else:  # Only the order of the positions matters.
        pattern = as_matrix(a, 0, kept, ())
        places = [as_matrix(a, 0, [axis], ()).index[0][:, 0] for axis in axes]
        indices = pattern.index[0].at[:, 1].set(ranked(places))
        pattern = pattern._replace(
            index=(indices,), layout=pattern.layout._replace(cols=len(indices))
        )
    if pattern.transposed:
        layout = Layout(Kind.COO, *pattern.shape)
        pattern = Matrix(pattern.values, (pattern.index[0][:, ::-1],), layout)
    vectors = pattern.values if data is None else data
    return vectors.reshape(len(pattern.values), width), pattern


def _counts(a: SparseOperand, axes: tuple[int, ...], offsets: jax.Array, width: int) -> jax.Array:
    counts = jnp.broadcast_to(jnp.diff(offsets)[:, None], (len(offsets) - 1, width))
    return counts.reshape([size for axis, size in enumerate(a.shape) if axis not in axes])


@functools.partial(jax.custom_jvp, nondiff_argnums=(4, 5))
def _extremes(
    vectors: jax.Array,
    targets: jax.Array,
    offsets: jax.Array,
    _: jax.Array,
    largest: bool,
    backend: Backend,
) -> tuple[jax.Array, jax.Array]:
    return entries.segment_extremes(vectors, targets, offsets, largest, backend)[:2]


@_extremes.defjvp
@lenient()
def _extremes_jvp(largest: bool, backend: Backend, primals: tuple, tangents: tuple) -> tuple:
    (vectors, targets, offsets, rows), change = primals, tangents[0]
    values, ties = _extremes(*primals, largest, backend)
    nothing = zero_from_primal(ties)
    if not jnp.issubdtype(values.dtype, jnp.inexact):
        return (values, ties), (nothing, nothing)
    # XLA merges this call with the one above, through which higher derivatives go.
    wins = entries.segment_extremes(lax.stop_gradient(vectors), targets, offsets, largest, backend)[
        2
    ]
    total = added_at(rows, jnp.where(wins, change, 0), values.shape)
    return (values, ties), (total / jnp.maximum(ties, 1).astype(values.dtype), nothing)
