"""Sorts and merges a concrete matrix into CSR, on the host."""

from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax.experimental.sparse import BCOO, BCSR, COO, CSC, CSR

from .. import native
from ..native import empty
from .conversion import SparseOperand, as_matrix, check_indices, is_sparse, to_bcoo
from .layouts import accumulator_dtype, check_size
from .values import fitted

HostMatrix: TypeAlias = SparseOperand | scipy.sparse.sparray | jax.Array | np.ndarray


class HostCsr(NamedTuple):
    """Sorted, without repeats or padding."""

    values: np.ndarray
    cols: np.ndarray
    offsets: np.ndarray
    shape: tuple[int, int]
    # Rows and columns as pairs, where the input had them in this order. All are then its views.
    positions: np.ndarray | None = None


def concrete_matrix(caller: str, a: object, remedy: str = "") -> HostMatrix:
    """`a`, if `assemble` can take it."""
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(a)):
        raise TypeError(
            f"{caller} needs a concrete matrix, but this one is traced. Call it outside jit, grad "
            f"and vmap{remedy}."
        )
    if is_sparse(a):
        check_indices(caller, a)
    elif isinstance(a, COO):
        a = BCOO((a.data, jnp.stack([a.row, a.col], axis=1)), shape=a.shape)
    elif isinstance(a, CSR):
        a = BCSR((a.data, a.indices, a.indptr), shape=a.shape)
    elif isinstance(a, CSC):
        a = to_bcoo(BCSR((a.data, a.indices, a.indptr), shape=a.shape[::-1])).T
    a = a if hasattr(a, "shape") else np.asarray(a)
    if len(a.shape) != 2:
        raise ValueError(f"{caller} takes a matrix, not a {type(a).__name__} of shape {a.shape}.")
    return a


def assemble(a: HostMatrix) -> HostCsr:
    check_size("rows", a.shape[0])
    check_size("columns", a.shape[1])
    if (csr := _already_assembled(a)) is not None:
        return csr
    values, rows, cols = triplets(a)
    return assemble_triplets(values, rows, cols, (a.shape[0], a.shape[1]))


def assemble_triplets(
    values: np.ndarray, rows: np.ndarray, cols: np.ndarray, shape: tuple[int, int]
) -> HostCsr:
    check_size("entries", len(values))
    # Repeats are added in the given type, since their sum has to fit in JAX's too.
    wide = accumulator_dtype(values.dtype)
    if wide in native.DTYPES:
        csr = _assemble_natively(np.ascontiguousarray(values, wide), rows, cols, shape)
    else:
        csr = _assemble_with_scipy(values, rows, cols, shape)
    return csr._replace(values=fitted(csr.values.astype(values.dtype, copy=False)))


def _already_assembled(a: HostMatrix) -> HostCsr | None:
    """Views of a BCOO that is in order, which is the usual case. JAX's arrays never change."""
    if not isinstance(a, BCOO) or not all(isinstance(x, jax.Array) for x in (a.data, a.indices)):
        return None
    if a.indices.dtype != np.int32 or a.indices.shape != (*a.data.shape, 2) or a.data.ndim != 1:
        return None
    check_size("entries", a.nse)
    pairs, offsets = np.ascontiguousarray(a.indices), empty(a.shape[0] + 1, np.int32)
    if not native.call("spbench_index_sorted", *a.shape, len(pairs), pairs, offsets):
        return None
    values = np.ascontiguousarray(a.data)
    return HostCsr(values, pairs[:, 1], offsets, (a.shape[0], a.shape[1]), pairs)


def triplets(a: HostMatrix) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Values and int32 positions, among which may be repeats, padding and negative indices."""
    if is_sparse(a):
        with jax.ensure_compile_time_eval():
            matrix = as_matrix(to_bcoo(a), 0, [0], [1])
        indices = np.asarray(matrix.index[0])
        return np.asarray(matrix.values), indices[:, 0], indices[:, 1]
    if hasattr(a, "tocoo"):
        coo = a.tocoo(copy=False)
        values, rows, cols = coo.data, coo.row, coo.col
    else:
        dense = np.asarray(a)
        rows, cols = np.nonzero(dense)
        values = dense[rows, cols]
    if not len(values) == len(rows) == len(cols):
        raise ValueError("prepare: the matrix's values and indices differ in length.")
    return values, rows.astype(np.int32, copy=False), cols.astype(np.int32, copy=False)


def _assemble_natively(
    values: np.ndarray, rows: np.ndarray, cols: np.ndarray, shape: tuple[int, int]
) -> HostCsr:
    offsets = empty(shape[0] + 1, np.int32)
    out_cols, out_values = empty(len(values), np.int32), empty(len(values), values.dtype)
    count = native.call(
        "spbench_assemble",
        native.DTYPES[values.dtype],
        *shape,
        len(values),
        rows,
        rows.strides[0] // rows.itemsize,
        cols,
        cols.strides[0] // cols.itemsize,
        values,
        offsets,
        out_cols,
        out_values,
        np.empty(len(values), np.uint64),
    )
    return HostCsr(out_values[:count], out_cols[:count], offsets, shape)


def _assemble_with_scipy(
    values: np.ndarray, rows: np.ndarray, cols: np.ndarray, shape: tuple[int, int]
) -> HostCsr:
    m, n = shape
    stored = (rows >= -m) & (rows < m) & (cols >= -n) & (cols < n)
    positions = rows[stored] % max(m, 1), cols[stored] % max(n, 1)
    csr = scipy.sparse.coo_array((values[stored], positions), shape=shape).tocsr()
    return HostCsr(csr.data, csr.indices.astype(np.int32), csr.indptr.astype(np.int32), shape)
