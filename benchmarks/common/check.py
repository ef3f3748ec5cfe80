"""Holding a single-precision result against its double-precision reference."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from spbench_runner import Expected, Wrong, check_close

_FLOAT32 = np.finfo(np.float32)
# Cutting both factors to TF32's ten bits moves a sum by at most 2**-9 * sqrt(terms * squares),
# which is this many times what `tolerance` allows.
_TF32_ALLOWANCE = 2**12


class InTf32(NamedTuple):
    """Marks a result whose products may have rounded their factors to TF32."""

    result: object


def tolerance(value: np.ndarray, squares: np.ndarray, terms: np.ndarray | int) -> np.ndarray:
    """The float32 error allowed in sums of `terms` terms whose squares add up to `squares`.

    The terms must have random signs. Partial sums in any order are then about the size of
    sqrt(squares) + |value|, and their rounding errors add like a random walk. The worst-case
    bound would hide a lost term in a sum of a few thousand; this shows one in 100,000.
    """
    steps = np.asarray(terms, dtype=np.float64) + 1
    allowed = np.sqrt(squares)
    allowed += np.abs(value)
    allowed *= 4 * float(_FLOAT32.eps) * np.sqrt(steps)
    allowed += 4 * float(_FLOAT32.tiny) * steps  # XLA flushes subnormal numbers to zero.
    return allowed


def check(result: object, expected: tuple[Expected, ...]) -> None:
    """Raises `Wrong` unless each output, of any array type, is within its tolerance.

    A sparse expected value is a CSR array, with a tolerance for each stored entry. A dense result
    is then compared at those entries only.
    """
    if isinstance(result, InTf32):
        result = result.result
        expected = tuple(Expected(x.value, x.tolerance * _TF32_ALLOWANCE) for x in expected)
    outputs = result if isinstance(result, tuple) else (result,)
    if len(outputs) != len(expected):
        raise Wrong(f"{len(outputs)} outputs, expected {len(expected)}")
    for position, (output, wanted) in enumerate(zip(outputs, expected, strict=True)):
        if hasattr(output, "in_pattern_order"):
            output, wanted = output.in_pattern_order, Expected(wanted.value.data, wanted.tolerance)
        _check_one(_to_host(output), wanted, f"output {position}")


def _check_one(got: sp.csr_array, expected: Expected, label: str) -> None:
    want = expected.value
    if got.shape != want.shape:
        raise Wrong(f"{label} has shape {got.shape}, expected {want.shape}")
    if sp.issparse(want):
        got, want = _at_pattern(got, want, label), want.data
    check_close(got.toarray() if sp.issparse(got) else got, want, expected.tolerance, label)


def _at_pattern(got: sp.csr_array, want: sp.csr_array, label: str) -> np.ndarray:
    if not sp.issparse(got):
        return got[want.tocoo().coords]
    if np.array_equal(got.indptr, want.indptr) and np.array_equal(got.indices, want.indices):
        return got.data
    values = got[want.tocoo().coords] if want.nnz else got.data[:0]
    if np.count_nonzero(values) != got.count_nonzero():
        raise Wrong(f"{label} has values outside the expected pattern")
    return values


def _to_host(output: Any) -> np.ndarray | sp.csr_array:
    """Types are told by their methods, as each commit has its own."""
    if sp.issparse(output):
        return sp.csr_array(output).sorted_indices()
    if hasattr(output, "is_sparse_csr"):  # PyTorch's.
        if not output.is_sparse_csr:
            return output.numpy()
        arrays = output.values(), output.col_indices(), output.crow_indices()
        return _to_host(sp.csr_array(tuple(x.numpy() for x in arrays), shape=output.shape))
    for convert in ("tobcoo", "to_bcoo"):
        if hasattr(output, convert):
            output = getattr(output, convert)()
    if not hasattr(output, "indices"):
        return np.asarray(output)
    data, indices = np.asarray(output.data), np.asarray(output.indices)
    data = data.astype(np.float32) if data.dtype.itemsize == 2 else data  # SciPy has no halves.
    stored = (indices < output.shape).all(axis=1)  # The rest is padding.
    return sp.csr_array((data[stored], tuple(indices[stored].T)), shape=output.shape)
