"""Reading a matrix from a file of any supported format."""

import io
import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TextIO

import scipy.sparse as sp

from ..errors import Refused
from .faults import FormatError, quote
from .formats import rutherford
from .formats.edge_lists import edges, tables
from .formats.edge_lists.edge_columns import names_nodes
from .formats.lines import next_line
from .formats.market import read_market
from .formats.market_header import BANNER
from .formats.matlab import read_matlab
from .formats.npz import read_npz
from .formats.smtx import SIZES, read_smtx
from .formats.unpack import COMPRESSED, Unpacked, unpacked


def read_matrix(
    path: str | os.PathLike[str],
    *,
    format: str | None = None,
    part: str | None = None,
    renumber: bool = False,
    edge_columns: Sequence[str | int] = (),
) -> sp.csr_array:
    """The matrix in a file, as a SciPy CSR array with sorted indices.

    It reads Matrix Market, Rutherford-Boeing, edge lists, MATLAB's .mat, .npz and DLMC's .smtx,
    compressed or in an archive, and tells them apart by their contents. Symmetry is expanded,
    repeated entries are summed, stored zeros are kept, and a pattern's values are 1.0.

    Args:
        path: The file, which may be a pipe.
        format: "edges" or "weighted-edges", for an edge list that could mean something else.
        part: Which matrix to read from a file that holds several.
        renumber: Whether to number an edge list's nodes 0, 1, 2 and so on, in ascending order.
            Then they may have names.
        edge_columns: An edge list's source, target and perhaps weight, each by its name in the
            header, or by its number from 1.

    Raises:
        ValueError: For a bad file. It names the file, the line and the cause.
        OSError: For a file that cannot be opened.
    """
    if format not in (None, *edges.FORMATS):
        raise Refused(
            f"The format is {format!r}. Use {' or '.join(edges.FORMATS)}, or leave it out."
        )
    if isinstance(edge_columns, str):
        edge_columns = [column.strip() for column in edge_columns.split(",")]
    path, member = Path(path).expanduser(), ""
    try:
        with unpacked(path, part) as found:
            member = found.member
            name, part = member or path.name, None if member else part
            return _read(found, name, part, format, edge_columns, renumber)
    except MemoryError as error:
        raise Refused(f"{path}: the matrix that it declares does not fit in memory.") from error
    except FormatError as error:
        where = f"{path} ({quote(member)})" if member else str(path)
        if error.line:
            where += f", line {error.line}"
        cause = str(error) if str(error).endswith("?") else f"{error}."
        raise Refused(f"{where}: {cause}") from error.__cause__


def is_edge_list(path: Path) -> bool:
    """From its first lines."""
    try:
        with unpacked(path) as found:
            text = _text(found.stream)
            return bool(_table(*next_line(text, 0, margin="\n"), text))
    except (FormatError, OSError):
        return False


def _read(
    found: Unpacked,
    name: str,
    part: str | None,
    format: str | None,
    wanted: Sequence[str | int],
    renumber: bool,
) -> sp.csr_array:
    start = found.stream.peek()
    if found.npz or start.startswith(b"PK"):
        return read_npz(found.npz or io.BytesIO(found.stream.read()), part)
    is_matlab_4 = name.lower().endswith(".mat") and b"\0\0" in start[:4]
    if is_matlab_4 or (start.startswith(b"MATLAB") and b"MAT-file" in start[:20]):
        return read_matlab(found.stream.read(), part)
    if start.startswith(b"\x93NUMPY"):
        raise FormatError("it is a dense NumPy array. Save it with scipy.sparse.save_npz")
    if part:
        raise FormatError(f"it holds one matrix, and no part {quote(part)}")
    head, text = _text(io.BufferedReader(io.BytesIO(start))).read(), _text(found.stream)  # type: ignore[type-var]
    if rutherford.START.match(head[:1000]):
        return rutherford.read_rutherford(text)
    line, number = next_line(text, 0, margin="\n")
    first, is_stated = line.strip(), bool(format or wanted)
    if not first:
        raise FormatError("the file is empty")
    suffixes = {suffix.lower() for suffix in Path(name).suffixes}
    if BANNER.match(first):
        return read_market(first, number, text)
    # Its sizes look like an edge with a weight, but its next line has no comma.
    is_smtx = SIZES.fullmatch(first) and re.match(r"\s*.*\n\s*[0-9][^,\n]*(\n|$)", head)
    if not is_stated and (is_smtx or (".smtx" in suffixes and not first.startswith("%"))):
        return read_smtx(first, number, text)
    if not is_stated and re.search(rf"(?i)\.({rutherford.ENDINGS}){COMPRESSED}$", name):
        raise FormatError(
            "expected a Rutherford-Boeing header: a title, the counts of lines, and a type such "
            "as RUA with the sizes"
        )
    if not is_stated and suffixes & {".graph", ".metis"}:
        raise FormatError(
            "it is named as a METIS graph, which lists each node's neighbours and cannot be read. "
            "For an edge list, pass format 'edges' or 'weighted-edges'"
        )
    table = _table(line, number, text, wanted, renumber)
    if not table:
        return read_market(first, number, text)  # It says what is missing.
    if BANNER.search(table.comments) and not is_stated:
        raise FormatError("a Matrix Market banner must be the first line", number)
    if suffixes & {".mtx", ".mm"} and not (is_stated or "#" in table.comments or table.names):
        raise FormatError(
            "expected a banner, since the file is named as Matrix Market. For an edge list, pass "
            "format 'edges' or 'weighted-edges'",
            number,
        )
    return edges.read_edges(table, text, format, wanted, renumber)


def _table(
    line: str, number: int, text: TextIO, wanted: Sequence[str | int] = (), words: bool = False
) -> tables.Table | None:
    def is_header(cells: list[str]) -> bool:
        named = [column for column in wanted if not str(column).isdecimal()]
        return names_nodes(cells) or any(column in cells for column in named)

    return tables.read_start(line, number, text, is_header, words)


def _text(stream: io.BufferedReader) -> io.TextIOWrapper:
    # Comments come in any encoding. A bad byte among the entries is refused with its line.
    # JSON's rule is the standard library's way to read UTF-8, UTF-16 and UTF-32 alike.
    return io.TextIOWrapper(stream, json.detect_encoding(stream.peek()), errors="replace")
