"""Colourings of a pattern's columns. Each tries several orders and keeps the best."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from ..kernels import native
from .pattern import entry_rows

# An order or a star colouring visits every pair of entries in a row. This many take about a second.
_MAX_PAIRS = 2**28
_MAX_FIELDS = 5  # The most fields that an order interleaves.
# Recolouring stops after so many rounds without a gain, or when it has visited so many entries.
_PATIENCE = 6
_RECOLOURING_VISITS = 2**25


class Colouring(NamedTuple):
    colours: np.ndarray  # Of each column, and -1 where a column needs none.
    size: int


def by_columns(matrix: csr_array) -> Colouring:
    """Columns that share a row get different colours."""
    columns = matrix.tocsc()
    least = longest_row(matrix)
    best = None
    for order in _orders(matrix, columns):
        found = _first_fit(columns, order)
        if best is None or found.size < best.size:
            best = found
        if best.size <= least:
            break
    assert best is not None
    # Taken a colour at a time, in any order of the colours, first fit never needs more of them.
    stale, rng = 0, np.random.default_rng(0)
    for _ in range(_RECOLOURING_VISITS // (max(matrix.nnz, 1) * (1 + best.size // 128))):
        if best.size <= least or stale == _PATIENCE:
            break
        rank = rng.permutation(best.size) if stale % 2 else np.arange(best.size)[::-1]
        keys = rank.astype(np.min_scalar_type(best.size))[best.colours]  # Narrow keys sort fast.
        found = _first_fit(columns, np.argsort(keys, kind="stable"))
        stale, best = 0 if found.size < best.size else stale + 1, found
    return without_unused(best.colours, np.diff(columns.indptr) > 0)


def by_stars(matrix: csr_array) -> Colouring:
    """For a symmetric pattern: of entries (i, j) and (j, i), one is alone in its row's colour."""
    graph = matrix.copy()
    graph.data = entry_rows(graph) != graph.indices
    graph.eliminate_zeros()
    lists = _lists(graph)

    def coloured(order: np.ndarray) -> Colouring:
        colours = np.empty(len(order), np.int32)
        size = native.call("spbench_colour_stars", len(order), *lists, _int32(order), colours)
        return Colouring(colours, size)

    best = min(map(coloured, _orders(matrix, matrix)), key=lambda found: found.size)
    return without_unused(best.colours, np.diff(matrix.indptr) > 0)


def longest_row(matrix: csr_array) -> int:
    return int(np.diff(matrix.indptr).max(initial=0))


def has_few_pairs(matrix: csr_array) -> bool:
    return bool(np.square(np.diff(matrix.indptr), dtype=float).sum() <= _MAX_PAIRS)


def without_unused(colours: np.ndarray, needed: np.ndarray) -> Colouring:
    """Takes the colour from columns that are not `needed`, and closes the gaps that this leaves."""
    used = np.bincount(colours[needed], minlength=colours.max(initial=0) + 1) > 0
    renamed = np.cumsum(used, dtype=np.int32) - 1
    return Colouring(np.where(needed, renamed[colours], np.int32(-1)), int(used.sum()))


def _orders(rows: csr_array, columns: csr_array) -> Iterator[np.ndarray]:
    natural = np.arange(rows.shape[1], dtype=np.int32)
    yield natural
    # Unknowns are often several fields end to end, which colour better point by point.
    for fields in range(2, _MAX_FIELDS + 1):
        if len(natural) % fields == 0:
            yield natural.reshape(fields, -1).T.ravel()
    neighbours = rows.T @ np.diff(rows.indptr).astype(np.float32)
    largest_first = _int32(np.argsort(-neighbours, kind="stable"))
    if not np.array_equal(largest_first, natural):
        yield largest_first
    for newest_first in (0, 1) if has_few_pairs(rows) else ():
        order = np.empty_like(natural)
        lists = (*_lists(columns), *_lists(rows))
        native.call(
            "spbench_order_by_saturation", len(order), *lists, largest_first, newest_first, order
        )
        yield order


def _first_fit(columns: csr_array, order: np.ndarray) -> Colouring:
    colours = np.empty(len(order), np.int32)
    arguments = (*columns.shape, *_lists(columns), _int32(order), colours)
    return Colouring(colours, native.call("spbench_colour_first_fit", *arguments))


def _lists(matrix: csr_array) -> tuple[np.ndarray, np.ndarray]:
    return _int32(matrix.indptr), _int32(matrix.indices)


def _int32(array: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(array, np.int32)
