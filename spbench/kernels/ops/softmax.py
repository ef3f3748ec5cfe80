"""`softmax`."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ..operands.conversion import (
    Operand,
    SparseOperand,
    arrays_of,
    as_matrix,
    batch_rank,
    checked,
    is_sparse,
    merges_first,
    with_values,
)
from ..operands.layouts import (
    Backend,
    Kind,
    Layout,
    Matrix,
    accumulator_dtype,
    coordinates,
    has_few_rows,
    ranked,
)
from ..operands.matrix_like import tracing_indices
from ..operands.prepared import Prepared
from ..operands.sharded import OnMesh
from ..primitives.softmax import softmax_rows
from ..promotion import lenient
from .planning import backend_for
from .reductions import Axis


@lenient()
def softmax(a: Operand, axis: Axis = -1, *, backend: Backend = "auto") -> Any:
    """The softmax over the stored entries along `axis`, as an operand of a's type and pattern.

    What is not stored takes no part and stays zero, so an empty row stays empty. Repeats add
    first, and the result goes to a position's first copy.

    A row whose entries are all -inf gives NaN, as in JAX. Complex types, and integers narrower
    than 32 bits, are refused. For several heads, use `vmap`.
    """
    a = checked("softmax", a)
    backend = backend_for(backend, a)
    axes = tuple(range(a.ndim)) if axis is None else normalize_axis_tuple(axis, a.ndim)
    if not is_sparse(a):
        return jax.nn.softmax(jnp.asarray(a), axes)
    if a.dtype.kind == "c" or merges_first(a):
        raise TypeError(f"softmax does not take {a.dtype}. Convert the values to float32.")
    if isinstance(a, Prepared):
        # Pallas has no kernel for this, and was named only for its layout.
        backend = "auto" if backend == a._backend == "pallas" else backend
        return a.with_values(_values(a._by_rows(), axes, backend))
    values = _values(a, axes, backend)
    return a.with_values(values) if isinstance(a, OnMesh) else with_values(a, values)


@tracing_indices(jax.jit, static_argnames=("axes", "backend"), inline=True)
def _values(a: SparseOperand, axes: tuple[int, ...], backend: Backend) -> jax.Array:
    dtype = jax.eval_shape(jnp.exp, jax.ShapeDtypeStruct((), a.dtype)).dtype
    n_batch = min([batch_rank(a), *axes])
    kept = [axis for axis in range(n_batch, a.ndim) if axis not in axes]
    matrix = as_matrix(a, n_batch, kept, axes)
    matrix = matrix._replace(values=matrix.values.astype(accumulator_dtype(dtype)))
    if not has_few_rows(matrix.shape[0], matrix.values.shape[-1]):
        matrix = _without_empty_rows(matrix)
    values = softmax_rows(matrix, isinstance(a, Prepared), backend).astype(dtype)
    stored = getattr(a, "n_batch", 0)
    return values.reshape(*a.shape[:stored], *arrays_of(a)[0].shape[stored:])


def _without_empty_rows(a: Matrix) -> Matrix:
    """The kernels keep a number for each row, which would outweigh this matrix."""
    rows, cols = coordinates(a.layout, a.index)[:: -1 if a.transposed else 1]
    ranks = jnp.vectorize(lambda rows: ranked([rows]), signature="(s)->(s)")(rows)
    indices = jnp.stack([ranks, cols], axis=-1).astype(np.int32)
    return Matrix(a.values, (indices,), Layout(Kind.COO, rows.shape[-1], a.shape[1]))
