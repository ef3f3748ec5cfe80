"""A Matrix Market file's entries as a matrix."""

from itertools import chain, islice
from typing import TextIO

import numpy as np
import scipy.sparse as sp

from .faults import FormatError
from .market_entries import read_blocks
from .market_header import Header, read_header


def read_market(banner: str, number: int, text: TextIO) -> sp.csr_array:
    """The matrix whose `banner` is line `number` and whose other lines are in `text`."""
    header = read_header(banner, number, text)
    blocks = list(read_blocks(text, header))
    values = np.concatenate([block.values for block in blocks])
    if header.indices:
        rows = np.concatenate([block.rows for block in blocks])
        cols = np.concatenate([block.cols for block in blocks])
    else:
        rows, cols = _array_positions(header)

    if header.symmetry != "general":
        if fault := _asymmetry(rows, cols, values, header):
            index, cause = fault
            lines = chain.from_iterable(block.lines for block in blocks)
            raise FormatError(cause, next(islice(lines, index, None)))
        off = rows != cols
        mirrored = -values[off] if header.symmetry == "skew-symmetric" else values[off]
        mirrored = mirrored.conj() if header.symmetry == "hermitian" else mirrored
        rows, cols = np.concatenate([rows, cols[off]]), np.concatenate([cols, rows[off]])
        values = np.concatenate([values, mirrored])

    matrix = sp.csr_array((values, (rows, cols)), shape=header.shape)
    if not header.indices:
        matrix.eliminate_zeros()
    return matrix


def _array_positions(header: Header) -> tuple[np.ndarray, np.ndarray]:
    """An array goes down each column, and with a symmetry only down the lower triangle."""
    if header.symmetry == "general":
        cols, rows = np.divmod(np.arange(header.entries), header.shape[0])
    else:
        cols, rows = np.triu_indices(header.shape[0], int(header.symmetry == "skew-symmetric"))
    return rows.astype(np.int32), cols.astype(np.int32)


def _asymmetry(
    rows: np.ndarray, cols: np.ndarray, values: np.ndarray, header: Header
) -> tuple[int, str] | None:
    """The first entry that contradicts the banner's symmetry, and how."""
    diagonal = np.flatnonzero(rows == cols)
    if header.symmetry == "skew-symmetric" and (bad := diagonal[values[diagonal] != 0]).size:
        return bad[0], "a skew-symmetric matrix has only zeros on its diagonal"
    if header.symmetry == "hermitian":
        # Writers leave rounding errors here.
        imaginary = abs(values[diagonal].imag) > 1e-6 * abs(values[diagonal].real) + 1e-12
        if imaginary.any():
            return diagonal[imaginary][0], "a hermitian matrix has a real diagonal"

    upper, lower = np.flatnonzero(rows < cols), np.flatnonzero(rows > cols)
    if upper.size and lower.size:
        side = np.int64(header.shape[0])
        twice = upper[np.isin(cols[upper] * side + rows[upper], rows[lower] * side + cols[lower])]
        if twice.size:
            i, j = rows[twice[0]] + 1, cols[twice[0]] + 1
            return twice[0], (
                f"both ({i}, {j}) and ({j}, {i}) are listed, but a {header.symmetry} file holds "
                "one triangle. If it holds the whole matrix, write 'general' in the banner"
            )
    return None
