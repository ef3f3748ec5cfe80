"""Products and einsums."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.sparse import BCOO, BCSR

from ....kernels import matmul
from ....kernels.operands.layouts import unflattened
from ....kernels.ops.sparse_products import concrete_pattern
from ...jaxprs import JaxprEqn, Shape, bound, out_aval, shape_of
from ..entries import as_matrix, fits_flat, from_operand, placed, transposed
from ..interpreter import Result, Sparsifier
from ..values import Held, LazyProduct, Sparse, Unfilled
from .elementwise import combine
from .reductions import reduce
from .shapes import stretched, with_axes

# A product of dense matrices is put off when it is this many times larger than both of them.
_LAZY_GROWTH = 8


class _Side(NamedTuple):
    """An operand, with its axes by their part in the product."""

    x: Held
    batch: list[int]
    free: list[int]
    contracted: list[int]

    def sizes(self, axes: Sequence[int]) -> list[int]:
        return [shape_of(self.x)[axis] for axis in axes]


def _sides(eqn: JaxprEqn, *operands: Held) -> Iterator[_Side]:
    for x, contracted, batch in zip(operands, *eqn.params["dimension_numbers"], strict=True):
        free = [axis for axis in range(len(shape_of(x))) if axis not in (*batch, *contracted)]
        yield _Side(x, list(batch), free, list(contracted))


def _dot_general(interpreter: Sparsifier, eqn: JaxprEqn, left: Held, right: Held) -> Result:
    out = out_aval(eqn)
    if not isinstance(left, Sparse) and not isinstance(right, Sparse):
        return _dense_product(interpreter, eqn, left, right)
    operands = [_in_type(interpreter.dense.unfilled(x, eqn), out.dtype) for x in (left, right)]
    a, b = _sides(eqn, *operands)
    sparse = [side for side in (a, b) if isinstance(side.x, Sparse)]
    if not sparse:
        return bound(eqn, [interpreter.dense(x, eqn) for x in operands])[0]
    if not a.contracted or (len(sparse) == 2 and not a.free and not b.free):
        return _scaled(a, b)
    groups = [(s.x.shape, s.batch + s.free, s.batch + s.contracted) for s in sparse]
    if not all(fits_flat(*group) for group in groups):
        return NotImplemented
    if len(sparse) == 2:
        if (product := _sparse_sparse(a, b, out.shape)) is not NotImplemented:
            return product
        # The result's size is unknown, so the smaller operand becomes dense.
        if math.prod(a.x.shape) < math.prod(b.x.shape):
            a = a._replace(x=interpreter.dense(a.x, eqn))
        else:
            b = b._replace(x=interpreter.dense(b.x, eqn))
    if isinstance(a.x, Sparse):
        return _sparse_dense(a, b)
    a_free = range(len(a.batch), len(a.batch) + len(a.free))
    return jnp.moveaxis(_sparse_dense(b, a), range(-len(a.free), 0), a_free)


def _in_type(x: Unfilled, dtype: np.dtype) -> Unfilled:
    if not isinstance(x, Sparse):
        return jnp.asarray(x, dtype)
    return x if x.dtype == dtype else x.holding(x.values.astype(dtype))


def _sparse_dense(a: _Side, b: _Side) -> jax.Array:
    """The result's axes are the batch, then a's free ones, then b's."""
    assert isinstance(a.x, Sparse)
    matrix, flipped = as_matrix(a.x, a.batch + a.free, a.batch + a.contracted)
    x = jnp.asarray(b.x).transpose(b.batch + b.contracted + b.free)
    x = x.reshape(math.prod(b.sizes(b.batch + b.contracted)), math.prod(b.sizes(b.free)))
    out = matmul(x.T, matrix).T if flipped else matmul(matrix, x)
    return out.reshape(a.sizes(a.batch + a.free) + b.sizes(b.free))


def _sparse_sparse(a: _Side, b: _Side, shape: Shape) -> Result:
    assert isinstance(a.x, Sparse) and isinstance(b.x, Sparse)
    forms = [
        as_matrix(a.x, a.batch + a.free, a.batch + a.contracted),
        as_matrix(b.x, b.batch + b.contracted, b.free),
    ]
    if any(concrete_pattern(matrix) is None for matrix, _ in forms):
        return NotImplemented
    product = from_operand(matmul(*(transposed(m) if flipped else m for m, flipped in forms)))
    sizes = a.sizes(a.batch + a.free), b.sizes(b.free)
    if list(map(len, sizes)) == [1, 1]:
        return product
    (rows, cols), stored = product.coordinates()
    axes = unflattened(rows, sizes[0]) + unflattened(cols, sizes[1])
    return placed(product.values, axes, stored, shape)


def _scaled(a: _Side, b: _Side) -> Result:
    """An elementwise product of the operands, lined up, and its sum over the contracted axes."""
    gaps = [None] * len(a.free), [None] * len(b.free)
    operands = (
        with_axes(a.x, [*a.batch, *a.free, *gaps[1], *a.contracted]),
        with_axes(b.x, [*b.batch, *gaps[0], *b.free, *b.contracted]),
    )
    shape = np.broadcast_shapes(*(x.shape for x in operands))
    multiply = jnp.logical_and if operands[0].dtype == np.bool_ else jnp.multiply
    product = combine("mul", multiply, [stretched(x, shape) for x in operands], shape, site=())
    if not isinstance(product, Sparse) or not a.contracted:
        return product
    axes = range(len(shape) - len(a.contracted), len(shape))
    return reduce("sum", product, tuple(axes)).astype(product.dtype)


def _dense_product(interpreter: Sparsifier, eqn: JaxprEqn, left: Held, right: Held) -> Result:
    """A large product of thin matrices may be wanted at a sparse array's positions only."""
    out = out_aval(eqn)
    a, b = _sides(eqn, left, right)
    thin = out.size > _LAZY_GROWTH * (math.prod(shape_of(left)) + math.prod(shape_of(right)))
    if not thin or a.batch or len(a.free) != 1 or len(b.free) != 1:
        return NotImplemented
    left, right = (jnp.asarray(interpreter.dense(x, eqn)) for x in (left, right))
    u = left.transpose(a.free + a.contracted).reshape(out.shape[0], -1)
    v = right.transpose(b.contracted + b.free).reshape(-1, out.shape[1])
    precision = eqn.params["precision"]
    whole = functools.partial(jnp.matmul, precision=precision, preferred_element_type=out.dtype)
    return LazyProduct(out.shape, out.dtype, whole, (u, v))


def _stock(kind: type, interpreter: Sparsifier, eqn: JaxprEqn, *operands: Held) -> Result:
    """Stock JAX's product of a BCOO or BCSR that the function made or closed over."""
    buffers = tuple(jnp.asarray(interpreter.dense(x, eqn)) for x in operands[:-1])
    left = from_operand(kind(buffers, shape=eqn.params["lhs_spinfo"].shape))
    out = _dot_general(interpreter, eqn, left, operands[-1])
    # Stock JAX's result is dense, so no warning is due.
    return jnp.asarray(out.bcoo().todense()) if isinstance(out, Sparse) else out


RULES = {
    "bcoo_dot_general": functools.partial(_stock, BCOO),
    "bcsr_dot_general": functools.partial(_stock, BCSR),
    "dot_general": _dot_general,
}
