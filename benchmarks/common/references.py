"""Double-precision answers that several families need."""

import jax
import numpy as np
from scipy.sparse import csr_array, issparse

from spbench_runner import Expected

from .check import tolerance

_SINGLE_EPS = float(np.finfo(np.float32).eps)
_CHUNK_ENTRIES = 2048  # Keeps the gathered rows in cache.


def product(a: csr_array, x: np.ndarray) -> Expected:
    """`a @ x`."""
    wide = np.result_type(a.dtype, x.dtype, np.float64)
    a, x = csr_array(a, dtype=wide), x.astype(wide, order="C")
    value = a @ x
    terms = np.diff(a.indptr).reshape(-1, *[1] * (x.ndim - 1))
    return Expected(value, tolerance(value, abs(a).power(2) @ np.abs(x) ** 2, terms))


def in_type(dtype: np.dtype, single: Expected) -> Expected:
    """The same in any precision. Half precision must accumulate in single, and round once."""
    limits = jax.dtypes.finfo(dtype)
    if (eps := float(limits.eps)) <= _SINGLE_EPS:
        return Expected(single.value, single.tolerance * (eps / _SINGLE_EPS))
    sizes = np.abs(single.value.data if issparse(single.value) else single.value)
    return Expected(single.value, single.tolerance + eps * sizes + float(limits.tiny))


def sparse_product(a: csr_array, b: csr_array) -> Expected:
    """`a @ b`, in which no element may cancel to zero."""
    wide = np.result_type(a.dtype, np.float64)
    a, b = a.astype(wide), b.astype(wide)
    value, squares, terms = (
        (form(a) @ form(b)).sorted_indices()
        for form in (csr_array, lambda m: abs(m).power(2), lambda m: abs(m).sign())
    )
    return Expected(value, tolerance(value.data, squares.data, terms.data))


def sampled_product(pattern: csr_array, u: np.ndarray, v: np.ndarray) -> Expected:
    """`u @ v` at the stored positions of `pattern`."""
    wide = np.result_type(u.dtype, v.dtype, np.float64)
    u, v = u.astype(wide), v.astype(wide)
    value = sample(pattern, u, v)
    squares = sample(pattern, np.abs(u) ** 2, np.abs(v) ** 2)
    return Expected(value, tolerance(value.data, squares.data, u.shape[1]))


def sample(pattern: csr_array, u: np.ndarray, v: np.ndarray) -> csr_array:
    """The sampled product in the precision of `u`. SciPy has none of its own."""
    rows, cols = pattern.tocoo(copy=False).coords
    vt = np.ascontiguousarray(v.T)
    data = np.empty(pattern.nnz, u.dtype)
    for start in range(0, pattern.nnz, _CHUNK_ENTRIES):
        part = slice(start, start + _CHUNK_ENTRIES)
        np.einsum("ek,ek->e", u.take(rows[part], 0), vt.take(cols[part], 0), out=data[part])
    return csr_array((data, pattern.indices, pattern.indptr), shape=pattern.shape)
