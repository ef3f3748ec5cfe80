"""What the scan found, in the page's words and placed among its runs."""

import math
from dataclasses import dataclass

import pandas as pd

from ...history.groups import grouped
from ...history.record import WHOLE_RUN
from ...history.regressions.findings import Finding, Scan, StatusChange, Step
from ..regressions import causes, headline, notes
from . import wording
from .latest import ENVIRONMENT, POINT


@dataclass(frozen=True)
class Mark:
    """A step, or a change of status, in one case's history."""

    env: int
    point: int
    case: str
    impl: str
    metric: str
    change: str
    detail: str
    open: bool

    @property
    def has_history(self) -> bool:
        return self.case != WHOLE_RUN


@dataclass(frozen=True)
class Card:
    headline: str
    causes: list[str]
    commands: tuple[str, ...]
    steps: list[Mark]
    open: bool
    size: float  # The largest ratio that fails, of time or memory. A break is worse than any.


def place_steps(
    scan: Scan, runs: pd.DataFrame
) -> tuple[list[Card], dict[tuple[int, str], list[Mark]]]:
    """A card per finding, and the marks by environment and case. `runs` has a row per point."""
    places = {
        tuple(row[name] for name in (*ENVIRONMENT, *POINT)): (row["env"], row["point"])
        for row in runs[[*ENVIRONMENT, *POINT, "env", "point"]].to_dict("records")
    }

    def mark(event: Step | StatusChange) -> Mark:
        key = event.key
        where = [getattr(key, name) for name in ENVIRONMENT]
        env, point = places[(*where, event.run, event.commit, False)]
        change, detail = _change(event), _detail(event)
        return Mark(env, point, key.case, key.impl, key.metric, change, detail, event.failing)

    def marks_of(finding: Finding) -> list[Mark]:
        return list(map(mark, sorted(finding.events, key=_event_size, reverse=True)))

    cards = [
        Card(headline(one), causes(one), one.commands, marks_of(one), one.failing, _size(one))
        for one in scan.findings
    ]
    cards.sort(key=lambda card: -card.size)
    steps = (step for series in scan.series for step in series.steps)
    events: list[Step | StatusChange] = [*steps, *scan.broken, *scan.working]
    marks = sorted(map(mark, events), key=lambda found: found.point)
    return cards, grouped(marks, lambda found: (found.env, found.case))


def _size(finding: Finding) -> float:
    return max(map(_event_size, finding.events))


def _event_size(event: Step | StatusChange) -> float:
    size = (event.ratio or math.inf) if isinstance(event, Step) else math.inf
    return size if event.failing else 0


def _change(event: Step | StatusChange) -> str:
    if isinstance(event, StatusChange):
        return "works" if event.works else event.status
    return wording.change(event.ratio, rose=event.worse)


def _detail(event: Step | StatusChange) -> str:
    if isinstance(event, Step):
        before, after = (
            wording.quantity(level, event.unit) for level in (event.before, event.after)
        )
        what = f"{event.key.metric} {before} → {after}"
    else:
        what = f"was {event.status}: {event.reason}" if event.works else event.reason
    return " · ".join([what, *notes(event)])
