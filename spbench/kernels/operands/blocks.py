"""Builds the block layout of layouts.py, on the host."""

from typing import NamedTuple

import numpy as np

from .layouts import BLOCK

# Three numbers for each block must fit in the megabyte of a TPU's scalar memory.
MAX_BLOCKS = 2**16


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
