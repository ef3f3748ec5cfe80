"""A matrix whose entries are spread over the devices of a mesh."""

import dataclasses
from collections.abc import Callable

import jax
import numpy as np
from jax import lax
from jax.experimental.sparse import BCOO
from jax.sharding import Mesh, PartitionSpec

from .matrix_like import MatrixLike

_STATIC = {"static": True}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Sharded(MatrixLike):
    """The result of `shard`: entries in row order, an equal number on each device.

    `data` and `indices` are those of a BCOO, split along their first axis over the whole mesh.
    """

    data: jax.Array
    indices: jax.Array
    shape: tuple[int, int] = dataclasses.field(metadata=_STATIC)
    mesh: Mesh = dataclasses.field(metadata=_STATIC)

    @property
    def dtype(self) -> np.dtype:
        return self.data.dtype

    @property
    def nse(self) -> int:
        """The number of slots, of which fewer than one for each device are padding."""
        return self.data.shape[0]

    @property
    def T(self) -> "Sharded":
        return Sharded(self.data, self.indices[:, ::-1], (self.shape[1], self.shape[0]), self.mesh)

    def tobcoo(self) -> BCOO:
        return BCOO((replicated(self.data), replicated(self.indices)), shape=self.shape)

    def __repr__(self) -> str:
        return f"Sharded({list(self.shape)}, devices={self.mesh.size})"


def summed_over_devices(
    function: Callable[..., jax.Array], a: Sharded, *dense: jax.Array
) -> jax.Array:
    """`function(a, *dense)` for a function that is linear in `a`. No entry leaves its device."""
    axes = a.mesh.axis_names

    def on_one_device(data: jax.Array, indices: jax.Array, *dense: jax.Array) -> jax.Array:
        return lax.psum(function(BCOO((data, indices), shape=a.shape), *dense), axes)

    split, whole = PartitionSpec(axes), PartitionSpec()
    in_specs = (split, split, *[whole] * len(dense))
    mapped = jax.shard_map(on_one_device, mesh=a.mesh, in_specs=in_specs, out_specs=whole)
    return mapped(a.data, a.indices, *map(replicated, dense))


def replicated(x: jax.Array) -> jax.Array:
    """`x` whole on every device, if its type says that it is split over explicit mesh axes."""
    sharding = jax.typeof(x).sharding
    return (
        jax.sharding.reshard(x, sharding.update(spec=PartitionSpec())) if any(sharding.spec) else x
    )
