"""Which back end, type and route an operation takes."""

import math
from typing import TypeGuard

import jax.numpy as jnp
import numpy as np

from ..backends import table
from ..operands.conversion import SparseOperand, merges_first
from ..operands.layouts import Backend, Kind, Matrix, Shape, accumulator_dtype, check_backend
from ..operands.prepared import Prepared
from ..primitives.entries import canonical


def backend_for(backend: Backend, *operands: object) -> Backend:
    """The back end that the caller named, here or in `prepare`."""
    check_backend(backend)
    named = [backend, *(x._backend for x in operands if isinstance(x, Prepared))]
    return next((name for name in named if name != "auto"), "auto")


def runs_dense(a: SparseOperand, backend: Backend) -> TypeGuard[Prepared]:
    return backend == "auto" and isinstance(a, Prepared) and a._layout.kind == Kind.DENSE


def for_product(a: SparseOperand, x_shape: Shape) -> SparseOperand:
    """With several columns, new values are better read as they came than laid out first."""
    if not isinstance(a, Prepared) or a._given() is None or math.prod(x_shape) <= max(x_shape):
        return a
    return a._by_rows() if table.target_platform() == "cpu" and not has_blocks(a) else a


def has_blocks(a: SparseOperand) -> TypeGuard[Prepared]:
    return isinstance(a, Prepared) and a._layout.kind == Kind.BLOCKS


def kernel_dtype(dtype: np.dtype, a: SparseOperand, backend: Backend) -> np.dtype:
    """The type of a product's operands. Some kernels take half precision, and widen their sums."""
    is_dense_on_device = runs_dense(a, backend) and table.target_platform() != "cpu"
    if (_has_tiles(a) or is_dense_on_device) and dtype in (jnp.bfloat16, np.float16):
        return dtype
    return dtype if has_blocks(a) and dtype == jnp.bfloat16 else accumulator_dtype(dtype)


def with_plans(matrix: Matrix, source: object) -> Matrix:
    """The matrix with what `prepare` worked out for the products, if it is a `Prepared`."""
    if not isinstance(source, Prepared) or matrix.layout.kind not in (Kind.CSR, Kind.SLICED):
        return matrix
    is_real = jnp.issubdtype(matrix.values.dtype, jnp.floating)
    if not (_has_tiles(source) and is_real):
        return matrix._replace(index=(*matrix.index, *source._plans))
    layout = matrix.layout._replace(kind=Kind.TILED)
    return matrix._replace(index=(*matrix.index, *source._tiles), layout=layout)


def _has_tiles(a: object) -> TypeGuard[Prepared]:
    return isinstance(a, Prepared) and bool(a._tiles) and table.target_platform() == "cuda"


def computing_in(
    dtype: np.dtype, matrix: Matrix, source: SparseOperand, backend: Backend
) -> Matrix:
    """The matrix with values of the type in which a result of `dtype` is accumulated."""
    if merges_first(source):
        counts = canonical(Matrix(matrix.values.astype(np.float32), *matrix[1:3]), backend)
        values = counts.values.astype(np.int32).astype(source.dtype)
        matrix = counts._replace(values=values, transposed=matrix.transposed)
    return matrix._replace(values=matrix.values.astype(accumulator_dtype(dtype)))
