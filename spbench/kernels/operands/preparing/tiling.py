"""Cuts CSR into the tiles of rows that a GPU's row-owning kernels take, on the host.

tiles[count + 1, 3]       each tile's first row, its first slot, and its piece or -1; then the ends
piece_rows[pieces + 1]    the row of each piece, and then -1

A tile is some whole rows, or one piece of a very long row. The transposed pattern is CSR with its
own tiles, and with the place of each of its entries among the values.
"""

import numpy as np
import scipy.sparse

from ..layouts import has_few_rows

_TILE_ENTRIES = 256  # As kStage in native/cuda/rows.cuh. Only a single row may have more.
_TILE_ROWS = 64
_LEAST_PIECE = 1024
_MOST_PIECES = 1024  # Of one row, which a single warp adds up.


def tiles_of(cols: np.ndarray, offsets: np.ndarray, shape: tuple[int, int]) -> list[np.ndarray]:
    """The two arrays, and five for the transpose, unless its offsets would outweigh the matrix."""
    # With pieces this long, their scratch is no larger than the dense operand and the result.
    piece = max(_LEAST_PIECE, 2 * len(cols) // sum(shape) + 1)
    arrays = _cut(offsets, piece)
    if has_few_rows(shape[1], len(cols)):
        numbered = scipy.sparse.csr_array((np.arange(len(cols)), cols, offsets), shape).tocsc()
        arrays += [numbered.indices, numbered.indptr, *_cut(numbered.indptr, piece), numbered.data]
    return [array.astype(np.int32) for array in arrays]


def _cut(offsets: np.ndarray, piece: int) -> list[np.ndarray]:
    offsets, rows = offsets.astype(np.int64), np.arange(len(offsets) - 1)
    fitting = np.searchsorted(offsets, offsets[:-1] + _TILE_ENTRIES, side="right") - 1
    following = np.clip(fitting, rows + 1, rows + _TILE_ROWS)
    firsts = [0]
    while firsts[-1] < len(rows):
        firsts.append(following.item(firsts[-1]))

    lengths = np.diff(offsets[firsts], append=offsets[-1])
    counts = np.clip(-(-lengths // piece), 1, _MOST_PIECES)
    within = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
    first_rows, lengths, counts = (np.repeat(x, counts) for x in (firsts, lengths, counts))
    slots, is_piece = offsets[first_rows] + lengths * within // counts, counts > 1
    pieces = np.where(is_piece, is_piece.cumsum() - 1, -1)
    return [np.stack([first_rows, slots, pieces], axis=1), np.append(first_rows[is_piece], -1)]
