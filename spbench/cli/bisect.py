"""Find the first commit, or the first release of JAX, at which the selected cases got worse.

It compares the two ends, and then looks only at what got worse between them. Each commit is set
against GOOD, merged branches included, and the one that is found is set against its parent. The
budget is for each step.

It steps over a commit that does not build or cannot be judged. If such commits border the first bad
one, or the loss built up over several, it says that the evidence gives only a range.

If GOOD and BAD are one commit, it bisects the releases from `--base-jax` to `--head-jax`. For a
`--suite` that needs no package, such as a script, leave both commits out. It follows the worst
change between the ends, a run time before any other, and steps over releases that cannot be
installed or run.

It exits with 1 if anything got worse, and with 2 if the ends look unlike but could not be judged
within the budget.
"""

import argparse

from ..errors import Refused
from . import common, exits


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "good", metavar="GOOD", nargs="?", default="", help="a commit from before the regression"
    )
    parser.add_argument(
        "bad", metavar="BAD", nargs="?", default="", help="a later commit that has it"
    )
    common.add_sides(parser)
    common.add_paired(parser)


def run(args: argparse.Namespace) -> int:
    from ..harness.compare.bisection import Bisection, bisect
    from ..harness.compare.pairing import commits_of
    from ..harness.compare.releases import bisect_releases
    from ..report.terminal.verdicts import render_bisection

    if args.good and not args.bad:
        raise Refused("Name both GOOD and BAD. For JAX's releases, name one commit twice.")
    project = common.paired_project(args, args.good)
    options, (good, bad) = common.options(args, project), commits_of(project, args.good, args.bad)
    found: Bisection
    if good == bad and args.base_jax != args.head_jax:
        found = bisect_releases(project, good, options, common.progress)
    elif good:
        found = bisect(project, good, bad, options, common.progress)
    else:
        raise Refused("--base-jax and --head-jax name the same release.")
    print(render_bisection(found), end="")
    common.write_json(args, found.to_json)
    if found.undecided:
        return exits.COULD_NOT
    return exits.FOUND_FAULT if found.candidates else exits.FINE
