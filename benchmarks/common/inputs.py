"""The matrices of each profile, and seeded dense operands to go with them."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike
from scipy.sparse import csr_array

from spbench import matrices
from spbench_runner import Profile, Skipped, Unusable, require_memory, unversioned, versioned

versioned(matrices)  # An edit to a generator starts new series.

Source = Callable[[], csr_array]

# A name means the same matrix in every profile.
BUILT_IN: dict[str, Source] = {
    "tiny": partial(matrices.uniform, 16, 16, 0.25),
    "one-row": partial(matrices.uniform, 1, 200_000, 0.5),
    "stencil-small": partial(matrices.stencil_2d, 32),
    "powerlaw-small": partial(matrices.power_law, 1500, 8),
    "stencil": partial(matrices.stencil_2d, 460),
    "fem": partial(matrices.fem_3d, 18),
    "powerlaw": partial(matrices.power_law, 70_000, 16),
    "circuit": partial(matrices.circuit, 20_000),
    "pruned": partial(matrices.pruned_layer, 1024, 2048, 0.1),
    "blocks": partial(matrices.block_sparse, 2048, 16, 0.05),
    "uniform-0.1pct": partial(matrices.uniform, 1536, 1536, 0.001),
    "uniform-1pct": partial(matrices.uniform, 1536, 1536, 0.01),
    "uniform-3pct": partial(matrices.uniform, 1536, 1536, 0.03),
    "uniform-10pct": partial(matrices.uniform, 1536, 1536, 0.1),
    "uniform-30pct": partial(matrices.uniform, 1536, 1536, 0.3),
    "uniform-60pct": partial(matrices.uniform, 1536, 1536, 0.6),
    "uniform-95pct": partial(matrices.uniform, 1536, 1536, 0.95),
    "stencil-large": partial(matrices.stencil_2d, 1024),
    "fem-large": partial(matrices.fem_3d, 32),
    "powerlaw-large": partial(matrices.power_law, 400_000, 16),
    "stencil-huge": partial(matrices.stencil_2d, 2048),
    "powerlaw-huge": partial(matrices.power_law, 1_500_000, 16),
    "blocks-huge": partial(matrices.block_sparse, 16_384, 128, 0.05),
    "uniform8k-0.1pct": partial(matrices.uniform, 8192, 8192, 0.001),
    "uniform8k-1pct": partial(matrices.uniform, 8192, 8192, 0.01),
    "uniform8k-3pct": partial(matrices.uniform, 8192, 8192, 0.03),
    "uniform8k-10pct": partial(matrices.uniform, 8192, 8192, 0.1),
    "uniform8k-30pct": partial(matrices.uniform, 8192, 8192, 0.3),
}

_SMALL = ("powerlaw-small", "stencil-small")
_MEDIUM = ("powerlaw", "pruned", "stencil", "fem", "blocks", "circuit")
_LARGE = ("stencil-large", "fem-large", "powerlaw-large")
_SWEEP = tuple(f"uniform-{percent}pct" for percent in (0.1, 1, 10, 60))
_FINE_SWEEP = tuple(name for name in BUILT_IN if name.startswith("uniform-"))
_EXTREMES = ("tiny", "one-row")
_CHOICES = {
    "smoke": ((), _SMALL[:1], _SMALL, ()),
    "default": (_MEDIUM[1:2], _MEDIUM[:2], _MEDIUM, _SWEEP),
    "full": (
        _SMALL[:1] + _MEDIUM[1:4],
        _SMALL + _MEDIUM,
        _SMALL + _MEDIUM + _LARGE,
        _FINE_SWEEP + _EXTREMES,
    ),
}
# An accelerator spends the matrices above on little but starting kernels, so it gets these too.
_HUGE = ("stencil-huge", "powerlaw-huge", "blocks-huge")
_WIDE_SWEEP = tuple(name for name in BUILT_IN if name.startswith("uniform8k-"))
_ON_ACCELERATORS = {
    "smoke": ((), ()),
    "default": (_LARGE, _WIDE_SWEEP[:2] + _WIDE_SWEEP[3:4]),
    "full": (_HUGE, _WIDE_SWEEP),
}


@dataclass(frozen=True)
class Matrices:
    """Sources by name, in groups from which each family picks."""

    variants: dict[str, Source]  # For other types, column counts and transformations.
    few: dict[str, Source]  # For the rarer operations.
    structured: dict[str, Source]  # Includes `few` and the user's files.
    sweep: dict[str, Source]  # Products only: one shape at rising density, and extreme shapes.


def matrices_for(profile: Profile) -> Matrices:
    groups = ({name: BUILT_IN[name] for name in names} for names in _CHOICES[profile.name])
    variants, few, structured, sweep = groups
    if profile.platform != "cpu":
        for group, names in zip((structured, sweep), _ON_ACCELERATORS[profile.name], strict=True):
            group.update((name, BUILT_IN[name]) for name in names)
        few |= {name: structured[name] for name in _LARGE[-1:] if name in structured}
    for name, path in user_files().items():
        structured[f"{name}-file" if name in BUILT_IN else name] = partial(_read, path)
    return Matrices(variants, few, structured, sweep)


def user_files() -> dict[str, Path]:
    """The matrix files in SPBENCH_MATRICES."""
    folder = os.environ.get("SPBENCH_MATRICES")
    if not folder:
        return {}
    try:
        files = matrices.matrix_files(
            Path(os.environ.get("SPBENCH_STARTED_IN", ""), Path(folder).expanduser())
        )
    except OSError as error:
        raise Unusable(f"SPBENCH_MATRICES: {error}") from error
    if not files:
        raise Unusable(f"SPBENCH_MATRICES is {folder!r}, which holds no matrix files.")
    return files


@unversioned  # A file is known by its bytes.
def _read(path: Path) -> csr_array:
    try:
        return csr_array(matrices.read_matrix(path))
    except (OSError, ValueError, MemoryError) as error:
        raise Skipped(f"cannot read {str(error).replace(str(path), path.name)}") from error


def single_precision(source: Source) -> csr_array:
    """The matrix as float32 or complex64, with sorted, unique 32-bit indices."""
    a = source()
    if max(a.nnz, *a.shape) > np.iinfo(np.int32).max:
        raise Skipped(f"{a.shape[0]} x {a.shape[1]} with {a.nnz} entries needs 64-bit indices")
    a.sum_duplicates()
    with np.errstate(over="ignore"):
        data = a.data.astype(np.complex64 if a.dtype.kind == "c" else np.float32)
    if not np.isfinite(data).all():
        raise Skipped("some values are not finite in single precision, so no result can be checked")
    a = csr_array((data, a.indices.astype(np.int32), a.indptr.astype(np.int32)), shape=a.shape)
    # A kernel that ignored or misplaced values would pass on a bare pattern.
    return with_seeded_values(a) if (data == 1).all() else a


def with_seeded_values(a: csr_array) -> csr_array:
    return csr_array((seeded((a.nnz,), a.dtype, seed=0), a.indices, a.indptr), shape=a.shape)


def rounded(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Values that are exact in `dtype`, in a type that SciPy has."""
    return values.astype(dtype).astype(np.result_type(dtype, np.float32), copy=False)


def seeded(shape: tuple[int, ...], dtype: DTypeLike, seed: int) -> np.ndarray:
    """Values of random sign and of size 0.5 to 1.5, so that no term of a sum is negligible."""
    if np.dtype(dtype).kind == "c":
        pairs = seeded((*shape, 2), np.float32, seed)
        return pairs.view(np.complex64)[..., 0].astype(dtype, copy=False)
    # The reference and the check hold several double-precision arrays of this size.
    require_memory(32 * int(np.prod(shape, dtype=float)), "the reference")
    values = np.random.default_rng(seed).random(shape, dtype=np.float32) * 2 - 1
    values += np.copysign(np.float32(0.5), values)
    return values.astype(dtype, copy=False)
