"""The positions at which a derivative may be nonzero, on the host."""

import dataclasses
import functools
import hashlib
import math

import jax
import numpy as np
from jax.experimental.sparse import BCOO, BCSR
from scipy.sparse import coo_array, csr_array, sparray, spmatrix

from ..kernels import SparseOperand, is_sparse
from ..kernels.operands.conversion import arrays_of, entries_of, to_bcoo, with_values
from ..kernels.operands.layouts import check_size
from ..transforms.jaxprs import Shape


@dataclasses.dataclass(frozen=True)
class Pattern:
    """Patterns are equal when their positions are, so one can be a cache's key or static data."""

    digest: bytes
    matrix: csr_array = dataclasses.field(compare=False)  # Boolean, sorted, with int32 indices.

    @classmethod
    def of(cls, matrix: csr_array) -> "Pattern":
        """Takes over `matrix`, all of whose stored entries count."""
        for what, size in zip(("rows", "columns", "entries"), (*matrix.shape, matrix.nnz)):  # noqa: B905
            check_size(what, size)
        matrix.sum_duplicates()
        index = [np.ascontiguousarray(x, np.int32) for x in (matrix.indices, matrix.indptr)]
        digest = hashlib.sha256(np.array(matrix.shape, np.int64).data)
        for array in index:
            digest.update(array.data)
        return cls(digest.digest(), csr_array((np.ones(matrix.nnz, bool), *index), matrix.shape))

    @property
    def shape(self) -> tuple[int, int]:
        return self.matrix.shape

    @functools.cached_property
    def positions(self) -> np.ndarray:
        return np.stack([entry_rows(self.matrix), self.matrix.indices], axis=1)

    @functools.cached_property
    def symmetric(self) -> "Pattern":
        return Pattern.of(self.matrix + self.matrix.T)


def entry_rows(matrix: csr_array) -> np.ndarray:
    return np.repeat(np.arange(matrix.shape[0], dtype=np.int32), np.diff(matrix.indptr))


@dataclasses.dataclass(frozen=True)
class Given:
    """A caller's pattern. Only a call shows which of its axes are the output's."""

    shape: Shape
    pattern: Pattern  # With the last axis as its columns.
    _reshaped: dict[Shape, Pattern] = dataclasses.field(default_factory=dict, compare=False)

    def as_matrix(self, rows: int, cols: int) -> Pattern:
        if self.pattern.shape == (rows, cols):
            return self.pattern
        if (rows, cols) not in self._reshaped:
            matrix = csr_array(self.pattern.matrix.reshape(rows, cols))
            self._reshaped[rows, cols] = Pattern.of(matrix)
        return self._reshaped[rows, cols]


def given(caller: str, sparsity: object) -> Given:
    """The stored positions of a sparse matrix, or the nonzero ones of a dense array."""
    if isinstance(sparsity, sparray | spmatrix):
        shape, axes = sparsity.shape, sparsity.tocoo().coords
    elif is_sparse(sparsity):
        shape, axes = sparsity.shape, _stored_axes(caller, sparsity)
    else:
        _refuse_tracers(caller, sparsity)
        dense = np.asarray(sparsity)
        if not dense.ndim or dense.dtype.kind in "OSU":
            raise TypeError(
                f"{caller}: sparsity must be a NumPy array, a SciPy sparse matrix, a BCOO or a "
                f"BCSR, not {type(sparsity).__name__}. Leave it out to have it detected."
            )
        shape, axes = dense.shape, np.nonzero(dense)
    *leading, cols = shape = tuple(map(int, shape))
    check_size("rows", math.prod(leading))
    if len(leading) == 1:
        rows = axes[0]
    else:
        rows = np.ravel_multi_index(axes[:-1], leading) if leading else np.zeros_like(axes[0])
    ones = np.ones(len(rows), bool)
    matrix = coo_array((ones, (rows, axes[-1])), shape=(math.prod(leading), cols))
    return Given(shape, Pattern.of(matrix.tocsr()))


def _stored_axes(caller: str, a: SparseOperand) -> tuple[np.ndarray, ...]:
    values, *index = arrays_of(a)
    _refuse_tracers(caller, index)  # The values play no part, and may be traced.
    if isinstance(a, BCOO | BCSR) and a.ndim == 2 and not a.n_batch and not a.n_dense:
        return _stored_pairs(a)
    with jax.ensure_compile_time_eval():
        blank = with_values(a, jax.numpy.zeros(values.shape))
        _, positions, stored = entries_of(to_bcoo(blank), 0)
    return tuple(np.asarray(axis)[np.asarray(stored)] for axis in positions.values())


def _stored_pairs(a: BCOO | BCSR) -> tuple[np.ndarray, ...]:
    """The usual layouts in NumPy, which saves compiling JAX's operations for their shapes."""
    if isinstance(a, BCOO):
        axes = list(np.asarray(a.indices).T)
    else:
        rows = np.searchsorted(np.asarray(a.indptr)[1:], np.arange(a.nse), side="right")
        axes = [rows, np.asarray(a.indices)]
    pairs = list(zip(axes, a.shape, strict=True))
    stored = np.logical_and(*((axis >= -size) & (axis < size) for axis, size in pairs))
    return tuple(axis[stored].astype(np.int64) % max(size, 1) for axis, size in pairs)


def _refuse_tracers(caller: str, tree: object) -> None:
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree)):
        raise TypeError(
            f"{caller}: the sparsity pattern is traced, so its positions are not known yet. Pass "
            "a NumPy array or a SciPy sparse matrix, a BCOO made outside jit, or no pattern at all."
        )
