"""Find this machine's false alarms, and the smallest change that it can detect.

It compares one commit with itself, as `compare --all` would. In a planted run, the head's
process spins at the end of each timed block for a share of the block's duration, and the sizes
are dealt out among the cases. Each stands for a commit of its own, so catching one does not
shorten the search for the others. It reports the smallest size that was caught at least 80% of
the time.
"""

import argparse

from ..errors import Refused
from . import common, exits


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("commit", nargs="?", default="HEAD", metavar="COMMIT", help="default: HEAD")
    parser.add_argument(
        "--runs", type=_count, default=1, metavar="N", help="runs of identical code (default: 1)"
    )
    parser.add_argument(
        "--planted-runs",
        type=_count,
        default=1,
        metavar="N",
        help="runs with planted slowdowns (default: 1)",
    )
    parser.add_argument(
        "--slowdowns",
        type=lambda text: [common.positive(part) / 100 for part in text.split(",")],
        default="3,5,10,20",
        metavar="PERCENT,...",
        help="the sizes to plant (default: 3,5,10,20)",
    )
    common.add_paired(parser)


def run(args: argparse.Namespace) -> int:
    from ..harness.compare.calibration import calibrate
    from ..report.terminal.verdicts import render_calibration

    if not args.runs + args.planted_runs:
        raise Refused("--runs and --planted-runs are both 0, which leaves nothing to do.")
    result = calibrate(
        project := common.project(args, with_commits=True),
        args.commit,
        common.options(args, project),
        identical_runs=args.runs,
        planted_runs=args.planted_runs,
        slowdowns=args.slowdowns,
        progress=common.progress,
    )
    print(render_calibration(result), end="")
    common.write_json(args, result.to_json)
    return exits.FINE


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)
