"""The history as a static site that opens from disk."""

from .build import write_site

__all__ = ["write_site"]
