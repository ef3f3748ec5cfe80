"""Edge lists: a source and a target on each line, and perhaps a weight."""

import re
from collections.abc import Sequence
from itertools import chain
from typing import TextIO

import numpy as np
import scipy.sparse as sp

from ...faults import MAX_SIDE, FormatError, check_size, quote
from ..entries import summed
from ..lines import check_filler, check_whole, chunks, columns, filled_lines
from . import edge_columns
from .edge_columns import ASK, EITHER
from .tables import BLANK, ERROR, Table, cells_of, is_number, without_comments

FORMATS = ("edges", "weighted-edges")
_SNAP_SIZES = r"(?i)Nodes:\s*(\d{1,18})\s+Edges:\s*(\d{1,18})"
_KONECT_SIZES = r"(?m)^% *()(\d{1,18}) +\d+ +\d+$"
_UNIX_TIMES = (5e8, 4e9)
_TYPED_BY_HAND = 8  # So few lines with spaces may come in any order.


def read_edges(
    table: Table, text: TextIO, format: str | None, wanted: Sequence[str | int], renumber: bool
) -> sp.csr_array:
    """Each node's number is its row and its column. No edge is mirrored."""
    wanted = wanted or (range(1, 3 + FORMATS.index(format)) if format else ())
    if wanted:
        places = edge_columns.chosen(wanted, table.names, len(table.first))
    else:
        places = edge_columns.found(table.names, table.first)
    by_name = renumber and not all(is_number(table.first[place]) for place in places[:2])
    blocks, line, edges, size = [], table.number, 0, 0
    for chunk in chain([table.start], chunks(text)):
        check_whole(chunk, line)
        blocks.append(_block(chunk, line, table, places, renumber, by_name))
        line, edges, size = line + chunk.count("\n"), edges + len(blocks[-1][0]), size + len(chunk)
        check_filler(size, edges, line)
        check_size(0, 0, edges, line)
    rows, cols, *weights = map(np.concatenate, zip(*blocks, strict=True))
    promised = re.search(_SNAP_SIZES, table.comments) or re.search(_KONECT_SIZES, table.comments)
    if not wanted and (doubt := _doubt(table, rows, cols, weights)):
        raise FormatError(doubt, table.number)
    if not wanted and promised and edges < int(promised[2]):
        raise FormatError(
            f"the file ends after {edges} of the {promised[2]} edges that its comment states. "
            f"If it is not cut short, pass format '{FORMATS[len(weights)]}'",
            line - 1,
        )
    if renumber:
        rows, cols = np.unique([rows, cols], return_inverse=True)[1].reshape(2, -1)
    side = int(max(rows.max(), cols.max())) + 1
    side = max(side, int(promised[1] or 0)) if promised and not renumber else side
    check_size(side, side, edges)
    values = weights[0] if weights else np.ones(edges)
    return summed(values, rows.astype(np.int32), cols.astype(np.int32), (side, side))


def _block(
    chunk: str, first: int, table: Table, places: list[int], renumber: bool, by_name: bool
) -> list[np.ndarray]:
    """Arrow reads what is tidy. The rest goes line by line, which also finds any fault."""

    def converted(lines: str, node_type: str) -> list[np.ndarray] | None:
        kinds = dict(zip(places, (node_type, node_type, "float64"), strict=False))
        types = [kinds.get(i) for i in range(len(table.first))]
        if by_name or (found := columns(lines, types, table.mark)) is None:
            return None
        arrays = [found[sorted(places).index(place)] for place in places]
        limit = MAX_SIDE if not renumber else 2**53 if node_type == "float64" else 2**63 - 1
        are_nodes = all(((x >= 0) & (x < limit) & (x == x.round())).all() for x in arrays[:2])
        if not are_nodes or any(np.isinf(x).any() for x in arrays[2:]):
            return None
        return [*(x.astype(np.int64) for x in arrays[:2]), *arrays[2:]]

    if not re.search("[#%]", chunk) and (found := converted(chunk, "int64")):
        return found
    lines, numbers = filled_lines(without_comments(chunk, by_name), first, BLANK)
    if found := converted(lines, "int64") or converted(lines, "float64"):
        return found
    edges = [
        _edge(line, number, table, places, renumber, by_name)
        for number, line in zip(numbers, lines.split("\n"), strict=False)
    ]
    node_type = object if by_name else np.int64
    types = (node_type, node_type, float)[: len(places)]
    return [np.array([edge[i] for edge in edges], dtype) for i, dtype in enumerate(types)]


