"""The softmax of each row's entries, and the loss and gradients of a layer of graph attention.

In the layer, `spbench` is the dense program under `sparsify`, and `by-hand` calls our kernels.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.sparse import csr_array

from spbench import matrices
from spbench_runner import Arguments, Case, Expected, Profile

from .common import programs, references
from .common.family import family
from .common.impls import Function, standard
from .common.inputs import Source, matrices_for, seeded, single_precision, with_seeded_values
from .common.measured import spbench
from .rivals.segment import OnPattern, Triplets

_NODES = {"small": 1000, "large": 40_000}
_FEATURES, _HEADS, _WIDTH = 32, 2, 32


def _scores(source: Source) -> Arguments:
    return (3 * with_seeded_values(single_precision(source).real),)


def _softmax(a: csr_array) -> csr_array:
    terms = csr_array((np.exp(a.data.astype(float)), a.indices, a.indptr), shape=a.shape)
    terms.data /= np.repeat(terms.sum(1), np.diff(a.indptr))
    return terms


def _softmax_reference(a: csr_array) -> tuple[Expected]:
    value, terms = _softmax(a), np.diff(a.indptr)
    rounding = np.finfo(np.float32).eps * (16 + 4 * np.sqrt(np.repeat(terms, terms)))
    return (Expected(value, rounding * value.data),)


def _segment_softmax(a: Triplets, scores: jax.Array) -> jax.Array:
    terms = jnp.exp(scores - a.T.at_cols(jax.lax.stop_gradient(a.by_row("max", scores))))
    return terms * a.T.at_cols(1 / a.by_row("sum", terms))


_SOFTMAX = standard(
    dense=lambda a: jax.nn.softmax(a, where=a != 0),
    segment=lambda a: OnPattern(_segment_softmax(a, a.data)),
    ours=lambda a: OnPattern(spbench.softmax(a).data),
)


def _layer(nodes: int) -> Arguments:
    a = single_precision(partial(matrices.power_law, nodes, 12))
    weights = [seeded((_HEADS, _FEATURES, _WIDTH), np.float32, seed) / 8 for seed in (2, 3, 4)]
    return a, seeded((nodes, _FEATURES), np.float32, 1), *weights


def _step(attend: Function, a: Any, x: jax.Array, *weights: jax.Array) -> tuple[jax.Array, ...]:
    def loss(a: Any, x: jax.Array, *weights: jax.Array) -> jax.Array:
        return (jax.vmap(lambda *ws: attend(a, *(x @ w for w in ws)))(*weights) ** 2).mean()

    return programs.step(loss, a, x, *weights)


def _as_written(a: jax.Array, q: jax.Array, k: jax.Array, v: jax.Array) -> jax.Array:
    return jax.nn.softmax(q @ k.T, where=a != 0) @ v


def _by_hand(a: Any, q: jax.Array, k: jax.Array, v: jax.Array) -> jax.Array:
    return spbench.matmul(spbench.softmax(spbench.sampled_matmul(q, k.T, a)), v)


def _by_segments(a: Triplets, q: jax.Array, k: jax.Array, v: jax.Array) -> jax.Array:
    return a.with_values(_segment_softmax(a, (a.T.at_cols(q) * a.at_cols(k)).sum(1))) @ v


def _step_reference(a: csr_array, x: np.ndarray, *weights: np.ndarray) -> tuple[Expected, ...]:
    x, size = x.astype(float), _HEADS * len(x) * _WIDTH
    loss, gradients = 0.0, []
    for q, k, v in zip(*(x @ w for w in weights), strict=True):
        p = _softmax(references.sample(a, q, k.T))
        y = p @ v
        loss, dy = loss + (y**2).sum() / size, 2 * y / size
        weighted = p * references.sample(a, dy, v.T)
        ds = weighted - p * weighted.sum(1)[:, None]
        gradients.append([x.T @ g for g in (ds @ k, ds.T @ q, p.T @ dy)])
    return programs.within(loss, *np.swapaxes(gradients, 0, 1))


_STEP = standard(
    dense=partial(_step, _as_written),
    segment=partial(_step, _by_segments),
    ours=lambda *inputs: _step(spbench.sparsify(_as_written, on_dense="error"), *inputs),
)
_STEP["by-hand"] = replace(_STEP["spbench"], run=partial(_step, _by_hand))


@family
def cases(profile: Profile) -> Iterator[Case]:
    for name, source in matrices_for(profile).few.items():
        yield Case(f"reduce/softmax/{name}", partial(_scores, source), _softmax_reference, _SOFTMAX)
    for size in programs.sizes(profile):
        yield Case(f"model/attention/{size}", partial(_layer, _NODES[size]), _step_reference, _STEP)
