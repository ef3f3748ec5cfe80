"""Lanes whose runs measure nothing, or no longer come."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..groups import grouped
from ..record import FOREIGN, IMPORT, WHOLE_RUN, Key
from .findings import StatusChange
from .series import Rows, Timeline

_PATIENCE = 3  # In a lane's usual gaps between runs, or in days.
_REGULAR_DAYS = 3


def silences(timeline: Timeline) -> Iterator[StatusChange]:
    """A run in which cases failed is no silence, since those are findings already."""
    keys = (key for key in timeline.series if key.impl != FOREIGN)
    for (_, lane), found in grouped(keys, lambda key: (key.platform, key.lane)).items():
        rows = np.concatenate([timeline.series[key] for key in found])
        real = [timeline.series[key] for key in found if key.case != WHOLE_RUN]
        told = np.isin(rows, np.concatenate([rows[:0], *real])) & ~timeline.skipped[rows]
        change = _empty_runs(timeline, rows, told)
        if change := change or (_overdue(timeline, rows) if lane else None):
            yield change


def _empty_runs(timeline: Timeline, rows: Rows, told: np.ndarray) -> StatusChange | None:
    runs, moments = timeline.runs[rows], timeline.moments[rows]
    heard = np.isin(runs, runs[told])
    later = rows[~heard & (moments > moments[heard].max(initial=-1))]
    later = later[~timeline.is_partial(later)]
    if not len(later):
        return None
    first = later[timeline.moments[later].argmin()]
    before = rows[heard][moments[heard].argmax()] if heard.any() else first
    reason = f"the run measured nothing: {timeline.cell('reason', first)}"
    return _silence(timeline, before, first, reason, len(np.unique(timeline.runs[later])))


def _overdue(timeline: Timeline, rows: Rows) -> StatusChange | None:
    """By the other lanes' runs, since a history may be read long after it was made."""
    days = np.unique(timeline.days[rows])
    if len(days) < _REGULAR_DAYS:
        return None
    silent = timeline.last_day - days[-1]
    if silent <= _PATIENCE * np.median(np.diff(days)):
        return None
    last = rows[timeline.moments[rows].argmax()]
    reason = f"this lane has measured nothing for {silent.astype(int)} days, while others went on"
    return _silence(timeline, last, last, reason, 0)


def _silence(timeline: Timeline, before: int, first: int, reason: str, runs: int) -> StatusChange:
    key: Key = replace(timeline.key(first), case=WHOLE_RUN, case_version="", impl=IMPORT)
    event = replace(timeline.event(key, np.array([before, first]), 1, 1, 1), retired=False)
    event = replace(event, own=True)
    # A run that could not start has recorded no versions.
    event = replace(event, changes=tuple(change for change in event.changes if change.after))
    return StatusChange(**vars(event), status="failed", reason=reason, runs=runs)
