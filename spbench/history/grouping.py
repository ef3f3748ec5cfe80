"""Regressions and broken cases, gathered into a finding for each commit."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from .findings import Finding, StatusChange, Step
from .record import OURS

_Event = Step | StatusChange
_Place = tuple[str, str]


def group(events: Sequence[_Event]) -> tuple[Finding, ...]:
    """The failing findings first, then the newest."""
    at = defaultdict(list)
    for event in events:
        at[_place(event)].append(event)
    weights = Counter({place: sum(1 / _doubt(e) for e in found) for place, found in at.items()})
    # Noise scatters one cause over neighbouring commits. The surest places choose first, and take
    # in the steps that may have begun there.
    groups: dict[_Place, list[_Event]] = {}
    for place, _ in weights.most_common():
        for event in at[place]:
            homes = (
                other
                for other in groups
                if other[0] in event.suspects and _may_join(event, other, place)
            )
            groups.setdefault(next(homes, place), []).append(event)
    findings = [_finding(found) for found in groups.values()]
    return tuple(sorted(findings, key=lambda f: (f.failing, f.started), reverse=True))


def _place(event: _Event) -> _Place:
    """The commit, and the day if it began between two runs of that commit."""
    return event.commit, event.started[:10] if event.previous == event.commit else ""


def _may_join(event: _Event, other: _Place, own: _Place) -> bool:
    return other == own or other[0] != own[0] or _doubt(event) > 1


def _doubt(event: _Event) -> int:
    return max(len(event.suspects), 1)


def _finding(events: list[_Event]) -> Finding:
    first = events[0]
    lead = min(
        (event for event in events if _place(event) == _place(first)),
        key=lambda e: (not e.failing, _doubt(e), e.key.impl not in OURS, _rank(e)),
    )
    events = sorted(events, key=_rank)
    return Finding(
        commit=lead.commit,
        previous=lead.previous,
        started=lead.started,
        changes=tuple(dict.fromkeys(change for event in events for change in event.changes)),
        commands=lead.commands,
        regressions=tuple(event for event in events if isinstance(event, Step)),
        broken=tuple(event for event in events if isinstance(event, StatusChange)),
    )


def _rank(event: _Event) -> tuple[bool, float]:
    ratio = event.ratio if isinstance(event, Step) else None
    return not event.failing, -(ratio or float("inf"))
