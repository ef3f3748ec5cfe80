"""A product with 16 columns on several devices, under pmap and with a mesh.

Dense and BCOO are batched by hand into equal blocks of rows, as is ours under pmap. `shard` gives
each device an equal share of the entries.
"""

from collections.abc import Iterator
from functools import partial
from operator import matmul
from typing import Any

import jax
import numpy as np
from jax.experimental.sparse import BCOO
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from scipy.sparse import csr_array

from spbench_runner import Arguments, Case, Facts, Implementation, Profile

from .common import references
from .common.family import family
from .common.impls import Function, Impls, Operand, mesh_of
from .common.inputs import BUILT_IN, Source, seeded, single_precision
from .common.measured import spbench

_ROWS, _WHOLE = PartitionSpec("rows"), PartitionSpec()


def _inputs(source: Source) -> Arguments:
    a = single_precision(source)
    a.resize(-(-a.shape[0] // 8) * 8, a.shape[1])  # Blocks must be equal.
    return a, seeded((a.shape[1], 16), a.dtype, seed=1)


def _load(blocks: Function, devices: int, a: csr_array, x: np.ndarray) -> Arguments:
    mesh = mesh_of(devices)
    return blocks(a, mesh), jax.device_put(x, NamedSharding(mesh, _WHOLE))


def _dense_blocks(a: csr_array, mesh: Mesh) -> jax.Array:
    return jax.device_put(
        a.toarray().reshape(mesh.size, -1, a.shape[1]), NamedSharding(mesh, _ROWS)
    )


def _bcoo_blocks(a: csr_array, mesh: Mesh) -> BCOO:
    """Every block is padded to the entries of the fullest."""
    height = a.shape[0] // mesh.size
    blocks = [a[start : start + height].tocoo() for start in range(0, a.shape[0], height)]
    data = np.zeros((mesh.size, max(block.nnz for block in blocks)), a.dtype)
    indices = np.tile(np.array([height, a.shape[1]], np.int32), (*data.shape, 1))
    for i, block in enumerate(blocks):
        data[i, : block.nnz], indices[i, : block.nnz] = block.data, np.column_stack(block.coords)
    buffers = jax.device_put((data, indices), NamedSharding(mesh, _ROWS))
    return BCOO(buffers, shape=(mesh.size, height, a.shape[1]), indices_sorted=True)


def _by_hand(way: str, devices: int, blocks: Operand, x: jax.Array) -> jax.Array:
    def product(arrays: list[jax.Array], x: jax.Array) -> jax.Array:
        if not isinstance(blocks, BCOO):
            return matmul(arrays[0], x)
        return matmul(BCOO((arrays[0], arrays[1]), shape=blocks.shape[1:], indices_sorted=True), x)

    if way == "pmap":
        out = jax.pmap(product, in_axes=(0, None))(jax.tree.leaves(blocks), x)
    else:
        out = jax.shard_map(
            lambda arrays, x: product([array[0] for array in arrays], x),
            mesh=mesh_of(devices),
            in_specs=(_ROWS, _WHOLE),
            out_specs=_ROWS,
            check_vma=False,
        )(jax.tree.leaves(blocks), x)
    return out.reshape(-1, x.shape[1])


def _our_pmap(blocks: Operand, x: jax.Array) -> jax.Array:
    return spbench.pmap(spbench.matmul, in_axes=(0, None))(blocks, x).reshape(-1, x.shape[1])


def _balance(matrix: Operand, x: jax.Array) -> Facts:
    """The matrix's bytes on one device, and the fullest device's entries over the mean."""
    # Our own indices are no leaves of the pytree.
    held = [matrix] if isinstance(matrix, jax.Array) else list(vars(matrix).values())
    leaves = [x for x in jax.tree.leaves(held) if isinstance(x, jax.Array)]
    entries = [np.count_nonzero(part.data) for part in leaves[0].addressable_shards]
    return {
        "bytes_per_device": sum(leaf.addressable_shards[0].data.nbytes for leaf in leaves),
        "imbalance": round(float(max(entries) / np.mean(entries)), 4),
    }


def _impls(way: str, devices: int) -> Impls:
    def implementation(blocks: Function, run: Function, **options: Any) -> Implementation:
        return Implementation(partial(_load, blocks, devices), run, facts=_balance, **options)

    by_hand = partial(_by_hand, way, devices)
    ours: Any = (
        (_bcoo_blocks, _our_pmap) if way == "pmap" else (lambda a, m: spbench.shard(a, m), matmul)
    )
    return {
        "dense": implementation(
            _dense_blocks, by_hand, load_bytes=lambda a, x: 4 * a.shape[0] * a.shape[1]
        ),
        "bcoo": implementation(_bcoo_blocks, by_hand),
        "spbench": implementation(*ours),
    }


@family
def cases(profile: Profile) -> Iterator[Case]:
    matrices = {
        "smoke": ("powerlaw-small",),
        "default": ("pruned", "powerlaw"),
        "full": ("powerlaw-small", "pruned", "powerlaw", "fem"),
    }[profile.name]
    few = (2,) if profile.platform == "cpu" else (1,)  # Only a CPU has virtual devices.
    for way in ("pmap", "mesh"):
        for devices in few if profile.name == "smoke" else (1, 2, 4, 8):
            for name in matrices:
                yield Case(
                    f"shard/{way}-{devices}/{name}",
                    partial(_inputs, BUILT_IN[name]),
                    lambda a, x: (references.product(a, x),),
                    _impls(way, devices),
                    devices=devices,
                )
