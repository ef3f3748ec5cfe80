"""What a worker does with a user's matrix."""

import os
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from ..case import Case, Measurement
from ..measure import Problem, measure_named, outcome
from ..profiles import PROFILES
from .cases import case_for
from .operations import Operation

# The advice is about what a caller waits for, so it goes by the wall clock on every device.
_PROFILE = replace(PROFILES["default"], sample_seconds=0.005, compiles=1, device_timer=False)


class BenchSide:
    def __init__(self) -> None:
        self._matrix: sp.csr_array
        self._dtype: np.dtype
        self._case: Case
        self._problem: Problem | Exception | None = None

    def open(self, descriptor: int, dtype: str, operations: list[Any]) -> list[list[str]]:
        """Loads the matrix from an inherited file, and names each operation's implementations."""
        with os.fdopen(descriptor, "rb") as file:
            file.seek(0)
            self._matrix, self._dtype = sp.load_npz(file), np.dtype(dtype)
        return [list(self._case_for(operation).impls) for operation in operations]

    def pose(self, operation: dict[str, Any]) -> None:
        """Builds the inputs and the reference, whose time is no implementation's."""
        self._case, self._problem = self._case_for(operation), None  # Frees the last one first.
        try:
            self._problem = Problem.of(self._case)
        except Exception as error:
            self._problem = error.with_traceback(None)

    def measure(self, impl: str) -> list[dict[str, Any]]:
        if isinstance(self._problem, Problem):
            found = measure_named(self._problem, self._case, impl, _PROFILE)
        elif isinstance(self._problem, MemoryError):
            found = [Measurement("time", "skipped", "the reference does not fit in memory")]
        else:
            assert self._problem is not None, "pose comes first"
            found = [Measurement("time", *outcome(self._problem))]
        return [asdict(measurement) for measurement in found]

    def _case_for(self, operation: dict[str, Any]) -> Case:
        return case_for(Operation(**operation), self._matrix, self._dtype)
