"""Two programs on a matrix of ratings: an epoch of mini-batches, and a step of factorisation."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.sparse import csr_array

from spbench import matrices
from spbench_runner import Arguments, Case, Expected, Implementation, Profile

from ..common import programs, references
from ..common.family import family
from ..common.impls import Function, standard
from ..common.inputs import seeded, single_precision
from ..common.measured import spbench
from ..rivals.segment import Triplets, sampled

_SIZES = {"small": (1024, 500, 0.02), "large": (16_384, 5000, 0.005)}
_BATCH, _RANK, _RATE = 256, 16, 0.05


def _ratings(rows: int, cols: int, density: float) -> csr_array:
    return single_precision(partial(matrices.uniform, rows, cols, density))


def _sparsely(f: Function) -> Function:
    return spbench.sparsify(f, on_dense="error")


def _batches(rows: int, cols: int, density: float) -> Arguments:
    order = np.random.default_rng(0).permutation(rows).astype(np.int32).reshape(-1, _BATCH)
    return _ratings(rows, cols, density), order, seeded((cols, _RANK), np.float32, 1)


def _epoch(predict: Function, x: Any, order: jax.Array, w: jax.Array) -> jax.Array:
    def step(w: jax.Array, rows: jax.Array) -> tuple[jax.Array, None]:
        return w - _RATE * jax.grad(lambda w: (predict(x, rows, w) ** 2).sum() / _BATCH)(w), None

    return jax.lax.scan(step, w, order)[0]


def _predicted(x: jax.Array, rows: jax.Array, w: jax.Array) -> jax.Array:
    return x[rows] @ w


def _padded(x: csr_array, *arrays: np.ndarray) -> Arguments:
    """Every row as long as the longest, which is how JAX users make batches of one size."""
    lengths = np.diff(x.indptr)
    is_used = np.arange(lengths.max()) < lengths[:, None]
    values, cols = np.zeros(is_used.shape, x.dtype), np.zeros(is_used.shape, np.int32)
    values[is_used], cols[is_used] = x.data, x.indices
    return jax.device_put(((values, cols), *arrays))


def _from_padded(x: tuple[jax.Array, jax.Array], rows: jax.Array, w: jax.Array) -> jax.Array:
    picked = w.at[x[1][rows]].get(mode="promise_in_bounds", wrap_negative_indices=False)
    return jnp.einsum("be,bek->bk", x[0][rows], picked)


def _epoch_reference(x: csr_array, order: np.ndarray, w: np.ndarray) -> tuple[Expected, ...]:
    w = w.astype(float)
    for rows in order:
        w -= 2 * _RATE / _BATCH * (x[rows].T @ (x[rows] @ w))
    return programs.within(w)


_EPOCH = standard(
    dense=partial(_epoch, _predicted), ours=lambda *inputs: _epoch(_sparsely(_predicted), *inputs)
)
del _EPOCH["spbench"]  # The lengths of a BCOO's rows are not known while tracing.
_EPOCH["segment"] = Implementation(_padded, partial(_epoch, _from_padded))
_EPOCH["by-hand"] = replace(
    _EPOCH["prepared"], run=partial(_epoch, lambda x, rows, w: spbench.matmul(x[rows], w))
)


def _factors(rows: int, cols: int, density: float) -> Arguments:
    u, v = seeded((rows, _RANK), np.float32, 1), seeded((cols, _RANK), np.float32, 2)
    return _ratings(rows, cols, density), u, v


def _masked_loss(a: jax.Array, u: jax.Array, v: jax.Array) -> jax.Array:
    return (jnp.where(a != 0, a - u @ v.T, 0) ** 2).sum()


def _loss_by_segments(a: Triplets, u: jax.Array, v: jax.Array) -> jax.Array:
    return ((a.data - sampled(a, u, v.T).in_pattern_order) ** 2).sum()


def _step(loss: Function, a: Any, u: jax.Array, v: jax.Array) -> tuple[jax.Array, ...]:
    value, gradients = jax.value_and_grad(loss, (1, 2))(a, u, v)
    return value, *gradients


def _step_reference(a: csr_array, u: np.ndarray, v: np.ndarray) -> tuple[Expected, ...]:
    errors = references.sample(a, u.astype(float), v.T.astype(float)) - a
    return programs.within((errors.data**2).sum(), 2 * errors @ v, 2 * errors.T @ u)


_FACTORISATION = standard(
    dense=partial(_step, _masked_loss),
    segment=partial(_step, _loss_by_segments),
    ours=lambda *inputs: _step(_sparsely(_masked_loss), *inputs),
)


@family
def cases(profile: Profile) -> Iterator[Case]:
    for size in programs.sizes(profile):
        batches, factors = partial(_batches, *_SIZES[size]), partial(_factors, *_SIZES[size])
        yield Case(f"model/epoch/{size}", batches, _epoch_reference, _EPOCH)
        yield Case(f"model/factorisation/{size}", factors, _step_reference, _FACTORISATION)
