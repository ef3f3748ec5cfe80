"""Find the first commit at which the selected cases got worse.

It compares the two ends, and then looks only at what got worse between them. Each commit is set
against GOOD, merged branches included, and the one that is found is set against its parent. The
budget is for each step.

It steps over a commit that does not build or cannot be judged. If such commits border the first bad
one, or the loss built up over several, it says that the evidence gives only a range.

It exits with 1 if anything got worse, and with 2 if the ends look unlike but could not be judged
within the budget.
"""

import argparse

from . import common, exits


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("good", metavar="GOOD", help="a commit from before the regression")
    parser.add_argument("bad", metavar="BAD", help="a later commit that has it")
    common.add_sides(parser)
    common.add_paired(parser)


def run(args: argparse.Namespace) -> int:
    from ..harness.compare.bisection import bisect
    from ..report.terminal.verdicts import render_bisection

    project = common.project(args, with_commits=True)
    found = bisect(project, args.good, args.bad, common.options(args, project), common.progress)
    print(render_bisection(found), end="")
    common.write_json(args, found.to_json)
    if found.undecided:
        return exits.COULD_NOT
    return exits.FOUND_FAULT if found.candidates else exits.FINE
