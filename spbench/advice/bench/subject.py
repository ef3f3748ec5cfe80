"""A user's file as a matrix that can be measured in a chosen type."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from scipy.sparse import csr_array

from spbench_runner import Skipped, require_memory

from ...benchmarks.common.inputs import rounded, seeded
from ...errors import Refused
from ...matrices import read_matrix
from ...matrices.faults import MAX_ENTRIES
from ...matrices.structure import Structure, structure

_LARGEST_CHECKED = 1e150  # The tolerance squares each term in double precision.
_LARGEST_OPERAND = 3  # Above the size of any seeded value, real or complex.


@dataclass(frozen=True)
class UserMatrix:
    matrix: csr_array  # Rounded to `dtype`, but at least single: SciPy has no half precision.
    dtype: str
    structure: Structure
    notes: tuple[str, ...]  # Whatever was done to the values.


def load_subject(path: Path, dtype: str | None, **reading: Any) -> UserMatrix:
    """A file that cannot be measured is a ValueError. The default type is single precision."""
    a = read_matrix(path, **reading)
    size = f"{a.shape[0]} x {a.shape[1]} matrix"
    if not a.nnz:
        raise Refused(f"{path}: the {size} has no entries, so there is nothing to measure.")
    if a.nnz > MAX_ENTRIES:
        raise Refused(f"{path}: {a.nnz} entries are over the limit of {MAX_ENTRIES}.")
    is_complex = a.dtype.kind == "c"
    dtype = dtype or ("complex64" if is_complex else "float32")
    if is_complex and np.dtype(dtype).kind != "c":
        raise Refused(
            f"{path} is complex, and {dtype} would drop its imaginary part. "
            "Use --dtype complex64 or complex128."
        )
    try:
        require_memory(64 * (int(a.nnz) + sum(map(int, a.shape))), f"measuring a {size}")
        values = a.data.astype(np.complex128 if is_complex else np.float64, copy=False)
        indices = (array.astype(np.int32, copy=False) for array in (a.indices, a.indptr))
        a = csr_array((values, *indices), shape=a.shape)
        found = structure(a)
        with np.errstate(over="ignore", invalid="ignore"):
            a.data, notes = _values(a, np.dtype(dtype), path)
    except Skipped as error:
        raise Refused(f"{path}: {error}.") from error
    except MemoryError as error:
        raise Refused(f"{path}: there is too little memory to measure a {size}.") from error
    return UserMatrix(a, dtype, found, notes)


def _values(a: csr_array, dtype: np.dtype, path: Path) -> tuple[np.ndarray, tuple[str, ...]]:
    values, limit = rounded(a.data, dtype), float(ml_dtypes.finfo(dtype).max)
    if (over := np.isfinite(a.data) & ~np.isfinite(values)).any():
        wider = "complex128" if dtype.kind == "c" else "float64"
        raise Refused(
            f"{path}: values up to {abs(a.data[over]).max():.3g} do not fit in {dtype}, which "
            f"ends at {limit:.3g}. Use --dtype {wider}, or scale the matrix."
        )
    notes = []
    if lost := int(((values == 0) & (a.data != 0)).sum()):
        notes.append(f"{lost:,} of the values are too small for {dtype}, and round to zero.")
    if cause := _why_uncheckable(a, values, limit, dtype):
        notes.append(f"{cause}, so seeded values are used, to check the results.")
        values = rounded(seeded(values.shape, dtype, seed=0), dtype)
    return values, tuple(notes)


def _why_uncheckable(a: csr_array, values: np.ndarray, limit: float, dtype: np.dtype) -> str:
    if not np.isfinite(values).all():
        return "Some of the values are infinite or NaN"
    if (values == 0).all() or (values == 1).all():
        # A kernel that ignored or misplaced them would pass.
        return f"The values are all {values[0].real + 0:g}"
    sizes = abs(a)
    largest = _LARGEST_OPERAND * max(sizes.sum(0).max(), sizes.sum(1).max())
    if largest > min(limit, _LARGEST_CHECKED):
        where = dtype if largest > limit else "the check"
        return f"Sums of the values could overflow {where}"
    return ""
