"""`matmul` and `sampled_matmul`."""

import dataclasses
import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.sparse import BCOO

from ..operands.conversion import (
    Operand,
    SparseOperand,
    arrays_of,
    as_matrix,
    batch_rank,
    check_indices,
    checked,
    is_sparse,
    to_bcoo,
)
from ..operands.layouts import Backend, Matrix, accumulator_dtype
from ..operands.matrix_like import tracing_indices
from ..operands.prepared import Prepared
from ..operands.sharded import Sharded, ShardedRows, summed_over_devices
from ..primitives import linear
from ..promotion import lenient
from .planning import (
    backend_for,
    computing_in,
    for_product,
    has_blocks,
    kernel_dtype,
    runs_dense,
    with_plans,
)
from .sparse_products import sparse_matmul


@lenient()
def matmul(a: Operand, b: Operand, *, nse: int | None = None, backend: Backend = "auto") -> Any:
    """`jnp.matmul` where either operand may be a BCOO, a BCSR or a `Prepared`.

    The result is dense, or a BCOO if both are sparse.

    A sparse result has no repeats, and holds every position that some term reaches, even where
    the terms cancel. Its memory never grows with the number of terms, and its derivatives are
    for the operands' stored values. The `xla` back end gives NaN for a product of over 2**30
    terms.

    Args:
        a, b: The operands. Batch axes broadcast and types promote as in `jnp.matmul`.
        nse: The room for entries in a sparse result. It is needed only if a BCOO's or BCSR's
            indices are traced. Then spare room becomes padding, too little gives NaN values, and
            integers, which cannot show that, are refused. Otherwise too little is a ValueError.
        backend: "native", "pallas", "xla", or "auto" for the fastest that can run the product.
    """
    a, b = checked("matmul", a), checked("matmul", b)
    backend = backend_for(backend, a, b)
    _check_shapes("matmul", a.shape, b.shape)
    if is_sparse(a) and is_sparse(b):
        return sparse_matmul(a, b, nse, backend)
    if is_sparse(a):
        return _sparse_dense(for_product(a, b.shape), b, sparse_first=True, backend=backend)
    if is_sparse(b):
        return _sparse_dense(for_product(b, a.shape), a, sparse_first=False, backend=backend)
    return jnp.matmul(a, b)  # type: ignore[arg-type]


@lenient()
def sampled_matmul(
    u: Operand, v: Operand, pattern: SparseOperand, *, backend: Backend = "auto"
) -> BCOO:
    """`u @ v` at the stored positions of `pattern`, as a BCOO with the same indices.

    The pattern's values play no part. Padding gets 0, and each copy of a repeated position gets
    the full value, as it does in a gradient.
    """
    u, v = checked("sampled_matmul", u), checked("sampled_matmul", v)
    if is_sparse(u) or is_sparse(v) or not is_sparse(pattern):
        raise TypeError(
            "sampled_matmul takes two dense arrays and a BCOO, BCSR or Prepared pattern, not "
            + ", ".join(type(x).__name__ for x in (u, v, pattern))
        )
    check_indices("sampled_matmul", pattern)
    batch = _check_shapes("sampled_matmul", u.shape, v.shape)
    if (
        min(u.ndim, v.ndim, pattern.ndim) < 2
        or (u.shape[-2], v.shape[-1]) != pattern.shape[-2:]
        or len(batch) > pattern.ndim - 2
        or any(n not in (1, m) for n, m in zip(batch[::-1], pattern.shape[-3::-1], strict=False))
    ):
        raise ValueError(
            f"sampled_matmul: the product of shapes {u.shape} and {v.shape} does not have the "
            f"pattern's shape, {pattern.shape}."
        )
    return _sampled(u, v, pattern, backend_for(backend, pattern))


def _check_shapes(caller: str, a: tuple[int, ...], b: tuple[int, ...]) -> tuple[int, ...]:
    """Returns the batch shape of the product."""
    problem = f"{caller}: cannot multiply shapes {a} and {b}"
    if not a or not b:
        raise ValueError(f"{problem}: a scalar has no axis to contract.")
    if a[-1] != b[-min(len(b), 2)]:
        raise ValueError(f"{problem}: the contracted sizes differ.")
    try:
        return np.broadcast_shapes(a[:-2], b[:-2])
    except ValueError:
        raise ValueError(f"{problem}: the batch axes do not broadcast.") from None


@tracing_indices(jax.jit, static_argnames=("sparse_first", "backend"), inline=True)
def _sparse_dense(
    a: SparseOperand, x: jax.Array, sparse_first: bool, backend: Backend
) -> jax.Array:
    dtype = jnp.result_type(arrays_of(a)[0], x)
    if isinstance(a, Sharded):
        wide = x.astype(accumulator_dtype(dtype))
        product = functools.partial(_sparse_dense, sparse_first=sparse_first, backend=backend)
        return summed_over_devices(product, a, wide).astype(dtype)
    if isinstance(a, ShardedRows):
        axis = max(x.ndim - 1 - sparse_first, 0)
        wide = jnp.moveaxis(x, axis, 0).astype(accumulator_dtype(dtype))
        out = (a if sparse_first else a.T).times(wide, functools.partial(_block_product, backend))
        return jnp.moveaxis(out, 0, axis).astype(dtype)
    is_vector = x.ndim == 1
    # x @ a is made as (a' @ x')'.
    x = x[:, None] if is_vector else x if sparse_first else x.mT
    out = _batched_product(a, x.astype(kernel_dtype(dtype, a, backend)), not sparse_first, backend)
    out = out if sparse_first else out.mT
    sparse_axis, dense_axis = (-2, -1) if sparse_first else (-1, -2)
    dropped = [sparse_axis] * (a.ndim == 1) + [dense_axis] * is_vector
    return out.squeeze(dropped).astype(dtype)


