"""The families' products, sums and gradients, on any matrix and in any type."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

import numpy as np
from scipy.sparse import csr_array

from .. import references
from ..case import Case, Implementation, Unsupported
from ..cusparse import with_cusparse
from ..device import platform_name
from ..families import grad, matmul, reduce
from .operations import Operation
from .subject import rounded, seeded_in


def case_for(operation: Operation, a: csr_array, dtype: np.dtype) -> Case:
    reference: Callable[..., Any]
    if operation.family == "matmul":
        reference, impls = matmul.PRODUCT
        inputs = partial(_product_inputs, a, dtype, operation.columns)
    elif operation.family == "grad":
        reference, impls = grad.GRADIENT
        inputs = partial(_gradient_inputs, a, dtype, operation.columns)
    else:
        reference, impls = _with_type_marker(*reduce.SUMS[operation.name.partition("/")[2]])
        inputs = partial(_sum_inputs, a, dtype)
    if platform_name() == "cuda":
        impls = with_cusparse(impls)
    return Case(
        operation.name,
        inputs,
        lambda *inputs: tuple(references.in_type(dtype, output) for output in reference(*inputs)),
        {name: _in_type(dtype, name, impl) for name, impl in impls.items()},
    )


def _product_inputs(a: csr_array, dtype: np.dtype, columns: int) -> tuple[Any, ...]:
    return a, seeded_in(dtype, (a.shape[1], columns) if columns > 1 else (a.shape[1],), seed=1)


def _gradient_inputs(a: csr_array, dtype: np.dtype, columns: int) -> tuple[Any, ...]:
    rows, cols = a.shape
    return a, seeded_in(dtype, (cols, columns), seed=1), seeded_in(dtype, (rows, columns), seed=2)


def _sum_inputs(a: csr_array, dtype: np.dtype) -> tuple[Any, ...]:
    # Seeded, as in the family: the tolerance needs terms of random sign.
    values = rounded(seeded_in(dtype, (a.nnz,), seed=0), dtype)
    return csr_array((values, a.indices, a.indptr), shape=a.shape), np.empty(0, dtype)


def _with_type_marker(reference: Callable[..., Any], impls: Any) -> tuple[Any, Any]:
    """A sum has no dense operand to name its type, so an empty one goes as far as loading."""

    def load(impl: Implementation, *inputs: Any) -> tuple[Any, ...]:
        return impl.load(*inputs)[:-1]

    marked = {name: replace(impl, load=partial(load, impl)) for name, impl in impls.items()}
    return lambda a, marker: reference(a), marked


def _in_type(dtype: np.dtype, name: str, impl: Implementation) -> Implementation:
    if name == "mkl" and dtype not in (np.float32, np.complex64):
        return replace(impl, load=partial(_refuse, "it is measured in single precision only"))
    if name == "scipy" and dtype.itemsize == 2:
        return replace(impl, load=partial(_refuse, f"SciPy has no {dtype} matrices"))
    return impl


def _refuse(reason: str, *inputs: Any) -> NoReturn:
    raise Unsupported(reason)
