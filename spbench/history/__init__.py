"""Every measurement, kept as Parquet under a results folder."""

from .frame import load_history
from .record import OURS, SERIES, Record
from .store import DamagedHistoryWarning, append

__all__ = ["OURS", "SERIES", "DamagedHistoryWarning", "Record", "append", "load_history"]
