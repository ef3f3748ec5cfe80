"""The C++ and CUDA libraries: their sources lie here, and the builds are installed here."""

import ctypes
import functools
import itertools
import math
import os
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

_ALIGNMENT = 64
# The types that the library computes in, with the numbers by which it knows them.
DTYPES: dict[np.dtype, int] = {
    np.dtype(np.float32): 11,
    np.dtype(np.float64): 12,
    np.dtype(np.complex64): 15,
    np.dtype(np.complex128): 18,
}


@functools.cache
def library() -> ctypes.CDLL:
    """Loads the library, and applies SPBENCH_ISA if it is set."""
    loaded = _open(
        "libspbench_cpu.so",
        "spbench's C++ kernels are not built. To get them, install spbench again with a C++17 "
        "compiler and without SPBENCH_KERNELS=OFF: `pip install --force-reinstall --no-deps "
        "--no-cache-dir .` in a clone, or with its git URL in place of the dot.",
    )
    loaded.spbench_isa_name.restype = ctypes.c_char_p
    if wanted := os.environ.get("SPBENCH_ISA"):
        _use(loaded, wanted)
    return loaded


@functools.cache
def solver_library() -> ctypes.CDLL:
    library()  # Without any kernels, its advice is the one to follow.
    return _open(
        "libspbench_solvers.so",
        "spbench's direct solvers are not built, since Eigen was not found. `pip install .` in the "
        "clone fetches it.",
    )


@functools.cache
def cuda_library() -> ctypes.CDLL:
    return _open(
        "libspbench_cuda.so",
        "spbench's CUDA library is not built. With nvcc on the PATH, run "
        "`SPBENCH_CUDA=ON pip install .` in the clone.",
    )


def instruction_sets() -> list[str]:
    """The instruction sets that this processor can run, best first."""
    return _names(library())


def use_instruction_set(name: str) -> None:
    """Switches every later kernel call, also in programs that are already compiled."""
    _use(library(), name)


def call(name: str, *arguments: int | np.ndarray, within: ctypes.CDLL | None = None) -> int:
    """Calls a host function that takes 64-bit integers and arrays, and returns a count."""
    function = getattr(within or library(), name)
    function.restype = ctypes.c_int64
    count = function(
        *(
            ctypes.c_void_p(item.ctypes.data)
            if isinstance(item, np.ndarray)
            else ctypes.c_int64(item)
            for item in arguments
        )
    )
    if count < 0:
        raise MemoryError(f"{name} ran out of memory")
    return count


def empty(shape: int | tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """An uninitialised array, aligned so that JAX can adopt it without a copy."""
    dtype = np.dtype(dtype)
    size = shape if isinstance(shape, int) else math.prod(shape)
    raw = np.empty(size * dtype.itemsize + _ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, raw, -raw.ctypes.data % _ALIGNMENT)


def _open(name: str, if_missing: str) -> ctypes.CDLL:
    # An editable install spreads this package over two folders.
    for folder in [built] if (built := os.environ.get("SPBENCH_LIBRARIES")) else __path__:
        if Path(folder, name).exists():
            return ctypes.CDLL(str(Path(folder, name)))
    raise ImportError(if_missing)


def _names(loaded: ctypes.CDLL) -> list[str]:
    names = itertools.takewhile(bool, map(loaded.spbench_isa_name, itertools.count()))
    return [name.decode() for name in names]


def _use(loaded: ctypes.CDLL, name: str) -> None:
    names = _names(loaded)
    if name not in names:
        raise ValueError(
            f"SPBENCH_ISA: this processor has no instruction set {name!r}. "
            f"Choose from {', '.join(names)}."
        )
    loaded.spbench_use_isa(names.index(name))
