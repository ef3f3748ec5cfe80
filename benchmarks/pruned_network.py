"""The loss and gradients of a network of two pruned layers, on one device and on several.

On several, the batch is split and the program is the same, under plain `jit`. Only `by-hand`
differs: it is `prepared` inside `shard_map`.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from operator import matmul
from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec
from scipy.sparse import csr_array

from spbench import matrices
from spbench_runner import Arguments, Case, Expected, Implementation, Profile

from .common import programs, references
from .common.family import family
from .common.impls import Function, Impls, mesh_of, our_matmul, standard, with_values
from .common.inputs import seeded, single_precision
from .rivals.segment import OnPattern

# The outer and hidden widths, and the batch.
_SIZES = {"small": (128, 256, 32), "large": (1024, 2048, 256)}
_DENSITY = 0.1
_BATCH, _WHOLE = PartitionSpec("rows"), PartitionSpec()


def _inputs(outer: int, hidden: int, batch: int) -> Arguments:
    """The two patterns, their values, and a batch."""
    layers = [
        single_precision(partial(matrices.pruned_layer, *shape, _DENSITY))
        for shape in ((hidden, outer), (outer, hidden))
    ]
    for seed, layer in enumerate(layers):
        layer.data = programs.exact_weights((layer.nnz,), seed)
    x = np.round(seeded((batch, outer), np.float32, 2))
    return *layers, *(layer.data for layer in layers), x


def _loss(product: Function, w1: Any, w2: Any, x: jax.Array) -> jax.Array:
    return (product(w2, jax.nn.relu(product(w1, x.T))) ** 2).mean()


def _step(product: Function, a: Any, b: Any, u: jax.Array, v: jax.Array, x: jax.Array) -> Any:
    def loss(u: jax.Array, v: jax.Array) -> jax.Array:
        return _loss(product, with_values(a, u), with_values(b, v), x)

    value, gradients = jax.value_and_grad(loss, (0, 1))(u, v)
    return value, *gradients


def _dense_step(w1: jax.Array, w2: jax.Array, u: jax.Array, v: jax.Array, x: jax.Array) -> Any:
    value, (d1, d2) = jax.value_and_grad(partial(_loss, matmul), (0, 1))(w1, w2, x)
    return value, d1 * (w1 != 0), d2 * (w2 != 0)


def _on_patterns(step: Function, *inputs: Any) -> Any:
    value, *gradients = step(*inputs)
    return value, *map(OnPattern, gradients)


def _reference(
    w1: csr_array, w2: csr_array, u: np.ndarray, v: np.ndarray, x: np.ndarray
) -> tuple[Expected, ...]:
    hidden = np.maximum(w1 @ x.T.astype(float), 0)
    y = w2 @ hidden
    dy = 2 * y / y.size
    gradients = (
        references.sample(w1, w2.T @ dy * (hidden > 0), x.astype(float)),
        references.sample(w2, dy, hidden.T),
    )
    on_patterns = [Expected(g, programs.within(g.data)[0].tolerance) for g in gradients]
    return *programs.within((y**2).mean()), *on_patterns


_IMPLS = standard(
    dense=_dense_step,
    segment=partial(_on_patterns, partial(_step, matmul)),
    bcoo=partial(_on_patterns, partial(_step, matmul)),
    ours=partial(_on_patterns, partial(_step, our_matmul)),
)


def _with_shard_map(devices: int, *inputs: Any) -> Any:
    @jax.shard_map(mesh=mesh_of(devices), in_specs=(*[_WHOLE] * 4, _BATCH), out_specs=_WHOLE)
    def loss(a: Any, b: Any, u: jax.Array, v: jax.Array, x: jax.Array) -> jax.Array:
        return jax.lax.pmean(_loss(our_matmul, with_values(a, u), with_values(b, v), x), "rows")

    value, gradients = jax.value_and_grad(loss, (2, 3))(*inputs)
    return value, *gradients


def _split(devices: int, impl: Implementation) -> Implementation:
    def load(*inputs: Any) -> Arguments:
        mesh, loaded = mesh_of(devices), impl.load(*inputs)
        *shared, x = impl.prepare(*loaded) if impl.prepare else loaded
        shared = jax.device_put(shared, NamedSharding(mesh, _WHOLE))
        return *shared, jax.device_put(x, NamedSharding(mesh, _BATCH))

    return replace(impl, load=load, prepare=None)


def _data_parallel(devices: int) -> Impls:
    by_hand = partial(_on_patterns, partial(_with_shard_map, devices))
    impls = _IMPLS | {"by-hand": replace(_IMPLS["prepared"], run=by_hand)}
    return {name: _split(devices, impl) for name, impl in impls.items()}


@family
def cases(profile: Profile) -> Iterator[Case]:
    devices = 4 if profile.name != "smoke" else 2 if profile.platform == "cpu" else 1
    for size in programs.sizes(profile):
        inputs = partial(_inputs, *_SIZES[size])
        yield Case(f"model/pruned/{size}", inputs, _reference, _IMPLS)
        for count in (1, 2, 4) if profile.name == "full" else (devices,):
            name = f"shard/data-parallel-{count}/{size}"
            yield Case(name, inputs, _reference, _data_parallel(count), devices=count)
