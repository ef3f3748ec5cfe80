"""The start of a text table: its comments, its header, and what parts its cells."""

import csv
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import TextIO

from ...faults import FormatError, quote
from ..lines import REAL, check_filler, next_line
from .edge_columns import starts_with_no_node

BLANK = ' \t,;|"\x1a\N{NO-BREAK SPACE}'  # Of which a spreadsheet's empty row is made.
# A spreadsheet's error, such as #N/A or #DIV/0!, is a cell and no comment.
ERROR = r"#(?:N/[AD]|NV|[A-ZÀ-Ý¡¿][A-ZÀ-Ý/0_]*[!?]|#{2,}(?=[,;\t][0-9]))"
_MOST_TITLES = 10


@dataclass(frozen=True)
class Table:
    start: str  # The lines that have been read, from the first row on.
    number: int  # Of the first row's line.
    first: list[str]  # Its cells, with as many as there are columns.
    mark: str  # Between cells.
    names: list[str]  # Of the columns, if they have any.
    comments: str


def read_start(
    line: str, number: int, text: TextIO, is_header: Callable[[list[str]], bool], words: bool
) -> Table | None:
    """None if no row follows a few comments or titles. It has two numbers, unless `words`."""
    lines, rows, size = {}, {}, 0
    while line:
        lines[number] = line
        if (row := without_comments(line, words)).strip(BLANK):
            rows[number] = row
        check_filler(size := size + len(line) + 16, 0, number)
        if len(rows) > _MOST_TITLES + 1:
            break
        line, number = next_line(text, number, margin="\n")
    numeric = [n for n in list(rows)[: _MOST_TITLES + 1] if _mark_of(rows[n], 2)]
    at = min(numeric or (rows if words else ()), default=0)
    if not at or not (mark := _mark_of(rows[at], 2 * bool(numeric))):
        return None
    cells = {n: cells_of(row, mark) for n, row in rows.items()}
    after = min((n for n in rows if n > at), default=0)
    if after and (is_header(cells[at]) or _heads(rows[at], cells[at], cells[after])):
        at = after
    above = [n for n in lines if n < at]
    titles = [n for n in above if n in rows]
    comments = [lines[n].strip() for n in above if n not in rows and lines[n].strip(BLANK)]
    names = cells_of(
        re.sub(r"[#%] *", "", lines[titles[-1]] if titles else "".join(comments[-1:])), mark
    )
    first = cells[at]
    if titles and len(names) == len(first) - 1 > 1 and names[0]:
        names = ["", *names]  # R gives its row labels no heading.
    is_padded = mark != " " and len(names) > len(first)
    is_named = titles or is_header(names) or (mark != " " and starts_with_no_node(names))
    if not (is_named and (is_padded or len(names) == len(first))):
        names = []
    for n in titles:
        # A title may hold a number, but not where an edge has one.
        is_heading = n == titles[-1] and names and (not names[0] or is_header(names))
        is_as_wide = len(cells[n]) == len(first)
        own = cells[n] if is_as_wide else cells[n][:1]
        is_stray = is_as_wide and n != titles[-1] and not is_header(names)
        has_number = any(is_number(x) or re.fullmatch(ERROR, x) for x in own)
        if is_stray or (has_number and not is_heading):
            cause = f"{quote(lines[n])}, above this line, is neither an edge nor a header"
            raise FormatError(cause, at)
    start = "".join(lines.get(n, "") + "\n" for n in range(at, max(lines) + 1))
    first += [""] * (len(names) - len(first))
    return Table(start, at, first, mark, names, "\n".join(comments))


def without_comments(text: str, words: bool = False) -> str:
    """With NetworkX's attributes cut down to the weight. Among `words` there may be hashtags."""
    text = re.sub(r"(?m)^[#%]( .*)?$" if words else rf"(?m)(^|[ \t])(?!{ERROR})[#%].*", "", text)
    return re.sub(r"\{['}].*", _weight_among, text).replace("\N{MINUS SIGN}", "-")


def _weight_among(attributes: re.Match[str]) -> str:
    found = re.search(r"'weight': (?:np\.\w+\()?([^,)}]*)", attributes[0])
    return found[1] if found else ""


def cells_of(line: str, mark: str) -> list[str]:
    """Without the empty ones at its end."""
    if mark == " " or (mark == "\t" and mark not in line.strip()):
        line, mark = " ".join(line.split()), " "
    try:
        cells = [
            x.strip()
            for x in next(csv.reader([line], delimiter=mark, skipinitialspace=mark != " "), [])
        ]
    except csv.Error:
        return [line]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def is_number(cell: str) -> bool:
    return bool(re.fullmatch(REAL, cell))


def _mark_of(line: str, numbers: int) -> str:
    """The separator with which the line has several cells, and so many numbers among them."""
    for mark in (mark for mark in "\t;|, " if mark in line or mark == " "):
        cells = cells_of(line, mark)
        if len(cells) > 1 and sum(map(is_number, cells)) >= numbers:
            return mark
    return ""


def _heads(row: str, cells: list[str], following: list[str]) -> bool:
    """Whether a row lacks a row label or a number that the next one has, as only a header does."""
    if not any(map(is_number, cells)):
        return any(map(is_number, following[: len(cells)]))
    # Above its row labels, pandas leaves a cell empty, or a space.
    headings = cells if row.startswith(" ") else cells[1:]
    counts = sorted(headings) == sorted(map(str, range(len(following) - 1)))
    return counts and bool(following[0]) and (row.startswith(" ") or not cells[0])
