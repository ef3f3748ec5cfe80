"""Implementations that stopped or started working. An edit to a case does not hide that."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..groups import grouped
from ..record import IMPORT, WHOLE_RUN, Key
from .findings import Event, StatusChange
from .series import Rows, Timeline

_NEWS_POINTS = 7  # For how many runs a rival that started to work is mentioned.


def status_changes(timeline: Timeline) -> Iterator[StatusChange]:
    """The last change between working and not, of each implementation on each machine."""
    tracks = _tracks(timeline)
    found = {}
    everywhere = grouped(tracks, lambda key: (key.platform, key.lane, key.case, key.impl))
    for keys in everywhere.values():
        for key in keys:
            others = [tracks[other] for other in keys if other != key]
            if change := _last_change(timeline, key, tracks[key], others):
                found[key] = change
    for key, change in found.items():
        dense = replace(key, impl="dense")
        if key != dense and dense in tracks and not (change.project or change.works):
            too = dense in found and not found[dense].works and found[dense].run == change.run
            change = replace(change, dense_moved=too)
        yield change


def _tracks(timeline: Timeline) -> dict[Key, Rows]:
    """Each implementation's rows on one machine, over all of its versions."""

    def track_of(key: Key) -> Key:
        return Key(key.machine, key.platform, key.lane, 0, 0, "", key.case, "", key.impl, "")

    tracks = {}
    for track, keys in grouped(timeline.series, track_of).items():
        # The time speaks for an implementation: a device may lack a figure for memory alone.
        metric = min((key.metric for key in keys), key=lambda metric: metric != "time")
        rows = np.concatenate([timeline.series[key] for key in keys if key.metric == metric])
        rows = rows[np.argsort(timeline.moments[rows], kind="stable")]
        if track.case != WHOLE_RUN and len(rows := rows[~timeline.skipped[rows]]):
            tracks[track] = rows
    return tracks


def _last_change(
    timeline: Timeline, track: Key, rows: Rows, others: list[Rows]
) -> StatusChange | None:
    flips = np.flatnonzero(np.diff(timeline.ok[rows])) + 1
    works, index = bool(timeline.ok[rows[-1]]), int(flips[-1]) if len(flips) else 0
    own = timeline.cell("own", rows[-1])
    if works:
        one_bad_night = len(flips) > 1 and index - flips[-2] == 1
        if own or not index or one_bad_night or len(rows) - index > _NEWS_POINTS:
            return None
    elif any(_was_mended(timeline, rows[-1], other) for other in others):
        return None
    fault, key = rows[index - 1] if works else rows[-1], timeline.key(rows[index])
    if index:
        event = timeline.event(key, rows, index, index, index)
    elif own and timeline.cell("status", fault) in ("wrong", "failed"):
        event = _born_broken(timeline, key, rows[0], others)
    else:
        return None
    if track.impl == IMPORT and event.retired:
        return None  # The file can be imported again.
    return StatusChange(
        **vars(event),
        status=timeline.cell("status", fault),
        reason=timeline.cell("reason", fault),
        works=works,
        runs=len(rows) - index,
    )


def _was_mended(timeline: Timeline, last: int, other: Rows) -> bool:
    """Whether another machine had the same fault, and has worked since this one last ran."""
    faults = other[~timeline.ok[other]]
    if not len(faults) or not timeline.ok[other[-1]]:
        return False
    same = timeline.cell("status", faults[-1]) == timeline.cell("status", last)
    return same and timeline.slots[other[-1]] > timeline.slots[last]


def _born_broken(timeline: Timeline, key: Key, first: int, others: list[Rows]) -> Event:
    """It never worked on this machine. The others tell when it last did, or when it came."""
    rows = np.concatenate([*others, [first]]).astype(np.intp)
    rows = rows[timeline.slots[rows] <= timeline.slots[first]]
    worked = rows[timeline.ok[rows] & (timeline.slots[rows] < timeline.slots[first])]
    if len(worked):
        before = worked[timeline.moments[worked].argmax()]
    else:
        before = timeline.row_before(timeline.slots[rows].min(), default=first)
    event = timeline.event(key, np.array([before, first]), 1, 1, 1)
    # Another machine's software says nothing of what changed on this one.
    same_machine = timeline.cell("machine", before) == key.machine
    return event if same_machine else replace(event, changes=())
