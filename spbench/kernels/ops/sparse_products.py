"""`matmul` where both operands are sparse."""

import math
import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax.experimental.sparse import BCOO

from .. import native
from ..operands import patterns
from ..operands.assembly import HostCsr, assemble_triplets
from ..operands.conversion import SparseOperand, arrays_of, as_matrix, with_values
from ..operands.layouts import (
    MAX_SIZE,
    Backend,
    Kind,
    Matrix,
    check_size,
    coordinates,
    unflattened,
)
from ..operands.matrix_like import tracing_indices
from ..operands.prepared import Prepared
from ..operands.sharded import OnMesh
from ..operands.values import memory
from ..primitives import sparse
from ..primitives.entries import canonical
from .planning import computing_in

_BYTES_EACH = 12  # The least that an entry of a BCOO takes.


def sparse_matmul(a: SparseOperand, b: SparseOperand, nse: int | None, backend: Backend) -> BCOO:
    with jax.ensure_compile_time_eval():
        a, b = (x.tobcoo() if isinstance(x, OnMesh) else x for x in (a, b))
    known = _known_pattern(a, b)
    if nse is not None:
        nse = operator.index(nse)
        check_size("entries", nse)
    if known is not None:
        needed = int(known.offsets[-1])
        nse = needed if nse is None else nse
        if nse < needed:
            raise ValueError(
                f"matmul: the product has {needed} entries, but nse={nse}. Raise or omit it."
            )
    elif nse is None or nse < 1:
        raise ValueError(
            "matmul: the indices are traced, so the size of a sparse product cannot be known. "
            "Pass a positive nse=, or use the results of `prepare`."
        )
    elif not jnp.issubdtype(jnp.result_type(a.dtype, b.dtype), jnp.inexact):
        raise TypeError(
            f"matmul: with traced indices, too small an nse shows as NaN, which {a.dtype} cannot "
            "hold. Convert the values to floats, or use the results of `prepare`."
        )
    axes = _Axes(a.shape, b.shape)
    if known is None:
        values, positions = _product(a, b, None, None, nse, backend)
    elif all(patterns.is_concrete(arrays_of(x)[0]) for x in (a, b)):
        with jax.ensure_compile_time_eval():
            values, positions = _product(a, b, known.offsets, None, nse, backend)
    else:
        offsets, cols, positions = known.listed(nse)
        values, _ = _product(a, b, offsets, cols, nse, backend)
    with jax.ensure_compile_time_eval():
        return axes.unfolded(values, positions)


class _Axes:
    """Folds a product with batch axes into one of two matrices.

    A batch axis that both operands have makes them block-diagonal. One that only `a` has joins
    its rows, and one that only `b` has joins its columns.
    """

    def __init__(self, a: tuple[int, ...], b: tuple[int, ...]) -> None:
        batch = np.broadcast_shapes(a[:-2], b[:-2])
        self.shape = (*batch, *a[-2:-1], *b[-1:][: len(b) > 1])
        # By their place in the result, the batch axes along which each operand varies.
        in_a, in_b = (
            {len(batch) - len(x[:-2]) + axis: axis for axis, n in enumerate(x[:-2]) if n != 1}
            for x in (a, b)
        )
        both, only_b = [i for i in in_a if i in in_b], [i for i in in_b if i not in in_a]
        a_rows, b_cols = [len(a) - 2] * (len(a) > 1), [len(b) - 1] * (len(b) > 1)
        self.of_a = [*in_a.values(), *a_rows], [*(in_a[i] for i in both), len(a) - 1]
        self.of_b = (
            [*(in_b[i] for i in both), max(len(b) - 2, 0)],
            [*(in_b[i] for i in only_b), *b_cols],
        )
        self.of_result = (
            [*in_a, *[len(batch)] * len(a_rows)],
            [*only_b, *[len(self.shape) - 1] * len(b_cols)],
        )

    def unfolded(self, values: jax.Array, positions: jax.Array) -> BCOO:
        rows, cols = self.of_result
        return BCOO(
            (values, self._unfolded(positions)),
            shape=self.shape,
            indices_sorted=rows + cols == sorted(rows + cols),
            unique_indices=bool(self.shape),
        )

    def _unfolded(self, positions: jax.Array) -> jax.Array:
        if self.of_result == ([0], [1]) and len(self.shape) == 2:
            return positions
        columns = [jnp.zeros_like(positions[:, 0])] * len(self.shape)
        for flat, axes in zip(positions.T, self.of_result, strict=True):
            found = unflattened(flat, [self.shape[axis] for axis in axes])
            for axis, column in zip(axes, found, strict=True):
                columns[axis] = column
        if not columns:
            return positions[:, :0]
        padding = np.array(self.shape, np.int32)
        rows = math.prod(self.shape[axis] for axis in self.of_result[0])
        return jnp.where(positions[:, :1] < rows, jnp.stack(columns, axis=1), padding)


