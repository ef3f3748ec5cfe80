"""Reductions with NumPy's meaning, so unstored zeros count."""

import builtins
import math
from collections.abc import Sequence
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import zero_from_primal
from numpy.lib.array_utils import normalize_axis_tuple

from ..operands.conversion import (
    Operand,
    SparseOperand,
    arrays_of,
    as_matrix,
    batch_rank,
    checked,
    entries_of,
    is_sparse,
    merges_first,
    to_bcoo,
    todense,
)
from ..operands.layouts import (
    MAX_SIZE,
    Backend,
    Index,
    Kind,
    Layout,
    Matrix,
    accumulator_dtype,
    has_few_rows,
    ranked,
)
from ..operands.matrix_like import tracing_indices
from ..operands.prepared import Prepared
from ..operands.sharded import Sharded, ShardedRows, summed_over_devices
from ..primitives.entries import canonical, row_extremes
from ..primitives.linear import spread_rows, sum_rows
from ..promotion import lenient
from . import aggregation
from .planning import backend_for, computing_in, has_blocks, runs_dense, with_plans
from .products import matmul

Axis = int | Sequence[int] | None
Where = Literal["stored"] | None
_Entries = tuple[jax.Array, Index]


def sum(a: Operand, axis: Axis = None, *, backend: Backend = "auto") -> jax.Array:
    """The sum over `axis`, or over all axes, as a dense array. `a` may be sparse or dense."""
    return _reduce("sum", a, axis, backend)


def mean(
    a: Operand, axis: Axis = None, *, where: Where = None, backend: Backend = "auto"
) -> jax.Array:
    """The mean over `axis`, or over all axes, in which unstored zeros count.

    With `where="stored"` it is over the entries alone, and NaN where there is none.
    """
    return _reduce("mean", a, axis, backend, where)


def max(
    a: Operand, axis: Axis = None, *, where: Where = None, backend: Backend = "auto"
) -> jax.Array:
    """The maximum over `axis`, or over all axes, in which unstored zeros count.

    As for a dense array, tied elements share the gradient equally, unstored zeros among them.

    With `where="stored"` it is over the entries alone, stored zeros included. Where there is none
    it is -inf, or the type's least value. For a BCOO with dense axes, such as a graph's messages
    of shape (nodes, nodes, features), `axis=1` then gives the maximum over each node's neighbours.
    """
    return _reduce("max", a, axis, backend, where)


def min(
    a: Operand, axis: Axis = None, *, where: Where = None, backend: Backend = "auto"
) -> jax.Array:
    """The minimum over `axis`, or over all axes. See `max`."""
    return _reduce("min", a, axis, backend, where)


@lenient()
def _reduce(name: str, a: Operand, axis: Axis, backend: Backend, where: Where = None) -> jax.Array:
    if not (where is None or (isinstance(where, str) and where == "stored")):
        raise ValueError(f'{name}: `where` is "stored" or None. For a mask, use spbench.sparsify.')
    a = checked(name, a)
    backend = backend_for(backend, a)
    axes = tuple(range(a.ndim)) if axis is None else normalize_axis_tuple(axis, a.ndim)
    if not is_sparse(a):
        return getattr(jnp, name)(a, axes)
    if name in ("max", "min") and not where and any(a.shape[axis] == 0 for axis in axes):
        raise ValueError(f"{name}: an empty axis of shape {a.shape} has no {name}imum.")
    if where and name != "mean" and a.dtype.kind == "c":
        raise TypeError(f'{name} with where="stored" does not take {a.dtype}, which has no order.')
    return _reduce_sparse(a, name, tuple(sorted(axes)), backend, bool(where))


@tracing_indices(jax.jit, static_argnames=("name", "axes", "backend", "is_stored"), inline=True)
def _reduce_sparse(
    a: SparseOperand, name: str, axes: tuple[int, ...], backend: Backend, is_stored: bool
) -> jax.Array:
    dtype = jax.eval_shape(getattr(jnp, name), jax.ShapeDtypeStruct((1,), a.dtype)).dtype
    shape = [size for axis, size in enumerate(a.shape) if axis not in axes]
    length, largest = math.prod(a.shape[axis] for axis in axes), name == "max"
    # Pallas has no kernel for the entries alone, and was named only for its layout.
    general: Backend = "auto" if backend == "pallas" else backend
    has_vectors = aggregation.has_vectors(a, axes) and jnp.issubdtype(a.dtype, jnp.floating)
    if name in ("max", "min") and (is_stored or has_vectors):
        own = aggregation.stored_extremes(a, axes, largest, general)
        zero = jnp.zeros((), a.dtype)
        out = own.values if is_stored else aggregation.with_background(own, zero, length, largest)
    elif name in ("max", "min"):
        out = _extremes(a, axes, largest, backend)
    elif has_vectors:
        out = aggregation.vector_sums(to_bcoo(a), axes, backend)
    else:
        out = _sums(a, axes, dtype, backend)
    out = out.reshape(shape)
    if name == "mean":
        out = out / (aggregation.stored_counts(a, axes, general) if is_stored else float(length))
    return out.astype(dtype)


