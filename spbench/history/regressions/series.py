"""The history's rows, sorted into series."""

import re
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ..record import SERIES
from .findings import Change, Key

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
        self.moments = _moments(history, self.started)
        self._environments = _numbered(history, _ENVIRONMENT)

        ids = _numbered(history, SERIES)
        order = clean[np.lexsort((self.moments[clean], ids[clean]))]
        groups = np.split(order, np.flatnonzero(np.diff(ids[order])) + 1) if len(order) else []
        self._all = {
            Key(**{name: self.cell(name, rows[0]) for name in SERIES}): rows for rows in groups
        }
        self.series = {
            key: self._comparable(self._all[key])
            for key in sorted(self._all)
            if not cases or cases.search(key.case)
        }

    def cell(self, column: str, row: int) -> Any:
        value = self._columns[column][row]
        return value.item() if isinstance(value, np.generic) else value

    def changes(self, before: int, after: int) -> tuple[Change, ...]:
        found = (Change(n, self.cell(n, before), self.cell(n, after)) for n in _DESCRIBING)
        return tuple(change for change in found if change.before != change.after)

    def is_retired(self, key: Key, last: int) -> bool:
        """Whether later runs have gone on without a series, whose last result was at `last`."""
        machines, versions = self._latest
        return (
            last < versions[_versionless(key)]
            or last < machines[key.machine] - _SERIES_GONE_DAYS * _DAY
            or last < max(machines.values()) - _MACHINE_GONE_DAYS * _DAY
        )

    @cached_property
    def _latest(self) -> tuple[dict[str, int], dict[tuple[Any, ...], int]]:
        """When each machine last ran, and when each case's newest version first did."""
        machines: dict[str, int] = {}
        versions: dict[tuple[Any, ...], int] = {}
        for key, rows in self._all.items():
            first, last = int(self.started[rows].min()), int(self.started[rows].max())
            machines[key.machine] = max(last, machines.get(key.machine, last))
            versions[_versionless(key)] = max(first, versions.get(_versionless(key), first))
        return machines, versions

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


def _versionless(key: Key) -> tuple[Any, ...]:
    return tuple(value for name, value in vars(key).items() if name != "case_version")


def _numbered(history: pd.DataFrame, columns: tuple[str, ...]) -> NDArray[np.int64]:
    """A number for each row, the same where the columns agree."""
    ids = np.zeros(len(history), np.int64)
    for name in columns:
        codes, distinct = pd.factorize(history[name], use_na_sentinel=False)
        if len(distinct) > 1:
            ids = pd.factorize(ids * len(distinct) + codes)[0]
    return ids


def _microseconds(times: "pd.Series[Any]") -> NDArray[np.int64]:
    stamps = times.to_numpy("datetime64[us]")
    return np.where(np.isnat(stamps), _NEVER, stamps.view(np.int64))


def _moments(history: pd.DataFrame, started: NDArray[np.int64]) -> NDArray[np.int64]:
    """Each row's rank by its commit's date and then its run's start, shared by all series."""
    visits = _numbered(history, ("commit", "started"))
    first = np.unique(visits, return_index=True)[1]
    commits = history["commit"].array
    table = pd.DataFrame(
        {
            "commit": [commits[row] or f" {n}" for n, row in enumerate(first)],
            "committed": _microseconds(history["committed"])[first],
            "started": started[first],
            "row": first,
        }
    )
    # An undated commit counts from its first run. Commits of one date keep their runs together.
    earliest = table.groupby("commit").transform("min")
    dates = earliest["committed"].where(earliest["committed"] != _NEVER, earliest["started"])
    order = np.lexsort((table["started"], earliest["row"], earliest["started"], dates))
    return np.argsort(order)[visits]
