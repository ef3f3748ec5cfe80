"""The kernels in plain JAX, for any platform and type."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from .formats import Index, Kind, Layout, Matrix, coordinates

# Entries are taken in chunks, so that no temporary has more elements than this.
_CHUNK_ELEMENTS = 2**20


def matmul(
    values: jax.Array, x: jax.Array, *index: jax.Array, layout: Layout, transpose: bool
) -> jax.Array:
    to, source, size = _oriented(layout, index, transpose)
    columns = x.shape[-1]
    chunk = _chunk_size(to.shape[-1], columns, values.shape[:-1], x.shape[:-2], to.shape[:-1])

    def one(values: jax.Array, x: jax.Array, to: jax.Array, source: jax.Array) -> jax.Array:
        def add_chunk(out: jax.Array, start: jax.Array, length: int) -> jax.Array:
            scale, rows, cols = (
                lax.dynamic_slice_in_dim(array, start, length) for array in (values, to, source)
            )
            return out.at[rows].add(scale[:, None] * x.at[cols].get(mode="clip"), mode="drop")

        out = jnp.zeros_like(values, shape=(size, columns))
        return _fold_chunks(add_chunk, out, len(values), chunk) if x.size and size else out

    return jnp.vectorize(one, signature="(s),(n,k),(s),(s)->(m,k)")(values, x, to, source)


def sum(values: jax.Array, *index: jax.Array, layout: Layout, transpose: bool) -> jax.Array:
    to, _, size = _oriented(layout, index, transpose)

    def one(values: jax.Array, to: jax.Array) -> jax.Array:
        return added_at(to, values, (size,))

    return jnp.vectorize(one, signature="(s),(s)->(m)")(values, to)


def sampled_matmul(u: jax.Array, v: jax.Array, *index: jax.Array, layout: Layout) -> jax.Array:
    rows, cols = coordinates(layout, index)
    chunk = _chunk_size(rows.shape[-1], u.shape[-1], u.shape[:-2], v.shape[:-2], rows.shape[:-1])

    def one(u: jax.Array, v: jax.Array, rows: jax.Array, cols: jax.Array) -> jax.Array:
        def write_chunk(out: jax.Array, start: jax.Array, length: int) -> jax.Array:
            i, j = (lax.dynamic_slice_in_dim(array, start, length) for array in (rows, cols))
            terms = u.at[i].get(mode="clip") * v.at[j].get(mode="clip")
            dots = jnp.where(i < layout.rows, terms.sum(axis=1, dtype=u.dtype), 0)
            return lax.dynamic_update_slice_in_dim(out, dots, start, 0)

        out = jnp.zeros_like(u, shape=rows.shape)
        return _fold_chunks(write_chunk, out, len(rows), chunk) if u.size and v.size else out

    return jnp.vectorize(one, signature="(m,k),(n,k),(s),(s)->(s)")(u, v, rows, cols)


def merge_repeats(matrix: Matrix) -> Matrix:
    """The same matrix as sorted COO in which no position repeats. Freed slots become padding."""
    layout = matrix.layout._replace(kind=Kind.COO)

    def one(values: jax.Array, rows: jax.Array, cols: jax.Array) -> tuple[jax.Array, jax.Array]:
        rows, cols, order = lax.sort((rows, cols, lax.iota(rows.dtype, len(rows))), num_keys=2)
        begins = (rows != jnp.roll(rows, 1)) | (cols != jnp.roll(cols, 1))
        slots = jnp.cumsum(begins.at[:1].set(False))
        padding = jnp.array([layout.rows, layout.cols], rows.dtype)
        indices = jnp.tile(padding, (len(rows), 1)).at[slots].set(jnp.stack([rows, cols], 1))
        return added_at(slots, values[order], values.shape), indices

    values, indices = jnp.vectorize(one, signature="(s),(s),(s)->(s),(s,two)")(
        matrix.values, *coordinates(matrix.layout, matrix.index)
    )
    return Matrix(values, (indices,), layout, matrix.transposed)


def added_at(positions: Any, values: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """Zeros with `values` added at those of `positions` that are in range."""
    target = jnp.zeros_like(values, shape=shape).at[positions]
    return (target.max if values.dtype == jnp.bool_ else target.add)(values, mode="drop")


def _oriented(layout: Layout, index: Index, transpose: bool) -> tuple[jax.Array, jax.Array, int]:
    """Each slot's row in the result and in the dense operand, and the result's row count."""
    rows, cols = coordinates(layout, index)
    return (cols, rows, layout.cols) if transpose else (rows, cols, layout.rows)


def _chunk_size(slots: int, columns: int, *batch_shapes: tuple[int, ...]) -> int:
    per_slot = columns * math.prod(jnp.broadcast_shapes(*batch_shapes))
    # With one column a temporary is no larger than the values.
    return max(slots if columns == 1 else _CHUNK_ELEMENTS // max(per_slot, 1), 1)


def _fold_chunks(
    step: Callable[..., jax.Array], carry: jax.Array, total: int, chunk: int
) -> jax.Array:
    whole, rest = divmod(total, chunk)
    if whole == 1:
        carry = step(carry, 0, chunk)
    elif whole:
        carry = lax.fori_loop(0, whole, lambda i, carry: step(carry, i * chunk, chunk), carry)
    return step(carry, whole * chunk, rest) if rest else carry
