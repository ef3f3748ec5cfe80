"""Turns what users pass into what the kernels take."""

import math
from collections.abc import Sequence
from typing import Any, TypeGuard

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental.sparse import BCOO, BCSR, JAXSparse
from jax.typing import ArrayLike

from ..promotion import lenient
from .gradients import as_plain
from .layouts import (
    MAX_SIZE,
    Kind,
    Layout,
    Matrix,
    added_at,
    check_size,
    coordinates,
    flattened,
    wrapped,
)
from .matrix_like import MatrixLike, assembled, parts, tracing_indices
from .prepared import Prepared
from .sharded import OnMesh
from .values import fitted

SparseOperand = BCOO | BCSR | Prepared | OnMesh
Operand = SparseOperand | ArrayLike


def is_sparse(x: object) -> TypeGuard[SparseOperand]:
    return isinstance(x, SparseOperand)


@lenient()
def todense(x: object) -> jax.Array:
    """A dense array, whatever kind of array `x` is."""
    if is_sparse(x):
        check_indices("todense", x)
        return _scattered(x) if x.ndim else to_bcoo(x).data.sum(dtype=x.dtype)
    if isinstance(x, JAXSparse):
        return x.todense()  # type: ignore[attr-defined]
    return jnp.asarray(fitted(x.toarray() if hasattr(x, "toarray") else x))


# BCOO.todense gives the same array, but fails under some compositions of vmap and grad.
@tracing_indices(jax.jit, inline=True)
def _scattered(a: SparseOperand) -> jax.Array:
    values, positions, _ = entries_of(to_bcoo(a), 0)
    return added_at(tuple(positions.values()), values, a.shape)


def checked(caller: str, x: object) -> SparseOperand | jax.Array:
    """`x` as a sparse operand or a JAX array."""
    if is_sparse(x):
        check_indices(caller, x)
        return x
    if isinstance(x, jax.Array):
        return x
    if hasattr(x, "toarray") or isinstance(x, JAXSparse):
        remedy = "spbench.prepare" if hasattr(x, "toarray") else "BCOO"
        raise TypeError(
            f"{caller}: {type(x).__name__} is not a sparse operand (BCOO, BCSR or Prepared). "
            f"Convert it with {remedy}."
        )
    return jnp.asarray(fitted(x))


def check_indices(caller: str, a: SparseOperand) -> None:
    """JAX gives the tangent of a pytree the same structure, but its integers hold nothing."""
    if any(getattr(x, "dtype", None) == jax.dtypes.float0 for x in arrays_of(a)[1:]):
        remedy = "jax.tree.unflatten(jax.tree.structure(a), [a_dot.data, *jax.tree.leaves(a)[1:]])"
        raise TypeError(
            f"{caller}: this {type(a).__name__} is a tangent or a gradient, whose indices are "
            f"float0 and so hold nothing. Rebuild it on its primal's indices: {remedy}"
        )


def to_bcoo(a: SparseOperand) -> BCOO:
    if isinstance(a, BCOO):
        return as_plain(a)
    if isinstance(a, Prepared | OnMesh):
        return a.tobcoo()
    layout = Layout(Kind.CSR, *a.shape[a.n_batch : a.n_batch + 2])
    indices = jnp.stack(coordinates(layout, _csr_index(a, layout)), axis=-1)
    return BCOO((a.data, indices), shape=a.shape, unique_indices=a.unique_indices)


def arrays_of(a: SparseOperand) -> list[jax.Array]:
    """The values as they are laid out, and then the index arrays."""
    if isinstance(a, MatrixLike):
        return parts(a)[0]
    return [a.data, a.indices, a.indptr] if isinstance(a, BCSR) else [a.data, a.indices]


def with_values(a: Any, values: object) -> Any:
    """`a` with another array in place of the first of its `arrays_of`."""
    if not is_sparse(a):
        return values
    arrays = [values, *arrays_of(a)[1:]]
    if isinstance(a, MatrixLike):
        return assembled(parts(a)[1], arrays)
    return jax.tree.unflatten(jax.tree.structure(as_plain(a)), arrays)


def batch_rank(a: SparseOperand) -> int:
    """How many of a's leading axes the kernels can treat as batch axes."""
    return 0 if isinstance(a, Prepared | OnMesh) else max(min(a.n_batch, a.ndim - 2), 0)


