"""The history's rows, sorted into series."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ..record import SERIES, Key
from .findings import Change

Rows = NDArray[np.intp]

_ENVIRONMENT = ("jax", "jaxlib", "python", "driver", "flags", "device")
# A commit may choose another back end, so that one is no mark of when a run was made.
_DESCRIBING = (*_ENVIRONMENT, "backend", "profile")
_DAY = 86_400 * 10**6
_NEVER = np.iinfo(np.int64).max
_SERIES_GONE_DAYS = 7
_MACHINE_GONE_DAYS = 30


class Timeline:
    """The clean rows of a history. `series` has each series' row positions, in order of commit."""

    def __init__(self, history: pd.DataFrame, cases: re.Pattern[str] | None = None) -> None:
        self._columns = {name: history[name].array for name in history.columns}
        self.values = history["value"].to_numpy(np.float64, na_value=np.nan)
        self.ok = (history["status"] == "ok").to_numpy(bool) & np.isfinite(self.values)
        self.skipped = (history["status"] == "skipped").to_numpy(bool)
        self.started = _microseconds(history["started"])
        clean = np.flatnonzero(~history["dirty"].to_numpy(bool))
        self.moments = moments(history)
        self._environments = _numbered(history, _ENVIRONMENT)

        ids = _numbered(history, SERIES)
        order = clean[np.lexsort((self.moments[clean], ids[clean]))]
        groups = np.split(order, np.flatnonzero(np.diff(ids[order])) + 1) if len(order) else []
        found = {Key(*(self.cell(name, rows[0]) for name in SERIES)): rows for rows in groups}
        chosen = [key for key in sorted(found) if not cases or cases.search(key.case)]
        self.series = {key: self._comparable(found[key]) for key in chosen}

        # When each machine last ran, and when each case's newest version first did.
        self._machines: dict[str, int] = {}
        self._versions: dict[Key, int] = {}
        for key, rows in found.items():
            first, last = int(self.started[rows].min()), int(self.started[rows].max())
            case = replace(key, case_version="")
            self._machines[key.machine] = max(last, self._machines.get(key.machine, last))
            self._versions[case] = max(first, self._versions.get(case, first))

    def cell(self, column: str, row: int) -> Any:
        value = self._columns[column][row]
        return value.item() if isinstance(value, np.generic) else value

    def changes(self, before: int, after: int) -> tuple[Change, ...]:
        found = (Change(n, self.cell(n, before), self.cell(n, after)) for n in _DESCRIBING)
        return tuple(change for change in found if change.before != change.after)

    def is_retired(self, key: Key, last: int) -> bool:
        """Whether later runs have gone on without a series, whose last result was at `last`."""
        return (
            last < self._versions[replace(key, case_version="")]
            or last < self._machines[key.machine] - _SERIES_GONE_DAYS * _DAY
            or last < max(self._machines.values()) - _MACHINE_GONE_DAYS * _DAY
        )

    def _comparable(self, rows: Rows) -> Rows:
        """Without old commits that were measured late, in another environment than their peers.

        Under today's JAX among last month's nights, they would show as a step that never was.
        """
        started, environments = self.started[rows], self._environments[rows]
        late = started > np.minimum.accumulate(started[::-1])[::-1]
        if not late.any():
            return rows
        timely = np.flatnonzero(~late)
        following = np.searchsorted(timely, np.arange(len(rows)))
        alike = environments == environments[timely[following]]
        alike |= environments == environments[timely[following - 1]]
        return rows[alike | (following == 0)]


def _numbered(history: pd.DataFrame, columns: tuple[str, ...]) -> NDArray[np.int64]:
    """A number for each row, the same where the columns agree."""
    groups = history.groupby(list(columns), observed=True, sort=False, dropna=False)
    return groups.ngroup().to_numpy()


def _microseconds(times: pd.Series) -> NDArray[np.int64]:
    stamps = times.to_numpy("datetime64[us]")
    return np.where(np.isnat(stamps), _NEVER, stamps.view(np.int64))


def moments(history: pd.DataFrame) -> NDArray[np.int64]:
    """Each row's rank by its commit's date and then its run's start, shared by all series."""
    visits = _numbered(history, ("commit", "started"))
    first = np.unique(visits, return_index=True)[1]
    commits = history["commit"].array
    table = pd.DataFrame(
        {
            "commit": [commits[row] or f" {n}" for n, row in enumerate(first)],
            "committed": _microseconds(history["committed"])[first],
            "started": _microseconds(history["started"])[first],
            "row": first,
        }
    )
    # An undated commit counts from its first run. Commits of one date keep their runs together.
    earliest = table.groupby("commit").transform("min")
    dates = earliest["committed"].where(earliest["committed"] != _NEVER, earliest["started"])
    order = np.lexsort((table["started"], earliest["row"], earliest["started"], dates))
    return np.argsort(order)[visits]
