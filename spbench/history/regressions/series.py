"""The history's rows, sorted into series."""

import json
import re
from functools import cached_property
from itertools import compress, pairwise
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ..groups import grouped
from ..record import IMPORT, SERIES, Key
from .findings import Change, Event, Span

Rows = NDArray[np.intp]

_ENVIRONMENT = ("jax", "jaxlib", "python", "driver", "flags", "device")
# A commit may choose another back end, so that one is no mark of when a run was made.
_DESCRIBING = (*_ENVIRONMENT, "backend", "profile")
# Where runs do not say how much the suite holds, a case must be missing from this many, this long.
_GONE_RUNS, _GONE_DAYS = 3, np.timedelta64(7, "D")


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
        found = {self.key(rows[0]): rows for rows in groups}
        chosen = [key for key in sorted(found) if not cases or cases.search(key.case)]
        self.series = {key: self._comparable(found[key]) for key in chosen}

        self._history, self._clean = history, clean
        self._contenders = grouped(self.series, lambda key: (key.case, key.impl))
        self._deleted: dict[tuple[str, str], bool] = {}
        self.runs = _numbered(history, ("run",))
        self.days = self._started.astype("datetime64[D]")
        self.last_day = self.days[clean].max() if len(clean) else np.datetime64("NaT")

        # Lanes and machines run one after another, and a slot holds what they ran in one night.
        firsts = np.unique(self.moments, return_index=True)[1]
        places = [(self.cell("commit", row) or row, self.days[row]) for row in firsts]
        starts = [place != before for before, place in pairwise([None, *places])]
        self.slots = (np.cumsum(starts) - 1)[self.moments]
        self._slot_rows = firsts[starts]
        self._slots = {(c, str(day)): n for n, (c, day) in enumerate(compress(places, starts))}

    def cell(self, column: str, row: int) -> Any:
        value = self._columns[column][row]
        return value.item() if isinstance(value, np.generic) else value

    def changes(self, before: int, after: int) -> tuple[Change, ...]:
        found = [Change(n, self.cell(n, before), self.cell(n, after)) for n in _DESCRIBING]
        old, new = (json.loads(self.cell("software", row)) for row in (before, after))
        if old and new:  # Or one side did not record it.
            found += [Change(n, str(old.get(n, "")), str(new.get(n, ""))) for n in old | new]
        return tuple(change for change in found if change.before != change.after)

    def key(self, row: int) -> Key:
        return Key(*(self.cell(name, row) for name in SERIES))

    def event(
        self, key: Key, rows: Rows, first: int, index: int, last: int, slack: int = 0
    ) -> Event:
        """What began at `rows[index]`, or given the noise, anywhere from `first` to `last`.

        Another `slack` points on each side are only just ruled out.
        """

        def between(first: int, last: int) -> range:
            before, after = self.slots[rows[[max(first - 1, 0), min(last, len(rows) - 1)]]].tolist()
            return range(min(before + 1, after), after + 1)

        commits = [self.cell("commit", row) for row in rows[first - 1 : last + 1]]
        spans = between(index, index), between(first, last), between(first - slack, last + slack)
        return Event(
            key=key,
            commit=commits[index - first + 1],
            previous=commits[index - first],
            good=commits[0],
            suspects=tuple(dict.fromkeys(filter(None, commits[1:]))),
            started=self.cell("started", rows[index]).isoformat(timespec="seconds"),
            since=str(self.days[rows[first - 1]]),
            until=str(self.days[rows[last]]),
            changes=self.changes(rows[first - 1], rows[last]),
            retired=self._is_deleted(key.case, key.impl),
            span=Span.nested(*spans),
            **{
                name: self.cell(name, rows[index])
                for name in ("run", "project", "suite", "profile", "own")
            },
        )

    def slot_of(self, commit: str, day: str) -> int | None:
        return self._slots.get((commit, day))

    def commit_at(self, slot: int) -> str:
        return str(self.cell("commit", self._slot_rows[slot]))

    def row_before(self, slot: int, default: int) -> int:
        return int(self._slot_rows[slot - 1]) if slot else default

    def is_partial(self, rows: Rows) -> NDArray[np.bool_]:
        """For each row, whether its run is known to have left some of the suite out."""
        if not len(rows):
            return np.zeros(0, bool)
        visits = self._visits.loc[self._visit_ids[rows]]
        return (visits["size"] < visits["listed"]).to_numpy()

    def deleted(self) -> frozenset[tuple[str, str]]:
        """The cases and implementations that the suite no longer has."""
        return frozenset(pair for pair in self._contenders if self._is_deleted(*pair))

    def _is_deleted(self, case: str, impl: str) -> bool:
        """Whether runs that would have measured it have gone on without it, on later commits."""
        if (case, impl) not in self._deleted and (keys := self._contenders.get((case, impl))):
            rows = np.concatenate([self.series[key] for key in keys])
            last = rows[self.moments[rows].argmax()]
            self._deleted[case, impl] = bool(
                self.slots[last] < len(self._slot_rows) - 1 and self._is_missed(rows, last, impl)
            )
        return self._deleted.get((case, impl), False)

    def _is_missed(self, rows: Rows, last: int, impl: str) -> bool:
        visits = self._visits
        own = visits.loc[np.unique(self._visit_ids[rows])]
        later = visits[visits.kind.isin(own.kind) & (visits.moment > self.moments[last])]
        if impl != IMPORT:  # The case may be in the file that could not be imported.
            later = later[~later.unimported]
        if ((later["size"] >= later.listed) & (later.listed > 0)).any():
            return True
        usual = visits.loc[self._visit_ids[last], "size"]
        days = later.day[(later.listed == 0) & (2 * later["size"] >= usual)].unique()
        return len(days) >= _GONE_RUNS and days.max() - self.days[last] > _GONE_DAYS

    @cached_property
    def _kinds(self) -> NDArray[np.int64]:
        """Runs of one kind measure the same cases."""
        return _numbered(self._history, ("platform", "lane", "profile"))

    @cached_property
    def _visit_ids(self) -> NDArray[np.int64]:
        return self.moments * (self._kinds.max() + 1) + self._kinds

    @cached_property
    def _visits(self) -> pd.DataFrame:
        """A row for each commit in each clean run, with the `size` of what it measured."""
        # A benchmark names these only as it runs, so `listed` leaves them out.
        is_own_number = (self._history["metric"] == "value") & (self._history["listed"] > 0)
        columns = {
            "kind": self._kinds,
            "moment": self.moments,
            "day": self.days,
            "listed": self._history["listed"].to_numpy(),
            "unimported": (self._history["impl"] == IMPORT).to_numpy(bool),
            "size": np.where(is_own_number, np.nan, _numbered(self._history, ("case", "impl"))),
        }
        by_visit = pd.DataFrame(columns, self._visit_ids).iloc[self._clean].groupby(level=0)
        return by_visit.agg(dict.fromkeys(columns, "max") | {"size": "nunique"})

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
