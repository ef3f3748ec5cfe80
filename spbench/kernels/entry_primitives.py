"""The primitives for what is not linear in the entries: merging repeats, and extremes."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters import ad

from . import cpu, native, xla
from .formats import Backend, Kind, Layout, Matrix, batch_shape
from .primitive_base import bind, define, zero_tangent


def canonical(a: Matrix, backend: Backend) -> Matrix:
    """`a` as sorted CSR without repeats, and no longer transposed. Freed slots become padding."""
    values, cols, offsets, _ = _canonical(
        a.values, *a.index, layout=a.layout, transpose=a.transposed, backend=backend
    )
    return Matrix(values, (cols, offsets), Layout(Kind.CSR, *a.shape))


def merged_values(a: Matrix, backend: Backend) -> tuple[jax.Array, jax.Array]:
    """The values of `canonical(a)`, and the slot among them that each of a's slots went to."""
    values, *_, targets = _canonical(
        a.values, *a.index, layout=a.layout, transpose=a.transposed, backend=backend
    )
    return values, targets


def row_extremes(a: Matrix, largest: bool, backend: Backend) -> jax.Array:
    """The maximum or minimum of each row, unstored zeros included. No position may repeat."""
    params = {"layout": a.layout, "transpose": a.transposed, "largest": largest}
    return _extreme(a.values, *a.index, backend=backend, **params)


def _canonical(*operands: jax.Array, **params: Any) -> list[jax.Array]:
    return bind(canonical_p, *operands, **params)


def _extreme(*operands: jax.Array, **params: Any) -> jax.Array:
    return bind(extreme_p, *operands, **params)


def _canonical_shapes(
    values: Any, *index: Any, layout: Layout, transpose: bool, backend: Backend
) -> list[tuple[int, ...]]:
    """The values, columns and offsets, and the new slot of each old one."""
    batch = np.broadcast_shapes(values.shape[:-1], batch_shape(layout, index))
    per_slot = (*batch, values.shape[-1])
    return [per_slot, per_slot, (*batch, (layout.cols if transpose else layout.rows) + 1), per_slot]


def _extreme_shape(
    values: Any, *index: Any, layout: Layout, transpose: bool, **_: Any
) -> tuple[int, ...]:
    batch = np.broadcast_shapes(values.shape[:-1], batch_shape(layout, index))
    return (*batch, layout.cols if transpose else layout.rows)


def _canonical_jvp(primals: Sequence[Any], tangents: Sequence[Any], **params: Any) -> Any:
    results = canonical_p.bind(*primals, **params)
    moved = [zero_tangent(result) for result in results]
    if not isinstance(tangents[0], ad.Zero):
        moved[0] = jnp.vectorize(
            lambda to, values: xla.added_at(to, values, values.shape), signature="(s),(s)->(s)"
        )(results[-1], tangents[0])
    return results, moved


canonical_p = define(
    "spbench_canonical",
    _canonical_shapes,
    _canonical,
    on_cpu=cpu.canonical,
    in_xla=xla.canonical,
    multiple_results=True,
)
ad.primitive_jvps[canonical_p] = _canonical_jvp

# Its derivative is given in reductions.py, where the whole reduction is known.
extreme_p = define(
    "spbench_extreme",
    _extreme_shape,
    _extreme,
    on_cpu=cpu.extreme,
    in_xla=xla.extreme,
    native_dtypes=[dtype for dtype in native.DTYPES if dtype.kind == "f"],
)
