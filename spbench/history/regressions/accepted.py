"""The file of regressions that the project has chosen to live with.

It is TOML, with an `[[accepted]]` table for each finding. An unknown key or a wrong type is an
error.

- `commit`, `reason`: required. The commit takes 7 characters or more. Where none was recorded, it
  holds the run's name.
- `date`: for a step with no new commit, the day on which it began. Without it, the first such
  finding is meant.
- `max_ratio`: larger steps, and breaks, stay open. The printed one leaves 20% of room.
- `machines`, `cases`, `impls`, `metrics`: lists of exact names that narrow the entry.

`spbench compare` applies only the entries that the head has added, for a commit that the base does
not have. Such an entry lists `cases`, and goes on covering that change after any kind of merge.
"""

import dataclasses
import datetime
import io
import math
import os
import re
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec.structs import replace

from ...errors import Refused
from ..comparison import Comparison, Verdict
from ..groups import grouped
from ..text import spelled_out
from .findings import Event, Finding, Step, day_of, is_around
from .grouping import findings_of
from .series import Timeline

DEFAULT_FILE = Path("accepted-regressions.toml")

_SHORTEST_HASH = 7
_ROOM = 1.2  # A step's size is an estimate, and differs between processors.
_LISTS = {"machines": "machine", "cases": "case", "impls": "impl", "metrics": "metric"}
_Names = Annotated[tuple[str, ...], msgspec.Meta(min_length=1)]


