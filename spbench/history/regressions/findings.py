"""What a scan of the history finds."""

import math
from dataclasses import dataclass, field
from datetime import date, timedelta

import numpy as np
from numpy.typing import NDArray

from ..record import FOREIGN, Key
from ..trials import Trial

# A commit chooses these, or the person who starts the run.
_NO_DEPENDENCY = ("backend", "profile")
_DRIFT = timedelta(days=3)  # How far further nights may move an event.


@dataclass(frozen=True)
class Change:
    """A difference in the environment. `what` is a column such as `jax`, or in `software`."""

    what: str
    before: str
    after: str

    @property
    def is_dependency(self) -> bool:
        return self.what not in _NO_DEPENDENCY


@dataclass(frozen=True)
class Span:
    """When something began, in the slots of a `Timeline`, which all series share.

    Noise allows any slot in `possible`, and only just rules out the rest of `near`.
    """

    likely: range = range(0)
    possible: range = range(0)
    near: range = range(0)
    faint: bool = False

    @classmethod
    def nested(cls, likely: range, possible: range, near: range, faint: bool = False) -> "Span":
        """Each range is widened to hold the one before. Runs that share a slot can leave it out."""
        possible = range(min(likely.start, possible.start), max(likely.stop, possible.stop))
        near = range(min(possible.start, near.start), max(possible.stop, near.stop))
        return cls(likely, possible, near, faint)


@dataclass(frozen=True, kw_only=True)
class Event:
    """Something that began at one point of a series.

    `commit`, `run` and `started` are that point's, and `previous` is the commit of the point before
    it: the same one if no commit came between. Noise may leave the point in doubt: `suspects` are
    all the commits at which it may have begun, oldest first, and `good` is the one before them.
    They ran from the day `since` to the day `until`. `commands` narrow it down. `retired` means
    that the suite no longer has the case, and `accepted` is the reason given for living with it, or
    empty. `dense_moved` is None where there is no dense baseline to ask.
    """

    key: Key
    commit: str
    previous: str
    good: str
    suspects: tuple[str, ...]
    run: str
    started: str
    since: str = ""
    until: str = ""
    changes: tuple[Change, ...] = ()
    commands: tuple[str, ...] = ()
    retired: bool = False
    accepted: str = ""
    dense_moved: bool | None = None
    project: str = ""
    suite: str = ""
    profile: str = ""
    own: bool = False
    span: Span = Span()


@dataclass(frozen=True, kw_only=True)
class Step(Event):
    """A lasting change of level, which begins at point `index` of the series.

    `ratio` is `after` over `before`, or None unless `before` is positive.
    """

    index: int
    unit: str
    before: float
    after: float
    ratio: float | None
    recovered: bool = False
    trial: Trial | None = None

    @property
    def worse(self) -> bool:
        # Nothing says whether more of a benchmark's own number is worse, though asv assumes so.
        is_judged = self.key.metric != "value" or not self.project or self.key.impl == FOREIGN
        return is_judged and self.after > self.before

    @property
    def confirmed(self) -> bool | None:
        """What a paired run said, if there was one that could tell."""
        return self.trial.confirmed if self.trial else None

    @property
    def culprit(self) -> str:
        """The first bad commit, if a bisection found it."""
        candidates = self.trial.candidates if self.trial else ()
        return candidates[0] if len(candidates) == 1 else ""

    @property
    def failing(self) -> bool:
        excused = self.recovered or self.retired or self.accepted or self.confirmed is False
        return self.worse and not excused


@dataclass(frozen=True, kw_only=True)
class StatusChange(Event):
    """An implementation stopped or started working. `status` and `reason` are the fault's.

    `runs` counts the runs since, the first one included.
    """

    status: str
    reason: str
    works: bool = False
    runs: int = 1

    @property
    def failing(self) -> bool:
        # asv stores a timeout on a busy night just as it does a break, so that one must repeat.
        counts = self.own or (self.key.impl == FOREIGN and self.runs > 1)
        return counts and not (self.works or self.retired or self.accepted)


@dataclass(frozen=True, kw_only=True)
class Series:
    """`rows` are the positions in the history of its points, in order."""

    key: Key
    unit: str
    rows: NDArray[np.intp] = field(repr=False, compare=False)
    steps: tuple[Step, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Finding:
    """The regressions and broken cases that share a cause, the failing ones first.

    They began after `previous` and by `commit`, or given the noise, after `good` and by `bad`.
    `previous` equals `commit` where they began between two runs of that commit.
    """

    commit: str
    previous: str
    started: str
    changes: tuple[Change, ...]
    commands: tuple[str, ...]
    regressions: tuple[Step, ...]
    broken: tuple[StatusChange, ...]
    good: str = ""
    bad: str = ""
    span: Span = Span()

    @property
    def events(self) -> tuple[Step | StatusChange, ...]:
        return (*self.broken, *self.regressions)

    @property
    def failing(self) -> bool:
        return any(event.failing for event in self.events)

    @property
    def worst(self) -> float:
        """The largest ratio of a run time that fails. A break is worse than any."""
        if any(event.failing for event in self.broken):
            return math.inf
        times = (step for step in self.regressions if step.failing and step.key.metric == "time")
        return max((step.ratio or 1 for step in times), default=1)

    @property
    def trial(self) -> Trial | None:
        """The paired run that says the most."""
        trials = (step.trial for step in self.regressions if step.trial)
        return max(trials, key=lambda t: (t.confirmed is True, t.bisected), default=None)

    @property
    def culprit(self) -> str:
        return next((step.culprit for step in self.regressions if step.culprit), "")

    @property
    def dependencies(self) -> tuple[Change, ...]:
        """Those that changed, if the project's commits cannot be the cause, or hardly."""
        asked = [event.dense_moved for event in self.events if event.dense_moved is not None]
        cleared = bool(self.trial and self.trial.bisected and not self.trial.candidates)
        outside = cleared or self.previous == self.commit or 2 * sum(asked) > len(asked)
        changed = (change for change in self.changes if change.is_dependency)
        return tuple(changed) if outside and not self.culprit else ()


@dataclass(frozen=True, kw_only=True)
class Scan:
    """`findings` group `regressions` and `broken`: the worst failing first, then the newest."""

    series: tuple[Series, ...] = ()
    regressions: tuple[Step, ...] = ()
    broken: tuple[StatusChange, ...] = ()
    working: tuple[StatusChange, ...] = ()  # Stock JAX and rivals that have just started to work.
    findings: tuple[Finding, ...] = ()
    # Among so many series, noise could have made these. Only a paired run can make them count.
    suspected: tuple[Finding, ...] = ()
    idle_entries: tuple[str, ...] = ()  # The commits of accepted entries that cover nothing.
    dirty_runs: int = 0  # Left out, since no commit holds what they measured.
    deleted: frozenset[tuple[str, str]] = frozenset()  # Cases, each with an implementation.

    @property
    def failing(self) -> bool:
        return any(finding.failing for finding in self.findings)


def day_of(time: str) -> date:
    return date.fromisoformat(time[:10])


def is_around(event: Event, day: date) -> bool:
    """Whether an earlier scan could have placed the event on this day."""
    days = [day_of(time) for time in (event.since, event.started, event.until) if time]
    return min(days) - _DRIFT <= day <= max(days) + _DRIFT
