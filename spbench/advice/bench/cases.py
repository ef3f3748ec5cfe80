"""The families' products, sums and gradients, on any matrix and in any type."""

import os
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

import numpy as np
from scipy.sparse import csr_array, load_npz

from spbench_runner import Arguments, Case, Implementation, Profile, Unsupported

from ...benchmarks import SETTINGS as SETTINGS
from ...benchmarks import grad, matmul, reduce
from ...benchmarks import software as software
from ...benchmarks.common import references
from ...benchmarks.common.family import family
from ...benchmarks.common.impls import Function, HostArray, Impls
from ...benchmarks.common.inputs import rounded, seeded
from .operations import Operation


@family
def cases(
    profile: Profile, descriptor: int, dtype: str, operations: list[dict[str, Any]]
) -> Iterator[Case]:
    """For the matrix in an inherited file."""
    with os.fdopen(descriptor, "rb", closefd=False) as file:
        file.seek(0)
        a = load_npz(file)
    for fields in operations:
        yield case_for(Operation(**fields), a, np.dtype(dtype))


def case_for(operation: Operation, a: csr_array, dtype: np.dtype) -> Case:
    reference: Function
    if operation.family == "reduce":
        reference, impls = _with_type_marker(*reduce.SUMS[operation.name.partition("/")[2]])
    else:
        reference, impls = matmul.PRODUCT if operation.family == "matmul" else grad.GRADIENT
    return Case(
        operation.name,
        partial(_inputs, operation, a, dtype),
        lambda *inputs: tuple(references.in_type(dtype, output) for output in reference(*inputs)),
        {name: _in_type(dtype, name, impl) for name, impl in impls.items()},
        x64=dtype in (np.float64, np.complex128),
    )


def _inputs(operation: Operation, a: csr_array, dtype: np.dtype) -> Arguments:
    (rows, cols), columns = a.shape, operation.columns
    if operation.family == "matmul":
        return a, seeded((cols, columns) if columns > 1 else (cols,), dtype, seed=1)
    if operation.family == "grad":
        return a, seeded((cols, columns), dtype, seed=1), seeded((rows, columns), dtype, seed=2)
    # Seeded, as in the family: the tolerance needs terms of random sign.
    values = rounded(seeded((a.nnz,), dtype, seed=0), dtype)
    return csr_array((values, a.indices, a.indptr), shape=a.shape), np.empty(0, dtype)


def _with_type_marker(reference: Function, impls: Impls) -> tuple[Function, Impls]:
    """A sum has no dense operand to name its type, so an empty one goes as far as loading."""

    def load(impl: Implementation, *inputs: HostArray) -> Arguments:
        return impl.load(*inputs)[:-1]

    marked = {name: replace(impl, load=partial(load, impl)) for name, impl in impls.items()}
    return lambda a, marker: reference(a), marked


def _in_type(dtype: np.dtype, name: str, impl: Implementation) -> Implementation:
    if name == "mkl" and dtype not in (np.float32, np.complex64):
        return replace(impl, load=partial(_refuse, "it is measured in single precision only"))
    if name == "scipy" and dtype.itemsize == 2:
        return replace(impl, load=partial(_refuse, f"SciPy has no {dtype} matrices"))
    if name in ("torch", "plain") and dtype.itemsize == 2:
        return replace(impl, load=partial(_refuse, "it is not measured in half precision"))
    return impl


def _refuse(reason: str, *inputs: HostArray) -> NoReturn:
    raise Unsupported(reason)
