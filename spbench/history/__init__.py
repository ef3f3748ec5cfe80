"""Every measurement, kept as Parquet under a results folder."""

from .frame import load_history
from .record import SERIES, Record
from .store import DamagedHistoryWarning, append

__all__ = ["SERIES", "DamagedHistoryWarning", "Record", "append", "load_history"]
