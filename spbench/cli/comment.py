"""Print a comparison as Markdown, or post it on a pull request.

The headline is red for any slower, broken or removed verdict, and if the commits could not be
judged. It is yellow if anything is inconclusive or was not compared, and otherwise green. To fit
GitHub's 65,536 characters, the mildest rows are left out and counted.
Text from the file appears only as code, cut at 300 characters, so it cannot
mention, link or format anything. A file that is malformed, over 16 MiB or of a newer format is
refused.

Posting keeps one comment for each pull request and platform, which it knows by its author and a
hidden marker. `GITHUB_TOKEN` must be able to write to pull requests, and goes only to the origin in
`GITHUB_API_URL`, which has no default. A rate-limited request is tried up to five times, within 15
minutes.

It exits with 0 whatever the verdicts, and with 2 if it could not read or post.
"""

import argparse
from pathlib import Path

from ..errors import Refused
from . import common, exits


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "result", type=Path, metavar="RESULT.json", help="written by 'spbench compare --json'"
    )
    parser.add_argument(
        "--post",
        action="store_true",
        help="create or update the comment; needs GITHUB_TOKEN, GITHUB_REPOSITORY, GITHUB_API_URL",
    )
    target = parser.add_mutually_exclusive_group()
    target.add_argument("--pr", type=_number, metavar="N", help="the pull request to post on")
    target.add_argument(
        "--workflow-run",
        type=Path,
        metavar="EVENT.json",
        help="find the pull request from this workflow_run event. RESULT is then a folder, "
        "which may hold cpu.json, gpu.json and tpu.json",
    )
    parser.add_argument(
        "--expect",
        choices=("cpu", "gpu", "tpu"),
        action="append",
        default=[],
        help="with --workflow-run, a result that the run should have left. If it did not, the "
        "comment says so (default: cpu, if the run left none)",
    )
    common.add_author(parser)
    common.add_suite(parser, stored=True)


def run(args: argparse.Namespace) -> int:
    from ..history.comparison import read_comparison
    from ..report.github.client import GitHub
    from ..report.github.markdown import render_comment
    from ..report.github.pull_request import post_artifacts, post_comment

    if args.post != bool(args.pr or args.workflow_run):
        raise Refused("--post goes together with --pr N or --workflow-run EVENT.json.")
    if args.workflow_run:
        for message in post_artifacts(args.result, args.workflow_run, args.author, args.expect):
            common.progress(message)
        return exits.FINE

    result = read_comparison(args.result)
    common.print_markdown(render_comment(result))
    if args.post:
        common.progress(post_comment(GitHub.from_environment(), args.pr, result, args.author))
    return exits.FINE


def _number(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not the number of a pull request")
    return int(text)
