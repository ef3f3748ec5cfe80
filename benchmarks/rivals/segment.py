"""Gather and `segment_sum` on three plain arrays, which is what JAX users write."""

from dataclasses import dataclass, field, replace

import jax
import jax.numpy as jnp
import numpy as np
from scipy.sparse import csr_array

_IN_BOUNDS = "promise_in_bounds"


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Triplets:
    data: jax.Array
    rows: jax.Array
    cols: jax.Array
    shape: tuple[int, int] = field(metadata={"static": True})
    sorted_axis: int | None = field(metadata={"static": True})

    @classmethod
    def of(cls, a: csr_array, dtype: np.dtype) -> "Triplets":
        rows, cols = (axis.astype(np.int32) for axis in a.tocoo().coords)
        data, rows, cols = jax.device_put((a.data.astype(dtype), rows, cols))
        return cls(data, rows, cols, a.shape, 0 if a.format == "csr" else None)

    @property
    def T(self) -> "Triplets":
        axis = None if self.sorted_axis is None else 1 - self.sorted_axis
        return Triplets(self.data, self.cols, self.rows, self.shape[::-1], axis)

    def __matmul__(self, x: jax.Array) -> jax.Array:
        wide = jnp.promote_types(x.dtype, jnp.float32)  # Half precision cannot hold a long sum.
        weights = self.data.astype(wide).reshape(-1, *[1] * (x.ndim - 1))
        return self.by_row("sum", weights * self.at_cols(x)).astype(x.dtype)

    def at_cols(self, x: jax.Array) -> jax.Array:
        return x.at[self.cols].get(
            indices_are_sorted=self.sorted_axis == 1, mode=_IN_BOUNDS, wrap_negative_indices=False
        )

    def by_row(self, reduction: str, values: jax.Array) -> jax.Array:
        segment = getattr(jax.ops, f"segment_{reduction}")
        return segment(values, self.rows, self.shape[0], self.sorted_axis == 0, mode=_IN_BOUNDS)

    def sum(self, axis: int) -> jax.Array:
        a = self if axis == 1 else self.T
        wide = jnp.promote_types(a.data.dtype, jnp.float32)
        return a.by_row("sum", a.data.astype(wide)).astype(a.data.dtype)

    def with_values(self, data: jax.Array) -> "Triplets":
        return replace(self, data=data)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class OnPattern:
    """A sparse result without its indices, which the caller has already."""

    in_pattern_order: jax.Array


def sampled(a: Triplets, u: jax.Array, v: jax.Array) -> OnPattern:
    return OnPattern((a.T.at_cols(u) * a.at_cols(v.T)).sum(1))
