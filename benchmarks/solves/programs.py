"""Newton's method with the gradient of a loss, and a Gaussian random field's likelihood.

`spbench` and `prepared` are the dense program with our Jacobian and solver, or under `sparsify`.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp
from jax import lax
from scipy.sparse.linalg import splu

from spbench_runner import Arguments, Case, Expected, Profile

from ..common import programs
from ..common.family import family
from ..common.impls import Function, standard
from ..common.inputs import seeded
from ..common.measured import spbench
from . import grids

_SIDES = {"small": 12, "large": 200}
_NEWTON_STEPS = 4
_ACCURACY = 1e-6


def _source(side: int) -> Arguments:
    """For a @ u + sinh(u) / 100 = source."""
    return grids.poisson(side), seeded((side * side,), np.float64, 1) / 20


def _newton(solve: Function, a: Any, source: jax.Array) -> tuple[jax.Array, ...]:
    """`solve(f, u, b)` solves with the Jacobian of `f` at `u`, which is symmetric."""

    def residual(u: jax.Array) -> jax.Array:
        return a @ u + jnp.sinh(u) / 100 - source

    def step(_: int, u: jax.Array) -> jax.Array:
        return u - solve(residual, u, residual(u))

    u = lax.fori_loop(0, _NEWTON_STEPS, step, jnp.zeros_like(source))
    # The loss is the sum of squares, and its gradient takes one more solve.
    return u @ u, solve(residual, u, 2 * u)


def _densely(f: Function, u: jax.Array, b: jax.Array) -> jax.Array:
    return jax.scipy.linalg.solve(jax.jacfwd(f)(u), b, assume_a="pos")


def _iteratively(f: Function, u: jax.Array, b: jax.Array) -> jax.Array:
    return jax.scipy.sparse.linalg.cg(jax.linearize(f, u)[1], b, tol=_ACCURACY / 100)[0]


def _directly(f: Function, u: jax.Array, b: jax.Array) -> jax.Array:
    return spbench.solve(spbench.jacobian(f, check=False)(u), b, assume_a="pos")


def _newton_in_scipy(a: sp.csr_array, source: np.ndarray) -> tuple[np.ndarray, ...]:
    def solve(u: np.ndarray, b: np.ndarray) -> np.ndarray:
        return splu((a + sp.diags_array(np.cosh(u) / 100)).T).solve(b)

    u = np.zeros_like(source)
    for _ in range(_NEWTON_STEPS):
        u = u - solve(u, a @ u + np.sinh(u) / 100 - source)
    return u @ u, solve(u, 2 * u)


def _newton_reference(a: sp.csr_array, source: np.ndarray) -> tuple[Expected, ...]:
    return programs.within(*_newton_in_scipy(a, source), share=_ACCURACY)


_NEWTON = standard(
    dense=partial(_newton, _densely),
    segment=partial(_newton, _iteratively),
    ours=partial(_newton, _directly),
    scipy=_newton_in_scipy,
)
del _NEWTON["spbench"]  # With traced indices, the Jacobian's pattern cannot be found.


def _field(side: int) -> Arguments:
    return grids.poisson(side), seeded((side * side,), np.float64, 1), np.array([0.3, -2.0])


def _likelihood(a: jax.Array, x: jax.Array, logarithms: jax.Array) -> jax.Array:
    scale, shift = jnp.exp(logarithms)
    precision = scale * a + shift * jnp.eye(len(x))
    return (jnp.linalg.slogdet(precision)[1] - x @ (precision @ x)) / 2


def _likelihood_by_hand(a: Any, x: jax.Array, logarithms: jax.Array) -> jax.Array:
    scale, shift = jnp.exp(logarithms)
    rows, cols = a.tobcoo().indices.T
    precision = a.with_values(scale * a.data + shift * (rows == cols))
    return (spbench.slogdet(precision, assume_a="pos")[1] - x @ (precision @ x)) / 2


def _with_gradient(likelihood: Function, *inputs: Any) -> tuple[jax.Array, jax.Array]:
    return jax.value_and_grad(likelihood, 2)(*inputs)


def _field_in_scipy(a: sp.csr_array, x: np.ndarray, logarithms: np.ndarray) -> tuple[Any, ...]:
    """SciPy has no gradient, so it takes central differences."""

    def likelihood(logarithms: np.ndarray) -> float:
        scale, shift = np.exp(logarithms)
        precision = scale * a + shift * sp.eye_array(len(x))
        return (np.log(abs(splu(precision.T).U.diagonal())).sum() - x @ (precision @ x)) / 2

    steps = 1e-4 * np.eye(2)
    slopes = [(likelihood(logarithms + h) - likelihood(logarithms - h)) / 2e-4 for h in steps]
    return likelihood(logarithms), np.array(slopes)


def _field_reference(a: sp.csr_array, x: np.ndarray, logs: np.ndarray) -> tuple[Expected, ...]:
    scale, shift = np.exp(logs)
    parts = scale * grids.poisson_eigenvalues(round(len(x) ** 0.5)), shift
    squares, eigenvalues = (scale * x @ (a @ x), shift * x @ x), parts[0] + parts[1]
    slopes = [(part / eigenvalues).sum() - y for part, y in zip(parts, squares, strict=True)]
    value = np.log(eigenvalues).sum() - sum(squares)
    return programs.within(value / 2, np.array(slopes) / 2, share=_ACCURACY)


_FIELD = standard(
    dense=partial(_with_gradient, _likelihood),
    ours=lambda *inputs: _with_gradient(spbench.sparsify(_likelihood, on_dense="error"), *inputs),
    scipy=_field_in_scipy,
)
_FIELD["by-hand"] = replace(_FIELD["prepared"], run=partial(_with_gradient, _likelihood_by_hand))


@family
def cases(profile: Profile) -> Iterator[Case]:
    for size in programs.sizes(profile):
        source, field = partial(_source, _SIDES[size]), partial(_field, _SIDES[size])
        yield Case(f"model/newton/{size}", source, _newton_reference, _NEWTON, x64=True)
        yield Case(f"model/random-field/{size}", field, _field_reference, _FIELD, x64=True)