def _edge(
    line: str, number: int, table: Table, places: list[int], renumber: bool, by_name: bool
) -> list[object]:
    cells, count = cells_of(line, table.mark), len(table.first)
    if len(cells) > count or (len(cells) < count and (table.mark == " " or not table.names)):
        hint = "Is a weight missing? " * ({len(cells), count} == {2, 3})
        raise FormatError(
            f"the first edge has {count} fields, but this line is {quote(line)}. {hint}Lists of "
            "neighbours, as in METIS, cannot be read",
            number,
        )
    edge: list[object] = []
    for role, place in zip(("source", "target", "weight"), places, strict=False):
        cell = cells[place] if place < len(cells) else ""
        if cause := _fault(role, cell, renumber, by_name):
            raise FormatError(f"the {role} {cause}", number)
        if role == "weight":
            edge.append(float(cell))
        else:
            edge.append(cell if by_name else int(cell) if cell.isdecimal() else float(cell))
    return edge


def _fault(role: str, cell: str, renumber: bool, by_name: bool) -> str | None:
    if cell in ("", "NA") or re.fullmatch(ERROR, cell):
        return f"is missing: its cell is {quote(cell)}"
    if by_name and role != "weight":
        return None
    if "," in cell:
        return f"{quote(cell)} has a comma. Write a decimal point, and no separators"
    if not is_number(cell) or abs(value := float(cell)) == np.inf:
        remedy = "" if renumber or role == "weight" else ". For nodes with names, pass renumber"
        return f"{quote(cell)} is not a finite number{remedy}"
    if role != "weight" and not (value >= 0 and value.is_integer()):
        return f"{quote(cell)} is not a whole number from 0 up"
    limit = MAX_SIDE if not renumber else 2**63 if cell.isdecimal() else 2**53
    if role != "weight" and value >= limit:
        remedy = "" if renumber else ". Pass renumber, to count only the nodes that occur"
        return f"{quote(cell)} is over the limit of {limit}{remedy}"
    return None


def _doubt(table: Table, rows: np.ndarray, cols: np.ndarray, weights: list[np.ndarray]) -> str:
    """What else a list may be whose columns no header names."""
    if edge_columns.are_named(table.names):
        return ""
    if weights and (_UNIX_TIMES[0] < weights[0]).all() and (weights[0] < _UNIX_TIMES[1]).all():
        return f"the third column may be weights or times. {EITHER}"
    rest, format = len(rows) - 1, FORMATS[len(weights)]
    if table.names or not rest:
        return ""
    if _may_be_header(table, rows, cols):
        return f"this may be an edge or a header. Put a # before it, or pass format '{format}'"
    if rows.dtype == object:
        return ""
    counts_entries = weights and weights[0][0] == rest and "#" not in table.comments
    if counts_entries and all(1 <= x[1:].min() <= x[1:].max() <= x[0] for x in (rows, cols)):
        return (
            "this may be an edge, or the size line of Matrix Market without its banner. Add the "
            f"banner, or pass format '{format}'"
        )
    if table.comments:
        return ""
    if not weights and cols[0] == rest > 2 and max(rows.max(), cols[1:].max()) <= rows[0]:
        return (
            "this may be an edge, or the numbers of nodes and edges. Put a # before it, or pass "
            f"format '{format}'"
        )
    counts_rows = rows[0] < 2 and (np.diff(rows) == 1).all() and (cols[:-1] != rows[1:]).any()
    if weights and counts_rows and ((weights[0] >= 0) & (weights[0] % 1 == 0)).all():
        return f"the first column may be sources, or row labels as pandas and R write them. {ASK}"
    return ""


def _may_be_header(table: Table, rows: np.ndarray, cols: np.ndarray) -> bool:
    """Whether the first edge is two names, or pandas' 0 and 1, and does not fit with the rest."""
    is_counting = not table.comments and edge_columns.are_defaults(table.first)
    if rows.dtype != object and not is_counting:
        return False
    is_apart = not any((x[1:] == node).any() for x in (rows, cols) for node in (rows[0], cols[0]))
    is_repeated = ((rows[1:] == rows[0]) & (cols[1:] == cols[0])).any()
    is_unsorted = (rows[:-1] > rows[1:]).any() and (table.mark != " " or len(rows) > _TYPED_BY_HAND)
    return bool(is_apart or (is_counting and (is_repeated or is_unsorted)))
