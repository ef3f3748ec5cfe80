"""The code being measured. A function that an older commit lacks is unsupported there."""

import os
import warnings
from contextlib import suppress
from importlib import import_module
from typing import Any

from spbench_runner import Unsupported, Unusable, unversioned


@unversioned
class _UnderTest:
    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        try:
            return getattr(import_module("spbench"), name)
        except AttributeError:
            raise Unsupported(f"this commit has no spbench.{name}") from None


# Imported on first use, so that a commit that cannot even load fails only its own measurements.
spbench: Any = _UnderTest()


def set_up() -> None:
    # A kernel that did not build, or failed its self-check, must not be timed as its fallback.
    warnings.filterwarnings("error", "spbench is using its xla back end")
    try:  # A misspelt instruction set would otherwise fail every case of ours.
        with suppress(ImportError):
            if os.environ.get("SPBENCH_ISA"):
                import_module("spbench.kernels.native").library()
    except ValueError as error:
        raise Unusable(str(error)) from None
