"""The primitives that give a `Prepared`'s values and pattern in the order of its entries."""

import contextlib
from typing import Any

import jax
import jax.numpy as jnp

from ..backends import shapes
from ..operands.layouts import Kind, accumulator_dtype
from ..operands.patterns import is_concrete
from ..operands.prepared import Prepared
from ..promotion import lenient
from .base import bind, define, define_multilinear


@lenient()
def reordered(a: Prepared, values: jax.Array, to_slices: bool) -> jax.Array:
    """`values` moved from the order of a's entries to that of its slots, or back."""
    is_float = jnp.issubdtype(values.dtype, jnp.floating)
    wide = values.astype(accumulator_dtype(values.dtype)) if is_float else values
    params = {"layout": a._layout, "to_slices": to_slices, "backend": "auto"}
    return bind(reorder_p, wide, *a._index, **params).astype(values.dtype)


def positions(a: Prepared, margins: tuple[int, int]) -> jax.Array:
    """Each entry's row and column, before any transpose. A concrete pattern stays concrete.

    `margins` are the numbers of zero pairs before and after them, as room for other entries.
    """
    layout = a._layout._replace(kind=Kind.CSR, slots=0)
    is_known = all(map(is_concrete, a._csr))
    with jax.ensure_compile_time_eval() if is_known else contextlib.nullcontext():
        return bind(positions_p, *a._csr, layout=layout, margins=margins, backend="auto")


def _reorder_transpose(
    cotangent: jax.Array, _: jax.Array, *index: jax.Array, to_slices: bool, **params: Any
) -> tuple[jax.Array]:
    return (bind(reorder_p, cotangent, *index, to_slices=not to_slices, **params),)


reorder_p = define("reorder", shapes.reordered)
positions_p = define("positions", shapes.positions)

define_multilinear(reorder_p, 1, _reorder_transpose)
