"""Reading text a line or a block at a time, within limits, and turning blocks into numbers."""

from collections.abc import Iterator, Sequence
from typing import TextIO

import numpy as np

from ..faults import FormatError

MAX_LINE = 2**20
# Comments and blank lines, in characters.
MAX_FILLER = 2**24
REAL = r"[-+]?(?:(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][-+]?[0-9]++)?|(?ai:infinity|inf|nan))"
_SPACE, _NEWLINE = b" \n"


def next_line(
    text: TextIO, number: int, skip: str = "", margin: str | None = None
) -> tuple[str, int]:
    """The next line after line `number` that is not blank and does not start with `skip`.

    It comes stripped, of `margin` if that is given, and with its number. It is empty at the
    end of the file.
    """
    passed = 0
    while line := text.readline(MAX_LINE):
        number += 1
        passed += len(line) + 16  # Each line costs time, however short it is.
        if len(line) == MAX_LINE:
            raise FormatError(f"the line is longer than {MAX_LINE} characters", number)
        check_filler(passed, 0, number)
        if (stripped := line.strip()) and stripped[0] != skip:
            return line.strip(margin), number
    return "", max(number, 1)


def check_filler(characters: int, entries: int, line: int) -> None:
    if characters > MAX_FILLER + 256 * entries:
        raise FormatError("there are only comments and blank lines, past the limit", line)


def chunks(text: TextIO) -> Iterator[str]:
    """Whole lines. The last of a chunk lacks its newline only if it is too long."""
    while chunk := text.read(MAX_LINE):
        rest = text.readline(MAX_LINE)
        chunk += rest
        yield chunk if chunk.endswith("\n") or len(rest) == MAX_LINE else chunk + "\n"


def check_whole(chunk: str, first: int) -> None:
    if not chunk.endswith("\n"):
        cause = f"the line is longer than {MAX_LINE} characters"
        raise FormatError(cause, first + chunk.count("\n"))


def filled_lines(chunk: str, first: int, blank: str | None = None) -> tuple[str, list[int]]:
    """Without those that hold only `blank` characters, and the numbers of the others."""
    kept = {n: line for n, line in enumerate(chunk.split("\n"), first) if line.strip(blank)}
    return "\n".join([*kept.values(), ""]), list(kept)


def columns(chunk: str, types: Sequence[str | None], mark: str = " ") -> list[np.ndarray] | None:
    """The columns that have a type, or None unless every line is just one field for each.

    Arrow's reader refuses what SciPy's and pandas' pass over, such as the tail of 1.5D+02.
    """
    data = chunk.encode(errors="replace")
    if not data:
        return [np.empty(0, name) for name in types if name]
    if all(types) and (b"x" in data or b"X" in data):  # It would take 0x10.
        return None
    found = _parsed(data, types, mark)
    return _parsed(_single_spaced(data), types, mark) if found is None and mark == " " else found


def _parsed(data: bytes, types: Sequence[str | None], mark: str) -> list[np.ndarray] | None:
    import pyarrow as pa  # The generators need none of it.
    from pyarrow import csv

    names = list(map(str, range(len(types))))
    typed = {name: dtype for name, dtype in zip(names, types, strict=True) if dtype}
    try:
        table = csv.read_csv(
            pa.BufferReader(data),
            csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
            csv.ParseOptions(
                delimiter=mark, quote_char='"' if mark != " " else False, ignore_empty_lines=False
            ),
            csv.ConvertOptions(column_types=typed, null_values=[], include_columns=list(typed)),
        )
    except pa.ArrowInvalid:
        return None
    # `to_numpy` would import pandas.
    buffers = (column.combine_chunks().buffers()[1] for column in table.columns)
    return [np.frombuffer(x, t, len(table)) for x, t in zip(buffers, typed.values(), strict=True)]


def _single_spaced(data: bytes) -> bytes:
    """One space between a line's words, and none around them. A regex takes ten times as long."""
    text = np.frombuffer(b"\n" + data.replace(b"\t", b" "), np.uint8)
    before_gap = np.append((text[1:] == _SPACE) | (text[1:] == _NEWLINE), True)
    text = text[~((text == _SPACE) & before_gap)]
    return text[1:][(text[1:] != _SPACE) | (text[:-1] != _NEWLINE)].tobytes()
