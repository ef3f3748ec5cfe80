"""Regressions and broken cases, gathered into a finding for each cause.

Each machine and lane sees a cause between two of its own runs, and noise blurs that further. So
events belong together where their spans meet. The likest are joined first, since together they
pin their cause down: one measurement on all machines, then one case, and then all cases.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from ..groups import grouped
from ..record import Key
from .findings import Finding, Span, StatusChange, Step

_Event = Step | StatusChange
_BROAD = 3  # The cases that make a cause likely to have reached any other.


@dataclass(frozen=True, eq=False)
class Cluster:
    events: list[_Event]
    span: Span

    @cached_property
    def stepped(self) -> set[Key]:
        return {event.key for event in self.events if isinstance(event, Step)}

    @property
    def is_sharp(self) -> bool:
        return self.span.possible == self.span.likely


# Whether a cluster joins those that have met at a slot.
_Joins = Callable[[Cluster, int, list[Cluster]], bool]


def clusters(events: Sequence[_Event]) -> list[Cluster]:
    found = [Cluster([event], event.span) for event in events]
    levels: list[tuple[Callable[[_Event], object], _Joins]] = [
        (lambda e: (type(e), e.key.case, e.key.impl, e.key.metric), lambda *_: True),
        (lambda e: e.key.case, _joins_its_case),
        (lambda e: None, _joins_other_cases),
    ]
    for likeness, joins in levels:
        alike = grouped(found, lambda cluster, likeness=likeness: likeness(cluster.events[0]))  # type: ignore[misc]
        found = [merged for waiting in alike.values() for merged in _merged(waiting, joins)]
    return found


def findings_of(events: Sequence[_Event], span: Span) -> Iterator[Finding]:
    """One, unless bisection has found several first bad commits."""
    by_culprit = grouped(events, lambda event: event.culprit if isinstance(event, Step) else "")
    unplaced = by_culprit.pop("", [])
    first, *others = by_culprit.values() or [[]]
    return (_finding(found, span) for found in (first + unplaced, *others))


def _merged(waiting: list[Cluster], joins: _Joins) -> Iterator[Cluster]:
    votes: Counter[int] = Counter()
    for cluster in waiting:
        votes.update(_votes(cluster))
    while waiting:
        slot = max(votes, key=lambda slot: (votes[slot], slot))
        nearby = (cluster for cluster in waiting if slot in cluster.span.near)
        members: list[Cluster] = []
        stepped: set[Key] = set()
        for cluster in sorted(nearby, key=lambda c: (_distance(c, slot), len(c.span.possible))):
            # Two steps of one series have two causes.
            if not members or (
                stepped.isdisjoint(cluster.stepped) and joins(cluster, slot, members)
            ):
                members.append(cluster)
                stepped |= cluster.stepped
                votes.subtract(_votes(cluster))
        taken = set(members)
        waiting = [cluster for cluster in waiting if cluster not in taken]
        yield Cluster([e for member in members for e in member.events], _shared(members, slot))


def _votes(cluster: Cluster) -> Counter[int]:
    """Whole numbers, so that they can be taken back exactly."""
    likely, possible = cluster.span.likely, cluster.span.possible
    # A compilation is timed only once in a run, so any other metric places a cause better.
    whole = 10**5 if all(event.key.metric == "compile" for event in cluster.events) else 10**6
    votes = Counter(dict.fromkeys(possible, whole // len(possible)))
    votes.update(dict.fromkeys(likely, whole // len(likely)))
    return votes


def _distance(cluster: Cluster, slot: int) -> int:
    return max(cluster.span.likely[0] - slot, slot - cluster.span.likely[-1], 0)


def _joins_its_case(cluster: Cluster, slot: int, members: list[Cluster]) -> bool:
    if bool(cluster.stepped) != bool(members[0].stepped):
        # A case that breaks is seldom why another is slower, unless both point at one place.
        return cluster.is_sharp and members[0].is_sharp and not _distance(cluster, slot)
    return slot in cluster.span.possible or cluster.span.faint


def _joins_other_cases(cluster: Cluster, slot: int, members: list[Cluster]) -> bool:
    if not _joins_its_case(cluster, slot, members):
        return False
    if len(members) >= _BROAD:
        return True
    vague = _distance(cluster, slot) <= 1 or members[0].span.faint
    return vague and slot in cluster.span.possible


def _shared(members: list[Cluster], slot: int) -> Span:
    def common(part: str) -> range:
        spans = [s for member in members if slot in (s := getattr(member.span, part))]
        spans = spans or [getattr(members[0].span, part)]
        return range(max(s.start for s in spans), min(s.stop for s in spans))

    faint = all(member.span.faint for member in members)
    return Span.nested(common("likely"), common("possible"), common("near"), faint)


def _finding(events: list[_Event], span: Span) -> Finding:
    events = sorted(events, key=_rank)

    def bounding(part: str, end: int) -> _Event:
        """The event that set this end of the span."""
        slot = getattr(span, part)[end]
        return min(events, key=lambda event: abs(getattr(event.span, part)[end] - slot))

    lead = min(events, key=lambda e: (not e.failing, len(e.span.possible), not e.own, _rank(e)))
    first_bad = bounding("likely", -1)
    # A rare machine's two runs lie far apart, and much changed between them that is no cause.
    tightest = min(len(event.span.possible) for event in events)
    telling = [e for e in events if len(e.span.possible) == tightest]
    return Finding(
        commit=first_bad.commit,
        previous=bounding("likely", 0).previous,
        started=first_bad.started,
        good=bounding("possible", 0).good,
        bad="".join(bounding("possible", -1).suspects[-1:]),
        span=span,
        changes=tuple(dict.fromkeys(change for event in telling for change in event.changes)),
        commands=lead.commands,
        regressions=tuple(event for event in events if isinstance(event, Step)),
        broken=tuple(event for event in events if isinstance(event, StatusChange)),
    )


def _rank(event: _Event) -> tuple[bool, float]:
    ratio = event.ratio if isinstance(event, Step) else None
    return not event.failing, -(ratio or float("inf"))
