"""Chooses a layout from a matrix's structure, and builds it."""

from typing import NamedTuple

import jax
import numpy as np

from ... import native
from ...native import empty
from ..assembly import HostCsr
from ..layouts import MAX_SIZE, Backend, Kind, Layout, accumulator_dtype
from ..prepared import Prepared
from .blocks import Blocks, most_blocks
from .plans import Rows, plans_of, slices_of
from .tiling import tiles_of

# From this density, a dense product is about as fast with many columns and faster with one.
_DENSE_FROM = 0.4
_LEAST_DENSE_SIZE = 2**14
_LEAST_DENSE_SIDE = 16  # XLA's product is slow on a thinner matrix.
# Estimated, not measured: a block's step should cost what gathering some hundred entries does.
_BLOCKS_FROM = 1 / 32


class _Arrays(NamedTuple):
    kind: Kind
    values: np.ndarray
    indices: tuple[np.ndarray, ...]
    slots: np.ndarray | None


def analyse(
    csr: HostCsr,
    backend: Backend,
    *,
    dense: bool,
    blocks: bool,
    slices: bool,
    tiles: bool,
    plans: bool,
) -> Prepared:
    """Takes the first of the allowed layouts that pays, and otherwise CSR."""
    positions, by_rows = _positions(csr), Rows(_own(csr, csr.cols), csr.offsets, csr.shape)
    kind, values, index, slots = (
        (dense and _dense(csr, positions))
        or (blocks and _blocks(csr, positions, required=backend == "pallas"))
        or (slices and _sliced(by_rows, csr.values))
        or _Arrays(Kind.CSR, _own(csr, csr.values), by_rows[:2], None)
    )
    rows = () if slots is None else by_rows[:2]
    is_tiled = tiles and kind == Kind.CSR and len(positions) > 0
    tiling = tuple(tiles_of(*by_rows)) if is_tiled else ()
    planned = plans_of(by_rows, kind, values.size, (index, rows, slots)) if plans else ()
    with jax.ensure_compile_time_eval():
        arrays = jax.device_put((values, index, rows, slots, tiling, planned))
    data, indices, listed, places, on_gpu, on_cpu = arrays
    layout = Layout(kind, int(csr.shape[0]), int(csr.shape[1]), values.size * (kind == Kind.SLICED))
    pattern = native.call("spbench_hash_positions", len(positions), positions)
    return Prepared(
        data, indices, listed, places, layout, pattern, backend, _tiles=on_gpu, _plans=on_cpu
    )


def _own(csr: HostCsr, array: np.ndarray) -> np.ndarray:
    """Never a view of the caller's matrix, since either may be donated."""
    if csr.positions is None:
        return array
    copy = empty(array.shape, array.dtype)
    copy[...] = array
    return copy


def _positions(csr: HostCsr) -> np.ndarray:
    if csr.positions is not None:
        return csr.positions
    positions = empty((len(csr.cols), 2), np.int32)
    native.call("spbench_list_positions", csr.shape[0], csr.offsets, csr.cols, positions)
    return positions


def _dense(csr: HostCsr, positions: np.ndarray) -> _Arrays | None:
    """The dense layout, or None where it would be slower."""
    size = csr.shape[0] * csr.shape[1]
    if not _LEAST_DENSE_SIZE <= size <= min(len(positions) / _DENSE_FROM, MAX_SIZE):
        return None
    if min(csr.shape) < _LEAST_DENSE_SIDE:
        return None
    slots = np.multiply(positions[:, 0], csr.shape[1], out=empty(len(positions), np.int32))
    slots += positions[:, 1]
    values, stored = empty(size, csr.values.dtype), empty(csr.shape, np.bool_)
    values.fill(0)
    stored.fill(False)
    values[slots], stored.reshape(-1)[slots] = csr.values, True
    return _Arrays(Kind.DENSE, values, (stored,), slots)


def _blocks(csr: HostCsr, positions: np.ndarray, required: bool) -> _Arrays | None:
    """The block layout. Unless it is `required`, None where the blocks are too empty to pay."""
    blocks = Blocks.covering(positions)
    fits = len(blocks.rows) <= most_blocks()
    if not required and not (fits and 0 < blocks.slots * _BLOCKS_FROM <= len(positions)):
        return None
    if not fits:
        raise ValueError(
            f"The matrix's {len(positions):,} entries lie in {len(blocks.rows):,} blocks, more "
            f'than the {most_blocks():,} that the pallas back end takes. Use backend="auto".'
        )
    return _Arrays(Kind.BLOCKS, *blocks.filled(positions, csr.values))


def _sliced(a: Rows, data: np.ndarray) -> _Arrays | None:
    if (slices := slices_of(a)) is None:
        return None
    wide = data.astype(accumulator_dtype(data.dtype), copy=False)
    values = empty(slices.slots, wide.dtype)
    places = *a.shape, a.offsets, *slices, len(slices.words)
    native.call("spbench_fill_slices", native.DTYPES[wide.dtype], *places, wide, values)
    index = a.cols, a.offsets, slices.starts, slices.words
    return _Arrays(Kind.SLICED, values.astype(data.dtype, copy=False), index, None)
