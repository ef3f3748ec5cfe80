"""Builds the block layout of layouts.py, on the host."""

from typing import NamedTuple

import jax
import numpy as np

from ..layouts import BLOCK

_USUAL_SCALAR_BYTES = 2**20  # From TPU v4 on. Those before it have 16 KiB.


def most_blocks() -> int:
    """Three numbers for each block must fit in a TPU's scalar memory, with a quarter to spare."""
    if jax.default_backend() != "tpu":
        return _USUAL_SCALAR_BYTES // 16
    from jax.experimental.pallas import tpu

    return min(tpu.get_tpu_info().smem_capacity_bytes, _USUAL_SCALAR_BYTES) // 16


class Blocks(NamedTuple):
    """The blocks that hold some of a list of positions."""

    rows: np.ndarray
    cols: np.ndarray
    of_entry: np.ndarray

    @classmethod
    def covering(cls, positions: np.ndarray) -> "Blocks":
        rows, cols = positions.T // BLOCK
        keys, of_entry = np.unique(rows.astype(np.int64) << 32 | cols, return_inverse=True)
        return cls((keys >> 32).astype(np.int32), keys.astype(np.int32), of_entry)

    @property
    def slots(self) -> int:
        return len(self.rows) * BLOCK**2

    def filled(
        self, positions: np.ndarray, entries: np.ndarray
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...], np.ndarray]:
        """The values and index arrays of the layout, and each entry's slot."""
        rows, cols = positions.T % BLOCK
        slots = ((self.of_entry * BLOCK + rows) * BLOCK + cols).astype(np.int32)
        values, stored = np.zeros(self.slots, entries.dtype), np.zeros(self.slots, bool)
        values[slots], stored[slots] = entries, True
        by_column = np.argsort(self.cols, kind="stable").astype(np.int32)
        return values, (stored, self.rows, self.cols, by_column), slots
