"""Keeping one GitHub issue about the failing findings.

The issue is its own memory: a hidden line in it lists the findings that it has told of. A comment
is posted before that line is changed, and holds the change. So a request that fails neither loses
a notification nor repeats one.
"""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import astuple, dataclass, field, replace
from datetime import date

from ...history.regressions.findings import Event, Finding, StatusChange, Step, day_of, is_around
from .client import GitHub
from .issue_text import Describer, render_issue, render_news
from .markdown import MAX_BYTES

MARKER = "<!-- spbench:regressions -->"
TITLE = "Performance regressions in the nightly benchmarks"

_NEWS = "<!-- spbench:news "
_REMEMBERED = 300
_WITNESSES = 3
_MEMORY = re.compile(re.escape(MARKER) + r"\s*<!-- shown (\w{8})(\d*) told ([\w:. ]*)-->", re.ASCII)
_CHANGE = re.compile(re.escape(_NEWS) + r"edit (\d+) told ([\w:. ]*)/ gone ([\w:. ]*)-->", re.ASCII)
_ENTRY = re.compile(r"(\w{8}):(\w{8}):(\d{6}):([\w.]+)", re.ASCII)


@dataclass(frozen=True)
class _Told:
    """A finding in brief. All but the day are digests, so no user's text gets into the line."""

    place: str
    commit: str
    day: int
    series: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.place}:{self.commit}:{self.day}:{'.'.join(self.series)}"


@dataclass
class _Memory:
    shown: str = ""  # A digest of the findings in the issue's text.
    edits: int = 0
    told: list[_Told] = field(default_factory=list)
    is_behind: bool = False  # Of a comment, whose edit of the issue failed.
    must_open: bool = False


def post_issue(
    github: GitHub,
    findings: Sequence[Finding],
    link: str | None,
    author: str | None,
    about: Describer = lambda _: "",
) -> str:
    """Opens, updates or keeps the issue, and says which it did."""
    author = author or github.login()
    marked = github.marked("issues", author, MARKER, state="all", creator=author)
    # GitHub lists pull requests among the issues.
    ours = [issue for issue in marked if "pull_request" not in issue]
    issue = max(ours, key=lambda issue: (issue["state"] == "open", issue["number"]), default=None)
    memory = _recall(github, issue, author) if issue else _Memory()

    known = _matched(memory.told, findings)
    failing = [finding for finding in findings if finding.failing]
    watched = failing[:_REMEMBERED]
    new = [finding for finding in watched if id(finding) not in known]
    settled = [finding for finding in findings if id(finding) in known and not finding.failing]
    deleted = [f for f in settled if any(_ended_by_deletion(event) for event in f.events)]
    # Should one of these fail again, by growing or by coming back, that is news.
    forgotten = [known[id(f)] for f in settled if any(e.accepted or e.retired for e in f.events)]

    replaced = {*forgotten, *(known.get(id(finding)) for finding in watched)}
    entries = [*map(_brief, watched), *(entry for entry in memory.told if entry not in replaced)]
    showing = _digest(sorted((_place(f), f.culprit, bool(f.trial)) for f in watched))
    head = f"{MARKER}\n<!-- shown {showing}{memory.edits + 1} told {_line(entries)} -->\n\n"
    ordered = sorted(failing, key=lambda finding: id(finding) in known)
    body = head + render_issue(ordered, link, about, MAX_BYTES - len(head))

    if issue is None:
        if not new:
            return "No issue is needed."
        opened = github.write("POST", "issues", {"title": TITLE, "body": body})
        return f"Opened issue {opened['number']}."
    number, closed = issue["number"], issue["state"] != "open"
    if new or deleted:
        told, gone = _line(list(map(_brief, new))), _line([known[id(f)] for f in deleted])
        change = f"{_NEWS}edit {memory.edits} told {told} / gone {gone} -->\n"
        github.write(
            "POST", f"issues/{number}/comments", {"body": change + render_news(new, deleted)}
        )
    if new or memory.must_open:
        github.write("PATCH", f"issues/{number}", {"body": body, "state": "open"})
        return f"{'Reopened' if closed else 'Updated'} issue {number}. New findings: {len(new)}."
    # Figures shift a little every night, which is not worth an edit.
    if not (forgotten or memory.is_behind) and (closed or memory.shown == showing):
        return f"Kept issue {number} as it is: nothing is new."
    github.write("PATCH", f"issues/{number}", {"body": body})
    notice = f"findings whose cases were deleted: {len(deleted)}" if deleted else "nothing is new"
    return f"Refreshed issue {number}: {notice}."


def _recall(github: GitHub, issue: dict, author: str) -> _Memory:
    memory = _Memory()
    if line := _MEMORY.match(issue["body"]):
        memory = _Memory(line[1], int(line[2] or 0), _entries(line[3]))
    for comment in github.marked(f"issues/{issue['number']}/comments", author, _NEWS):
        if (change := _CHANGE.match(comment["body"])) and int(change[1]) == memory.edits:
            told, gone = _entries(change[2]), _entries(change[3])
            memory.told = [entry for entry in told + memory.told if entry not in gone]
            memory.is_behind, memory.must_open = True, memory.must_open or bool(told)
    return memory


def _matched(told: Sequence[_Told], findings: Sequence[Finding]) -> dict[int, _Told]:
    """By a finding's id, the entry that told of it. No entry stands for two, the best fit first."""
    witnesses: dict[str, list[tuple[Finding, Step | StatusChange]]] = {}
    for finding in findings:
        for event in finding.events:
            witnesses.setdefault(_series(event), []).append((finding, event))
    places = {_place(finding): finding for finding in reversed(findings)}
    fits: list[tuple[tuple[int, int], int, int]] = []
    for number, entry in enumerate(told):
        day = date.fromordinal(entry.day)
        for finding, event in (pair for name in entry.series for pair in witnesses.get(name, ())):
            moved = _place(finding) != entry.place
            if not moved or is_around(event, day):
                fits.append(((moved, abs(day_of(finding.started) - day).days), number, id(finding)))
        if entry.place in places:  # Its witnesses have mended, and others have not.
            fits.append(((2, 0), number, id(places[entry.place])))
    matched: dict[int, int] = {}
    for _, number, finding_id in sorted(fits, key=lambda fit: fit[:2]):
        if finding_id not in matched and number not in matched.values():
            matched[finding_id] = number
    return {finding_id: told[number] for finding_id, number in matched.items()}


def _ended_by_deletion(event: Step | StatusChange) -> bool:
    return event.retired and replace(event, retired=False).failing


def _entries(text: str) -> list[_Told]:
    found = _ENTRY.findall(text)
    return [_Told(p, c, max(int(day), 1), tuple(series.split("."))) for p, c, day, series in found]


def _line(entries: Sequence[_Told]) -> str:
    return " ".join(map(str, entries[:_REMEMBERED]))


def _brief(finding: Finding) -> _Told:
    series = tuple(_series(event) for event in finding.events[:_WITNESSES])
    day = day_of(finding.started).toordinal()
    return _Told(_place(finding), _digest(finding.commit), day, series)


def _place(finding: Finding) -> str:
    # One commit may run for weeks, and meet several changes of machine or JAX.
    day = day_of(finding.started).toordinal() if finding.previous == finding.commit else 0
    return _digest(
        (finding.commit, day) if finding.regressions else (finding.commit, day, "broken")
    )


def _series(event: Event) -> str:
    return _digest(astuple(event.key))


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:8]
