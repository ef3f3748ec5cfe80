"""Find steps in the history's times and memory, and newly broken cases.

It exits with 1 while a finding is open, and with 2 if there is no history.
"""

import argparse
from collections.abc import Callable
from typing import TYPE_CHECKING

from . import common, exits

if TYPE_CHECKING:
    from ..history.regressions import Scan


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_results(parser)
    common.add_suite(parser, stored=True)
    common.add_json(parser)
    common.add_cases(parser)
    common.add_accepted(parser)
    parser.add_argument(
        "--confirm",
        action="store_true",
        help="in a clone, test each step with a paired run, and bisect those that are real",
    )
    parser.add_argument(
        "--budget",
        type=common.positive,
        default=1800,
        metavar="SECONDS",
        help="after this long, --confirm starts nothing more (default: 1800)",
    )


def run(args: argparse.Namespace) -> int:
    from ..history.regressions import read_trials, scan
    from ..report.regressions import regressions_json, render_regressions

    history = common.history_in(args.results, args.cases)
    accepted, margin_of = common.accepted(args, history), common.project(args).margin_of

    def rescan() -> "Scan":
        return scan(history, accepted, args.cases, read_trials(args.results), margin_of)

    found = _confirmed(args, rescan) if args.confirm else rescan()
    common.write_json(args, lambda: regressions_json(found))
    print(render_regressions(found), end="")
    return exits.FOUND_FAULT if found.failing else exits.FINE


def _confirmed(args: argparse.Namespace, rescan: Callable[[], "Scan"]) -> "Scan":
    from functools import partial
    from pathlib import Path
    from time import monotonic

    from ..harness.compare.confirmation import Confirmer
    from ..harness.project import Project
    from ..harness.settings import find_project, locate
    from ..history.regressions import Step
    from ..history.trials import keep

    usual = common.project(args, with_commits=True)

    def project_of(step: Step) -> Project:
        stored = step.suite and not args.suite and locate(Path.cwd())[1] / exits.path(step.suite)
        return (stored and find_project(Path.cwd(), stored)) or usual

    keeping = partial(keep, results=args.results)
    return Confirmer(project_of, monotonic() + args.budget, keeping, common.progress).work_through(
        rescan
    )
