"""Reductions with NumPy's meaning, so unstored zeros count."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from . import primitives
from .formats import MAX_SIZE, Backend, Matrix
from .operands import (
    SparseOperand,
    as_matrix,
    backend_for,
    batch_rank,
    checked,
    computing_in,
    is_sparse,
)

Axis = int | Sequence[int] | None


def sum(a: Any, axis: Axis = None, *, backend: Backend = "auto") -> jax.Array:
    """The sum over `axis`, or over all axes, as a dense array. `a` may be sparse or dense."""
    a = checked("sum", a)
    backend, axes = backend_for(backend, a), _axes(a, axis)
    if not is_sparse(a):
        return jnp.sum(a, axes)
    return _sum(a, axes, _result_dtype(jnp.sum, a), backend)


def _axes(a: Any, axis: Axis) -> tuple[int, ...]:
    return tuple(range(a.ndim)) if axis is None else normalize_axis_tuple(axis, a.ndim)


def _result_dtype(reduction: Any, a: SparseOperand) -> np.dtype:
    if jnp.issubdtype(a.dtype, jnp.inexact):
        return a.dtype
    return jax.eval_shape(reduction, jax.ShapeDtypeStruct((1,), a.dtype)).dtype


def _by_rows(a: SparseOperand, axes: tuple[int, ...], distinct: bool) -> Matrix:
    """`a` as matrices with a row for each element of the result.

    Unless `distinct` positions are needed, a row's entries may all share one column.
    """
    n_batch = min([batch_rank(a), *axes])
    kept = [axis for axis in range(n_batch, a.ndim) if axis not in axes]
    is_matrix = len(kept) == len(axes) == 1 and a.shape[axes[0]] <= MAX_SIZE
    return as_matrix(a, n_batch, kept, axes if distinct or is_matrix else ())


@functools.partial(jax.jit, static_argnames=("axes", "dtype", "backend"), inline=True)
def _sum(a: SparseOperand, axes: tuple[int, ...], dtype: np.dtype, backend: Backend) -> jax.Array:
    shape = [size for axis, size in enumerate(a.shape) if axis not in axes]
    # A total goes by way of row sums where they are few: it needs no new indices, and rounds less.
    if a.ndim == len(axes) == 2 and max(a.shape) <= min(a.nse, MAX_SIZE):
        matrix = as_matrix(a, 0, [0], [1])._replace(transposed=False)
        return primitives.sum_rows(computing_in(dtype, matrix, a), backend).sum().astype(dtype)
    matrix = _by_rows(a, axes, distinct=a.dtype == np.bool_)
    return primitives.sum_rows(computing_in(dtype, matrix, a), backend).reshape(shape).astype(dtype)
