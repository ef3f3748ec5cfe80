"""Failing findings as GitHub Markdown."""

from collections.abc import Callable, Sequence

from ...history.regressions.accepted import entry_for
from ...history.regressions.findings import Finding
from ..regressions import causes, describe, evidence, headline
from .markdown import MAX_BYTES, code, fenced, fitting

_MAX_BULLETS = 12
_RESERVED_BYTES = 1_000  # For the opening, the link and the note of omissions.

# From a commit's hash, a line of Markdown about it, or nothing.
Describer = Callable[[str], str]


def commit_line(commit: str, subject: str, repository_url: str) -> str:
    name = f"[{commit[:12]}]({repository_url}/commit/{commit})" if repository_url else commit[:12]
    return f"{name} {code(subject)}".rstrip() if subject or repository_url else ""


def render_issue(
    findings: Sequence[Finding], link: str | None, about: Describer, room: int = MAX_BYTES
) -> str:
    """At most `room` bytes. The last findings go when space runs out."""
    count = f"Failing findings in the benchmark history: {len(findings)}."
    opening = count if findings else "No regression is failing now."
    sections = fitting([_section(each, about) for each in findings], room - _RESERVED_BYTES, "\n\n")
    blocks = [f"{opening} [Report]({link})" if link else opening, *sections]
    if left_out := len(findings) - len(sections):
        blocks.append(
            f"**Left out to fit GitHub's limit:** {left_out} more. "
            "`spbench regressions` lists them all."
        )
    return "\n\n".join(blocks) + "\n"


def render_news(findings: Sequence[Finding], deleted: Sequence[Finding] = ()) -> str:
    """The comment that tells an issue's subscribers, who hear nothing of an edit."""
    blocks = []
    if findings:
        lines = [line for finding in findings for line in (headline(finding), *evidence(finding))]
        blocks += ["New findings, with details at the top of this issue:", _bullets(lines)]
    if deleted:
        lines = [
            describe(event) for finding in deleted for event in finding.events if event.retired
        ]
        blocks += ["These never recovered, but the suite no longer has them:", _bullets(lines)]
    return "\n\n".join(blocks) + "\n"


def _section(finding: Finding, about: Describer) -> str:
    commit = "" if finding.dependencies else about(finding.culprit or finding.commit)
    role = "The first bad commit" if finding.culprit else "First measured at"
    series = [describe(event) for event in finding.events if event.failing]
    blocks = [
        f"### {code(headline(finding))}",
        *[f"{role}: {commit}"] * bool(commit),
        _bullets(series),
        "What changed:",
        _bullets(causes(finding)),
        *fenced("To narrow it down:", "sh", () if finding.culprit else finding.commands),
        *fenced(
            "To accept it, add this to `accepted-regressions.toml` with a reason:",
            "toml",
            entry_for(finding).split("\n"),
        ),
    ]
    return "\n\n".join(blocks)


def _bullets(lines: Sequence[str]) -> str:
    more = [f"- and {len(lines) - _MAX_BULLETS} more"] if len(lines) > _MAX_BULLETS else []
    return "\n".join([*(f"- {code(line)}" for line in lines[:_MAX_BULLETS]), *more])
