"""The arithmetic of a `Prepared`, all of which keeps its pattern and its analysis."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from ..operands.conversion import is_sparse
from ..operands.patterns import Static
from ..operands.prepared import Prepared
from ..promotion import lenient
from . import reductions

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


def combined(symbol: str, apply: Apply, a: Prepared, b: object) -> Prepared:
    if not isinstance(b, Prepared):
        raise TypeError(
            f"A Prepared takes {symbol} only with a Prepared on the same pattern, not with a "
            f"{type(b).__name__}. Use spbench.sparsify for other sums."
        )
    if a.shape != b.shape:
        raise ValueError(f"Cannot take {symbol} of matrices of shapes {a.shape} and {b.shape}.")
    remedy = f"Use spbench.prepare(a.tobcoo() {symbol} b.tobcoo()), or spbench.sparsify."
    if a._transposed != b._transposed:
        raise ValueError(
            f"Cannot take {symbol} of a Prepared and a transposed one, whose pattern is stored in "
            f"another order. {remedy}"
        )
    if a._pattern_hash != b._pattern_hash or Static(a._csr) != Static(b._csr):
        raise ValueError(f"Cannot take {symbol} of {a} and {b}: their patterns differ. {remedy}")
    return mapped(apply, a, b)


def astype(a: Prepared, dtype: DTypeLike) -> Prepared:
    return mapped(lambda values: values.astype(dtype), a)


@lenient()
def diagonal(a: Prepared) -> jax.Array:
    rows, cols = a._positions((0, 0)).T
    kept = a._by_rows(jnp.where(rows == cols, a.data, jnp.zeros((), a.dtype)))
    sums = reductions.sum(dataclasses.replace(kept, _backend="auto", _transposed=False), 1)
    return sums[: min(a.shape)].astype(a.dtype)
