"""Sparse times sparse as JAX primitives, on canonical CSR.

`sparse_matmul` finds the pattern of C = A B with its values. Given all three patterns, the sum of
a[i,k] b[k,j] c[i,j] is linear in each of A, B and C, and `masked_matmul` gives its derivative for
any one from the other two. For C that is the product, and for A and B it is their gradient.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters import ad

from ..backends import shapes
from ..operands.layouts import Backend, Matrix
from ..promotion import lenient
from .base import Tangent, bind, define, define_multilinear, zero_tangent
from .entries import transposable

_C = 2


def multiply(
    a: Matrix, b: Matrix, offsets: jax.Array | None, nse: int, backend: Backend
) -> list[jax.Array]:
    """The values and sorted positions of a @ b, and its row offsets.

    Known `offsets` save a pass. If the last offset is above `nse`, the values are NaN.
    """
    sizes = (*a.shape, b.shape[1])
    known = jnp.zeros(0, np.int32) if offsets is None else offsets
    index, params = (*a.index, *b.index), {"sizes": sizes, "backend": backend}
    if not transposable.value:
        return bind(sparse_matmul_p, a.values, b.values, *index, known, nse=nse, **params)
    blanks = (jnp.zeros(x.values.shape, x.values.dtype) for x in (a, b))
    zeros, positions, ends = bind(sparse_matmul_p, *blanks, *index, known, nse=nse, **params)
    operands = a.values, b.values, *index, positions[..., 1], ends
    # The zeros are NaN where there was too little room.
    return [bind(masked_matmul_p, *operands, result=_C, **params) * (1 + zeros), positions, ends]


def on_pattern(
    a: Matrix, b: Matrix, cols: jax.Array, offsets: jax.Array, backend: Backend
) -> jax.Array:
    """The values of a @ b, whose whole pattern is known."""
    operands = a.values, b.values, *a.index, *b.index, cols, offsets
    return bind(
        masked_matmul_p, *operands, result=_C, sizes=(*a.shape, b.shape[1]), backend=backend
    )


@lenient()
def _product_jvp(
    primals: Sequence[jax.Array], tangents: Sequence[Tangent], nse: int, **params: object
) -> tuple[list[jax.Array], list[Tangent]]:
    results = _, positions, offsets = sparse_matmul_p.bind(*primals, nse=nse, **params)
    a, b, *index = *primals[:-1], positions[..., 1], offsets
    # Too small an `nse` shows in the derivatives as it does in the values.
    poison = jnp.where(offsets[..., -1:] > nse, jnp.nan, 1).astype(a.dtype)
    pairs = [] if isinstance(tangents[0], ad.Zero) else [(tangents[0] * poison, b)]
    pairs += [] if isinstance(tangents[1], ad.Zero) else [(a, tangents[1] * poison)]
    terms = [bind(masked_matmul_p, *pair, *index, result=_C, **params) for pair in pairs]
    changes: list[Tangent] = [zero_tangent(result) for result in results]
    if terms:
        changes[0] = sum(terms[1:], start=terms[0]) * poison
    return results, changes


def _masked_transpose(
    cotangent: jax.Array,
    first: jax.Array,
    second: jax.Array,
    *index: jax.Array,
    result: int,
    **params: object,
) -> tuple[jax.Array | None, jax.Array | None]:
    values = [first, second]
    values.insert(result, cotangent)
    wanted = next(i for i, value in enumerate(values) if ad.is_undefined_primal(value))
    del values[wanted]
    derivative = bind(masked_matmul_p, *values, *index, result=wanted, **params)
    return (derivative, None) if ad.is_undefined_primal(first) else (None, derivative)


sparse_matmul_p = define("sparse_matmul", shapes.sparse_product, multiple_results=True)
ad.primitive_jvps[sparse_matmul_p] = _product_jvp

masked_matmul_p = define("masked_matmul", shapes.masked_product)
define_multilinear(masked_matmul_p, 2, _masked_transpose)
