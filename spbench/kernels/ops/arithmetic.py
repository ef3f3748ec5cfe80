"""The operators of a `Prepared`, and of a BCOO made of such. Their patterns stay known."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.sparse import BCOO
from jax.typing import DTypeLike

from ..operands.conversion import is_sparse
from ..operands.known import KnownBCOO
from ..operands.layouts import MAX_SIZE
from ..operands.patterns import Static, is_concrete, once_for_each
from ..operands.prepared import Prepared
from ..promotion import lenient
from . import reductions
from .assembling import Assembler, assembler
from .products import matmul

Apply = Callable[..., jax.Array]


@lenient()
def mapped(apply: Apply, a: Prepared, *others: Prepared) -> Prepared:
    """An elementwise function of the stored values of matrices on one pattern."""
    operands = a, *others
    if any(Static(b._index) != Static(a._index) for b in others):
        return a.with_values(apply(*(x.data for x in operands)))
    out = dataclasses.replace(a, _values=apply(*(x._values for x in operands)))
    given = [x._given() for x in operands]
    return out if any(x is None for x in given) else out._noting(apply(*given))


def scaled(symbol: str, apply: Apply, a: Prepared, scalar: Any) -> Prepared:
    if is_sparse(scalar) or np.ndim(scalar):
        raise TypeError(
            f"A Prepared takes {symbol} only with a scalar, not with a {type(scalar).__name__} of "
            f"shape {np.shape(scalar)}. Use @ for a product, or spbench.sparsify to work "
            "element by element."
        )
    factor = jnp.asarray(scalar)
    return mapped(lambda values: apply(values, factor), a)


def combined(symbol: str, apply: Apply, a: Any, b: Any) -> Prepared:
    if not (_is_known(a) and _is_known(b)):
        other = b if isinstance(a, Prepared) else a
        raise TypeError(
            f"A Prepared takes {symbol} only with a sparse matrix whose indices are concrete, not "
            f"with a {type(other).__name__}. Use spbench.sparsify for other sums."
        )
    if a.shape != b.shape:
        raise ValueError(f"Cannot take {symbol} of matrices of shapes {a.shape} and {b.shape}.")
    if isinstance(a, Prepared) and isinstance(b, Prepared):
        is_alike = (a._transposed, a._pattern_hash) == (b._transposed, b._pattern_hash)
        if is_alike and Static(a._csr) == Static(b._csr):
            return mapped(apply, a, b)
    with lenient():
        values = [apply(a.data, b.dtype.type(0)), apply(a.dtype.type(0), b.data)]
        return _union(a.shape, *_pattern_of(a), *_pattern_of(b))(jnp.concatenate(values))


def _is_known(a: object) -> bool:
    if isinstance(a, BCOO):
        return (a.n_batch, a.n_sparse, a.n_dense) == (0, 2, 0) and is_concrete(a.indices)
    return isinstance(a, Prepared)


def _pattern_of(a: Prepared | BCOO) -> tuple[jax.Array, jax.Array | None, bool]:
    return (*a._csr, a._transposed) if isinstance(a, Prepared) else (a.indices, None, False)  # type: ignore[return-value]


@once_for_each
def _union(shape: tuple[int, int], *patterns: Any) -> Assembler:
    def positions(indices: Any, offsets: Any, is_transposed: bool) -> np.ndarray:
        if offsets is None:
            return np.asarray(indices, np.int64).clip(-MAX_SIZE - 1, MAX_SIZE)
        rows = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
        return np.stack([indices, rows] if is_transposed else [rows, indices], axis=1)

    both = np.concatenate([positions(*patterns[:3]), positions(*patterns[3:])]).astype(np.int32)
    with jax.ensure_compile_time_eval():
        return assembler(BCOO((jnp.zeros(len(both), np.float32), jnp.asarray(both)), shape=shape))


def product(a: Any, b: Any) -> Any:
    """Two BCOOs whose product has no known size are left to stock JAX."""
    if isinstance(a, BCOO) and isinstance(b, BCOO) and not (_is_known(a) and _is_known(b)):
        return BCOO.__matmul__(a, b)
    out = matmul(a, b)
    return KnownBCOO.of(out) if isinstance(out, BCOO) else out


def known_sum(apply: Apply, a: KnownBCOO, b: Any) -> Any:
    if isinstance(b, Prepared):
        return NotImplemented
    if not (_is_known(a) and _is_known(b) and a.shape == b.shape):
        return getattr(BCOO, f"__{apply.__name__}__")(a, b)
    with jax.ensure_compile_time_eval():
        indices = jnp.concatenate([a.indices, b.indices])
    values = [apply(a.data, b.dtype.type(0)), apply(a.dtype.type(0), b.data)]
    return KnownBCOO((jnp.concatenate(values), indices), shape=a.shape)


def known_multiple(a: KnownBCOO, factor: Any) -> Any:
    if is_sparse(factor) or np.ndim(factor):
        return BCOO.__mul__(a, factor)
    arrays, info = a.tree_flatten()
    return KnownBCOO((arrays[0] * factor, arrays[1]), **info)


def astype(a: Prepared, dtype: DTypeLike) -> Prepared:
    return mapped(lambda values: values.astype(dtype), a)


@lenient()
def diagonal(a: Prepared, offset: int = 0) -> jax.Array:
    rows, cols = a._positions((0, 0)).T
    own = -offset if a._transposed else offset
    kept = a._by_rows(jnp.where(cols - rows == own, a.data, jnp.zeros((), a.dtype)))
    sums = reductions.sum(dataclasses.replace(kept, _backend="auto", _transposed=False), 1)
    return sums[max(-own, 0) : max(a._layout.cols - own, 0)].astype(a.dtype)
