"""Files from `scipy.sparse.save_npz`."""

import zipfile
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from .faults import MAX_EXPANSION, FormatError, check_size

# Larger than for text: a column of ones, as in a pattern, packs to almost nothing.
_ALLOWANCE = 2**28
_INDEX_ARRAYS = {"shape", "indices", "indptr", "row", "col", "coords", "offsets"}


def read_npz(path: Path) -> sp.csr_array:
    try:
        _check_archive(path)
        with path.open("rb") as file:
            matrix = sp.load_npz(file)  # It never unpickles.
        if matrix.ndim != 2:
            raise FormatError(f"it holds an array of shape {matrix.shape}, not a matrix")
        if matrix.dtype.kind not in "biufc":
            raise FormatError(f"its values are {matrix.dtype}, not numbers")
        check_size(matrix.shape[0], matrix.shape[1], matrix.nnz)
        if matrix.format in ("csr", "csc", "bsr"):
            # load_npz trusts the indices, and SciPy's C code would follow them out of bounds.
            if (matrix.indptr[1:] < matrix.indptr[:-1]).any():
                raise FormatError("its indptr array does not rise")
            matrix.check_format(full_check=True)
        matrix = sp.csr_array(matrix)
    except (FormatError, MemoryError):
        raise
    except Exception as error:  # zipfile, NumPy and SciPy raise a dozen types between them.
        raise FormatError(f"it is not a valid SciPy sparse .npz file ({error!r})") from error
    matrix.sum_duplicates()
    return matrix


def _check_archive(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
        if size > _ALLOWANCE + MAX_EXPANSION * path.stat().st_size:
            raise FormatError(
                f"it expands to {size} bytes, over {MAX_EXPANSION} times its size. "
                "If that is right, save it with compressed=False"
            )
    with np.load(path, allow_pickle=False) as arrays:
        if "format" not in arrays.files:
            raise FormatError("it holds no sparse matrix. Write it with scipy.sparse.save_npz")
        for name in _INDEX_ARRAYS.intersection(arrays.files):
            # SciPy would cut off the fractions.
            if (dtype := arrays[name].dtype).kind not in "iu":
                raise FormatError(f"its {name} array is {dtype}, not integers")
