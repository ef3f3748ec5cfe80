"""The one door from the harness to the code being measured."""

from importlib import import_module
from typing import Any

from .case import Unsupported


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
