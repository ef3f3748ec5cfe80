"""The facts about a matrix that decide how fast work on it can be."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

_BLOCKS = (2, 3, 4, 8)
_MIRRORS = {"symmetric": np.positive, "hermitian": np.conj, "skew-symmetric": np.negative}


@dataclass(frozen=True)
class Structure:
    rows: int
    cols: int
    entries: int  # Stored ones, zeros included.
    stored_zeros: int
    density: float
    shortest_row: int
    median_row: float
    longest_row: int
    skew: float  # The longest row over the mean one.
    empty_rows: int
    empty_cols: int
    bandwidth: int  # The farthest that an entry lies from the diagonal.
    symmetry: str  # symmetric, hermitian, skew-symmetric, pattern, none or rectangular.
    block_fill: dict[int, float]  # By side: how full the aligned tiles that hold an entry are.


def structure(a: sp.csr_array) -> Structure:
    """`a` has sorted, unique indices, floating-point values and at least one entry."""
    rows, cols = map(int, a.shape)
    lengths = np.diff(a.indptr)
    return Structure(
        rows=rows,
        cols=cols,
        entries=int(a.nnz),
        stored_zeros=int((a.data == 0).sum()),
        density=a.nnz / (rows * cols),
        shortest_row=int(lengths.min()),
        median_row=float(np.median(lengths)),
        longest_row=int(lengths.max()),
        skew=int(lengths.max()) * rows / a.nnz,
        empty_rows=int((lengths == 0).sum()),
        empty_cols=int((np.bincount(a.indices, minlength=cols) == 0).sum()),
        bandwidth=int(abs(a.tocoo(copy=False).row - a.indices).max()),
        symmetry=_symmetry(a),
        block_fill={side: a.nnz / (side**2 * _tiles(a, side)) for side in _BLOCKS},
    )


def _symmetry(a: sp.csr_array) -> str:
    if a.shape[0] != a.shape[1]:
        return "rectangular"
    mirror = a.T.tocsr()
    if not (np.array_equal(a.indptr, mirror.indptr) and np.array_equal(a.indices, mirror.indices)):
        return "none"
    for name, form in _MIRRORS.items():
        if np.array_equal(a.data, form(mirror.data), equal_nan=True):
            return name
    return "pattern"


def _tiles(a: sp.csr_array, side: int) -> int:
    starts = np.append(a.indptr[:-1:side], a.indptr[-1])
    shape = len(starts) - 1, -(-a.shape[1] // side)
    tiles = sp.csr_array((np.ones(a.nnz, bool), a.indices // side, starts), shape=shape)
    tiles.sum_duplicates()
    return int(tiles.nnz)
