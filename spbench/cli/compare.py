"""Judge whether one commit is slower than another, or takes more memory.

Run it in a clone, on an idle machine. Without HEAD it judges the working tree, with its uncommitted
edits. It keeps checkouts and environments in `.asv/compare/`.

It compares every benchmark, or the project's `short-list` if it has one. A side that names a JAX
release gets that release, and keeps the other versions where they suit it. With no commit at all,
it compares two releases on a `--suite` that needs no package.

It exits with 1 if anything is slower, broken or removed. Otherwise it exits with 2 if nothing was
compared, or if the noise leaves open whether a time has doubled.
"""

import argparse

from ..errors import Refused
from . import common, exits


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "base", metavar="BASE", nargs="?", default="", help="the commit to compare against"
    )
    parser.add_argument(
        "head", metavar="HEAD", nargs="?", help="the commit to judge (default: the working tree)"
    )
    common.add_sides(parser)
    common.add_paired(parser)


def run(args: argparse.Namespace) -> int:
    from ..harness.compare.commits import compare
    from ..report.terminal.verdicts import render_verdicts

    project = common.paired_project(args, args.base)
    result = compare(project, args.base, args.head, common.options(args, project), common.progress)
    common.write_json(args, result.to_json)
    if result.cases:
        print(render_verdicts(result), end="")
    if result.failure:
        raise Refused(result.failure)
    return exits.FOUND_FAULT if result.regressions else exits.FINE