def _block_product(backend: Backend, a: SparseOperand, x: jax.Array, transpose: bool) -> jax.Array:
    out = _batched_product(a, x.reshape(len(x), math.prod(x.shape[1:])), transpose, backend)
    return out.reshape(len(out), *x.shape[1:])


def _batched_product(
    a: SparseOperand, x: jax.Array, transpose: bool, backend: Backend
) -> jax.Array:
    """a @ x, or a' @ x. A vector `a` is taken as a row either way."""
    lead = max(a.ndim - 2, 0)
    extra = max(x.ndim - 2 - lead, 0)
    x = x.reshape((1,) * (extra + lead + 2 - x.ndim) + x.shape)
    n_batch = batch_rank(a)
    out_axes, contracted = ([], [0]) if a.ndim == 1 else ([lead], [lead + 1])
    if transpose and a.ndim > 1:
        out_axes, contracted = contracted, out_axes
    # Leading axes that `a` stores sparsely fold into one tall or block-diagonal matrix.
    folded = [axis for axis in range(n_batch, lead) if a.shape[axis] != 1]
    paired = [axis for axis in folded if x.shape[extra + axis] != 1]
    if runs_dense(a, backend):
        matrix = a._matrix(as_laid_out=True)
        matrix = matrix.T if transpose else matrix
    else:
        matrix = as_matrix(a, n_batch, folded + out_axes, paired + contracted)
    matrix = with_plans(computing_in(x.dtype, matrix, a, backend), a)
    matrix = matrix._replace(values=matrix.values.astype(x.dtype))
    matrix = _with_axes(matrix, extra, lead - n_batch - len(folded))

    source = [extra + axis for axis in folded]
    target = range(-len(folded) - 2, -2)
    x = jnp.moveaxis(x, source, target)
    split = x.ndim - len(folded) - 2
    x = x.reshape(*x.shape[:split], math.prod(x.shape[split:-1]), x.shape[-1])
    out = linear.multiply(matrix, x, backend)
    rows = [a.shape[axis] for axis in folded + out_axes] or [1]
    return jnp.moveaxis(out.reshape(*out.shape[:-2], *rows, out.shape[-1]), target, source)


def _with_axes(matrix: Matrix, before: int, after: int) -> Matrix:
    """Adds shared batch axes around those that the matrix has."""
    rank = matrix.values.ndim - 1

    def expand(x: jax.Array) -> jax.Array:
        return x.reshape((1,) * before + x.shape[:rank] + (1,) * after + x.shape[rank:])

    return matrix._replace(values=expand(matrix.values), index=tuple(map(expand, matrix.index)))


@tracing_indices(jax.jit, static_argnames="backend", inline=True)
def _sampled(u: jax.Array, v: jax.Array, pattern: SparseOperand, backend: Backend) -> BCOO:
    dtype = jnp.result_type(u, v)
    if has_blocks(pattern) and backend != "native":
        return _sampled_blocks(u, v, pattern, dtype, backend)
    # A Prepared's rows serve as well as its positions, which are then listed only if they are used.
    by_rows = pattern._by_rows() if isinstance(pattern, Prepared) else None
    pattern = to_bcoo(pattern)
    lead, n_batch = pattern.ndim - 2, batch_rank(pattern)

    def factor(x: jax.Array, own_axis: int) -> tuple[jax.Array, list[int]]:
        """Folds the leading axes that the pattern stores sparsely into the rows of `x`."""
        x = x.reshape((1,) * (pattern.ndim - x.ndim) + x.shape).astype(accumulator_dtype(dtype))
        axes = [axis for axis in range(n_batch, lead) if x.shape[axis] != 1]
        rows = math.prod(x.shape[n_batch:-1])
        return x.reshape(*x.shape[:n_batch], rows, x.shape[-1]), [*axes, own_axis]

    (u, row_axes), (v, col_axes) = factor(u, lead), factor(v.mT, lead + 1)
    matrix = with_plans(as_matrix(by_rows or pattern, n_batch, row_axes, col_axes), by_rows)
    u, v = (v, u) if matrix.transposed else (u, v)
    values = linear.sample(u, v, matrix.layout, matrix.index, backend).astype(dtype)
    inner = (*pattern.shape[n_batch : pattern.n_batch], *pattern.data.shape[pattern.n_batch :])
    return BCOO(
        (values.reshape(*values.shape[:-1], *inner), pattern.indices),
        shape=pattern.shape,
        indices_sorted=pattern.indices_sorted,
        unique_indices=pattern.unique_indices,
    )


def _sampled_blocks(
    u: jax.Array, v: jax.Array, pattern: Prepared, dtype: np.dtype, backend: Backend
) -> BCOO:
    matrix = pattern._matrix()
    factors = [x.astype(kernel_dtype(dtype, pattern, backend)) for x in (u, v.T)]
    u, v = factors[::-1] if matrix.transposed else factors
    values = linear.sample(u, v, matrix.layout, matrix.index, backend)
    return dataclasses.replace(pattern, _values=values.astype(dtype)).tobcoo()
