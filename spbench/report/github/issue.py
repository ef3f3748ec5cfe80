"""Keeping one GitHub issue about the failing findings.

The issue is its own memory: a hidden line in it lists the findings that it has told of.
"""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from datetime import date

from ...history.regressions.findings import Event, Finding
from .client import GitHub
from .issue_text import render_issue, render_news
from .markdown import MAX_BYTES

MARKER = "<!-- spbench:regressions -->"
TITLE = "Performance regressions in the nightly benchmarks"

_REMEMBERED = 300
_WITNESSES = 3
_DRIFT_DAYS = 3
_MEMORY = re.compile(re.escape(MARKER) + r"\s*<!-- shown (\w+) told ([\w:. ]*)-->")
_ENTRY = re.compile(r"(\w{8}):(\w{8}):(\d{1,7}):([\w.]+)", re.ASCII)


@dataclass(frozen=True)
class _Told:
    """A finding in brief. All but the day are digests, so no user's text gets into the line."""

    place: str
    commit: str
    day: int
    series: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.place}:{self.commit}:{self.day}:{'.'.join(self.series)}"


def post_issue(
    github: GitHub, findings: Sequence[Finding], link: str | None, author: str | None
) -> str:
    """Opens, updates or keeps the issue, and says which it did."""
    author = author or github.login()
    marked = github.marked("issues", author, MARKER, state="all", creator=author)
    # GitHub lists pull requests among the issues.
    ours = [issue for issue in marked if "pull_request" not in issue]
    issue = max(ours, key=lambda issue: (issue["state"] == "open", issue["number"]), default=None)
    shown, told = _recall(issue["body"] if issue else "")
    failing = [finding for finding in findings if finding.failing]
    watched = failing[:_REMEMBERED]
    places, standing = {entry.place for entry in told}, set(map(_place, findings))
    vanished = [entry for entry in told if entry.place not in standing]
    new = [f for f in watched if _place(f) not in places and not _has_moved(f, vanished)]

    current = set(map(_place, watched))
    showing = _digest(sorted(current))
    entries = [*map(_brief, watched), *(entry for entry in told if entry.place not in current)]
    memory = " ".join(map(str, entries[:_REMEMBERED]))
    head = f"{MARKER}\n<!-- shown {showing} told {memory} -->\n\n"
    ordered = sorted(failing, key=lambda finding: not any(finding is other for other in new))
    body = head + render_issue(ordered, link, MAX_BYTES - len(head))

    if issue is None:
        if not new:
            return "No issue is needed."
        opened = github.write("POST", "issues", {"title": TITLE, "body": body})
        return f"Opened issue {opened['number']}."
    number, closed = issue["number"], issue["state"] != "open"
    if new:
        github.write("PATCH", f"issues/{number}", {"body": body, "state": "open"})
        github.write("POST", f"issues/{number}/comments", {"body": render_news(new)})
        return f"{'Reopened' if closed else 'Updated'} issue {number}. New findings: {len(new)}."
    # Figures shift a little every night, which is not worth an edit.
    if closed or shown == showing:
        return f"Kept issue {number} as it is: nothing is new."
    github.write("PATCH", f"issues/{number}", {"body": body})
    return f"Refreshed issue {number}: nothing is new."


def _recall(body: str) -> tuple[str, list[_Told]]:
    memory = _MEMORY.match(body)
    if not memory:
        return "", []
    return memory[1], [
        _Told(place, commit, int(day), tuple(series.split(".")))
        for place, commit, day, series in _ENTRY.findall(memory[2])
    ]


def _brief(finding: Finding) -> _Told:
    series = [_series(event) for event in finding.events[:_WITNESSES]]
    return _Told(_place(finding), _digest(finding.commit), _day(finding), tuple(series))


def _has_moved(finding: Finding, vanished: Sequence[_Told]) -> bool:
    """Whether it is an old finding that more nights have placed at a neighbouring run."""
    events = {_series(event): event for event in finding.events}
    return any(
        abs(_day(finding) - entry.day) <= _DRIFT_DAYS
        or (len(event.suspects) > 1 and entry.commit in map(_digest, event.suspects))
        for entry in vanished
        for event in filter(None, map(events.get, entry.series))
    )


def _place(finding: Finding) -> str:
    # One commit may run for weeks, and meet several changes of machine or JAX.
    return _digest((finding.commit, _day(finding) if finding.previous == finding.commit else 0))


def _day(finding: Finding) -> int:
    return date.fromisoformat(finding.started[:10]).toordinal()


def _series(event: Event) -> str:
    return _digest(astuple(event.key))


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:8]
