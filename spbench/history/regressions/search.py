"""Scanning the history for steps and for cases that broke."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import pandas as pd

from ..groups import grouped
from ..record import WHOLE_RUN
from ..trials import Trial
from .accepted import Accepted, with_acceptances
from .breaks import status_changes
from .findings import Finding, Scan, Series, Span, StatusChange, Step
from .grouping import Cluster, clusters, findings_of
from .levels import Levels
from .narrowing import narrowing_commands
from .series import Timeline
from .silence import silences


def scan(
    history: pd.DataFrame,
    accepted: Sequence[Accepted] = (),
    cases: re.Pattern[str] | None = None,
    trials: Sequence[Trial] = (),
    margin_of: Callable[[str], float] = lambda _: 0,
) -> Scan:
    """The steps and changes of status in a frame from `load_history`, or in its matching cases.

    `trials` are the outcomes of paired runs, from `read_trials`. A step in a case's time is no
    finding if it is within the `margin_of` that case.
    """
    timeline = Timeline(history, cases)
    levels = Levels(timeline)
    tested = grouped(trials, lambda trial: (trial.platform, trial.case, trial.impl, trial.metric))

    def trial_of(step: Step, span: Span) -> Trial | None:
        fitting = (t for t in tested.get(_measurement(step), ()) if _fits(t, span, timeline))
        return max(fitting, key=lambda t: (t.confirmed is True, t.bisected), default=None)

    def settled(cluster: Cluster) -> Iterator[Step | StatusChange]:
        steps = grouped((e for e in cluster.events if isinstance(e, Step)), _measurement)
        yield from (event for event in cluster.events if isinstance(event, StatusChange))
        for peers in steps.values():
            for step in peers:
                recovered = step.recovered or levels.recovered_elsewhere(step, peers)
                yield replace(step, recovered=recovered, trial=trial_of(step, cluster.span))

    def findings(events: Sequence[Step | StatusChange]) -> list[Finding]:
        told = [replace(e, commands=narrowing_commands(e)) for e in events]
        # A lane that is silent has a cause of its own.
        apart = grouped(told, lambda event: event.key.case == WHOLE_RUN).values()
        every = (cluster for part in apart for cluster in clusters(part))
        return [f for cluster in every for f in findings_of(list(settled(cluster)), cluster.span)]

    def is_tolerated(step: Step) -> bool:
        return step.key.metric == "time" and 1 < (step.ratio or 0) <= 1 + margin_of(step.key.case)

    doubted = [s for s in levels.doubtful() if not ((t := trial_of(s, s.span)) and t.confirmed)]
    doubted = [step for step in doubted if not is_tolerated(step)]
    tolerated = (step for found in levels.steps.values() for step in found if is_tolerated(step))
    left_out = {(step.key, step.index) for step in (*doubted, *tolerated)}
    steps = [
        s for found in levels.steps.values() for s in found if (s.key, s.index) not in left_out
    ]
    statuses = [*status_changes(timeline), *(() if cases else silences(timeline))]
    found = findings([*(s for s in statuses if not s.works), *(s for s in steps if s.worse)])
    found = with_acceptances(found, accepted, timeline)

    final = {(step.key, step.index): step for finding in found for step in finding.regressions}
    by_series = grouped((final.get((s.key, s.index), s) for s in steps), lambda step: step.key)
    series = tuple(
        Series(key=k, unit=timeline.cell("unit", r[-1]), rows=r, steps=tuple(by_series.get(k, ())))
        for k, r in levels.points.items()
    )
    in_force = {event.accepted for finding in found for event in finding.events}
    return Scan(
        series=series,
        regressions=tuple(step for one in series for step in one.steps if step.worse),
        broken=tuple(sorted((e for f in found for e in f.broken), key=lambda event: event.key)),
        working=tuple(change for change in statuses if change.works and not change.retired),
        findings=tuple(sorted(found, key=_urgency, reverse=True)),
        suspected=tuple(finding for finding in findings(doubted) if finding.failing),
        idle_entries=tuple(e.commit for e in accepted if not cases and e.reason not in in_force),
        dirty_runs=history.loc[history["dirty"], "run"].nunique(),
        deleted=timeline.deleted(),
    )


def series_points(history: pd.DataFrame, series: Series) -> pd.DataFrame:
    """The rows of the scanned history that are a series' points, numbered as `Step.index` is."""
    return history.iloc[series.rows].reset_index(drop=True)


def _urgency(finding: Finding) -> tuple[bool, float, str]:
    return finding.failing, finding.worst if finding.failing else 0, finding.started


def _measurement(step: Step) -> tuple[str, str, str, str]:
    return step.key.platform, step.key.case, step.key.impl, step.key.metric


def _fits(trial: Trial, span: Span, timeline: Timeline) -> bool:
    """Further nights move a step a little. A run that missed its likeliest place clears nothing."""
    good, bad = timeline.slot_of(trial.good, trial.since), timeline.slot_of(trial.bad, trial.until)
    if good is None or bad is None:
        return False
    tried = range(min(good + 1, bad), bad + 1)
    if trial.confirmed:
        return any(slot in tried for slot in span.possible)
    return span.likely[0] in tried and span.likely[-1] in tried
