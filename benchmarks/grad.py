"""The product `a @ x`, with the gradients of `sum(w * (a @ x))` for `a`'s values and for `x`.

`w` is an argument and the product is an output, so no compiler can fold or drop any of the three.
"""

from collections.abc import Iterator
from functools import partial
from operator import matmul
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import sparse
from scipy.sparse import csr_array

from spbench_runner import Arguments, Case, Expected, Profile

from .common import references
from .common.family import family
from .common.impls import Function, Operand, of_product, standard, with_values
from .common.inputs import Source, matrices_for, seeded, single_precision
from .common.measured import spbench
from .rivals import cusparse, mkl, plain, pytorch
from .rivals.segment import OnPattern


def _inputs(source: Source) -> Arguments:
    a = single_precision(source)
    return a, seeded((a.shape[1], 64), a.dtype, seed=1), seeded((a.shape[0], 64), a.dtype, seed=2)


def _reference(a: csr_array, x: np.ndarray, w: np.ndarray) -> tuple[Expected, ...]:
    # Nothing is conjugated: JAX's gradient of Re(c z) is c.
    da = references.sampled_product(a, w, x.T)
    return references.product(a, x), da, references.product(a.T, w)


def _step(
    grad: Function, product: Function, a: Operand, x: jax.Array, w: jax.Array
) -> tuple[jax.Array, Operand, jax.Array]:
    def loss(a: Operand, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        y = product(a, x)
        return (w * y).real.sum(), y

    (da, dx), y = grad(loss, argnums=(0, 1), has_aux=True)(a, x)
    return y, da, dx


def _segment_step(a: Any, x: jax.Array, w: jax.Array) -> tuple[jax.Array, OnPattern, jax.Array]:
    y, da, dx = _values_step(matmul, a, a.data, x, w)
    return y, OnPattern(jnp.asarray(da)), dx


_IMPLS = standard(
    dense=partial(_step, jax.grad, matmul),
    segment=_segment_step,
    bcoo=partial(_step, sparse.grad, matmul),
    bcsr=partial(_step, sparse.grad, matmul),
    ours=lambda a, x, w: _step(spbench.grad, spbench.matmul, a, x, w),
    scipy=lambda a, x, w: (a @ x, references.sample(a, w, x.T), a.T @ w),
) | {"torch": pytorch.gradient(), "cusparse": cusparse.gradient()}
_IMPLS |= {"plain": plain.gradient(), "mkl": mkl.gradient()}
GRADIENT = (_reference, _IMPLS)  # What `spbench bench` runs.


def _values_inputs(source: Source) -> Arguments:
    a, x, w = _inputs(source)
    return a, a.data, x, w


def _values_step(
    product: Function, a: Operand, values: jax.Array, x: jax.Array, w: jax.Array
) -> tuple[jax.Array, Operand, jax.Array]:
    """As in training, where the optimiser holds the values apart from the pattern."""
    return _step(jax.grad, lambda v, x: product(with_values(a, v), x), values, x, w)


def _values_reference(
    a: csr_array, values: np.ndarray, x: np.ndarray, w: np.ndarray
) -> tuple[Expected, ...]:
    y, da, dx = _reference(a, x, w)
    return y, Expected(da.value.data, da.tolerance), dx


def _second_inputs(source: Source) -> Arguments:
    a = single_precision(source)
    return a, a.data, seeded((a.nnz,), a.dtype, seed=2), seeded((a.shape[1], 8), a.dtype, seed=1)


def _second(
    product: Function, a: Operand, values: jax.Array, direction: jax.Array, x: jax.Array
) -> jax.Array:
    """The Hessian of half the sum of squares of `a @ x`, for a's values, times a direction."""
    gradient = jax.grad(lambda v: (product(with_values(a, v), x) ** 2).real.sum() / 2)
    return jax.grad(lambda v: (gradient(v) * direction).real.sum())(values)


def _second_reference(
    a: csr_array, values: np.ndarray, direction: np.ndarray, x: np.ndarray
) -> tuple[Expected]:
    inner = references.product(csr_array((direction, a.indices, a.indptr), shape=a.shape), x)
    outer = references.sampled_product(a, inner.value, x.T)
    carried = references.sample(a, inner.tolerance, abs(x.T).astype(float)).data
    return (Expected(outer.value.data, outer.tolerance + carried),)


@family
def cases(profile: Profile) -> Iterator[Case]:
    for name, source in matrices_for(profile).structured.items():
        yield Case(f"grad/cols64/{name}", partial(_inputs, source), _reference, _IMPLS)
    for name, source in matrices_for(profile).variants.items():
        inputs = partial(_values_inputs, source)
        yield Case(f"grad/values64/{name}", inputs, _values_reference, of_product(_values_step))
        inputs = partial(_second_inputs, source)
        yield Case(f"grad/second/{name}", inputs, _second_reference, of_product(_second))
