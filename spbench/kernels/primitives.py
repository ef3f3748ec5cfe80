"""The product, the sampled product and the sum as JAX primitives.

They are closed under differentiation. With y = A x, and s = u v' at A's positions:

    dA = (dy x') at A's positions      dx = A' dy
    du = dS v                          dv = dS' u
"""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad

from . import cpu, xla
from .formats import Backend, Index, Layout, Matrix, batch_shape, coordinates, slot_count
from .primitive_base import bind, define


def multiply(a: Matrix, x: jax.Array, backend: Backend) -> jax.Array:
    """a @ x, for x of shape (*batch, n, columns) and of a's type."""
    return _multiply(
        a.values, x, *a.index, layout=a.layout, transpose=a.transposed, backend=backend
    )


def sample(u: jax.Array, v: jax.Array, layout: Layout, index: Index, backend: Backend) -> jax.Array:
    """u[row] . v[col] for each slot, and 0 for padding."""
    return _sample(u, v, *index, layout=layout, backend=backend)


def sum_rows(a: Matrix, backend: Backend) -> jax.Array:
    return _sum(a.values, *a.index, layout=a.layout, transpose=a.transposed, backend=backend)


def _multiply(values: jax.Array, x: jax.Array, *index: jax.Array, **params: Any) -> jax.Array:
    varying = np.broadcast_shapes(values.shape[:-1], batch_shape(params["layout"], index))
    shared = [axis for axis, size in enumerate(varying) if size == 1 and x.shape[axis] != 1]
    if not shared:
        return bind(matmul_p, values, x, *index, **params)
    # Where the batch shares one matrix, its items become more columns of a single product.
    trailing = range(-len(shared) - 1, -1)
    moved = jnp.moveaxis(x, shared, trailing)
    columns = moved.shape[-len(shared) - 1 :]
    kept = [1 if axis in shared else size for axis, size in enumerate(x.shape[:-1])]
    out = bind(matmul_p, values, moved.reshape(*kept, math.prod(columns)), *index, **params)
    out = out.squeeze(shared)
    return jnp.moveaxis(out.reshape(*out.shape[:-1], *columns), trailing, shared)


def _sample(*operands: jax.Array, **params: Any) -> jax.Array:
    return bind(sampled_matmul_p, *operands, **params)


def _sum(*operands: jax.Array, **params: Any) -> jax.Array:
    return bind(sum_p, *operands, **params)


def _matmul_shape(
    values: Any, x: Any, *index: Any, layout: Layout, transpose: bool, backend: Backend
) -> tuple[int, ...]:
    batch = np.broadcast_shapes(values.shape[:-1], x.shape[:-2], batch_shape(layout, index))
    return (*batch, layout.cols if transpose else layout.rows, x.shape[-1])


def _sampled_shape(
    u: Any, v: Any, *index: Any, layout: Layout, backend: Backend
) -> tuple[int, ...]:
    batch = np.broadcast_shapes(u.shape[:-2], v.shape[:-2], batch_shape(layout, index))
    return (*batch, slot_count(layout, index))


def _sum_shape(
    values: Any, *index: Any, layout: Layout, transpose: bool, backend: Backend
) -> tuple[int, ...]:
    batch = np.broadcast_shapes(values.shape[:-1], batch_shape(layout, index))
    return (*batch, layout.cols if transpose else layout.rows)


def _matmul_transpose(
    dy: Any, values: Any, x: Any, *index: Any, layout: Layout, transpose: bool, backend: Backend
) -> tuple[Any, Any]:
    if ad.is_undefined_primal(values):
        u, v = (x, dy) if transpose else (dy, x)
        return sample(u, v, layout, index, backend), None
    return None, multiply(Matrix(values, index, layout, not transpose), dy, backend)


def _sampled_transpose(
    ds: Any, u: Any, v: Any, *index: Any, layout: Layout, backend: Backend
) -> tuple[Any, Any]:
    matrix = Matrix(ds, index, layout)
    if ad.is_undefined_primal(u):
        return multiply(matrix, v, backend), None
    return None, multiply(matrix.T, u, backend)


def _sum_transpose(
    dy: Any, values: Any, *index: Any, layout: Layout, transpose: bool, backend: Backend
) -> tuple[Any]:
    others = layout.rows if transpose else layout.cols
    if others > slot_count(layout, index):  # A vector of ones would outweigh the matrix.
        kept = coordinates(layout, index)[transpose]
        zero = jnp.zeros_like(dy, shape=(*dy.shape[:-1], 1))
        return (jnp.take_along_axis(jnp.concatenate([dy, zero], axis=-1), kept, -1, mode="clip"),)
    ones = jnp.ones((1,) * (dy.ndim - 1) + (others, 1), dy.dtype)
    u, v = (ones, dy[..., None]) if transpose else (dy[..., None], ones)
    return (sample(u, v, layout, index, backend),)


def define_multilinear(primitive: Primitive, arity: int, transpose_rule: Any) -> None:
    """Derivatives of a primitive that is linear in each of its first `arity` operands."""

    def jvp(primals: Sequence[Any], tangents: Sequence[Any], **params: Any) -> tuple[Any, Any]:
        out = primitive.bind(*primals, **params)
        terms = [
            bind(primitive, *primals[:i], tangent, *primals[i + 1 :], **params)
            for i, tangent in enumerate(tangents[:arity])
            if not isinstance(tangent, ad.Zero)
        ]
        if not terms:
            return out, ad.Zero(jax.typeof(out).to_tangent_aval())
        return out, sum(terms[1:], start=terms[0])

    def transpose(cotangent: Any, *operands: Any, **params: Any) -> list[Any]:
        results: list[Any] = [None] * len(operands)
        if not isinstance(cotangent, ad.Zero):
            for i, result in enumerate(transpose_rule(cotangent, *operands, **params)):
                if result is not None:
                    results[i] = _unbroadcast(result, operands[i].aval.shape)
        return results

    ad.primitive_jvps[primitive] = jvp
    ad.primitive_transposes[primitive] = transpose


def _unbroadcast(cotangent: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    shared = tuple(axis for axis, size in enumerate(shape) if size != cotangent.shape[axis])
    return cotangent.sum(shared, keepdims=True) if shared else cotangent


matmul_p = define("spbench_matmul", _matmul_shape, _multiply, on_cpu=cpu.matmul, in_xla=xla.matmul)
sampled_matmul_p = define(
    "spbench_sampled_matmul",
    _sampled_shape,
    _sample,
    on_cpu=cpu.sampled_matmul,
    in_xla=xla.sampled_matmul,
)
sum_p = define("spbench_sum", _sum_shape, _sum, on_cpu=cpu.sum, in_xla=xla.sum)

define_multilinear(matmul_p, 2, _matmul_transpose)
define_multilinear(sampled_matmul_p, 2, _sampled_transpose)
define_multilinear(sum_p, 1, _sum_transpose)
