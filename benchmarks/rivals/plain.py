"""A simple threaded CSR loop, compiled for this machine and for the case's type and width.

MKL is weak on some processors, and this is strong on all of them.
"""

import ctypes
import os
import shlex
import subprocess
import tempfile
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from spbench_runner import Arguments, Facts, Implementation, Skipped, Unsupported, thread_count

from . import host
from .segment import OnPattern

_SOURCE = Path(__file__).with_suffix(".c").read_text()  # As text, it counts in the version.
_TYPES = {"f": "float", "d": "double", "F": "float _Complex", "D": "double _Complex"}
_FLAGS = "-O3 -march=native -ffp-contract=fast -fopenmp -shared -fPIC"
# For one column, these let it vectorise a row's sum. For more, GCC then vectorises the wrong loop.
_IN_ANY_ORDER = " -fassociative-math -fno-signed-zeros -fno-trapping-math"
_FEWEST_THREADED_TERMS = 20_000  # Below that, waking a thread takes longer than the work.


class _Csr(ctypes.Structure):
    _fields_ = (
        ("rows", ctypes.c_int64),
        *((name, ctypes.c_void_p) for name in ("offsets", "cols", "values")),
    )


class Loop:
    """One of the C functions, bound to its operands and a result that is already allocated."""

    def __init__(self, name: str, a: csr_array, *operands: np.ndarray) -> None:
        columns = operands[0].shape[1:] if operands else ()
        width = columns[0] if columns else 1
        a = csr_array(a)
        arrays = a.indptr.astype(np.int32), a.indices.astype(np.int32), a.data
        shape = (a.nnz,) if name == "sampled" else (a.shape[0], *columns)
        self.result = host.aligned(np.zeros(shape, a.dtype))
        self._held = (*map(host.aligned, arrays), *operands, self.result)
        addresses = [ctypes.c_void_p(x.ctypes.data) for x in self._held]
        threads = thread_count() if a.nnz * width >= _FEWEST_THREADED_TERMS else 1
        matrix = ctypes.byref(_Csr(a.shape[0], *addresses[:3]))
        self._call = partial(_compiled(a.dtype.char, width)[name], matrix, *addresses[3:], threads)

    def __call__(self) -> np.ndarray:
        self._call()
        return self.result


def product(*, transposed: bool = False) -> Implementation:
    return _implementation(
        lambda a, x: (Loop("product", a.T if transposed else a, x),), Loop.__call__
    )


def sums(axis: int) -> Implementation:
    return _implementation(lambda a: (Loop("sums", a if axis == 1 else a.T),), Loop.__call__)


def sampled_product() -> Implementation:
    def prepare(a: csr_array, u: np.ndarray, v: np.ndarray) -> Arguments:
        return (Loop("sampled", a, u, host.aligned(v.T)),)

    return _implementation(prepare, lambda loop: OnPattern(loop()))


def gradient() -> Implementation:
    def prepare(a: csr_array, x: np.ndarray, w: np.ndarray) -> Arguments:
        return Loop("product", a, x), Loop("sampled", a, w, x), Loop("product", a.T, w)

    return _implementation(prepare, run_gradient)


def run_gradient(*parts: Callable[[], Any]) -> Arguments:
    y, da, dx = (part() for part in parts)
    return y, OnPattern(da), dx


def preallocated(*parts: Any) -> Facts:
    return {"preallocated_bytes": sum(part.result.nbytes for part in parts)}


def _implementation(prepare: Callable[..., Arguments], run: Callable[..., Any]) -> Implementation:
    return Implementation(load, run, prepare, jit=False, rest=host.rest, facts=preallocated)


def load(a: csr_array, *operands: np.ndarray) -> Arguments:
    """It compiles here, so that `prepare` does not count that."""
    dtype = operands[0].dtype if operands else a.dtype
    if dtype.char not in _TYPES:
        raise Unsupported(f"C has no type for {dtype}")
    _compiled(dtype.char, operands[0].shape[1] if operands and operands[0].ndim > 1 else 1)
    return a.astype(dtype), *map(host.aligned, operands)


@cache
def _compiled(dtype: str, width: int) -> ctypes.CDLL:
    compiler = shlex.split(os.environ.get("CC") or "cc")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "plain.so")
        sizes = f"-DT={_TYPES[dtype]}", f"-DWIDTH={width}"
        flags = _FLAGS + _IN_ANY_ORDER * (width == 1)
        command = [*compiler, *flags.split(), *sizes, "-x", "c", "-", "-o", str(path)]
        try:
            subprocess.run(command, input=_SOURCE, text=True, capture_output=True, check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            cause = getattr(error, "stderr", "").partition("\n")[0] or str(error)
            raise Skipped(f"it needs a C compiler with OpenMP, in CC or as cc: {cause}") from None
        host.share_openmp()
        return ctypes.CDLL(str(path))
