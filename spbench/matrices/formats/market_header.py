"""The banner and the size line of a Matrix Market file."""

import re
from dataclasses import dataclass
from typing import TextIO

from ..faults import FormatError, check_size, quote
from .lines import next_line

BANNER = re.compile(r"%+\s*matrixmarket\b", re.IGNORECASE)
_EXAMPLE = "'%%MatrixMarket matrix coordinate real general'"
_WORDS = {
    "object": ("matrix", "vector"),
    "format": ("coordinate", "array"),
    "field": ("real", "double", "complex", "integer", "unsigned-integer", "pattern"),
    "symmetry": ("general", "symmetric", "skew-symmetric", "hermitian"),
}
_SYNONYMS = {"double": "real", "unsigned-integer": "integer"}
_VALUES = {"pattern": (), "complex": ("real part", "imaginary part")}


@dataclass(frozen=True)
class Header:
    shape: tuple[int, int]
    entries: int
    indices: tuple[str, ...]  # What each index on an entry's line counts. An array has none.
    values: tuple[str, ...]  # What follows the indices.
    field: str
    symmetry: str
    line: int  # Of the sizes.


def read_header(banner: str, number: int, text: TextIO) -> Header:
    """The header that starts with `banner`, which is line `number`, and goes on in `text`."""
    kind, layout, field, symmetry = _parse_banner(banner, number)
    line, number = next_line(text, number, skip="%")
    if not line:
        raise FormatError("the file ends before the line that gives the matrix's size", number)

    names = ["rows", "columns"] if kind == "matrix" else ["length"]
    if layout == "coordinate":
        names.append("entries")
    words = line.partition("%")[0].split()
    if len(words) != len(names) or not all(re.fullmatch(r"[0-9]{1,30}", word) for word in words):
        cause = f"expected the size as whole numbers ({', '.join(names)}), found {quote(line)}"
        raise FormatError(cause, number)
    sizes = [int(word) for word in words]
    rows, cols = sizes[:2] if kind == "matrix" else (sizes[0], 1)
    if symmetry != "general" and rows != cols:
        raise FormatError(f"a {symmetry} matrix must be square, not {rows} x {cols}", number)

    indices: tuple[str, ...] = ()
    if layout == "coordinate":
        indices = ("row", "column") if kind == "matrix" else ("row",)
        entries = sizes[-1]
    elif symmetry == "general":
        entries = rows * cols
    else:
        entries = rows * (rows - 1 if symmetry == "skew-symmetric" else rows + 1) // 2
    check_size(rows, cols, entries, number)
    values = _VALUES.get(field, ("value",))
    return Header((rows, cols), entries, indices, values, field, symmetry, number)


def _parse_banner(banner: str, number: int) -> list[str]:
    start = BANNER.match(banner)
    if not start:
        wanted = (
            f"a banner such as {_EXAMPLE}, or an edge list (with renumber, if nodes have names)"
        )
        raise FormatError(f"expected {wanted}, found {quote(banner)}", number)
    words = banner[start.end() :].lower().split()
    if len(words) != len(_WORDS):
        cause = f"the banner needs four words, as in {_EXAMPLE}, but has {quote(' '.join(words))}"
        raise FormatError(cause, number)
    for word, (role, known) in zip(words, _WORDS.items(), strict=True):
        if word not in known:
            raise FormatError(f"the {role} {quote(word)} is not one of {', '.join(known)}", number)
    if "pattern" in words and ("array" in words or "skew-symmetric" in words):
        raise FormatError("a pattern has no values, so cannot be array or skew-symmetric", number)
    return [_SYNONYMS.get(word, word) for word in words]
