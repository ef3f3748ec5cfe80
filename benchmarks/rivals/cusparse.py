"""cuSPARSE at its best: called through ctypes on JAX's buffers, with nothing before its kernels.

Preparing tries each algorithm of each format that suits the matrix, and keeps the fastest. A
transposed product gets a transposed copy, and a sampled one its second factor in the order that it
reads fastest.
"""

import ctypes
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from ctypes import byref, c_int64, c_size_t, c_void_p
from functools import cache, partial
from time import perf_counter
from typing import Any

import jax
import numpy as np
from scipy.sparse import csr_array

from spbench_runner import Arguments, Facts, Implementation, Skipped, Unsupported

from . import cusparse_formats as formats
from .segment import OnPattern

# Values of the enumerations in cusparse.h and library_types.h.
_AS_IT_IS, _INDEX_32, _FROM_ZERO, _COLUMN_MAJOR, _ROW_MAJOR, _NOT_SUPPORTED = 0, 2, 0, 1, 2, 10
_TYPES = {"float32": 0, "float64": 1, "float16": 2, "complex64": 4, "complex128": 5, "bfloat16": 14}
_ALGORITHMS = {
    "SpMV": {"CSR_ALG1": 2, "CSR_ALG2": 3, "COO_ALG1": 1},
    "SpMM": {"CSR_ALG1": 4, "CSR_ALG2": 6, "CSR_ALG3": 12, "COO_ALG1": 1, "COO_ALG4": 5},
    "SDDMM": {"DEFAULT": 0},
}
# By routine: the algorithm's name and value, and the format that it takes.
_PADDED = {
    "SpMV": {"SELL_ALG1": (5, formats.sliced_ell), "BSR_ALG1": (6, formats.bsr)},
    "SpMM": {"BLOCKED_ELL_ALG1": (13, formats.blocked_ell), "BSR_ALG1": (14, formats.bsr)},
}
_TRIALS, _CALLS_IN_A_TRIAL = 3, 10


def product(*, transposed: bool = False, left: bool = False) -> Implementation:
    """`a @ x`; or `a.T @ x` if `transposed`; or `x @ a` if `left`."""
    return _implementation(lambda a, x: [_product(a.T if transposed or left else a, x, left)])


def sampled_product() -> Implementation:
    return _implementation(lambda a, u, v: [_sampled(a, u, v.T)])


def gradient() -> Implementation:
    return _implementation(lambda a, x, w: [_product(a, x), _sampled(a, w, x), _product(a.T, w)])


class _Call:
    """One algorithm, bound to its operands and its result."""

    def __init__(self, routine: str, algorithm: str, operands: Sequence[Any], result: Any) -> None:
        self.name, self.result, self._held = f"{routine} {algorithm}", result, [*operands]
        dtype = operands[0].dtype
        computed = dtype if dtype.itemsize > 2 else np.dtype(np.float32)
        self._scalars = np.array([1, 0], computed)
        one, zero = (c_void_p(self._scalars[i:].ctypes.data) for i in (0, 1))
        first, second, third = (operand.described for operand in operands)
        forms = [_AS_IT_IS] * (1 if routine == "SpMV" else 2)
        arguments = (_handle(), *forms, one, first, second, zero, third, _TYPES[computed.name])
        padded = _PADDED.get(routine, {}).get(algorithm)
        arguments += (padded[0] if padded else _ALGORITHMS[routine][algorithm],)

        size = c_size_t()
        _call(f"cusparse{routine}_bufferSize", *arguments, byref(size))
        self._buffer = _on_device(np.zeros(max(size.value, 1), np.uint8))
        arguments += (_address(self._buffer),)
        self.preallocated_bytes = operands[-1].arrays[-1].nbytes + size.value
        if not padded and "COO" not in algorithm:
            _call(f"cusparse{routine}_preprocess", *arguments)
        self.enqueue = partial(_call, f"cusparse{routine}", *arguments)

    def seconds(self) -> float:
        start = perf_counter()
        for _ in range(_CALLS_IN_A_TRIAL):
            self.enqueue()
        _wait()
        return perf_counter() - start


class _Operand:
    """A descriptor, and the arrays that it points to. The last one holds the values."""

    def __init__(
        self, kind: str, sizes: Sequence[int], arrays: list[jax.Array], *rest: int
    ) -> None:
        self.described, self.arrays, self.dtype = c_void_p(), arrays, arrays[-1].dtype
        head = (byref(self.described), *map(c_int64, sizes), *map(_address, arrays))
        code = _TYPES[self.dtype.name]
        tail = (code, *rest) if "Dn" in kind else (*rest, code)
        _call(f"cusparseCreate{kind}", *head, *tail, *[_ROW_MAJOR] * (kind == "Bsr"))
        destroy = getattr(_libraries()[0], f"cusparseDestroy{kind if 'Dn' in kind else 'SpMat'}")
        weakref.finalize(self, destroy, self.described).atexit = False


def _sparse(a: csr_array, dtype: np.dtype) -> Callable[[str], _Operand]:
    """Gives each algorithm its own descriptor, which preprocessing changes."""
    rows, offsets, cols = (
        _on_device(x.astype(np.int32)) for x in (a.tocoo().row, a.indptr, a.indices)
    )
    values, sizes = _on_device(a.data.astype(dtype)), (*a.shape, a.nnz)

    def described(algorithm: str) -> _Operand:
        if "COO" in algorithm:
            return _Operand("Coo", sizes, [rows, cols, values], _INDEX_32, _FROM_ZERO)
        return _Operand("Csr", sizes, [offsets, cols, values], _INDEX_32, _INDEX_32, _FROM_ZERO)

    return described


