"""JAX's dense direct solves and log-determinant, as sparse ones.

A call is known by its program, which is held against that of the public function.
"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from ....kernels import matmul
from ....kernels.backends.solvers import SINGULAR
from ....kernels.ops.solves import Factorization, factorized, fault_of, solved
from ... import jaxprs
from ...jaxprs import JaxprEqn, aval_of
from ..entries import joined, merge, placed
from ..interpreter import Results, Sparsifier
from ..values import Held, Sparse, index_work, unless_shown


def direct(interpreter: Sparsifier, eqn: JaxprEqn, *operands: Held) -> Results:
    """For a call, or NotImplemented if it is none of these."""
    a = unless_shown(operands[0]) if len(operands) in (1, 2) else None
    if not isinstance(a, Sparse) or a.fill is not None or a.doubt or len(a.shape) != 2:
        return NotImplemented
    called = jaxprs.called_jaxpr(eqn)
    if a.shape[0] != a.shape[1] or not jaxprs.uses(called, ("lu", "cholesky")):
        return NotImplemented
    for function, sparsely in _candidates(len(operands)):
        try:
            reference = jaxprs.traced_as(eqn, function)
        except (TypeError, ValueError):
            continue
        if _described(reference) == _described(called):
            dtype = jaxprs.out_aval(eqn).dtype
            a = a if jnp.issubdtype(a.dtype, jnp.inexact) else merge(a)
            own = a.holding(a.values.astype(jnp.result_type(a.dtype, jnp.finfo(dtype).dtype)))
            results = sparsely(own, *(interpreter.dense(x, eqn) for x in operands[1:]))
            return [x.astype(aval_of(v).dtype) for x, v in zip(results, eqn.outvars, strict=True)]
    return NotImplemented


def _candidates(count: int) -> Iterator[tuple[Callable[..., Any], Callable[..., Any]]]:
    if count == 1:
        yield jnp.linalg.slogdet, _slogdet
        return
    yield jnp.linalg.solve, functools.partial(_on_columns, _general)
    for lower in (False, True):
        function = functools.partial(jax.scipy.linalg.solve, assume_a="pos", lower=lower)
        yield function, functools.partial(_on_columns, functools.partial(_positive, lower))


def _described(jaxpr: jaxprs.Jaxpr) -> str:
    """Without the calls that only pass their arguments on."""
    while len(jaxpr.eqns) == 1 and (eqn := jaxpr.eqns[0]).primitive.name == "jit":
        if [*eqn.invars, *eqn.outvars] != [*jaxpr.invars, *jaxpr.outvars]:
            break
        jaxpr = jaxprs.called_jaxpr(eqn)
    return str(jaxpr)


def _factors(a: Sparse, assume_a: str) -> Factorization:
    """Dense JAX gives finite results for any pivot but zero."""
    return factorized("sparsify", a.bcoo(), assume_a, is_strict=False)


def _slogdet(a: Sparse) -> list[jax.Array]:
    f = _factors(a, "gen")
    (sign, logarithm), is_singular = f.slogdet(), fault_of(f) == SINGULAR
    return [jnp.where(is_singular, 0, sign), jnp.where(is_singular, -jnp.inf, logarithm)]


def _on_columns(solve: Callable[..., list[jax.Array]], a: Sparse, b: jax.Array) -> list[jax.Array]:
    """A stack of matrices of right sides is only more columns."""
    if (b := jnp.asarray(b)).ndim <= 2:
        return solve(a, b)
    b = jnp.moveaxis(b, -2, 0)
    (x,) = solve(a, b.reshape(len(b), math.prod(b.shape[1:])))
    return [jnp.moveaxis(x.reshape(b.shape), 0, -2)]


def _general(a: Sparse, b: jax.Array) -> list[jax.Array]:
    return [solved(_factors(a, "gen"), b)]


def _positive(lower: bool, a: Sparse, b: jax.Array) -> list[jax.Array]:
    """JAX factorises one triangle, and differentiates as if the whole matrix were symmetric."""
    with index_work(a.indices):
        (rows, cols), stored = a.coordinates()
        beside = stored & (rows > cols if lower else rows < cols)
        on_diagonal = stored & (rows == cols)
    values = lax.stop_gradient(a.values)
    with index_work(a.indices):
        own = placed(
            jnp.where(on_diagonal, values.real, values), [rows, cols], beside | on_diagonal, a.shape
        )
        mirrored = placed(values.conj(), [cols, rows], beside, a.shape)
    f = _factors(joined([own, mirrored]), "pos")
    b = jnp.asarray(b, jnp.result_type(b, values))
    product = functools.partial(matmul, a.bcoo())
    return [lax.custom_linear_solve(product, b, lambda _, b: solved(f, b), symmetric=True)]
