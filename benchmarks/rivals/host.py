"""What the libraries outside JAX need for a fair start: aligned arrays, and threads that rest."""

import ctypes
import os
import time
from contextlib import suppress
from functools import cache
from importlib import metadata
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from spbench_runner import Skipped

_CACHE_LINE = 64
# Intel's and GNU's OpenMP then spin for about 1 ms after a call, where Intel's would for 200. That
# bridges calls in a row. A soft `omp_pause_resource` does not stop Intel's threads.
_SHORT_SPIN = {"KMP_BLOCKTIME": "1", "GOMP_SPINCOUNT": "15000"}
_REST_SECONDS = 0.002


def aligned(x: Any) -> Any:
    """A copy on a cache line, as XLA's buffers are. In NumPy's, a vector load can straddle two."""
    if isinstance(x, np.ndarray):
        padded = np.empty(x.nbytes + _CACHE_LINE, np.uint8)
        start = -padded.ctypes.data % _CACHE_LINE
        copy = np.ndarray(x.shape, x.dtype, buffer=padded.data, offset=start)
        copy[...] = x
        return copy
    a = csr_array(x.shape, dtype=x.dtype)  # Given arrays, the constructor may copy them again.
    a.data, a.indices, a.indptr = map(aligned, (x.data, x.indices, x.indptr))
    return a


@cache
def library(wheel: str, prefix: str, mode: int = ctypes.RTLD_LOCAL) -> ctypes.CDLL:
    with suppress(metadata.PackageNotFoundError):
        for file in metadata.files(wheel) or []:
            if file.name.startswith(prefix):
                return ctypes.CDLL(str(file.locate()), mode)
    raise Skipped(f"the optional {wheel} package is not installed: pip install {wheel}")


@cache
def share_openmp() -> None:
    """With Intel's runtime loaded first, PyTorch uses it too, as its tuning guide advises.

    The other way round, MKL's calls would be split between two runtimes.
    """
    os.environ.update(_SHORT_SPIN)
    with suppress(Skipped):
        library("intel-openmp", "libiomp5.so", ctypes.RTLD_GLOBAL)


def rest() -> None:
    """Waits until OpenMP's threads have gone to sleep."""
    time.sleep(_REST_SECONDS)
