"""The product, the sampled product and the sum as JAX primitives.

They are closed under differentiation. With y = A x, and s = u v' at A's positions:

    dA = (dy x') at A's positions      dx = A' dy
    du = dS v                          dv = dS' u
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters import ad

from ..backends import shapes
from ..operands.layouts import Backend, Index, Layout, Matrix, batch_shape, coordinates, slot_count
from .base import bind, define, define_multilinear


def multiply(a: Matrix, x: jax.Array, backend: Backend) -> jax.Array:
    """a @ x, for x of shape (*batch, n, columns) and of a's type."""
    return _multiply(
        a.values, x, *a.index, layout=a.layout, transpose=a.transposed, backend=backend
    )


def sample(u: jax.Array, v: jax.Array, layout: Layout, index: Index, backend: Backend) -> jax.Array:
    """u[row] . v[col] for each slot, and 0 for padding."""
    return bind(sampled_matmul_p, u, v, *index, layout=layout, backend=backend)


def sum_rows(a: Matrix, backend: Backend) -> jax.Array:
    return bind(sum_p, a.values, *a.index, layout=a.layout, transpose=a.transposed, backend=backend)


def spread_rows(per_row: jax.Array, a: Matrix, backend: Backend) -> jax.Array:
    """For each of a's slots its row's number from `per_row`, and 0 for padding."""
    others = a.shape[1]
    if others > slot_count(a.layout, a.index):  # A vector of ones would outweigh the matrix.
        rows = coordinates(a.layout, a.index)[a.transposed]
        zero = jnp.zeros_like(per_row, shape=(*per_row.shape[:-1], 1))
        return jnp.take_along_axis(jnp.concatenate([per_row, zero], -1), rows, -1, mode="clip")
    ones = jnp.ones((1,) * (per_row.ndim - 1) + (others, 1), per_row.dtype)
    u, v = (ones, per_row[..., None]) if a.transposed else (per_row[..., None], ones)
    return sample(u, v, a.layout, a.index, backend)


def _multiply(
    values: jax.Array, x: jax.Array, *index: jax.Array, layout: Layout, **params: object
) -> jax.Array:
    varying = np.broadcast_shapes(values.shape[:-1], batch_shape(layout, index))
    shared = [axis for axis, size in enumerate(varying) if size == 1 and x.shape[axis] != 1]
    if not shared:
        return bind(matmul_p, values, x, *index, layout=layout, **params)
    # Where the batch shares one matrix, its items become more columns of a single product.
    trailing = range(-len(shared) - 1, -1)
    moved = jnp.moveaxis(x, shared, trailing)
    columns = moved.shape[-len(shared) - 1 :]
    kept = [1 if axis in shared else size for axis, size in enumerate(x.shape[:-1])]
    wide = moved.reshape(*kept, math.prod(columns))
    out = bind(matmul_p, values, wide, *index, layout=layout, **params).squeeze(shared)
    return jnp.moveaxis(out.reshape(*out.shape[:-1], *columns), trailing, shared)


def _matmul_transpose(
    dy: jax.Array,
    values: jax.Array,
    x: jax.Array,
    *index: jax.Array,
    layout: Layout,
    transpose: bool,
    backend: Backend,
) -> tuple[jax.Array | None, jax.Array | None]:
    if ad.is_undefined_primal(values):
        u, v = (x, dy) if transpose else (dy, x)
        return sample(u, v, layout, index, backend), None
    return None, multiply(Matrix(values, index, layout, not transpose), dy, backend)


def _sampled_transpose(
    ds: jax.Array, u: jax.Array, v: jax.Array, *index: jax.Array, layout: Layout, backend: Backend
) -> tuple[jax.Array | None, jax.Array | None]:
    matrix = Matrix(ds, index, layout)
    if ad.is_undefined_primal(u):
        return multiply(matrix, v, backend), None
    return None, multiply(matrix.T, u, backend)


def _sum_transpose(
    dy: jax.Array,
    values: jax.Array,
    *index: jax.Array,
    layout: Layout,
    transpose: bool,
    backend: Backend,
) -> tuple[jax.Array]:
    return (spread_rows(dy, Matrix(values, index, layout, transpose), backend),)


matmul_p = define("matmul", shapes.product, rebind=_multiply)
sampled_matmul_p = define("sampled_matmul", shapes.sampled)
sum_p = define("sum", shapes.per_row)

define_multilinear(matmul_p, 2, _matmul_transpose)
define_multilinear(sampled_matmul_p, 2, _sampled_transpose)
define_multilinear(sum_p, 1, _sum_transpose)
