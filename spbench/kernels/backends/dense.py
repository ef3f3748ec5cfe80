"""The kernels for the dense layout, in which XLA's own product does most of the work.

That product takes every element, so it serves only while the unstored ones hold zero and meet
nothing infinite. Otherwise the columns go one at a time, with the unstored terms left out.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from ..operands.layouts import Layout, accumulator_dtype
from . import cpu


def matmul(
    values: jax.Array, x: jax.Array, stored: jax.Array, *, layout: Layout, transpose: bool
) -> jax.Array:
    def one_column(x: jax.Array) -> jax.Array:
        a, kept = (_as_matrix(array, layout) for array in (values, stored))
        wide = x.astype(accumulator_dtype(x.dtype))
        terms = jnp.where(kept, a * (wide if transpose else wide.mT), 0)
        return terms.sum(-2 if transpose else -1)[..., None].astype(x.dtype)

    if x.shape[-1] == 1:
        return one_column(x)
    return lax.cond(
        jnp.isfinite(x).all(),
        lambda: _product(_as_matrix(jnp.where(stored, values, 0), layout), x, transpose),
        lambda: _by_columns(one_column, x),
    )


def native_matmul(
    values: jax.Array, x: jax.Array, stored: jax.Array, *, layout: Layout, transpose: bool
) -> jax.Array:
    """On a CPU, to check the unstored elements costs far less than to copy the matrix."""
    one_column = functools.partial(
        cpu.dense_product, values, stored=stored, layout=layout, transpose=transpose
    )
    if x.shape[-1] == 1:
        return one_column(x)
    return lax.cond(
        cpu.is_zero_elsewhere(values, stored).all() & jnp.isfinite(x).all(),
        lambda: _product(_as_matrix(values, layout), x, transpose),
        lambda: _by_columns(one_column, x),
    )


def sampled_matmul(u: jax.Array, v: jax.Array, stored: jax.Array, *, layout: Layout) -> jax.Array:
    whole = _product(u, v.mT, False)
    return jnp.where(stored, whole.reshape(*whole.shape[:-2], stored.shape[-1]), 0)


def _as_matrix(slots: jax.Array, layout: Layout) -> jax.Array:
    return slots.reshape(*slots.shape[:-1], layout.rows, layout.cols)


def _product(a: jax.Array, x: jax.Array, transpose: bool) -> jax.Array:
    """As exact as the sparse kernels, on any platform."""
    wide = accumulator_dtype(x.dtype)
    out = jnp.matmul(a.mT if transpose else a, x, precision="highest", preferred_element_type=wide)
    return out.astype(x.dtype)


def _by_columns(one_column: Callable[[jax.Array], jax.Array], x: jax.Array) -> jax.Array:
    def write(i: jax.Array, out: jax.Array) -> jax.Array:
        column = one_column(lax.dynamic_slice_in_dim(x, i, 1, -1))
        return lax.dynamic_update_slice_in_dim(out, column, i, -1)

    column = jax.eval_shape(one_column, jnp.zeros_like(x, shape=(*x.shape[:-1], 1)))
    out = jnp.zeros_like(x, shape=(*column.shape[:-1], x.shape[-1]))
    return lax.fori_loop(0, x.shape[-1], write, out) if x.size else out
