"""The primitives for what is not linear in the entries: merging repeats, and extremes."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.interpreters import ad

from ..backends import shapes
from ..operands.layouts import Backend, Kind, Layout, Matrix, Shape, added_at
from ..promotion import lenient
from .base import Tangent, bind, define, zero_tangent

# Set while tangents are computed with. JAX can transpose that only if no index seems to depend on
# them, so patterns are then found apart from values. Unlike a global, it is part of jit's key.
transposable = jax.make_user_context(False)


def canonical(a: Matrix, backend: Backend) -> Matrix:
    """`a` as sorted CSR without repeats, and no longer transposed. Freed slots become padding."""
    values, cols, offsets, _ = _canonical(a, backend)
    return Matrix(values, (cols, offsets), Layout(Kind.CSR, *a.shape))


def merged_values(data: jax.Array, indices: jax.Array, shape: Shape) -> tuple[jax.Array, jax.Array]:
    """The canonical values of a COO matrix, and the slot among them that each old one went to."""
    values, *_, targets = _canonical(Matrix(data, (indices,), Layout(Kind.COO, *shape)), "auto")
    return values, targets


def row_extremes(a: Matrix, largest: bool, backend: Backend) -> jax.Array:
    """The maximum or minimum of each row, unstored zeros included. No position may repeat."""
    params = {"layout": a.layout, "transpose": a.transposed, "largest": largest}
    return bind(extreme_p, a.values, *a.index, backend=backend, **params)


def sorting(a: Matrix, backend: Backend) -> tuple[jax.Array, jax.Array]:
    """The offsets of the canonical form, and each slot's place in it, whatever the values."""
    _, _, offsets, targets = _canonical(
        a._replace(values=jnp.zeros(a.values.shape, np.float32)), backend
    )
    return offsets, targets


def segment_extremes(
    vectors: jax.Array, targets: jax.Array, offsets: jax.Array, largest: bool, backend: Backend
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """For vectors in the slots of a matrix, given its `sorting`: each row's extremes, how many
    positions equal them, and which elements belong to those. It has no derivative."""
    shape = len(offsets) - 1, vectors.shape[1]
    if not vectors.size or 0 in shape:
        return (
            jnp.zeros_like(vectors, shape=shape),
            jnp.zeros(shape, np.int32),
            jnp.zeros(vectors.shape, bool),
        )
    params = {"width": shape[1], "largest": largest, "backend": backend}
    values, ties, words = bind(segment_extremes_p, vectors.ravel(), targets, offsets, **params)
    flags = lax.bitcast_convert_type(words, np.uint8).reshape(len(vectors), -1)
    return values.reshape(shape), ties.reshape(shape), flags[:, : shape[1]] != 0


def _canonical(a: Matrix, backend: Backend) -> list[jax.Array]:
    params = {"layout": a.layout, "transpose": a.transposed}
    if not transposable.value:
        return bind(canonical_p, a.values, *a.index, backend=backend, **params)
    blank = jnp.zeros(a.values.shape, np.float32)
    _, *indices = bind(canonical_p, blank, *a.index, backend=backend, **params)
    return [_moved(a.values, indices[-1]), *indices]


def _moved(values: jax.Array, targets: jax.Array) -> jax.Array:
    def one(values: jax.Array, targets: jax.Array) -> jax.Array:
        return added_at(targets, values, values.shape)

    return jnp.vectorize(one, signature="(s),(s)->(s)")(values, targets)


@lenient()
def _canonical_jvp(
    primals: Sequence[jax.Array], tangents: Sequence[Tangent], **params: object
) -> tuple[list[jax.Array], list[Tangent]]:
    results = canonical_p.bind(*primals, **params)
    moved: list[Tangent] = [zero_tangent(result) for result in results]
    if not isinstance(tangents[0], ad.Zero):
        moved[0] = _moved(tangents[0], results[-1])
    return results, moved


canonical_p = define("canonical", shapes.canonical, multiple_results=True)
ad.primitive_jvps[canonical_p] = _canonical_jvp

# Its derivative is given in ops/reductions.py, where the whole reduction is known.
extreme_p = define("extreme", shapes.per_row)
segment_extremes_p = define("segment_extremes", shapes.per_segment, multiple_results=True)
