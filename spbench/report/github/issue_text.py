"""Failing findings as GitHub Markdown."""

from collections.abc import Sequence

from ...history.regressions.accepted import entry_for
from ...history.regressions.findings import Finding
from ..regressions import causes, describe, headline
from .markdown import MAX_BYTES, code

_MAX_SERIES = 12
_MAX_CAUSES = 12
_MAX_BLOCK = 2_000
_RESERVED_BYTES = 1_000  # For the opening, the link and the note of omissions.


def render_issue(findings: Sequence[Finding], link: str | None, room: int = MAX_BYTES) -> str:
    """At most `room` bytes. The last findings go when space runs out."""
    blocks = [
        f"Failing findings in the benchmark history: {len(findings)}."
        if findings
        else "No regression is failing now."
    ]
    if link:
        blocks[0] += f" [Report]({link})"
    room -= _RESERVED_BYTES
    for shown, finding in enumerate(findings):
        section = _section(finding)
        room -= len(section.encode()) + 2
        if room < 0:
            blocks.append(
                f"**Left out to fit GitHub's limit:** {len(findings) - shown} more. "
                "`spbench regressions` lists them all."
            )
            break
        blocks.append(section)
    return "\n\n".join(blocks) + "\n"


def render_news(findings: Sequence[Finding]) -> str:
    """The comment that tells an issue's subscribers, who hear nothing of an edit."""
    lines = _bullets([headline(finding) for finding in findings], _MAX_SERIES)
    return f"New findings, with details at the top of this issue:\n\n{lines}\n"


def _section(finding: Finding) -> str:
    series = [describe(event) for event in finding.events if event.failing]
    blocks = [
        f"### {code(headline(finding))}",
        _bullets(series, _MAX_SERIES),
        "What changed:",
        _bullets(causes(finding), _MAX_CAUSES),
        *_fenced("To narrow it down:", "sh", finding.commands),
        *_fenced(
            "To accept it, add this to `accepted-regressions.toml` with a reason:",
            "toml",
            entry_for(finding).split("\n"),
        ),
    ]
    return "\n\n".join(blocks)


def _bullets(lines: Sequence[str], most: int) -> str:
    more = [f"- and {len(lines) - most} more"] if len(lines) > most else []
    return "\n".join([*(f"- {code(line)}" for line in lines[:most]), *more])


def _fenced(title: str, language: str, lines: Sequence[str]) -> list[str]:
    """Nothing for lines that could close the fence, or are too long: cut short, they mislead."""
    text = "\n".join(lines)
    safe = all(line.isprintable() and not line.lstrip().startswith("`") for line in lines)
    return [title, f"```{language}\n{text}\n```"] if safe and 0 < len(text) <= _MAX_BLOCK else []