class Accepted(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Covers the finding that began at `commit`, or on `date` while that commit was measured.

    The lists narrow it to some series, and `max_ratio` to steps that are no larger.
    """

    commit: str
    reason: str
    date: datetime.date | None = None
    max_ratio: Annotated[float, msgspec.Meta(ge=1)] | None = None
    machines: _Names = ()
    cases: _Names = ()
    impls: _Names = ()
    metrics: _Names = ()

    def covers(self, event: Event) -> bool:
        """For an event of the finding that it means."""
        if self.max_ratio and not (
            isinstance(event, Step) and (event.ratio or 0) <= self.max_ratio
        ):
            return False
        return self._lists(event)

    def allows(self, found: Verdict, machine: str) -> bool:
        """For a paired run of the change that it means. A break is never accepted there."""
        names = vars(found) | {"machine": machine}
        is_listed = all(names[x] in (getattr(self, key) or [names[x]]) for key, x in _LISTS.items())
        is_within = (found.ratio or math.inf) <= (self.max_ratio or math.inf)
        return found.verdict == "slower" and is_listed and is_within

    def meant(self, findings: Sequence[Finding], timeline: Timeline) -> list[Finding]:
        """More nights may have moved a finding since the entry was written."""

        def is_within(finding: Finding) -> bool:
            commits = [c for event in finding.events for c in event.suspects or [event.run]]
            commits += [finding.culprit, *map(timeline.commit_at, finding.span.near)]
            return any(map(self._names, commits))

        listed = [f for f in findings if any(map(self._lists, f.events)) and is_within(f)]
        if day := self.date:
            timely = (f for f in listed if any(is_around(event, day) for event in f.events))
            return sorted(timely, key=lambda f: abs(day_of(f.started) - day))[:1]
        exact = [f for f in listed if self._names(f.culprit or f.commit) and f.previous != f.commit]
        return exact or sorted(listed, key=lambda finding: finding.span.likely[-1])[:1]

    def _lists(self, event: Event) -> bool:
        lists = ((getattr(self, name), getattr(event.key, part)) for name, part in _LISTS.items())
        return all(not allowed or value in allowed for allowed, value in lists)

    def _names(self, commit: str) -> bool:
        if len(self.commit) < _SHORTEST_HASH:
            return commit == self.commit
        return commit.lower().startswith(self.commit.lower())


class _AcceptedFile(msgspec.Struct, forbid_unknown_fields=True):
    accepted: tuple[Accepted, ...] = ()


def read_accepted(path: str | os.PathLike[str] | None = None) -> tuple[Accepted, ...]:
    """The entries of a file. Without one, those of accepted-regressions.toml if it exists."""
    if path is None and not DEFAULT_FILE.exists():
        return ()
    file = DEFAULT_FILE if path is None else Path(path)
    return parse_accepted(file.read_bytes(), file)


def parse_accepted(contents: bytes, file: Path) -> tuple[Accepted, ...]:
    try:
        document = tomllib.loads(io.TextIOWrapper(io.BytesIO(contents), "utf-8-sig").read())
        entries = msgspec.convert(document, _AcceptedFile).accepted
    except UnicodeDecodeError as error:
        raise Refused(f"{file}: byte {error.start} is not UTF-8. Save it as UTF-8.") from None
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise Refused(
            f"{file}: {error}. Each entry is an [[accepted]] table with a commit and a reason in "
            f"quotes, and may have a date, a max_ratio and lists of {', '.join(_LISTS)}."
        ) from None
    for number, entry in enumerate(entries, 1):
        for name in ("commit", "reason"):
            if not getattr(entry, name).strip():
                raise Refused(f"{file}: entry {number} needs a '{name}'.")
    return tuple(replace(e, commit=e.commit.strip(), reason=e.reason.strip()) for e in entries)


def with_acceptances(
    findings: Sequence[Finding], entries: Sequence[Accepted], timeline: Timeline
) -> list[Finding]:
    reasons: dict[int, str] = {}
    for entry in reversed(entries):
        events = (event for finding in entry.meant(findings, timeline) for event in finding.events)
        reasons |= {id(event): entry.reason for event in events if entry.covers(event)}

    def marked(finding: Finding) -> Iterator[Finding]:
        events = [dataclasses.replace(e, accepted=reasons.get(id(e), "")) for e in finding.events]
        return findings_of(events, finding.span)

    return [each for finding in findings for each in marked(finding)]


def entry_for(finding: Finding) -> str:
    """An entry that covers the finding, on any machine. It is refused until it has a reason."""
    commit = (finding.culprit or finding.commit)[:12] or finding.events[0].run
    lines = ["[[accepted]]", f"commit = {_quoted(commit)}"]
    if finding.previous == finding.commit:
        lines.append(f"date = {finding.started[:10]}")
    if not any(event.failing for event in finding.broken):
        largest = max((step.ratio or 1 for step in finding.regressions), default=1)
        lines.append(f"max_ratio = {_with_room(largest)}")
    elif not finding.regressions and len(cases := {e.key.case for e in finding.broken}) <= 8:
        lines.append(f"cases = [{', '.join(map(_quoted, sorted(cases)))}]")
    return "\n".join([*lines, 'reason = ""'])


def entries_for(result: Comparison) -> str:
    """For its slowdowns. A case's other figures may grow as much as its time, unless listed."""
    if result.head.working_tree or result.base.commit == result.head.commit:
        return ""  # There is no commit to name.
    slower = [found for found in result.cases if found.verdict == "slower"]
    limits: dict[tuple[str, str], float] = {}
    for (case, metric), found in grouped(slower, lambda f: (f.case, f.metric)).items():
        limits[case, metric] = _with_room(max(each.ratio or math.inf for each in found))
    needed = [(c, m) for c, m in limits if m == "time" or limits[c, m] > limits.get((c, "time"), 0)]
    entries = []
    for (metric, limit), alike in grouped(needed, lambda key: (key[1], limits[key])).items():
        lines = ["[[accepted]]", f"commit = {_quoted(result.head.commit[:12])}"]
        lines.append(f"cases = [{', '.join(_quoted(case) for case, _ in alike)}]")
        lines += [f"metrics = [{_quoted(metric)}]"] * (metric != "time")
        lines += [f"max_ratio = {limit}"] * math.isfinite(limit)
        entries.append("\n".join([*lines, 'reason = ""']))
    return "\n\n".join(entries)


def _with_room(ratio: float) -> float:
    return math.ceil(ratio * _ROOM * 20) / 20 if ratio < 1e300 else math.inf


def _quoted(text: str) -> str:
    return '"' + spelled_out(re.sub(r'["\\]', r"\\\g<0>", text)) + '"'
