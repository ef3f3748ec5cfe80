"""MKL's direct solver PARDISO, which also analyses a pattern once and then takes new values."""

import weakref
from ctypes import byref, c_int, c_void_p
from functools import partial

import numpy as np
import scipy.sparse as sp

from spbench_runner import Implementation

from . import host, mkl

# PARDISO's own numbers.
_POSITIVE, _GENERAL = 2, 11
_ANALYSE, _FACTORISE_AND_SOLVE, _RELEASE = 11, 23, -1
_COUNTS_FROM_ZERO = 34


def solve(is_positive: bool) -> Implementation:
    def prepare(a: sp.csr_array, b: np.ndarray) -> tuple["_Solver"]:
        return (_Solver(a, b, is_positive),)

    return Implementation(mkl.load, _Solver.solve, prepare=prepare, jit=False, rest=host.rest)


class _Solver:
    def __init__(self, a: sp.csr_array, b: np.ndarray, is_positive: bool) -> None:
        a = sp.triu(a, format="csr") if is_positive else a
        kind = _POSITIVE if is_positive else _GENERAL
        handle, options = np.zeros(64, np.int64), np.zeros(64, np.int32)
        mkl.library().pardisoinit(_address(handle), byref(c_int(kind)), _address(options))
        options[_COUNTS_FROM_ZERO] = 1
        self._x = np.zeros_like(b)
        arrays = a.data, a.indptr.astype(np.int32), a.indices.astype(np.int32)
        self._run = partial(_phase, handle, kind, arrays, options, b, self._x)
        self._run(_ANALYSE)
        weakref.finalize(self, self._run, _RELEASE)

    def solve(self) -> np.ndarray:
        self._run(_FACTORISE_AND_SOLVE)
        return self._x


def _phase(
    handle: np.ndarray,
    kind: int,
    arrays: tuple[np.ndarray, ...],
    options: np.ndarray,
    b: np.ndarray,
    x: np.ndarray,
    phase: int,
) -> None:
    one, silent, error = byref(c_int(1)), byref(c_int(0)), c_int()
    problem = (byref(c_int(number)) for number in (kind, phase, len(b)))
    mkl.library().pardiso(
        *(_address(handle), one, one, *problem, *map(_address, arrays), None, one),
        *(_address(options), silent, _address(b), _address(x), byref(error)),
    )
    if error.value:
        raise RuntimeError(f"pardiso returned error {error.value} in phase {phase}")


def _address(array: np.ndarray) -> c_void_p:
    return c_void_p(array.ctypes.data)
