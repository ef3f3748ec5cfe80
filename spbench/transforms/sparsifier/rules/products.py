"""Products and einsums."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental.sparse import BCOO, BCSR

from ....kernels import matmul
from ....kernels.operands.layouts import unflattened
from ....kernels.ops.sparse_products import concrete_pattern
from ...jaxprs import JaxprEqn, out_aval, shape_of
from ..entries import (
    as_matrix,
    fits,
    fits_flat,
    from_operand,
    merge,
    of_vectors,
    placed,
    transposed,
)
from ..interpreter import Result, Sparsifier
from ..keys import is_square_diagonal
from ..lazy import factors_of, product_of
from ..nonfinite.cancellation import guarded
from ..values import Held, Lazy, LazyProduct, Sparse, Unfilled, compact, index_work
from .elementwise import casts_linearly, combine
from .positions.shapes import with_axes
from .reductions import apart, is_shifted, summed

# A product of dense matrices is put off when it is this many times larger than both of them.
_LAZY_GROWTH = 8
_Densify = Callable[..., jax.Array]


class _Side(NamedTuple):
    """An operand, with its axes by their part in the product."""

    x: Held
    batch: list[int]
    free: list[int]
    contracted: list[int]

    def sizes(self, axes: Sequence[int]) -> list[int]:
        return [shape_of(self.x)[axis] for axis in axes]


def sides_of(eqn: JaxprEqn, *operands: Held) -> Iterator[_Side]:
    for x, contracted, batch in zip(operands, *eqn.params["dimension_numbers"], strict=True):
        free = [axis for axis in range(len(shape_of(x))) if axis not in (*batch, *contracted)]
        yield _Side(x, list(batch), free, list(contracted))


def _dot_general(interpreter: Sparsifier, eqn: JaxprEqn, *operands: Held) -> Result:
    return guarded(
        interpreter.dense, eqn, functools.partial(_product_of, interpreter, eqn), operands
    )


def _product_of(interpreter: Sparsifier, eqn: JaxprEqn, left: Held, right: Held) -> Result:
    if (found := _through_factors(interpreter, eqn, left, right)) is not None:
        return found
    if not isinstance(left, Sparse) and not isinstance(right, Sparse):
        return _dense_product(interpreter, eqn, left, right)
    dtype, dense = out_aval(eqn).dtype, functools.partial(interpreter.dense, eqn=eqn)
    takes_fills = bool(eqn.params["dimension_numbers"][0][0]) and dtype != np.bool_
    operands = [
        x
        if takes_fills and is_shifted(x) and not isinstance(x.fill, Lazy)
        else interpreter.dense.unfilled(x, eqn)
        for x in (left, right)
    ]
    a, b = sides_of(eqn, *(in_type(x, dtype) for x in operands))
    if (found := _of_vectors(a, b, eqn)) is not None:
        return found
    if a.contracted and isinstance(a.x, Sparse) != isinstance(b.x, Sparse):
        own = a if isinstance(a.x, Sparse) else b
        is_expected = sum(n > 1024 for n in own.sizes(own.batch + own.free)) < 2
        interpreter.dense.make_room(out_aval(eqn), eqn, is_expected)
    return product(dense, a, b, eqn.params.get("precision"))


def _of_vectors(a: _Side, b: _Side, eqn: JaxprEqn) -> Sparse | None:
    """Entries that are vectors, times a small matrix, keep their pattern."""
    x = a.x
    if (
        not isinstance(x, Sparse)
        or x.leading is None
        or x.fill is not None
        or isinstance(b.x, Sparse)
    ):
        return None
    if a.batch or a.contracted != [len(x.shape) - 1] or len(b.free) > 1 or len(x.shape) < 3:
        return None
    if not out_aval(eqn).size or not fits(
        len(x.leading) * math.prod(b.sizes(b.free)), out_aval(eqn)
    ):
        return None
    numbers = ((1,), b.contracted), ((), ())
    out = lax.dot_general(x.vectors(), jnp.asarray(b.x), numbers, eqn.params.get("precision"))
    if not b.free:
        return x.of_vectors().holding(out)
    return of_vectors(out, x.of_vectors(), x.key if out.shape[1] == x.shape[-1] else None)


def _through_factors(interpreter: Sparsifier, eqn: JaxprEqn, *operands: Held) -> Result | None:
    """Of two matrices, one of which is a thin product or has one for its background."""
    out, sides = out_aval(eqn), list(sides_of(eqn, *operands))
    is_plain = all(len(s.contracted) == 1 and len(s.free) <= 1 and not s.batch for s in sides)
    if (
        not is_plain
        or eqn.outvars[0] in interpreter.watched.for_nans
        or any(x.dtype != out.dtype for x in operands)
    ):
        return None
    dense, precision = functools.partial(interpreter.dense, eqn=eqn), eqn.params.get("precision")
    for way in (1, -1):
        own, other = sides[::way]
        x, entries = own.x, None
        if is_shifted(x) and isinstance(x.fill, Lazy) and not isinstance(other.x, Sparse):
            entries, x = apart(x)
        if isinstance(x, Sparse) or compact(x) is not None or not (factors := factors_of(x)):
            continue
        u, v = factors[0], factors[1].T
        near, far = (u, v) if own.contracted == [0] else (v, u)
        rest = (
            other.x
            if is_shifted(other.x) and not isinstance(other.x.fill, Lazy)
            else interpreter.dense.unfilled(other.x, eqn)
        )
        inner = dense(product(dense, _Side(near, [], [1], [0]), other._replace(x=rest), precision))
        if other.free and entries is None and out.size > _LAZY_GROWTH * (far.size + inner.size):
            return product_of(*((far, inner) if way == 1 else (inner.T, far.T)), precision)
        interpreter.dense.make_room(out, eqn)
        result = jnp.matmul(far, inner, precision=precision)
        result = result if way == 1 else result.T
        if entries is None:
            return result
        return result + dense(
            product(dense, *(own._replace(x=entries), other._replace(x=rest))[::way])
        )
    return None


def in_type(x: Unfilled, dtype: np.dtype) -> Unfilled:
    if not isinstance(x, Sparse):
        return jnp.asarray(x, dtype)
    if x.dtype == dtype:
        return x
    x = x if casts_linearly(x.dtype, dtype) else merge(x)
    fill = None if x.fill is None else jnp.asarray(x.fill).astype(dtype)
    return dataclasses.replace(x, values=x.values.astype(dtype), fill=fill, source=None)


def product(dense: _Densify, a: _Side, b: _Side, precision: object = None) -> Result:
    """Of two sparse or ordinary arrays of one type."""
    sparse = [side for side in (a, b) if isinstance(side.x, Sparse)]
    if not sparse:
        numbers = (a.contracted, b.contracted), (a.batch, b.batch)
        return lax.dot_general(dense(a.x), dense(b.x), numbers, cast(Any, precision))
    if is_shifted(a.x) or is_shifted(b.x):
        return _shifted(dense, a, b, precision)
    if not a.contracted or (len(sparse) == 2 and not a.free and not b.free):
        return _scaled(a, b)
    groups = [(s.x.shape, s.batch + s.free, s.batch + s.contracted) for s in sparse]
    if not all(fits_flat(*group) for group in groups):
        return NotImplemented
    if len(sparse) == 2:
        for attempt in (_by_diagonal, _sparse_sparse):
            if (found := attempt(a, b)) is not NotImplemented:
                return found
        # The result's size is unknown, so the smaller operand becomes dense.
        left, right = ((math.prod(s.x.shape), not cast(Sparse, s.x).built) for s in sparse)
        remedy = (
            "For sparse times sparse, `prepare` both, and pick their rows with concrete indices"
        )
        if left < right:
            a = a._replace(x=dense(a.x, remedy=remedy))
        else:
            b = b._replace(x=dense(b.x, remedy=remedy))
    if isinstance(a.x, Sparse):
        return _sparse_dense(a, b)
    a_free = range(len(a.batch), len(a.batch) + len(a.free))
    return jnp.moveaxis(_sparse_dense(b, a), range(-len(a.free), 0), a_free)


def _shifted(dense: _Densify, a: _Side, b: _Side, precision: object) -> Result:
    """As for `(x - x.mean(0)) @ w`: the product of the entries, and a correction of low rank."""
    way = 1 if is_shifted(a.x) else -1
    own, other = (a, b)[::way]
    entries, whole = apart(cast(Sparse, own.x))
    fill = cast(jax.Array, whole)
    # Along a contracted axis where the fill is constant, the other operand is only summed.
    pairs = zip(own.contracted, other.contracted, strict=True)
    axes, rest = [axis for mine, axis in pairs if fill.shape[mine] == 1], other.x
    if axes:
        sums = summed(rest, axes) if isinstance(rest, Sparse) else dense(rest).sum(axes, rest.dtype)
        rest = jnp.expand_dims(sums, axes)
    sizes = [own.x.shape[axis] if axis in own.batch else n for axis, n in enumerate(fill.shape)]
    terms = []
    for x, y in ((entries, other.x), (jnp.broadcast_to(fill, sizes), rest)):
        left, right = (own._replace(x=x), other._replace(x=y))[::way]
        terms.append(product(dense, left, right, precision))
    if any(term is NotImplemented for term in terms):
        return NotImplemented
    return dense(terms[0]) + dense(terms[1])


def _by_diagonal(a: _Side, b: _Side) -> Result:
    """A diagonal factor scales rows or columns, so the other's pattern need not be known."""
    for way, (own, other) in zip((1, -1), ((a, b), (b, a)), strict=True):
        if is_square_diagonal(own.x) and len(own.free) == len(own.contracted) == 1:
            assert isinstance(own.x, Sparse) and isinstance(other.x, Sparse)
            before, after = (other.contracted, other.free)[::way]
            factor = own.x.values.reshape([-1, *[1] * len(other.free)][::way])
            return _multiplied(with_axes(other.x, before + after), factor)
    return NotImplemented


