"""The steps of each series: their sizes, whether they stand out, and whether they recovered."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...stats.noise import Values, middle, spread
from ...stats.steps import SHORTEST, Shift, find_jump, find_steps, surplus_needed
from ..groups import grouped
from ..record import Key, inputs_version
from .findings import Step
from .series import Timeline

_FAINT = 5  # In deviations of the noise.
_SURE_SURPLUS = 10


@dataclass(frozen=True)
class _Rule:
    smallest: float = 0.02  # As a share of the level.
    floor: float = 0  # Lower values count as this.
    least: float = 0  # The smallest step in the metric's own unit.


_RULES = {
    # Paid once, and swayed by the state of caches. These are the margins of `spbench compare`.
    "compile": _Rule(0.30, floor=0.001),
    "trace": _Rule(0.30, floor=0.01),
    "import": _Rule(0.30, floor=0.05),
    "prepare": _Rule(0.15),
    "temp_bytes": _Rule(0.001, floor=1),
    # The allocator moves a peak by some pages, and may leave it there for weeks.
    "peak_bytes": _Rule(floor=2**20, least=2**18),
}


class Levels:
    """`points` are the rows of each series that have a value, and `steps` its changes of level."""

    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        every = ((key, rows[timeline.ok[rows]]) for key, rows in timeline.series.items())
        self.points = {key: rows for key, rows in every if len(rows)}
        self._shifts = {k: _shifts(k, timeline.values[rows]) for k, rows in self.points.items()}
        # An implementation has a version of its own, so its baseline goes by the inputs' version.
        self._baselines = grouped((key for key in self.points if key.impl == "dense"), _problem)
        in_order = sorted(self.points, key=lambda key: timeline.moments[self.points[key][0]])
        self._lineages = grouped(in_order, _lineage)
        self._recoveries: dict[tuple[Key, int], int] = {}  # The slot of each.
        self.steps = {key: list(self._steps(key)) for key in self.points}

    def doubtful(self) -> list[Step]:
        """The rises that noise could have made, given how many series there are to look at."""
        steps = [(step, self._shift(step)) for found in self.steps.values() for step in found]
        rises = [(step, shift) for step, shift in steps if step.worse]
        together = Counter(slot for step, _ in rises for slot in step.span.possible)
        sure = {step.span.likely[-1] for step, shift in rises if shift.surplus > _SURE_SURPLUS}
        lengths = [len(rows) for rows in self.points.values() if len(rows) >= 2 * SHORTEST]

        def needed(step: Step) -> float:
            peers = max(together[slot] for slot in step.span.likely)
            points = len(self.points[step.key])
            return surplus_needed(len(lengths), points, peers, len(sure) / max(lengths))

        return [s for s, shift in rises if shift.surplus == -math.inf or shift.surplus < needed(s)]

    def recovered_elsewhere(self, step: Step, peers: Sequence[Step]) -> bool:
        """Whether it has recovered on another machine, and this one has hardly run since."""
        slots = [self._recoveries[peer.key, peer.index] for peer in peers if peer.recovered]
        if not slots:
            return False
        rows = self.points[step.key][step.index :]
        since = self._timeline.values[rows[self._timeline.slots[rows] >= min(slots)]]
        if not len(since):
            return True
        return len(since) < 2 * SHORTEST and middle(since) < (step.before + step.after) / 2

    def _shift(self, step: Step) -> Shift:
        return next(shift for shift in self._shifts[step.key] if shift.index == step.index)

    def _steps(self, key: Key) -> Iterator[Step]:
        timeline, rows = self._timeline, self.points[key]
        alone = key.impl == "dense" or timeline.cell("project", rows[-1])
        for shift in self._shifts[key]:
            before, after = _levels(timeline.values[rows], shift)
            ratio = after / before if before > 0 else math.inf
            baselines = [] if alone else self._baselines.get(_problem(key), [])
            answers = (self._moved_too(key, shift, dense) for dense in baselines)
            if (recovery := self._recovery(key, shift)) is not None:
                self._recoveries[key, shift.index] = recovery
            faint = abs(shift.size) < _FAINT * shift.noise or key.metric == "compile"
            points = shift.earliest, shift.index, shift.latest
            event = timeline.event(key, rows, *points, slack=1 + faint)
            event = replace(
                event,
                span=replace(event.span, faint=faint),
                dense_moved=next((answer for answer in answers if answer is not None), None),
            )
            yield Step(
                **vars(event),
                index=shift.index,
                unit=timeline.cell("unit", rows[shift.index]),
                before=before,
                after=after,
                ratio=ratio if math.isfinite(ratio) else None,
                recovered=recovery is not None,
            )

    def _recovery(self, key: Key, shift: Shift) -> int | None:
        """The slot at which a fall brought the level back, as far as noise can tell.

        Levels cannot be compared across an edit of the case, so from there on the steps are added.
        """
        if shift.size <= 0:
            return None
        slots, scaled = self._timeline.slots, _scaled(key, self._timeline.values[self.points[key]])
        slack = min(shift.size / 2, max(_rule(key).smallest, 1.5 * shift.noise))
        old, excess = _levels(scaled, shift)[0], shift.size
        for later in (later for later in self._shifts[key] if later.index > shift.index):
            excess = _levels(scaled, later)[1] - old
            if later.size < 0 and excess <= slack:
                return int(slots[self.points[key][later.index]])
        lineage = self._lineages[_lineage(key)]
        for successor in lineage[lineage.index(key) + 1 :]:
            for later in self._shifts[successor]:
                if (excess := excess + later.size) <= slack:
                    return int(slots[self.points[successor][later.index]])
        return None

    def _moved_too(self, key: Key, shift: Shift, dense: Key) -> bool | None:
        """Whether the baseline went the same way at the same time, by a good part of the step."""
        own, moments = (self._timeline.moments[self.points[each]] for each in (key, dense))
        start, index = np.searchsorted(moments, own[[shift.start, shift.index]])
        stop = np.searchsorted(moments, own[shift.stop - 1], side="right")
        if min(index - start, stop - index) < 2:
            return None
        for other in self._shifts[dense]:
            if moments[other.latest] < own[shift.earliest - 1]:
                start = max(start, other.index)
            elif moments[other.earliest - 1] > own[shift.latest]:
                stop = min(stop, other.index)
            elif other.size / shift.size > 0.25:
                return True
        # A move that is too faint to find in the baseline alone may be plain at a known place.
        values = _scaled(dense, self._timeline.values[self.points[dense]])
        before, after = values[start:index], values[index:stop]
        if min(len(before), len(after)) < 2:
            return False
        size = middle(after) - middle(before)
        error = math.sqrt(spread(before) ** 2 / len(before) + spread(after) ** 2 / len(after))
        return size / shift.size > 0.5 and abs(size) > 3 * error


def _problem(key: Key) -> Key:
    return replace(key, impl="", case_version=inputs_version(key.case_version))


def _lineage(key: Key) -> tuple[str, ...]:
    """What a series shares with those that take over from it."""
    return key.machine, key.platform, key.lane, key.case, key.impl, key.metric


def _rule(key: Key) -> _Rule:
    return _RULES.get(key.metric, _Rule())


def _scaled(key: Key, values: Values) -> Values:
    """Values on a scale where a difference is a relative change."""
    if floor := _rule(key).floor:
        values = np.maximum(values, floor)
    if (values > 0).all():
        return np.log(values)
    # Another project's own quantity may reach zero, or cross it.
    return np.arcsinh(values / middle(np.abs(values[values != 0]))) if values.any() else values


def _shifts(key: Key, values: Values) -> list[Shift]:
    rule = _rule(key)
    found = find_steps(scaled := _scaled(key, values), math.log1p(rule.smallest))
    # Too rough for a step, but cheap to test in a paired run.
    jump = key.metric == "time" and find_jump(scaled)
    if jump and all(shift.index < jump.start for shift in found):
        found.append(jump)
    return [shift for shift in found if np.ptp(_levels(values, shift)) >= rule.least]


def _levels(values: Values, shift: Shift) -> tuple[float, float]:
    return middle(values[shift.start : shift.index]), middle(values[shift.index : shift.stop])