def _by_rows(a: SparseOperand, axes: tuple[int, ...], distinct: bool) -> Matrix:
    """`a` as matrices with a row for each element of the result.

    Unless `distinct` positions are needed, a row's entries may all share one column.
    """
    n_batch = builtins.min([batch_rank(a), *axes])
    kept = [axis for axis in range(n_batch, a.ndim) if axis not in axes]
    is_matrix = len(kept) == len(axes) == 1 and a.shape[axes[0]] <= MAX_SIZE
    return as_matrix(a, n_batch, kept, axes if distinct or is_matrix else ())


def _whole(a: SparseOperand) -> Matrix:
    """`a` as one matrix, for a total: the way round in which it is stored, if that is small."""
    axes = range(a.ndim)
    rows, cols = math.prod(a.shape[:-1]), math.prod(a.shape[-1:])
    if has_few_rows(builtins.max(rows, cols), arrays_of(a)[0].size):
        return as_matrix(a, 0, axes[:-1], axes[-1:])._replace(transposed=False)
    # A total does not care where entries lie, so they move into one row, with a zero to spare.
    values, positions, stored = entries_of(to_bcoo(a), 0)
    cols = len(values) + 1
    ranks = jnp.where(stored, ranked(list(positions.values())), cols)
    indices = jnp.stack([jnp.zeros_like(ranks), ranks], axis=1)
    return Matrix(values, (indices,), Layout(Kind.COO, 1, cols))


def _sums(a: SparseOperand, axes: tuple[int, ...], dtype: np.dtype, backend: Backend) -> jax.Array:
    if isinstance(a, Sharded) and axes:
        return summed_over_devices(lambda part: _sums(part, axes, dtype, backend), a)
    if axes and (isinstance(a, ShardedRows) or runs_dense(a, backend)):
        along = a if axes[-1] == 1 else a.T
        sums = matmul(along, jnp.ones(along.shape[1], accumulator_dtype(dtype)), backend=backend)
        return sums.sum() if len(axes) == 2 else sums
    if has_blocks(a) and not axes:
        return todense(a)
    merges = merges_first(a)
    # A total goes by way of row sums where they are few: it needs no new indices, and rounds less.
    few_rows = a.ndim == 2 and a.shape[0] <= 4 * a.nse and builtins.max(a.shape) <= MAX_SIZE
    if len(axes) == a.ndim and (few_rows or merges or has_blocks(a)):
        return sum_rows(with_plans(computing_in(dtype, _whole(a), a, backend), a), backend).sum()
    matrix = computing_in(dtype, _by_rows(a, axes, merges), a, backend)
    return sum_rows(with_plans(matrix, a), backend)


def _extremes(
    a: SparseOperand, axes: tuple[int, ...], largest: bool, backend: Backend
) -> jax.Array:
    total = len(axes) == a.ndim
    matrix = _whole(a) if total else _by_rows(a, axes, distinct=True)
    matrix = matrix._replace(values=matrix.values.astype(accumulator_dtype(a.dtype)))
    if (
        matrix.transposed
        and not has_few_rows(matrix.layout.rows, matrix.values.shape[-1])
        and not isinstance(a, Prepared)
    ):
        matrix = canonical(matrix, backend)
    elif not isinstance(a, Prepared) or matrix.layout.kind == Kind.COO:
        # Merged the way round in which it is stored, which is likely to be sorted already.
        merged = canonical(matrix._replace(transposed=False), backend)
        matrix = merged._replace(transposed=matrix.transposed)
    layout, transposed = matrix.layout, matrix.transposed
    length = float(math.prod(a.shape[axis] for axis in axes))

    @jax.custom_jvp
    def extremes(values: jax.Array, index: Index) -> jax.Array:
        out = row_extremes(Matrix(values, index, layout, transposed), largest, backend)
        return (jnp.max if largest else jnp.min)(out, keepdims=True) if total else out

    @extremes.defjvp
    @lenient()
    def jvp(primals: _Entries, tangents: _Entries) -> tuple[jax.Array, jax.Array]:
        out, matrix = extremes(*primals), Matrix(*primals, layout, transposed)
        return out, _shared_among_ties(matrix, tangents[0], out, total, length, backend)

    return extremes(matrix.values, matrix.index)


def _shared_among_ties(
    matrix: Matrix, tangent: jax.Array, out: jax.Array, total: bool, length: float, backend: Backend
) -> jax.Array:
    """The tangent of the extremes `out`, of `length` elements each: by row, or the `total`."""
    values = matrix.values
    if not jnp.issubdtype(values.dtype, jnp.inexact):
        return zero_from_primal(out)

    def added(per_slot: jax.Array) -> jax.Array:
        sums = sum_rows(matrix._replace(values=per_slot.astype(values.dtype)), backend)
        return sums.sum(keepdims=True) if total else sums

    wins = values == (out if total else spread_rows(out, matrix, backend))
    ties = added(wins) + jnp.where(out == 0, length - added(jnp.ones_like(values)), 0)
    return added(jnp.where(wins, tangent, 0)) / ties