@tracing_indices(jax.jit, static_argnames=("nse", "backend"), inline=True)
def _product(
    a: SparseOperand,
    b: SparseOperand,
    offsets: jax.Array | None,
    cols: jax.Array | None,
    nse: int,
    backend: Backend,
) -> tuple[jax.Array, Any]:
    """The values, and their positions unless the columns are given."""
    axes = _Axes(a.shape, b.shape)
    dtype = jnp.result_type(arrays_of(a)[0], arrays_of(b)[0])

    def as_csr(x: SparseOperand, split: tuple[list[int], list[int]]) -> Matrix:
        x = x._by_rows() if isinstance(x, Prepared) else x
        matrix = computing_in(dtype, as_matrix(x, 0, *split), x, backend)
        is_canonical = matrix.layout.kind == Kind.CSR and not matrix.transposed
        return matrix if is_canonical and isinstance(x, Prepared) else canonical(matrix, backend)

    left, right = as_csr(a, axes.of_a), as_csr(b, axes.of_b)
    if offsets is not None and cols is not None:
        return sparse.on_pattern(left, right, cols, offsets, backend).astype(dtype), None
    values, positions, _ = sparse.multiply(left, right, offsets, nse, backend)
    return values.astype(dtype), positions


class _Pattern:
    """That of a product of two known ones. Its entries are listed only if they are asked for."""

    def __init__(self, left: HostCsr, right: HostCsr) -> None:
        self._factors, self._shape = (left, right), (left.shape[0], right.shape[1])
        self._listed: dict[int, tuple[jax.Array, ...]] = {}
        self.offsets = np.empty(left.shape[0] + 1, np.int32)
        arguments = *left.shape, right.shape[1], left.cols, left.offsets, right.cols, right.offsets
        limit = min(MAX_SIZE, memory() // _BYTES_EACH)
        if native.call("spbench_count_product", *arguments, self.offsets, limit) > limit:
            raise ValueError(
                f"matmul: the product has more than {limit:,} entries, and cannot be held."
            )

    def listed(self, nse: int) -> tuple[jax.Array, ...]:
        """The offsets, and the columns and positions with padding up to `nse`."""
        if nse not in self._listed:
            left, right = (
                scipy.sparse.csr_array((np.ones(len(x.cols), bool), x.cols, x.offsets), x.shape)
                for x in self._factors
            )
            found = (left @ right).sorted_indices().tocoo()
            positions = np.full((nse, 2), self._shape, np.int32)
            positions[: found.nnz] = np.stack(found.coords, axis=1)
            with jax.ensure_compile_time_eval():
                self._listed[nse] = jax.device_put((self.offsets, positions[:, 1], positions))
        return self._listed[nse]


def _known_pattern(a: SparseOperand, b: SparseOperand) -> _Pattern | None:
    """It is worked out once, and kept for as long as the operands' indices live."""
    indices = [*arrays_of(a)[1:], *arrays_of(b)[1:]]
    if not all(map(patterns.is_concrete, indices)):
        return None
    forms = ((x.shape, getattr(x, "_transposed", False), len(arrays_of(x))) for x in (a, b))
    kept = _kept(*indices, *forms)
    if not kept:
        axes = _Axes(a.shape, b.shape)
        with jax.ensure_compile_time_eval():
            pairs = zip(map(concrete_pattern, (a, b)), (axes.of_a, axes.of_b), strict=True)
            kept.append(_Pattern(*(_host_pattern(as_matrix(x, 0, *own)) for x, own in pairs)))  # type: ignore[arg-type]
    return kept[0]


@patterns.once_for_each
def _kept(*_: object) -> list[_Pattern]:
    return []


def concrete_pattern(a: SparseOperand) -> SparseOperand | None:
    """An operand with a's pattern and no tracer, if there is one."""
    values, *index = arrays_of(a)
    if not all(map(patterns.is_concrete, index)):
        return None
    if isinstance(a, Prepared):
        return a._by_rows(np.zeros(a.nse, np.int8))  # type: ignore[arg-type]
    return with_values(a, np.zeros(values.shape, np.int8))


def _host_pattern(matrix: Matrix) -> HostCsr:
    rows, cols = map(np.asarray, coordinates(matrix.layout, matrix.index))
    if matrix.transposed:
        rows, cols = cols, rows
    return assemble_triplets(np.zeros(math.prod(rows.shape), np.float32), rows, cols, matrix.shape)