def _sparse_dense(a: _Side, b: _Side) -> jax.Array:
    """The result's axes are the batch, then a's free ones, then b's."""
    assert isinstance(a.x, Sparse)
    matrix, flipped = as_matrix(a.x, a.batch + a.free, a.batch + a.contracted)
    x = jnp.asarray(b.x).transpose(b.batch + b.contracted + b.free)
    x = x.reshape(math.prod(b.sizes(b.batch + b.contracted)), math.prod(b.sizes(b.free)))
    out = matmul(x.T, matrix).T if flipped else matmul(matrix, x)
    return out.reshape(a.sizes(a.batch + a.free) + b.sizes(b.free))


def _sparse_sparse(a: _Side, b: _Side) -> Result:
    assert isinstance(a.x, Sparse) and isinstance(b.x, Sparse)
    forms = [
        as_matrix(a.x, a.batch + a.free, a.batch + a.contracted),
        as_matrix(b.x, b.batch + b.contracted, b.free),
    ]
    factors = [transposed(matrix) if flipped else matrix for matrix, flipped in forms]
    if any(concrete_pattern(factor) is None for factor in factors):
        return NotImplemented
    whole = dataclasses.replace(from_operand(matmul(*factors)), merged=True)
    sizes = a.sizes(a.batch + a.free), b.sizes(b.free)
    if list(map(len, sizes)) == [1, 1]:
        return whole
    with index_work(whole.indices):
        (rows, cols), stored = whole.coordinates()
        axes = unflattened(rows, sizes[0]) + unflattened(cols, sizes[1])
        return placed(whole.values, axes, stored, (*sizes[0], *sizes[1]))


