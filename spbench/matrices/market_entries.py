"""The entry lines of a Matrix Market file.

SciPy converts the numbers, but it stops at the first character that it does not expect and drops
the rest of the line: 1.5D+02 and 1,5 both lose their tails. So it is only shown lines that match
a strict grammar. They go a block at a time, so memory follows what the file holds and not what
its header claims.
"""

import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TextIO

import numpy as np
import scipy.io

from .faults import FormatError, quote
from .market_header import MAX_FILLER, MAX_LINE, Header

_INDEX = r"[0-9]++"
_INTEGER = r"-?[0-9]++"
_REAL = r"-?(?:(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][-+]?[0-9]++)?|(?ai:infinity|inf|nan))"

# Other spellings that have only one meaning. None adds or removes a line.
_RESPELLINGS = (
    (r"%.*", ""),
    (r"[dDqQ](?<=[0-9.].)(?=[-+]?[0-9])", "e"),
    (r"(\.[0-9]++)([-+][0-9]{3})\b", r"\1e\2"),  # Fortran drops the letter for three digits.
    (r"\+(?<=\s\+)(?=[0-9.iI])", ""),
    ("\N{MINUS SIGN}", "-"),
    ("\x1a(?=\\s*\\Z)", ""),  # The end-of-file mark of DOS.
)


@dataclass(frozen=True)
class Block:
    """Some entries in the file's order. Positions start at 0, and are empty for an array."""

    rows: np.ndarray
    cols: np.ndarray
    values: np.ndarray
    lines: Sequence[int]


def read_blocks(text: TextIO, header: Header) -> Iterator[Block]:
    """Exactly the entries that the header promises, in at least one block."""
    line, entries, size = header.line + 1, 0, 0
    yield _convert("\n", header, header.field, [])
    while chunk := text.read(MAX_LINE):
        rest = text.readline(MAX_LINE)
        if len(rest) == MAX_LINE:
            cause = f"the line is longer than {MAX_LINE} characters"
            raise FormatError(cause, line + chunk.count("\n"))
        # With a newline on both sides of every line, patterns can start with a literal.
        chunk = "\n" + (chunk + rest).removesuffix("\n") + "\n"
        block = _parse(chunk, line, header)
        if entries + len(block.lines) > header.entries:
            cause = f"there are more entries than the {header.entries} that line {header.line} sets"
            raise FormatError(cause, block.lines[header.entries - entries])
        line += chunk.count("\n") - 1
        entries += len(block.lines)
        size += len(chunk)
        if size > MAX_FILLER + 256 * entries:
            raise FormatError("there are only comments and blank lines, past the limit", line)
        yield block
    if entries < header.entries:
        raise FormatError(
            f"the file ends after {entries} of the {header.entries} entries that line "
            f"{header.line} sets. Is it cut short?",
            line - 1,
        )


def _parse(chunk: str, first: int, header: Header) -> Block:
    field = header.field
    if _is_strict(chunk, header, field):
        lines: Sequence[int] = range(first, first + chunk.count("\n") - 1)
        entries = chunk
    else:
        for pattern, spelling in _RESPELLINGS:
            chunk = re.sub(pattern, spelling, chunk)
        kept = {n: line for n, line in enumerate(chunk[1:].split("\n"), first) if line.strip()}
        lines, entries = list(kept), "\n".join(["", *kept.values(), ""])
        # Some writers label any matrix "integer". The values themselves leave no doubt.
        if field == "integer" and not _is_strict(entries, header, field):
            field = "real"
        if not _is_strict(entries, header, field):
            raise _first_fault(entries, lines, header)
    try:
        block = _convert(entries, header, field, lines)
    except (ValueError, OverflowError) as error:
        raise _first_fault(entries, lines, header) from error
    if np.isinf(block.values).any():
        _check_overflow(entries, lines)
    return block


def _is_strict(chunk: str, header: Header, field: str) -> bool:
    number = _INTEGER if field == "integer" else _REAL
    entry = r"[ \t]++".join([_INDEX] * len(header.indices) + [number] * len(header.values))
    return not re.search(rf"\n(?![ \t]*+{entry}[ \t]*+\n|\Z)", chunk)


def _convert(entries: str, header: Header, field: str, lines: Sequence[int]) -> Block:
    # Always "general": SciPy would mirror a symmetric matrix without checking it.
    none = np.empty(0, np.int32)
    if not lines:
        dtype = {"integer": np.int64, "complex": np.complex128}.get(field, np.float64)
        return Block(none, none, np.empty(0, dtype), lines)
    if len(header.indices) == 1:
        entries = re.sub(r"(\n[ \t]*[0-9]+)", r"\1 1", entries)
    layout = "coordinate" if header.indices else "array"
    size = (*header.shape, len(lines)) if header.indices else (len(lines), 1)
    text = f"%%MatrixMarket matrix {layout} {field} general\n{' '.join(map(str, size))}{entries}"
    matrix = scipy.io.mmread(io.BytesIO(text.encode()), spmatrix=False)
    if not header.indices:
        return Block(none, none, matrix.ravel(), lines)
    return Block(matrix.row, matrix.col, matrix.data, lines)


def _check_overflow(entries: str, lines: Sequence[int]) -> None:
    for number, line in zip(lines, entries[1:].split("\n"), strict=False):
        for word in line.split():
            if "inf" not in word.lower() and abs(float(word)) == np.inf:
                raise FormatError(f"the value {quote(word)} is too large for float64", number)


def _first_fault(entries: str, lines: Sequence[int], header: Header) -> FormatError:
    for number, line in zip(lines, entries[1:].split("\n"), strict=False):
        if cause := _fault(line, header):
            return FormatError(cause, number)
    return FormatError(f"SciPy cannot read an entry between here and line {lines[-1]}", lines[0])


def _fault(line: str, header: Header) -> str | None:
    words = re.split(r"[ \t]+", line.strip(" \t"))
    roles = header.indices + header.values
    if len(words) != len(roles):
        return (
            f"a {header.field} entry is {', '.join(roles)}, with spaces between, "
            f"but this line is {quote(line)}"
        )
    for word, role, size in zip(words, header.indices, header.shape, strict=False):
        if not re.fullmatch(r"[0-9]{1,30}", word):
            return f"the {role} index {quote(word)} is not a positive whole number"
        if int(word) == 0:
            return f"the {role} index is 0, but Matrix Market counts from 1. Add 1 to every index"
        if int(word) > size:
            return f"{role} {word} is outside a {header.shape[0]} x {header.shape[1]} matrix"
    for word in words[len(header.indices) :]:
        if "," in word:
            return f"the value {quote(word)} has a comma. Write a decimal point, and no separators"
        if not re.fullmatch(_REAL, word):
            return f"the value {quote(word)} is not a number"
        is_integer = header.field == "integer" and re.fullmatch(_INTEGER, word)
        if is_integer and (len(word) > 30 or not -(2**63) <= int(word) < 2**63):
            return f"the integer {quote(word)} does not fit in 64 bits. Declare the field as real"
    return None
