"""The sparse suite. Each file here yields cases, and [tool.spbench] in pyproject.toml names it."""

from .common.software import SETTINGS, software

__all__ = ["SETTINGS", "software"]