def _scaled(a: _Side, b: _Side) -> Result:
    """An elementwise product of the operands, lined up, and its sum over the contracted axes."""
    gaps = [None] * len(a.free), [None] * len(b.free)
    operands = (
        with_axes(a.x, [*a.batch, *a.free, *gaps[1], *a.contracted]),
        with_axes(b.x, [*b.batch, *gaps[0], *b.free, *b.contracted]),
    )
    terms = _multiplied(*operands)
    if not isinstance(terms, Sparse) or not a.contracted:
        return terms
    return summed(terms, range(len(terms.shape))[-len(a.contracted) :])


def _multiplied(left: Held, right: Held) -> Result:
    multiply = jnp.logical_and if left.dtype == np.bool_ else jnp.multiply
    return combine("mul", multiply, (left, right), np.broadcast_shapes(left.shape, right.shape), ())


def _dense_product(interpreter: Sparsifier, eqn: JaxprEqn, left: Held, right: Held) -> Result:
    """A large product of thin matrices may be wanted at a sparse array's positions only."""
    out = out_aval(eqn)
    a, b = sides_of(eqn, left, right)
    thin = out.size > _LAZY_GROWTH * (math.prod(shape_of(left)) + math.prod(shape_of(right)))
    if not thin or len(a.free) != 1 or len(b.free) != 1:
        return NotImplemented
    left, right = (jnp.asarray(interpreter.dense(x, eqn)) for x in (left, right))
    inner = math.prod(a.sizes(a.contracted))
    *batch, rows, cols = out.shape
    u = left.transpose(a.batch + a.free + a.contracted).reshape(*batch, rows, inner)
    v = right.transpose(b.batch + b.contracted + b.free).reshape(*batch, inner, cols)
    precision = eqn.params.get("precision")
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