def _padded(stored: formats.Stored, dtype: np.dtype) -> _Operand:
    *indices, values = stored.arrays
    arrays = [*(_on_device(x.astype(np.int32)) for x in indices), _on_device(values.astype(dtype))]
    return _Operand(stored.kind, stored.sizes, arrays, *[_INDEX_32] * len(indices), _FROM_ZERO)


def _dense(x: np.ndarray, transposed: bool = False) -> _Operand:
    if x.ndim == 1:
        return _Operand("DnVec", x.shape, [_on_device(x)])
    # A row-major array is its transpose in column-major order.
    shape, order = (x.shape[::-1], _COLUMN_MAJOR) if transposed else (x.shape, _ROW_MAJOR)
    return _Operand("DnMat", (*shape, x.shape[1]), [_on_device(x)], order)


def _product(a: csr_array, x: np.ndarray, left: bool = False) -> _Call:
    routine = "SpMV" if x.ndim == 1 else "SpMM"
    shape = (len(x), a.shape[0]) if left else (a.shape[0], *x.shape[1:])
    a, zeros = csr_array(a).sorted_indices(), np.zeros_like(x, shape=shape)
    matrix, given, made = _sparse(a, x.dtype), _dense(x, left), _dense(zeros, left)

    def supported() -> Iterator[_Call]:
        for algorithm in _ALGORITHMS[routine]:
            try:
                call = _Call(routine, algorithm, [matrix(algorithm), given, made], made.arrays[0])
                call.seconds()
            except Unsupported:
                continue
            yield call

    if not (calls := list(supported())):
        raise Unsupported(f"cuSPARSE has no {routine} for {x.dtype} on this GPU")
    for algorithm, (_, convert) in _PADDED[routine].items():
        # Which types and sizes these take depends on the release, and an old one lacks the names.
        with suppress(Unsupported, RuntimeError, AttributeError):
            if stored := convert(a):
                own = _dense(zeros, left)  # Or one that wrote nothing would agree.
                operands = [_padded(stored, x.dtype), given, own]
                call = _Call(routine, algorithm, operands, own.arrays[0])
                call.seconds()
                calls += [call] * _agrees(call.result, made.arrays[0])
    return min(calls, key=lambda call: min(call.seconds() for _ in range(_TRIALS)))


def _agrees(result: jax.Array, plain: jax.Array) -> bool:
    """Up to the order of the sums, which rules out a kernel that rounds its inputs to TF32."""
    wide = np.dtype(np.float32) if plain.dtype.itemsize == 2 else plain.dtype
    share = 2 * float(jax.dtypes.finfo(plain.dtype).eps) + 64 * float(np.finfo(wide).eps)
    # Of copies, since an array keeps the first values that the host reads from it.
    got, want = (np.asarray(x.copy(), wide) for x in (result, plain))
    return bool(np.abs(got - want).max(initial=0) <= share * np.abs(want).max(initial=0))


def _sampled(a: csr_array, u: np.ndarray, v: np.ndarray) -> _Call:
    """`u @ v.T`."""
    made = _sparse(csr_array(a).sorted_indices(), u.dtype)("DEFAULT")
    return _Call("SDDMM", "DEFAULT", [_dense(u), _dense(v, True), made], OnPattern(made.arrays[-1]))


def _implementation(calls: Callable[..., list[_Call]]) -> Implementation:
    def load(*inputs: object) -> Arguments:
        _handle()
        return inputs

    def prepare(*inputs: object) -> Arguments:
        return tuple(calls(*inputs))

    return Implementation(load, _run, prepare=prepare, jit=False, on_device=True, facts=_facts)


def _run(*calls: _Call) -> Arguments:
    for call in calls:
        call.enqueue()
    _wait()
    return tuple(call.result for call in calls)


def _facts(*calls: _Call) -> Facts:
    return {
        "algorithm": ", ".join(call.name for call in calls),
        "preallocated_bytes": sum(call.preallocated_bytes for call in calls),
    }


def _on_device(x: np.ndarray) -> jax.Array:
    return jax.device_put(np.array(x, order="C")).block_until_ready()


def _address(x: jax.Array) -> c_void_p:
    return c_void_p(x.unsafe_buffer_pointer())


@cache
def _libraries() -> tuple[ctypes.CDLL, ctypes.CDLL]:
    """JAX's plug-in has loaded its cuSPARSE, which has this name in CUDA 12 and 13."""
    try:
        return ctypes.CDLL("libcusparse.so.12"), ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise Skipped(f"cuSPARSE does not load: {error}") from None


@cache
def _handle() -> c_void_p:
    """It is on the first GPU's primary context, which JAX uses too."""
    handle = c_void_p()
    _call("cusparseCreate", byref(handle))
    return handle


def _wait() -> None:
    if status := _libraries()[1].cuCtxSynchronize():
        raise RuntimeError(f"cuCtxSynchronize returned status {status}")


def _call(name: str, *arguments: Any) -> None:
    if status := getattr(_libraries()[0], name)(*arguments):
        error = Unsupported if status == _NOT_SUPPORTED else RuntimeError
        raise error(f"{name} returned status {status}")
