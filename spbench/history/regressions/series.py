"""The history's rows, sorted into series."""

import json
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
_SERIES_GONE = np.timedelta64(7, "D")
_MACHINE_GONE = np.timedelta64(30, "D")


class Timeline:
    """The clean rows of a history. `series` has each series' row positions, in order of commit."""

    def __init__(self, history: pd.DataFrame, cases: re.Pattern[str] | None = None) -> None:
        self._columns = {name: history[name].array for name in history.columns}
        self.values = history["value"].to_numpy(np.float64, na_value=np.nan)
        self.ok = (history["status"] == "ok").to_numpy(bool) & np.isfinite(self.values)
        self.skipped = (history["status"] == "skipped").to_numpy(bool)
        self._started = history["started"].to_numpy("datetime64[us]")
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
        self._machines: dict[str, np.datetime64] = {}
        self._versions: dict[Key, np.datetime64] = {}
        for key, rows in found.items():
            first, last = self._started[rows].min(), self._started[rows].max()
            case = replace(key, case_version="")
            self._machines[key.machine] = max(last, self._machines.get(key.machine, last))
            self._versions[case] = max(first, self._versions.get(case, first))

    def cell(self, column: str, row: int) -> Any:
        value = self._columns[column][row]
        return value.item() if isinstance(value, np.generic) else value

    def changes(self, before: int, after: int) -> tuple[Change, ...]:
        found = [Change(n, self.cell(n, before), self.cell(n, after)) for n in _DESCRIBING]
        old, new = (json.loads(self.cell("software", row)) for row in (before, after))
        if old and new:  # Or one side did not record it.
            found += [Change(n, str(old.get(n, "")), str(new.get(n, ""))) for n in old | new]
        return tuple(change for change in found if change.before != change.after)

    def is_retired(self, key: Key, rows: Rows) -> bool:
        """Whether later runs have gone on without a series, whose results are `rows`."""
        last = self._started[rows].max()
        return bool(
            last < self._versions[replace(key, case_version="")]
            or last < self._machines[key.machine] - _SERIES_GONE
            or last < max(self._machines.values()) - _MACHINE_GONE
        )

    def _comparable(self, rows: Rows) -> Rows:
        """Without old commits that were measured late, in another environment than their peers.

        Under today's JAX among last month's nights, they would show as a step that never was.
        """
        started, environments = self._started[rows], self._environments[rows]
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


def moments(history: pd.DataFrame) -> NDArray[np.int64]:
    """Each row's rank by its commit's date and then its run's start, shared by all series."""
    visits = _numbered(history, ("commit", "started"))
    first = np.unique(visits, return_index=True)[1]
    times = {n: history[n].iloc[first].to_numpy("datetime64[us]") for n in ("committed", "started")}
    commits = [commit or f" {n}" for n, commit in enumerate(history["commit"].iloc[first])]
    # An undated commit counts from its first run. Commits of one date keep their runs together.
    earliest = pd.DataFrame({**times, "row": first}).groupby(pd.Series(commits)).transform("min")
    dates = earliest["committed"].fillna(earliest["started"])
    order = np.lexsort((times["started"], earliest["row"], earliest["started"], dates))
    return np.argsort(order)[visits]
