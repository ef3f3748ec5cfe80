"""Rutherford-Boeing and Harwell-Boeing files: compressed columns, in Fortran's fixed widths.

SciPy's reader takes only real, unsymmetric, square matrices with a space between their numbers.
"""

import re
from typing import TextIO

import numpy as np
import scipy.sparse as sp

from ..faults import FormatError, check_size, quote
from .entries import mirrored, summed
from .lines import MAX_LINE, REAL, check_filler

ENDINGS = r"rb|hb|[rcip][surhz]a"
_TYPE = r"[ \t]*([rcipq])([surhz])([ae])((?:[ \t]+[0-9]{1,14}){3,4})[ \t]*"
# A title that may be blank, the counts of lines, and the type with the sizes.
START = re.compile(rf"\s*(?:.*\n\s*)??(?:[0-9]+[ \t]*){{4,5}}\n\s*{_TYPE}\n", re.IGNORECASE)
# nX skips n characters: at the start of a line, or inside a group before each number.
_FORMAT = re.compile(
    r"(?:(?P<margin>[0-9]{1,2})X,?)?(?:(?P<scale>-?[0-9]{1,2})P,?)?[0-9]*\(?"
    r"(?:(?P<gap>[0-9]{1,2})X,?)?(?:1P,?)?(?:I|E[SN]?|[DFG])(?P<width>[1-9][0-9]?)"
)
_SYMMETRIES = {"s": "symmetric", "h": "hermitian", "z": "skew-symmetric"}


class _Cards:
    """The lines that are not blank, with their leading spaces."""

    def __init__(self, text: TextIO) -> None:
        self._text, self.number, self._blank = text, 0, 0

    def next(self, wanted: str) -> str:
        while line := self._text.readline(MAX_LINE):
            self.number += 1
            if len(line) == MAX_LINE:
                raise FormatError(f"the line is longer than {MAX_LINE} characters", self.number)
            if line := line.rstrip():
                return line
            self._blank += 16
            check_filler(self._blank, 0, self.number)
        raise FormatError(f"the file ends before all its {wanted}. Is it cut short?", self.number)

    def numbers(self, count: int, form: str, what: str, whole: bool) -> np.ndarray:
        if not (found := _FORMAT.match(form.upper().replace(" ", ""))):
            raise FormatError(f"the Fortran format {quote(form)} of the {what} is not understood")
        margin, scale, gap, width = (int(number or 0) for number in found.groups())
        blocks, left = [np.empty(0, np.int64 if whole else float)], count
        while left:
            numbers: list[float] = []
            while len(numbers) < min(left, 2**16):
                line = re.sub(rf"^ {{{margin}}}", "", self.next(what))
                numbers += self._on_line(line, gap + width, scale, what, whole)
            if len(numbers) > left:
                raise FormatError(f"there are more than the {count} {what}", self.number)
            blocks.append(np.array(numbers, blocks[0].dtype))
            left -= len(numbers)
        return np.concatenate(blocks)

    def _on_line(self, line: str, width: int, scale: int, what: str, whole: bool) -> list[float]:
        """Many writers keep a space between numbers, but not the width. Others do the reverse."""
        words = line.split()
        if max(map(len, words)) > width or (not whole and re.search(r"[DEde] ", line)):
            words = [line[at : at + width].replace(" ", "") for at in range(0, len(line), width)]
        return [self._number(word, scale, what, whole) for word in words]

    def _number(self, word: str, scale: int, what: str, whole: bool) -> float:
        if whole and re.fullmatch(r"[-+]?[0-9]{1,18}", word):
            return int(word)
        # Fortran may write D for E, or drop the letter before a sign.
        plain = re.sub(r"(?<=[0-9.])([dDqQ]|(?=[-+]))", "e", word)
        if whole or not re.fullmatch(REAL, plain):
            raise FormatError(f"{quote(word)} among the {what} is not a valid number", self.number)
        if abs(value := float(plain)) == np.inf and "inf" not in plain.lower():
            raise FormatError(f"the value {quote(word)} is too large for float64", self.number)
        return value if not scale or "e" in plain.lower() else value / 10**scale


def read_rutherford(text: TextIO) -> sp.csr_array:
    """A file that matches `START`. Any right-hand sides are left out."""
    cards, counts = _Cards(text), ""
    while not (found := re.fullmatch(_TYPE, line := cards.next("header").lower())) or not counts:
        counts = line
    field, symmetry, assembly = found.groups()[:3]
    rows, cols, entries = map(int, found[4].split()[:3])
    if assembly == "e":
        raise FormatError("it lists finite elements, not entries. Assemble it first", cards.number)
    check_size(rows, cols, entries, cards.number)
    if symmetry in _SYMMETRIES and rows != cols:
        raise FormatError(f"a symmetric matrix must be square, not {rows} x {cols}", cards.number)
    forms = re.findall(r"\(((?:[^()]|\([^()]*\))*)\)", line := cards.next("header"))
    if len(forms) < (2 if field in "pq" else 3):
        raise FormatError(f"expected Fortran formats, found {quote(line)}", cards.number)
    if counts.split()[4:] not in ([], ["0"]):
        cards.next("header")

    starts = cards.numbers(cols + 1, forms[0], "column pointers", True) - 1
    if starts[0] != 0 or starts[-1] != entries or (np.diff(starts) < 0).any():
        raise FormatError(f"the column pointers must rise from 1 to {entries + 1}", cards.number)
    indices = cards.numbers(entries, forms[1], "row indices", True) - 1
    if (outside := indices[(indices < 0) | (indices >= rows)]).size:
        raise FormatError(
            f"row {outside[0] + 1} is outside a {rows} x {cols} matrix, counting from 1"
        )
    if field in "pq":
        values = np.ones(entries)
    elif field == "c":
        values = cards.numbers(2 * entries, forms[2], "values", False).view(np.complex128)
    else:
        values = cards.numbers(entries, forms[2], "values", field == "i")
    positions = (
        indices.astype(np.int32),
        np.repeat(np.arange(cols, dtype=np.int32), np.diff(starts)),
    )
    both = mirrored(values, *positions, _SYMMETRIES.get(symmetry, "general"), lambda _: None)
    return summed(*both, (rows, cols))