def as_matrix(
    a: SparseOperand, n_batch: int, row_axes: Sequence[int], col_axes: Sequence[int]
) -> Matrix:
    """`a` as a batch of matrices, whose rows and columns each run over some of a's other axes.

    An axis in both lists gives a block-diagonal matrix. Entries add along an axis in neither.
    """
    rows, cols = (math.prod(a.shape[axis] for axis in axes) for axes in (row_axes, col_axes))
    check_size("rows", rows)
    check_size("columns", cols)
    if isinstance(a, OnMesh):
        a = a.tobcoo()
    plain = a.ndim == n_batch + 2 and (
        isinstance(a, Prepared) or (a.n_batch == n_batch and a.n_dense == 0)
    )
    if plain and sorted([[*row_axes], [*col_axes]]) == [[n_batch], [n_batch + 1]]:
        return _direct(a) if row_axes[0] == n_batch else _direct(a).T
    values, positions, stored = entries_of(to_bcoo(a), n_batch)

    def along(axes: Sequence[int], size: int) -> jax.Array:
        return jnp.where(stored, flattened(positions, a.shape, axes, stored), size)

    indices = jnp.stack([along(row_axes, rows), along(col_axes, cols)], axis=-1)
    return _full_batch(Matrix(values, (indices,), Layout(Kind.COO, rows, cols)), a)


def merges_first(a: SparseOperand) -> bool:
    """Whether repeats add up otherwise in a's own type than in a wider one, as True + True does."""
    return a.dtype.kind in "biu" and a.dtype.itemsize < 4 and not isinstance(a, Prepared)


def _direct(a: BCOO | BCSR | Prepared) -> Matrix:
    if isinstance(a, Prepared):
        return a._matrix()
    check_size("entries", a.nse)
    if isinstance(a, BCSR):
        layout = Layout(Kind.CSR, *a.shape[-2:])
        return _full_batch(Matrix(a.data, _csr_index(a, layout), layout), a)
    indices = a.indices
    if indices.dtype != np.int32:
        axes = [_narrowed(indices[..., axis], a.shape[axis]) for axis in (-2, -1)]
        indices = jnp.stack(axes, axis=-1)
    return _full_batch(Matrix(a.data, (indices,), Layout(Kind.COO, *a.shape[-2:])), a)


def _full_batch(matrix: Matrix, a: SparseOperand) -> Matrix:
    """Broadcasts the values over batch axes of `a` that none of its arrays has."""
    rank = matrix.values.ndim - 1
    present = np.broadcast_shapes(*(x.shape[:rank] for x in (matrix.values, *matrix.index)))
    if present == a.shape[:rank]:
        return matrix
    shape = (*a.shape[:rank], matrix.values.shape[-1])
    return matrix._replace(values=jnp.broadcast_to(matrix.values, shape))


def _csr_index(a: BCSR, layout: Layout) -> tuple[jax.Array, jax.Array]:
    return _narrowed(a.indices, layout.cols), _narrowed(a.indptr, min(a.nse, MAX_SIZE))


def _narrowed(indices: jax.Array, size: int) -> jax.Array:
    return indices if indices.dtype == np.int32 else wrapped(indices, size).astype(np.int32)


def entries_of(a: BCOO, n_batch: int) -> tuple[jax.Array, dict[int, jax.Array], jax.Array]:
    """Flattens all but `n_batch` axes to a list of single entries.

    Returns their values, their positions by axis, and which of them are not padding.
    """
    first_dense = a.n_batch + a.n_sparse
    inner = (*a.shape[n_batch : a.n_batch], a.nse, *a.shape[first_dense:])
    check_size("entries", math.prod(inner))
    shape = (*a.indices.shape[:n_batch], *inner)

    def flat(x: jax.Array) -> jax.Array:
        batch = x.shape[:n_batch]
        return jnp.broadcast_to(x, (*batch, *inner)).reshape(*batch, math.prod(inner))

    positions = {}
    for axis in range(n_batch, a.ndim):
        if a.n_batch <= axis < first_dense:
            position = wrapped(a.indices[..., axis - a.n_batch], a.shape[axis])
            positions[axis] = flat(position.reshape(position.shape + (1,) * a.n_dense))
        else:
            along = axis if axis < a.n_batch else axis - a.n_sparse + 1
            positions[axis] = flat(lax.broadcasted_iota(np.int32, shape, along))
    stored = flat(jnp.ones(shape, np.bool_))
    for axis in range(a.n_batch, first_dense):
        stored &= positions[axis] < positions[axis].dtype.type(a.shape[axis])
    return flat(a.data), positions, stored
