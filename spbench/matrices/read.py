"""Reading a matrix from a file of any supported format."""

import os
from pathlib import Path

import scipy.sparse as sp

from ..errors import Refused
from .faults import FormatError, quote
from .market import read_market
from .market_header import next_line
from .npz import read_npz
from .smtx import SIZES, read_smtx
from .unpack import open_text


def read_matrix(path: str | os.PathLike[str]) -> sp.csr_array:
    """The matrix in a Matrix Market, SciPy .npz or DLMC .smtx file.

    A text file may be gzipped, or inside a SuiteSparse .tar.gz. The format is told from the
    contents. Symmetry is expanded, repeated entries are summed, stored zeros are kept, and a
    pattern's values are 1.0.

    A bad file is a ValueError that names the file, the line and the cause. One that cannot be
    opened is an OSError.
    """
    path = Path(path).expanduser()
    with path.open("rb") as file:
        is_zip = file.read(4) in (b"PK\x03\x04", b"PK\x05\x06")
    member = ""
    try:
        if is_zip:
            return read_npz(path)
        with open_text(path) as (member, text):
            first, number = next_line(text, 0)
            if not first:
                raise FormatError("the file is empty")
            named_smtx = ".smtx" in Path((member or path.name).lower()).suffixes
            is_smtx = SIZES.fullmatch(first) or (named_smtx and not first.startswith("%"))
            return (read_smtx if is_smtx else read_market)(first, number, text)
    except MemoryError as error:
        raise Refused(f"{path}: the matrix that it declares does not fit in memory.") from error
    except FormatError as error:
        where = f"{path} ({quote(member)})" if member else str(path)
        if error.line:
            where += f", line {error.line}"
        cause = str(error) if str(error).endswith("?") else f"{error}."
        raise Refused(f"{where}: {cause}") from error.__cause__
