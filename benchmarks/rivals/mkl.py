"""Intel MKL's inspector-executor products, through ctypes on the optional `mkl` wheel."""

import ctypes
import weakref
from ctypes import byref, c_float, c_int, c_void_p
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from spbench_runner import Arguments, Implementation, Unsupported, thread_count

from . import host, plain

# Values of MKL's enumerations.
_PLAIN, _TRANSPOSED = 10, 11
_GENERAL, _FILL_FULL, _NON_UNIT = 20, 42, 50
_ROW_MAJOR, _COLUMN_MAJOR = 101, 102
_NOT_SUPPORTED = 6
_EXPECTED_CALLS = 100_000  # Enough for MKL to think any analysis worth its cost.


class _Description(ctypes.Structure):
    _fields_ = (("type", c_int), ("mode", c_int), ("diag", c_int))


class _Complex(ctypes.Structure):
    _fields_ = (("real", c_float), ("imag", c_float))


def product(*, transposed: bool = False, left: bool = False) -> Implementation:
    """`a @ x`; or `a.T @ x` if `transposed`; or `x @ a` if `left`."""
    prepare = partial(_prepare, transposed or left, left)
    return _implementation(load, prepare, _Product.__call__)


def gradient() -> Implementation:
    """MKL has no product at a matrix's entries alone, so that part is the plain loop's."""

    def load_both(a: csr_array, x: np.ndarray, w: np.ndarray) -> Arguments:
        return load(a, x)[0], *plain.load(a, x, w)[1:]

    def prepare(a: csr_array, x: np.ndarray, w: np.ndarray) -> Arguments:
        sampled, transposed = plain.Loop("sampled", a, w, x), host.aligned(a.T.tocsr())
        return _Product(a, x, False, False), sampled, _Product(transposed, w, False, False)

    return _implementation(load_both, prepare, plain.run_gradient)


def _implementation(loader: Any, prepare: Any, run: Any) -> Implementation:
    return Implementation(loader, run, prepare, jit=False, rest=host.rest, facts=plain.preallocated)


class _Product:
    """An optimised handle, bound to its dense operand and a preallocated result."""

    def __init__(self, a: csr_array, x: np.ndarray, transposed: bool, left: bool) -> None:
        mkl = library()
        kind, scalar = ("c", _Complex) if a.dtype.kind == "c" else ("s", c_float)
        operation = _TRANSPOSED if transposed else _PLAIN
        general = _Description(_GENERAL, _FILL_FULL, _NON_UNIT)
        size = a.shape[transposed]
        shape = (len(x), size) if left else (size, *x.shape[1:])
        self.result = host.aligned(np.zeros(shape, a.dtype))
        self._borrowed = (a, x)

        handle = c_void_p()
        arrays = map(_address, (a.indptr, a.indptr[1:], a.indices, a.data))
        _call(mkl[f"mkl_sparse_{kind}_create_csr"], byref(handle), 0, *a.shape, *arrays)
        weakref.finalize(self, mkl.mkl_sparse_destroy, handle)

        head = (operation, scalar(1), handle, general)
        if x.ndim == 1:
            _call(mkl.mkl_sparse_set_mv_hint, handle, operation, general, _EXPECTED_CALLS)
            tail: tuple[Any, ...] = (_address(x), scalar(0), _address(self.result))
        else:
            # x @ a is (a.T @ x.T).T, and a row-major array is its transpose in column-major.
            layout, columns = (_COLUMN_MAJOR, len(x)) if left else (_ROW_MAJOR, x.shape[1])
            hint = (operation, general, layout, columns, _EXPECTED_CALLS)
            _call(mkl.mkl_sparse_set_mm_hint, handle, *hint)
            tail = (layout, _address(x), columns, x.shape[1], scalar(0))
            tail += (_address(self.result), self.result.shape[1])
        _call(mkl.mkl_sparse_optimize, handle)
        routine = mkl[f"mkl_sparse_{kind}_{'mv' if x.ndim == 1 else 'mm'}"]
        self._multiply = partial(_call, routine, *head, *tail)

    def __call__(self) -> np.ndarray:
        self._multiply()
        return self.result


def load(a: csr_array, x: np.ndarray) -> Arguments:
    library().MKL_Set_Dynamic(0)
    library().MKL_Set_Num_Threads(thread_count())
    # Copies, as MKL may reorder the arrays that it is lent.
    return host.aligned(a), host.aligned(x)


def _prepare(transposed: bool, left: bool, a: csr_array, x: np.ndarray) -> tuple[_Product]:
    return (_Product(a, x, transposed, left),)


def library() -> ctypes.CDLL:
    host.share_openmp()
    return host.library("mkl", "libmkl_rt.so")


def _address(array: np.ndarray) -> c_void_p:
    return c_void_p(array.ctypes.data)


def _call(routine: Any, *arguments: Any) -> None:
    if status := routine(*arguments):
        error = Unsupported if status == _NOT_SUPPORTED else RuntimeError
        raise error(f"{routine.__name__} returned status {status}")
