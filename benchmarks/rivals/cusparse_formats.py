"""A CSR matrix in cuSPARSE's padded formats. Each gives None where it would pad too much."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import bsr_array, csr_array

_MOST_STORED = 1.5  # For each entry. A product is bound by the bytes that it reads.
_SLICE_ROWS = 32  # A warp.
_BLOCK_SIDES = (32, 16, 8, 4, 3, 2)
_PADDING = -1  # As a column.


class Stored(NamedTuple):
    """The sizes and arrays of `cusparseCreate<kind>`, in its order. The values come last."""

    kind: str
    sizes: tuple[int, ...]
    arrays: tuple[np.ndarray, ...]


def sliced_ell(a: csr_array) -> Stored | None:
    """Each slice of rows is as wide as its longest, and is stored column by column."""
    if not a.nnz:
        return None
    lengths = np.diff(a.indptr)
    widths = np.maximum.reduceat(lengths, np.arange(0, len(lengths), _SLICE_ROWS))
    offsets = np.append(0, np.cumsum(widths, dtype=np.int64) * _SLICE_ROWS)
    if not _fits(size := int(offsets[-1]), a):
        return None
    slices, within = np.divmod(np.arange(len(lengths)), _SLICE_ROWS)
    places = np.repeat(offsets[slices] + within, lengths) + _ranks(a.indptr) * _SLICE_ROWS
    cols, values = np.full(size, _PADDING, np.int32), np.zeros(size, a.dtype)
    cols[places], values[places] = a.indices, a.data
    return Stored("SlicedEll", (*a.shape, a.nnz, size, _SLICE_ROWS), (offsets, cols, values))


def bsr(a: csr_array) -> Stored | None:
    """Each block is stored row by row."""
    if (blocks := _in_blocks(a)) is None:
        return None
    count, side, _ = blocks.data.shape
    sizes = (a.shape[0] // side, a.shape[1] // side, count, side, side)
    return Stored("Bsr", sizes, (blocks.indptr, blocks.indices, blocks.data))


def blocked_ell(a: csr_array) -> Stored | None:
    """Every row of blocks is as wide as the longest. The values are one row-major matrix."""
    if (blocks := _in_blocks(a)) is None:
        return None
    lengths, side = np.diff(blocks.indptr), blocks.blocksize[0]
    width = int(lengths.max())
    if not _fits(a.shape[0] * width * side, a):
        return None
    rows, ranks = np.repeat(np.arange(len(lengths)), lengths), _ranks(blocks.indptr)
    cols = np.full((len(lengths), width), _PADDING, np.int32)
    values = np.zeros((len(lengths), side, width, side), a.dtype)
    cols[rows, ranks], values[rows, :, ranks] = blocks.indices, blocks.data
    return Stored("BlockedEll", (*a.shape, side, width * side), (cols, values))


def _in_blocks(a: csr_array) -> bsr_array | None:
    """In the largest square blocks that fit."""
    for side in _BLOCK_SIDES if a.nnz else ():
        if a.shape[0] % side or a.shape[1] % side:
            continue
        # The first rows rule most sizes out, for far less than a count of the whole.
        if all(_fits(_count_blocks(x, side) * side**2, x) for x in (a[: 64 * side], a)):
            return a.tobsr((side, side)).sorted_indices()
    return None


def _count_blocks(a: csr_array, side: int) -> int:
    arrays = np.ones(a.nnz, bool), a.indices // side, a.indptr[::side].copy()
    blocks = csr_array(arrays, shape=(a.shape[0] // side, a.shape[1] // side))
    blocks.sum_duplicates()
    return int(blocks.nnz)


def _ranks(offsets: np.ndarray) -> np.ndarray:
    """The place of each entry in its row."""
    return np.arange(offsets[-1]) - np.repeat(offsets[:-1], np.diff(offsets))


def _fits(stored: int, a: csr_array) -> bool:
    return stored <= min(_MOST_STORED * a.nnz, np.iinfo(np.int32).max)
