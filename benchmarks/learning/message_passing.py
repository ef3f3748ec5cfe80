"""The loss and gradients of a graph layer that takes the maximum of its edges' messages.

A message is the neighbour's features plus the edge's own, which are its weight times a vector.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.sparse import BCOO
from scipy.sparse import csr_array

from spbench import matrices
from spbench_runner import Arguments, Case, Expected, Profile

from ..common import programs
from ..common.family import family
from ..common.impls import Function, standard
from ..common.inputs import single_precision
from ..common.measured import spbench
from ..rivals.segment import Triplets

_NODES = {"small": 300, "large": 40_000}
_WIDTH = 32


def _layer(nodes: int) -> Arguments:
    """Sums of these numbers are exact, so that rounding cannot choose another maximum."""
    a = single_precision(partial(matrices.power_law, nodes, 10))
    a.data = programs.exact_weights((a.nnz,), 0)
    return a, programs.exact_weights((nodes, _WIDTH), 1), programs.exact_weights((_WIDTH,), 2)


def _step(gather: Function, a: Any, h: jax.Array, w: jax.Array) -> tuple[jax.Array, ...]:
    def loss(h: jax.Array, w: jax.Array) -> jax.Array:
        return (jax.nn.relu(gather(a, h, w)) ** 2).mean()

    value, gradients = jax.value_and_grad(loss, (0, 1))(h, w)
    return value, *gradients


def _as_written(a: jax.Array, h: jax.Array, w: jax.Array) -> jax.Array:
    return jnp.where(a[..., None] != 0, a[..., None] * w + h, -jnp.inf).max(1)


def _by_segments(a: Triplets, h: jax.Array, w: jax.Array) -> jax.Array:
    return a.by_row("max", a.data[:, None] * w + a.at_cols(h))


def _by_hand(a: BCOO, h: jax.Array, w: jax.Array) -> jax.Array:
    messages = a.data[:, None] * w + h[a.indices[:, 1]]
    return spbench.max(BCOO((messages, a.indices), shape=(*a.shape, _WIDTH)), 1, where="stored")


def _reference(a: csr_array, h: np.ndarray, w: np.ndarray) -> tuple[Expected, ...]:
    rows, cols = a.tocoo().coords
    messages = a.data[:, None].astype(float) * w + h[cols]
    best, ties, dh = np.full(h.shape, -np.inf), np.zeros(h.shape), np.zeros(h.shape)
    np.maximum.at(best, rows, messages)
    wins, y = messages == best[rows], np.maximum(best, 0)
    np.add.at(ties, rows, wins)
    shares = wins * (2 * y / y.size)[rows] / ties[rows]
    np.add.at(dh, cols, shares)
    return programs.within((y**2).mean(), dh, a.data @ shares)


_IMPLS = standard(
    segment=partial(_step, _by_segments),
    dense=partial(_step, _as_written),
    ours=lambda *inputs: _step(spbench.sparsify(_as_written, on_dense="error"), *inputs),
)
_IMPLS["dense"] = replace(_IMPLS["dense"], load_bytes=lambda a, h, w: a.shape[0] * h.nbytes)
_IMPLS["by-hand"] = replace(_IMPLS["spbench"], run=partial(_step, _by_hand))


@family
def cases(profile: Profile) -> Iterator[Case]:
    for size in programs.sizes(profile):
        yield Case(f"model/messages/{size}", partial(_layer, _NODES[size]), _reference, _IMPLS)
