"""Which passes to make for a pattern, and where each entry is then read."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from .colouring import Colouring, by_columns, by_stars, has_few_pairs, longest_row, without_unused
from .pattern import Pattern, entry_rows

Mode = Literal["auto", "fwd", "rev", "both"]

# A reverse pass keeps the function's intermediate values, and often scatters where forward gathers.
_REVERSE_COST = 1.25
_MAX_SPLITS_TRIED = 4
_LONG_ROW, _FEW_HUBS = 2048, 4


class Passes(NamedTuple):
    """Passes in one direction. Each seeds the elements of one colour."""

    reverse: bool
    colours: np.ndarray
    size: int


@dataclasses.dataclass(frozen=True)
class Plan:
    """Entry k of the pattern is element `place[k]` of the result of pass `colour[k]`.

    Colours are numbered on from one item of `passes` to the next.
    """

    passes: tuple[Passes, ...]
    colour: np.ndarray
    place: np.ndarray

    def count(self, reverse: bool) -> int:
        return sum(passes.size for passes in self.passes if passes.reverse == reverse)


class _Split(NamedTuple):
    """Rows longer than `limit` come from reverse passes, and the others from forward ones.

    If `transposed`, it is the long columns that are set apart, and the directions swap.
    """

    least_cost: float
    transposed: bool
    limit: int


@functools.lru_cache(maxsize=16)
def jacobian_plan(pattern: Pattern, mode: Mode) -> Plan:
    sides = pattern.matrix, pattern.matrix.T.tocsr()
    if mode in ("fwd", "rev"):
        transposed = mode == "rev"
        splits = [_Split(0, transposed, longest_row(sides[transposed]))]
    else:
        splits = sorted(s for t in (False, True) for s in _splits(sides[t], t, mode == "both"))
    best, lowest = None, np.inf
    for split in splits[:_MAX_SPLITS_TRIED]:
        if split.least_cost >= lowest:
            break
        side = sides[split.transposed]
        long = np.diff(side.indptr) > split.limit
        short_part, long_part = by_columns(_rows(side, ~long)), _by_rows(side, long)
        cost = _cost(short_part.size, long_part.size, split.transposed, mode == "both")
        if cost < lowest:
            best, lowest = (split.transposed, long, short_part, long_part), cost
    assert best is not None
    transposed, long, short_part, long_part = best
    rows, cols = (pattern.positions[:, axis] for axis in ((1, 0) if transposed else (0, 1)))
    passes = Passes(transposed, *short_part), Passes(not transposed, *long_part)
    if not long_part.size:
        return Plan(passes[: bool(short_part.size)], short_part.colours[cols], rows)
    apart = long[rows]
    colour = np.where(apart, short_part.size + long_part.colours[rows], short_part.colours[cols])
    return Plan(passes[not short_part.size :], colour, np.where(apart, cols, rows))


@functools.lru_cache(maxsize=16)
def hessian_plan(pattern: Pattern) -> Plan:
    """`pattern` is symmetric, so an entry can be read at its own position or at its mirror's."""
    matrix, best = pattern.matrix, None
    lengths = np.diff(matrix.indptr)
    # Hubs may be set apart and read in full, which also spares the stars their many pairs.
    for limit in _limits(lengths):
        if limit > _LONG_ROW and np.count_nonzero(lengths > limit // 2) <= _FEW_HUBS:
            continue  # Stars would be slow to find, only to give these rows their own colours.
        hubs = lengths > limit
        hub_columns = _rows(matrix, hubs).T.tocsr()
        if best is not None and longest_row(hub_columns) >= best.size:
            break
        rest = _rows(_rows(matrix, ~hubs).T.tocsr(), ~hubs) if hubs.any() else matrix
        if not has_few_pairs(rest):
            continue
        stars, apart = by_stars(rest), by_columns(hub_columns)
        if best is None or stars.size + apart.size < best.size:
            colours = np.where(hubs, stars.size + apart.colours, stars.colours)
            best = Colouring(colours, stars.size + apart.size)
    assert best is not None
    rows, cols = entry_rows(matrix), matrix.indices
    keys = rows.astype(np.int64) * (best.size + 1) + best.colours[cols] + 1
    _, slots, sharing = np.unique(keys, return_inverse=True, return_counts=True)
    alone = (sharing[slots] == 1) & (best.colours[cols] >= 0)
    # Both copies of an entry are read from one place, so the result is symmetric to the last bit.
    mirror = csr_array((alone, matrix.indices, matrix.indptr), matrix.shape).T.tocsr().data
    direct = alone & ~(mirror & (rows < cols))
    source, place = np.where(direct, cols, rows), np.where(direct, rows, cols)
    read = np.isin(best.colours, best.colours[source])
    kept = without_unused(best.colours, read)
    return Plan((Passes(False, *kept),)[: bool(kept.size)], kept.colours[source], place)


def _splits(side: csr_array, transposed: bool, prefer_both: bool) -> Iterator[_Split]:
    lengths = np.diff(side.indptr)
    for limit in _limits(lengths):
        long = lengths > limit
        if limit or not long.any():  # With every row set apart, it is the other side's first split.
            crowded = int(np.bincount(_rows(side, long).indices).max(initial=0))
            yield _Split(_cost(limit, crowded, transposed, prefer_both), transposed, limit)


def _limits(lengths: np.ndarray) -> Iterator[int]:
    """The longest row's length, then that of the longest of at most half as much, down to 0."""
    limit = int(lengths.max(initial=0))
    yield limit
    while limit:
        limit = int(lengths[lengths <= limit // 2].max(initial=0))
        yield limit


def _cost(short: int, long: int, transposed: bool, prefer_both: bool) -> float:
    if prefer_both:
        return short + long
    forward, reverse = (long, short) if transposed else (short, long)
    # A second direction evaluates the function again.
    return forward + _REVERSE_COST * reverse + bool(short and long)


def _by_rows(side: csr_array, chosen: np.ndarray) -> Colouring:
    if not chosen.any():
        return Colouring(np.zeros(0, np.int32), 0)
    return by_columns(_rows(side, chosen).T.tocsr())


def _rows(matrix: csr_array, chosen: np.ndarray) -> csr_array:
    """The matrix with its other rows emptied."""
    if chosen.all():
        return matrix
    indices = matrix.indices[chosen[entry_rows(matrix)]] if chosen.any() else matrix.indices[:0]
    offsets = np.concatenate([[0], np.cumsum(np.diff(matrix.indptr) * chosen)]).astype(np.int32)
    return csr_array((np.ones(len(indices), bool), indices, offsets), matrix.shape)
