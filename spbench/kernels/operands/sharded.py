"""Matrices whose entries are spread over the devices of a mesh."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental.sparse import BCOO, BCSR
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jax.typing import ArrayLike

from ..promotion import lenient
from . import patterns
from .layouts import owners
from .matrix_like import STATIC, MatrixLike, assembled, parts, tracing_indices
from .values import fitted

Product = Callable[[BCSR, jax.Array, bool], jax.Array]  # a @ x, or with a's transpose.


class OnMesh(MatrixLike):
    """A result of `shard`. Its arrays are split along their first axis over the whole mesh."""

    data: jax.Array
    shape: tuple[int, int]
    mesh: Mesh

    @property
    def dtype(self) -> np.dtype:
        return self.data.dtype

    @property
    def nse(self) -> int:
        """The number of slots, with the padding that gives each device as many."""
        return self.data.shape[0]

    def with_values(self, v: ArrayLike) -> Self:
        """The same pattern with other values, given in the order of `data`."""
        values = fitted(v) if isinstance(v, np.ndarray) else jnp.asarray(v)
        if values.shape != (self.nse,):
            raise ValueError(
                f"with_values: the matrix has {self.nse} slots, padding included, but the values "
                f"have shape {values.shape}. Pass one value for each, in the order of `data`."
            )
        return dataclasses.replace(self, data=split_over(self.mesh, values))  # type: ignore[type-var]

    def tobcoo(self) -> BCOO:
        raise NotImplementedError

    def tree_flatten(self) -> tuple[Any, Any]:
        leaves, static = self._beside_values
        return (self.data, *leaves), static

    @functools.cached_property
    def _beside_values(self) -> tuple[Sequence[Any], Any]:
        """Any other leaves and the static data, which every call of a jitted function needs."""
        (_, *indices), rest = parts(self)
        leaves, static = patterns.split(indices)
        return leaves, (static, rest)

    @classmethod
    def tree_unflatten(cls, aux_data: Any, children: Sequence[Any]) -> Self:
        (static, rest), (data, *leaves) = aux_data, children
        a = assembled(rest, [data, *patterns.joined(leaves, static)])
        vars(a)["_beside_values"] = leaves, aux_data
        return a

    def __repr__(self) -> str:
        return f"{type(self).__name__}({list(self.shape)}, devices={self.mesh.size})"


@jax.tree_util.register_pytree_node_class
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Sharded(OnMesh):
    """Entries in row order, an equal number on each device, as the arrays of a BCOO."""

    data: jax.Array
    indices: jax.Array
    shape: tuple[int, int] = dataclasses.field(metadata=STATIC)
    mesh: Mesh = dataclasses.field(metadata=STATIC)

    @property
    def T(self) -> "Sharded":
        return Sharded(self.data, self.indices[:, ::-1], (self.shape[1], self.shape[0]), self.mesh)

    def tobcoo(self) -> BCOO:
        return BCOO((replicated(self.data), replicated(self.indices)), shape=self.shape)


@jax.tree_util.register_pytree_node_class
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class ShardedRows(OnMesh):
    """An equal block of rows on each device, as CSR. A dense operand is split in blocks too.

    A device's first `_near` slots read its own block of the operand. The rest lie in `_far_rows`,
    and read its *halo*: what it receives from the device that is each of `_shifts` further on.
    """

    data: jax.Array
    _cols: jax.Array
    _offsets: jax.Array
    _far_rows: jax.Array
    _far_offsets: jax.Array
    _sent: tuple[jax.Array, ...]  # For each shift, the rows of its own block that a device sends.
    _near: int = dataclasses.field(metadata=STATIC)
    _shifts: tuple[int, ...] = dataclasses.field(metadata=STATIC)
    shape: tuple[int, int] = dataclasses.field(metadata=STATIC)
    mesh: Mesh = dataclasses.field(metadata=STATIC)
    _transposed: bool = dataclasses.field(default=False, metadata=STATIC)

    @property
    def T(self) -> "ShardedRows":
        shape = self.shape[1], self.shape[0]
        return dataclasses.replace(self, shape=shape, _transposed=not self._transposed)

    @property
    def indices(self) -> jax.Array:
        """The row and column of each slot, as in a BCOO, split like `data`."""
        return _indices(self, np.arange(self.mesh.size, dtype=np.int32))

    def tobcoo(self) -> BCOO:
        return BCOO((replicated(self.data), replicated(self.indices)), shape=self.shape)

    def times(self, x: jax.Array, product: Product) -> jax.Array:
        """The product with `x` along its first axis, which is split in both `x` and the result."""
        given, made = (block_size(size, self.mesh) * self.mesh.size for size in self.shape[::-1])
        if given != len(x):
            x = jnp.pad(replicated(x), [(0, given - len(x)), *[(0, 0)] * (x.ndim - 1)])
        mapped = _on_each_device(self.mesh, lambda a, x: a._own_product(x, product))
        out = mapped(self, split_over(self.mesh, x))
        return out if made == self.shape[0] else replicated(out)[: self.shape[0]]

    # The rest is for one device's part, inside shard_map.

    def _own_sizes(self) -> tuple[int, int]:
        rows, cols = self.shape[:: -1 if self._transposed else 1]
        return block_size(rows, self.mesh), block_size(cols, self.mesh)

    def _own_product(self, x: jax.Array, product: Product) -> jax.Array:
        near = BCSR((self.data, self._cols, self._offsets), shape=self._own_sizes())
        out = product(near, x, self._transposed)
        if not self._shifts:
            return out
        arrays = self.data[self._near :], self._cols[self._near :], self._far_offsets
        far = BCSR(arrays, shape=(len(self._far_rows), sum(map(len, self._sent))))
        if not self._transposed:
            return out.at[self._far_rows].add(product(far, self._halo(x), False), mode="drop")
        halo = product(far, x.at[self._far_rows].get(mode="clip"), True)
        parts = lax.split(halo, list(map(len, self._sent)))
        for shift, rows, part in zip(self._shifts, self._sent, parts, strict=True):
            out = out.at[rows].add(passed_on(part, self.mesh, shift), mode="drop")
        return out

    def _halo(self, x: jax.Array) -> jax.Array:
        sent = zip(self._shifts, self._sent, strict=True)
        return jnp.concatenate(
            [passed_on(x.at[rows].get(mode="clip"), self.mesh, -shift) for shift, rows in sent]
        )


@tracing_indices(jax.jit, inline=True)
def _indices(a: ShardedRows, devices: np.ndarray) -> jax.Array:
    way = -1 if a._transposed else 1

    @lenient()
    def on_one_device(a: ShardedRows, device: jax.Array) -> jax.Array:
        height, width = a._own_sizes()
        rows, cols = owners(a._offsets, a._near), device * width + a._cols[: a._near]
        if a._shifts:
            far_rows = a._far_rows.at[owners(a._far_offsets, len(a.data) - a._near)]
            halo = a._halo(device * width + jnp.arange(width, dtype=np.int32))
            rows = jnp.concatenate([rows, far_rows.get(mode="fill", fill_value=height)])
            cols = jnp.concatenate([cols, halo.at[a._cols[a._near :]].get(mode="clip")])
        pairs = jnp.stack([device * height + rows, cols][::way], axis=1)
        return jnp.where(rows[:, None] < height, pairs, np.array(a.shape, np.int32))

    # Under ensure_compile_time_eval, JAX cannot mark a constant as varying.
    mapped = _on_each_device(a.mesh, on_one_device, check_vma=False)
    return mapped(a, split_over(a.mesh, devices))


def block_size(size: int, mesh: Mesh) -> int:
    return max(-(-size // mesh.size), 1)


def passed_on(x: jax.Array, mesh: Mesh, shift: int) -> jax.Array:
    """Inside shard_map, sends `x` to the device that is `shift` further on, in a ring."""
    pairs = [(device, (device + shift) % mesh.size) for device in range(mesh.size)]
    return lax.ppermute(x, mesh.axis_names, pairs)


def _on_each_device(
    mesh: Mesh, function: Callable[..., jax.Array], check_vma: bool = True
) -> Callable[..., jax.Array]:
    split = PartitionSpec(mesh.axis_names)
    options = {"mesh": mesh, "in_specs": split, "out_specs": split, "check_vma": check_vma}
    return tracing_indices(jax.shard_map, **options)(function)


def split_over(mesh: Mesh, x: jax.Array | np.ndarray) -> jax.Array:
    """`x` split along its first axis over the whole mesh."""
    sharding = NamedSharding(mesh, PartitionSpec(mesh.axis_names))
    if not isinstance(x, jax.core.Tracer):
        return jax.device_put(x, sharding)
    if mesh.explicit_axes:
        explicit = NamedSharding(mesh, PartitionSpec(mesh.explicit_axes))
        # `reshard` alone does not tell jit which devices these are, and no argument may.
        return jax.device_put(jax.sharding.reshard(x, explicit), explicit)
    return lax.with_sharding_constraint(x, sharding)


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
