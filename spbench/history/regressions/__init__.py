"""The search of a history for steps, and for cases that broke."""

from ..record import Key
from .accepted import Accepted, read_accepted
from .search import scan

__all__ = ["Accepted", "Key", "read_accepted", "scan"]
