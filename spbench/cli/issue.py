"""Print the failing regressions as Markdown, or keep one GitHub issue about them.

A new finding opens or reopens the issue, and gets one comment. Other changes only refresh an
open issue's text. Closing it is left to you.

The issue is known by its author and by two hidden lines, which remember the latest 300 findings, so
leave them in place. A finding is not new when more series or machines join it. One that was
accepted is new again if it outgrows its entry, and one whose case is deleted gets a last comment.
After a failed request, the next run neither loses a comment nor repeats it.

Names and reasons are shown as code, so they cannot mention or link. It exits with 0 whether or not
there are findings.
"""

import argparse
import os
import re
from contextlib import suppress
from pathlib import Path

from ..errors import Refused
from . import common, exits


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_results(parser)
    common.add_suite(parser, stored=True)
    common.add_accepted(parser)
    parser.add_argument("--link", type=_link, metavar="URL", help="where the report can be found")
    parser.add_argument(
        "--post",
        action="store_true",
        help="open or update the issue; needs GITHUB_TOKEN, GITHUB_REPOSITORY, GITHUB_API_URL",
    )
    common.add_author(parser)


def run(args: argparse.Namespace) -> int:
    from ..history.regressions import read_trials, scan
    from ..report.github.client import GitHub
    from ..report.github.issue import post_issue
    from ..report.github.issue_text import render_issue

    github = GitHub.from_environment() if args.post else None
    history, trials = common.history_in(args.results), read_trials(args.results)
    margin_of = common.project(args).margin_of
    findings = scan(history, common.accepted(args, history), None, trials, margin_of).findings
    common.print_markdown(render_issue([f for f in findings if f.failing], args.link, _about))
    if github:
        common.progress(post_issue(github, findings, args.link, args.author, _about))
    return exits.FINE


def _about(commit: str) -> str:
    """Its subject if this is a clone that has it, and a link if the repository is known."""
    from ..harness.project import git
    from ..report.github.issue_text import commit_line

    if not re.fullmatch(r"[0-9a-f]{7,64}", commit):
        return ""
    subject, repository = "", os.environ.get("GITHUB_REPOSITORY")
    with suppress(Refused):
        subject = git(Path.cwd(), "show", "--no-patch", "--format=%s", commit, "--").strip()
    server = os.environ.get("GITHUB_SERVER_URL") or "https://github.com"
    return commit_line(commit, subject, f"{server}/{repository}" if repository else "")


def _link(text: str) -> str:
    if len(text) > 500 or not re.fullmatch(r"https?://[\w.~:/?#&=%+-]+", text, re.ASCII):
        raise argparse.ArgumentTypeError(f"{text[:80]!r} is not a plain web address")
    return text
