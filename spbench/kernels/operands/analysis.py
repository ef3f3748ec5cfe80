"""Chooses a layout from a matrix's structure, and builds it."""

from typing import NamedTuple

import jax
import numpy as np

from .. import native
from .assembly import HostCsr, empty
from .blocks import Blocks, most_blocks
from .layouts import LANES, MAX_SIZE, Backend, Kind, Layout, accumulator_dtype
from .prepared import Prepared
from .tiling import tiles_of

# Slices are used only while they hold at most this many slots for each entry.
_MAX_FILL = 1.5
# With longer rows on average, CSR fills a vector register as well, unless slices need no gather.
_SLICED_BELOW = 24
# From this density, a dense product is about as fast with many columns and faster with one.
_DENSE_FROM = 0.4
_LEAST_DENSE_SIZE = 2**14
_LEAST_DENSE_SIDE = 16  # XLA's product is slow on a thinner matrix.
# Estimated, not measured: a block's step should cost what gathering some hundred entries does.
_BLOCKS_FROM = 1 / 32
_SCATTERED = -1  # As in native/pattern.h.


class _Arrays(NamedTuple):
    kind: Kind
    values: np.ndarray
    indices: tuple[np.ndarray, ...]
    slots: np.ndarray | None


def analyse(
    csr: HostCsr, backend: Backend, *, dense: bool, blocks: bool, slices: bool, tiles: bool
) -> Prepared:
    """Takes the first of the allowed layouts that pays, and otherwise CSR."""
    positions, by_rows = _positions(csr), (_own(csr, csr.cols), csr.offsets)
    arrays = (
        (dense and _dense(csr, positions))
        or (blocks and _blocks(csr, positions, required=backend == "pallas"))
        or (slices and _sliced(csr._replace(cols=by_rows[0])))
        or _Arrays(Kind.CSR, _own(csr, csr.values), by_rows, None)
    )
    with jax.ensure_compile_time_eval():
        rows = () if arrays.kind == Kind.CSR else by_rows
        is_tiled = tiles and arrays.kind == Kind.CSR and len(positions) > 0
        tiling = tuple(tiles_of(*by_rows, csr.shape)) if is_tiled else ()
        leaves = jax.device_put((arrays.values, arrays.indices, rows, arrays.slots, tiling))
    layout = Layout(arrays.kind, *map(int, csr.shape))
    values, index, rows, slots, tiling = leaves
    pattern = native.call("spbench_hash_positions", len(positions), positions)
    return Prepared(values, index, rows, slots, layout, pattern, backend, _tiles=tiling)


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


def _sliced(csr: HostCsr) -> _Arrays | None:
    """The sliced layout, or None where CSR serves as well."""
    rows, entries = csr.shape[0], len(csr.cols)
    capacity = native.call("spbench_most_slices", rows, entries)
    lane_rows, offsets = empty((capacity, LANES), np.int32), empty(capacity + 1, np.int64)
    slices = native.call("spbench_plan_slices", rows, csr.offsets, lane_rows, offsets)
    size = int(offsets[slices])
    if not 0 < size <= min(_MAX_FILL * entries, MAX_SIZE):
        return None
    lane_rows, offsets = lane_rows[:slices], offsets[: slices + 1].astype(np.int32)
    data = csr.values.astype(accumulator_dtype(csr.values.dtype), copy=False)
    cols, values = empty(size, np.int32), empty(size, data.dtype)
    bases = empty(size // LANES, np.int32)
    native.call(
        "spbench_fill_slices",
        native.DTYPES[data.dtype],
        *csr.shape,
        slices,
        *(csr.offsets, csr.cols, data),
        *(lane_rows, offsets),
        *(cols, bases, values),
    )
    if _has_long_rows(csr) and np.mean(bases == _SCATTERED) > 0.5:
        return None
    values = values.astype(csr.values.dtype, copy=False)
    return _Arrays(Kind.SLICED, values, (cols, offsets, lane_rows, bases), None)


def _has_long_rows(csr: HostCsr) -> bool:
    return len(csr.cols) >= _SLICED_BELOW * int(np.count_nonzero(np.diff(csr.offsets)))
